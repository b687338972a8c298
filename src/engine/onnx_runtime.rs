//! The main engine: ONNX Runtime, loaded at run time.

use std::error::Error;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::OnceLock;

use ort::environment::Environment;
use ort::ep::{self, ExecutionProvider, ExecutionProviderDispatch};
use ort::logging::LogLevel;
use ort::session::builder::SessionBuilder;
use ort::value::{TensorElementType, TensorRef, ValueType};

use super::network::{Network, OutputReader, Session};
use super::{Device, Engine, EngineError, Settings, runtime, tensors};
use crate::bundle::{Bundle, Stage};

const GPU_BATCH: usize = 8;
const TELEMETRY_SWITCH: &str = "ORT_DISABLE_TELEMETRY";

/// Stops ONNX Runtime from reporting to its maker, which it does by default, on Linux too.
///
/// # Safety
/// It sets an environment variable, so no other thread may be running.
pub unsafe fn disable_telemetry() {
    unsafe { std::env::set_var(TELEMETRY_SWITCH, "1") };
}

/// A process has one environment, from the first library that it loads.
fn environment(library: &Path) -> Result<&'static Environment, EngineError> {
    static ENVIRONMENT: OnceLock<Result<Environment, String>> = OnceLock::new();
    let start = || -> Result<Environment, Box<dyn Error>> {
        if std::env::var_os(TELEMETRY_SWITCH).is_none_or(|value| value != "1") {
            return Err(format!("{TELEMETRY_SWITCH}=1 must be set first").into());
        }
        let environment = ort::init_from(library)?.with_telemetry(false).build()?;
        // Its errors come back as values, and would otherwise be printed as well.
        environment.set_log_level(LogLevel::Fatal);
        Ok(environment)
    };
    (ENVIRONMENT.get_or_init(|| start().map_err(|error| error.to_string())).as_ref())
        .map_err(|cause| EngineError::Library { path: library.into(), cause: cause.clone() })
}

pub fn load(
    library: &Path,
    bundle: &Bundle,
    settings: &Settings,
    device: Device,
) -> Result<Engine, EngineError> {
    let version = runtime::version_of(library)?;
    let environment = environment(library)?;
    let no_device = |cause: String| EngineError::Device { device, cause };
    if device != Device::Cpu {
        if !ep::CUDA::is_available().unwrap_or(false) {
            return Err(no_device(
                "this ONNX Runtime has no CUDA; `fimbria runtime install --gpu` gets one that has"
                    .into(),
            ));
        }
        runtime::preload_cuda_beside(library);
    }

    let mut networks = Vec::new();
    for (stage, weights) in bundle.stages() {
        let builder = builder(environment, settings).map_err(|e| EngineError::network(stage, e))?;
        let builder = builder
            .with_execution_providers(providers(device))
            .map_err(|error| no_device(error.to_string()))?;
        let (mut session, fixed_batch) =
            open(builder, &weights.onnx, stage).map_err(|cause| match device {
                Device::Cpu => EngineError::network(stage, cause),
                _ => no_device(EngineError::network(stage, cause).to_string()),
            })?;
        let usual_batch = if device == Device::Cpu { 1 } else { GPU_BATCH };
        let batch = fixed_batch.or(settings.batch).map_or(usual_batch, NonZeroUsize::get);
        if device != Device::Cpu {
            // cuDNN is loaded at the first convolution, so only a run proves that the GPU works.
            let shape = tensors::input_shape(stage, batch);
            let white = vec![1.0; shape.iter().product()];
            Session::run(&mut session, shape, &white, &mut |_, _| {}).map_err(no_device)?;
        }
        networks.push(Network { stage: stage.clone(), batch, sessions: vec![Box::new(session)] });
    }
    Ok(Engine { name: "onnxruntime", version, device, networks, advice: None })
}

fn builder(environment: &Environment, settings: &Settings) -> ort::Result<SessionBuilder> {
    Ok(SessionBuilder::new(environment)?
        .with_intra_threads(settings.thread_count())?
        // Decoding shares the cores.
        .with_intra_op_spinning(false)?
        .with_log_level(LogLevel::Fatal)?)
}

/// Without `error_on_failure`, a provider that fails leaves the work to the CPU in silence.
fn providers(device: Device) -> Vec<ExecutionProviderDispatch> {
    // TF32 keeps 10 bits of mantissa. Precision is the bundle's choice, not the device's.
    let cuda = || ep::CUDA::default().with_tf32(false).build().error_on_failure();
    match device {
        Device::Cpu => Vec::new(),
        Device::Cuda => vec![cuda()],
        Device::TensorRt => vec![ep::TensorRT::default().build().error_on_failure(), cuda()],
    }
}

/// The session, and its batch size if the file fixes one.
fn open(
    builder: SessionBuilder,
    onnx: &[u8],
    stage: &Stage,
) -> Result<(ort::session::Session, Option<NonZeroUsize>), Box<dyn Error>> {
    // Weights in a second file would escape the bundle's hash, so they are sought where none is.
    let nowhere = tempfile::Builder::new().prefix("external-data-is-refused").tempdir()?;
    let folder_key = "session.model_external_initializers_file_folder_path";
    let session = builder
        .with_config_entry(folder_key, nowhere.path().to_string_lossy())
        .map_err(|error| error.to_string())?
        .commit_from_memory(onnx)?;

    let [input] = session.inputs() else {
        return Err(format!("it has {} inputs, not 1", session.inputs().len()).into());
    };
    let ValueType::Tensor { ty: TensorElementType::Float32, shape, .. } = input.dtype() else {
        return Err(format!("it takes {}, not float32", input.dtype()).into());
    };
    let stated: Vec<_> = shape.iter().map(|&size| usize::try_from(size).ok()).collect();
    let fixed_batch = tensors::fixed_batch(stage, &stated)?;
    Ok((session, fixed_batch))
}

impl Session for ort::session::Session {
    fn run(
        &mut self,
        shape: [usize; 4],
        input: &[f32],
        read: OutputReader<'_>,
    ) -> Result<(), String> {
        let mut run = || -> Result<(), Box<dyn Error>> {
            let input = TensorRef::from_array_view((shape, input))?;
            let outputs = ort::session::Session::run(self, ort::inputs![input])?;
            let output = outputs.values().next().ok_or("it has no output")?;
            let (shape, values) = output.try_extract_tensor::<f32>()?;
            read(&shape.iter().map(|&size| size as usize).collect::<Vec<_>>(), values);
            Ok(())
        };
        run().map_err(|error| error.to_string())
    }
}
