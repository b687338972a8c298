//! The main engine: ONNX Runtime, loaded at run time.

use std::error::Error;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::OnceLock;

use fimbria_formats::bundle::{Bundle, Stage, Weights};
use fimbria_formats::parallel::in_parallel;
use ort::AsPointer;
use ort::environment::Environment;
use ort::ep::{self, ExecutionProvider, ExecutionProviderDispatch};
use ort::logging::LogLevel;
use ort::memory::{AllocationDevice, AllocatorType, MemoryInfo, MemoryType};
use ort::session::builder::SessionBuilder;
use ort::value::{TensorElementType, ValueType};

use super::buffers::Buffered;
use super::networks::{Network, NetworkError, Networks, Sessions, is_out_of_memory};
use super::{Device, Engine, EngineError, Settings, runtime, tensors};

const GPU_BATCH: usize = 8;
/// One computes while the other's batch is converted and copied.
const LANES_PER_GPU: usize = 2;
/// Each lane has its own weights, and activations while it runs, so beyond this they share out the threads.
const MAX_CPU_LANES: usize = 4;
const TELEMETRY_SWITCH: &str = "ORT_DISABLE_TELEMETRY";

/// Stops ONNX Runtime from reporting to its maker, which it does by default, on Linux too, and
/// TensorRT from computing in TF32, for which its provider has no option.
///
/// # Safety
/// It sets an environment variable, so no other thread may be running.
pub unsafe fn set_variables() {
    unsafe {
        std::env::set_var(TELEMETRY_SWITCH, "1");
        std::env::set_var("NVIDIA_TF32_OVERRIDE", "0");
    }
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

/// A session keeps the memory of its largest run. In an arena that all share, a lane's networks
/// need as much as the largest of them, and not their sum.
fn share_an_arena(environment: &Environment) -> Result<(), String> {
    static SHARED: OnceLock<Result<(), String>> = OnceLock::new();
    let register = || -> ort::Result<()> {
        let arena =
            MemoryInfo::new(AllocationDevice::CPU, 0, AllocatorType::Arena, MemoryType::Default)?;
        // SAFETY: both pointers are live, null asks for the default settings, and the status is fresh.
        unsafe {
            let create = ort::api().CreateAndRegisterAllocator;
            ort::Error::result_from_status(create(
                environment.ptr().cast_mut(),
                arena.ptr(),
                std::ptr::null(),
            ))
        }
    };
    SHARED.get_or_init(|| register().map_err(|error| error.to_string())).clone()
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
    if device == Device::Cpu {
        share_an_arena(environment).map_err(no_device)?;
    } else {
        if !ep::CUDA::is_available().unwrap_or(false) {
            return Err(no_device(
                "this ONNX Runtime has no CUDA; `fimbria runtime install --gpu` gets one that has"
                    .into(),
            ));
        }
        runtime::preload_cuda_beside(library);
    }

    let usual_batch = if device == Device::Cpu { 1 } else { GPU_BATCH };
    let mut batch = settings.batch.map_or(usual_batch, NonZeroUsize::get);
    let (setups, mut is_cache_fresh) = (setups(device, settings), false);
    loop {
        let networks = load_lanes(environment, bundle, &setups, batch)?;
        let trial = if device == Device::Cpu { Ok(()) } else { try_every_lane(&networks, bundle) };
        match trial {
            Ok(()) => {
                return Ok(Engine { name: "onnxruntime", version, device, networks, advice: None });
            }
            // A session never gives memory back, so all of them start again.
            Err(cause) if is_out_of_memory(&cause) && batch > 1 => batch /= 2,
            // A process that was killed while it wrote an engine leaves a file that never loads.
            Err(_) if device == Device::TensorRt && !is_cache_fresh => {
                let folders =
                    bundle.stages().filter_map(|(_, it)| runtime::tensor_rt_cache(it.sha256));
                folders.for_each(|folder| drop(std::fs::remove_dir_all(folder)));
                is_cache_fresh = true;
            }
            Err(cause) => return Err(no_device(cause)),
        }
    }
}

fn load_lanes(
    environment: &Environment,
    bundle: &Bundle,
    setups: &[LaneSetup],
    batch: usize,
) -> Result<Networks, EngineError> {
    let load_lane = |setup: &LaneSetup| -> Result<Vec<_>, EngineError> {
        bundle.stages().map(|(stage, weights)| setup.load(environment, stage, weights)).collect()
    };
    let loaded = match setups[0].device {
        Device::Cpu => in_parallel(setups, load_lane).into_iter().collect::<Result<Vec<_>, _>>()?,
        _ => setups.iter().map(load_lane).collect::<Result<_, _>>()?,
    };
    let networks = bundle.stages().zip(&loaded[0]).map(|((stage, _), (_, fixed_batch))| {
        let batch = fixed_batch.map_or(batch, NonZeroUsize::get);
        Network::new(stage, bundle.manifest(), batch, fixed_batch.is_none())
    });
    let networks = networks.collect();
    let lanes = loaded.into_iter().map(|sessions| -> Sessions {
        sessions.into_iter().map(|(session, _)| Box::new(session) as _).collect()
    });
    Ok(Networks::new(networks, lanes.collect()))
}

/// cuDNN is loaded at the first convolution, so only a run proves that a GPU works.
fn try_every_lane(networks: &Networks, bundle: &Bundle) -> Result<(), String> {
    for (index, (stage, _)) in bundle.stages().enumerate() {
        let white = vec![[u8::MAX; 3]; (stage.window as usize).pow(2)];
        let batch = networks.batch(index);
        // A lane's second run is the first to use its own output buffer.
        for _ in 0..2 * networks.lane_count() {
            if let Some(Err(NetworkError::Failed(cause))) =
                networks.run(index, &[&white], &[]).pop()
            {
                return Err(cause);
            }
        }
        if networks.batch(index) < batch {
            return Err(format!("it is out of memory at a batch of {batch}"));
        }
    }
    Ok(())
}

/// Where a lane runs.
#[derive(Clone, Copy)]
struct LaneSetup {
    device: Device,
    gpu: Option<i32>,
    threads: usize,
}

/// At least one.
fn setups(device: Device, settings: &Settings) -> Vec<LaneSetup> {
    if device == Device::Cpu {
        let threads = settings.thread_count().div_ceil(MAX_CPU_LANES);
        return vec![
            LaneSetup { device, gpu: None, threads };
            settings.thread_count().div_ceil(threads)
        ];
    }
    let each_gpu = (0..runtime::gpu_count().max(1)).map(|gpu| LaneSetup {
        device,
        gpu: Some(gpu),
        threads: 1,
    });
    each_gpu.collect::<Vec<_>>().repeat(LANES_PER_GPU)
}

impl LaneSetup {
    /// The session, and its batch size if the file fixes one.
    fn load(
        &self,
        environment: &Environment,
        stage: &Stage,
        weights: &Weights,
    ) -> Result<(Buffered, Option<NonZeroUsize>), EngineError> {
        let no_device = |cause: String| EngineError::Device { device: self.device, cause };
        let builder = self.builder(environment).map_err(|e| EngineError::network(stage, e))?;
        let builder = builder
            .with_execution_providers(self.providers(weights))
            .map_err(|error| no_device(error.to_string()))?;
        let (session, fixed_batch) =
            open(builder, &weights.onnx, stage).map_err(|cause| match self.device {
                Device::Cpu => EngineError::network(stage, cause),
                _ => no_device(EngineError::network(stage, cause).to_string()),
            })?;
        Ok((Buffered::new(session, self.gpu), fixed_batch))
    }

    fn builder(&self, environment: &Environment) -> ort::Result<SessionBuilder> {
        let builder = SessionBuilder::new(environment)?;
        Ok(if self.gpu.is_none() { builder.with_env_allocators()? } else { builder }
            .with_intra_threads(self.threads)?
            // Decoding shares the cores.
            .with_intra_op_spinning(false)?
            .with_log_level(LogLevel::Fatal)?)
    }

    /// Without `error_on_failure`, a provider that fails leaves the work to the CPU in silence.
    fn providers(&self, weights: &Weights) -> Vec<ExecutionProviderDispatch> {
        let Some(gpu) = self.gpu else { return Vec::new() };
        // TF32 keeps 10 bits of mantissa. Precision is the bundle's choice, not the device's.
        let cuda = ep::CUDA::default().with_device_id(gpu).with_tf32(false).build();
        let tensor_rt = (self.device == Device::TensorRt).then(|| {
            let provider = ep::TensorRT::default().with_device_id(gpu);
            match runtime::tensor_rt_cache(weights.sha256) {
                Some(folder) => provider
                    .with_engine_cache(true)
                    .with_engine_cache_path(folder.display())
                    .build(),
                None => provider.build(),
            }
        });
        tensor_rt
            .into_iter()
            .chain([cuda])
            .map(ExecutionProviderDispatch::error_on_failure)
            .collect()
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
