//! An ONNX Runtime session whose input and output stay allocated from batch to batch. For a GPU they
//! are pinned, so that copying needs no staging and overlaps with another lane's work.

use std::error::Error;

use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::{HasSelectedOutputs, OutputSelector, RunOptions};
use ort::value::{Tensor, TensorValueType};

use super::networks::{InputWriter, OutputReader, Session};

pub struct Buffered {
    // Fields drop in this order: tensors need their allocator, and it needs the session.
    buffers: Option<Buffers>,
    allocator: Allocator,
    session: ort::session::Session,
}

struct Buffers {
    shape: [usize; 4],
    input: Tensor<f32>,
    /// Holds the output, once a run has shown its shape.
    into_output: Option<RunOptions<HasSelectedOutputs>>,
}

impl Buffered {
    pub fn new(session: ort::session::Session, gpu: Option<i32>) -> Self {
        let pinned = gpu.and_then(|gpu| {
            let (device, kind) = (AllocationDevice::CUDA_PINNED, MemoryType::CPUOutput);
            let memory = MemoryInfo::new(device, gpu, AllocatorType::Device, kind);
            (memory.and_then(|memory| Allocator::new(&session, memory)))
                .inspect_err(|cause| tracing::warn!(%cause, "no pinned memory; copies to the GPU are slower"))
                .ok()
        });
        Self { buffers: None, allocator: pinned.unwrap_or_default(), session }
    }

    fn try_run(
        &mut self,
        shape: [usize; 4],
        write: InputWriter<'_>,
        read: OutputReader<'_>,
    ) -> Result<(), Box<dyn Error>> {
        let buffers = match self.buffers.take().filter(|buffers| buffers.shape == shape) {
            Some(buffers) => buffers,
            None => {
                let mut input = Tensor::<f32>::new(&self.allocator, shape)?;
                values_mut(&mut input).fill(0.0);
                Buffers { shape, input, into_output: None }
            }
        };
        let buffers = self.buffers.insert(buffers);
        write(values_mut(&mut buffers.input));
        let name = self.session.outputs().first().ok_or("it has no output")?.name().to_owned();
        let inputs = ort::inputs![&buffers.input];
        let found = {
            let outputs = match &buffers.into_output {
                Some(options) => self.session.run_with_options(inputs, options)?,
                None => self.session.run(inputs)?,
            };
            let output = outputs.get(&name).ok_or("it has no output")?;
            let output = output.view().downcast::<TensorValueType<f32>>()?;
            let found: Vec<_> = output.shape().iter().map(|&size| size as usize).collect();
            read(&found, values(&output));
            found
        };
        if buffers.into_output.is_none() {
            let output = Tensor::<f32>::new(&self.allocator, found)?;
            let only = OutputSelector::no_default().with(&name).preallocate(&name, output);
            buffers.into_output = Some(RunOptions::new()?.with_outputs(only));
        }
        Ok(())
    }
}

// Since ONNX Runtime 1.23 pinned memory counts as the GPU's, and `ort` refuses to read it unless it
// is built for that version alone. These two go by what we know of our tensors.

fn values(tensor: &Tensor<f32>) -> &[f32] {
    match tensor.shape().num_elements() {
        0 => &[],
        // SAFETY: an output lies in ordinary memory or in our own, and the run has filled it.
        count => unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast(), count) },
    }
}

fn values_mut(tensor: &mut Tensor<f32>) -> &mut [f32] {
    let count = tensor.shape().num_elements();
    // SAFETY: an input is never empty, and our allocator gives ordinary or pinned memory.
    unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr_mut().cast(), count) }
}

impl Session for Buffered {
    fn run(
        &mut self,
        shape: [usize; 4],
        write: InputWriter<'_>,
        read: OutputReader<'_>,
    ) -> Result<(), String> {
        self.try_run(shape, write, read).map_err(|error| error.to_string())
    }
}
