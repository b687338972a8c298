//! One stage's network behind queues: windows go in, probabilities come out, in any order.

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::tensors;
use crate::bundle::Stage;

/// The wanted channels of a window's centre, one after the other, each row by row.
pub type Answer = Result<Vec<f32>, NetworkError>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NetworkError {
    #[error("failed: {0}")]
    Failed(String),
    #[error("returned the shape {found:?} where {expected:?} was expected")]
    Shape { expected: [usize; 4], found: Vec<usize> },
    #[error("returned {0}, which is not a probability")]
    NotAProbability(f32),
}

/// Takes an output's shape and values.
pub(super) type OutputReader<'a> = &'a mut dyn FnMut(&[usize], &[f32]);

/// A loaded network that one thread at a time can run.
pub(super) trait Session: Send {
    fn run(
        &mut self,
        shape: [usize; 4],
        input: &[f32],
        read: OutputReader<'_>,
    ) -> Result<(), String>;
}

pub struct Network {
    pub(super) stage: Stage,
    pub(super) batch: usize,
    pub(super) sessions: Vec<Box<dyn Session>>,
}

impl Network {
    /// How many windows keep it busy.
    pub fn capacity(&self) -> usize {
        self.batch * self.sessions.len()
    }

    /// Answers each window, under its key, until either queue closes. Returns how long a session
    /// was busy, on average.
    pub fn serve<Key: Send>(
        &mut self,
        channels: &[usize],
        windows: Receiver<(Key, Vec<[u8; 3]>)>,
        answers: Sender<(Key, Option<Answer>)>,
    ) -> Duration {
        let Self { stage, batch, sessions } = self;
        let (stage, batch, session_count) = (&*stage, *batch, sessions.len() as u32);
        let work = |session: &mut dyn Session| {
            let shape = tensors::input_shape(stage, batch);
            let mut input = vec![0.0; shape.iter().product()];
            let mut busy = Duration::ZERO;
            loop {
                // A last, short batch keeps its shape; its spare slots hold earlier windows.
                let mut keys = Vec::with_capacity(batch);
                let slots = input.chunks_exact_mut(shape[1..].iter().product());
                for (slot, (key, pixels)) in slots.zip(&windows) {
                    tensors::write_input(stage, &pixels, slot);
                    keys.push(key);
                }
                if keys.is_empty() {
                    return busy;
                }
                let started = Instant::now();
                let mut results = Vec::new();
                let ran = session.run(shape, &input, &mut |found, output| {
                    results =
                        tensors::read_outputs(stage, batch, found, output, channels, keys.len());
                });
                if let Err(cause) = ran {
                    results = vec![Err(NetworkError::Failed(cause)); keys.len()];
                }
                busy += started.elapsed();
                let mut answered = keys.into_iter().zip(results.into_iter().map(Some));
                if answered.any(|answer| answers.send(answer).is_err()) {
                    return busy;
                }
            }
        };
        thread::scope(|scope| {
            let threads: Vec<_> =
                sessions.iter_mut().map(|session| scope.spawn(|| work(session.as_mut()))).collect();
            let joined = threads.into_iter().map(|thread| thread.join());
            joined
                .map(|busy| busy.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .sum::<Duration>()
                / session_count
        })
    }
}
