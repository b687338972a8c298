//! One sweep over the slide, for consecutive stages that read the same pixels.
//!
//! Each thread takes the first stage's next window and carries it as far as it goes:
//!
//! ```text
//! window ─▶ pixels ─▶ batch ─▶ network ─▶ blocks ─▶ planes
//!   ▲                                       │
//!   └──── the next stage's windows, once all their blocks are done
//! ```
//!
//! So a tile is decoded once for all the stages, and no thread waits but for a free lane.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::source::Source;
use super::stage::{StageRun, Ticket};
use super::windows::Window;
use super::{AnalysisError, Progress, Resources};
use crate::engine::{Answer, Networks};
use crate::slide::Rgb;
use crate::sync::{in_parallel, lock};

type Batch = Vec<(Ticket, Vec<Rgb>)>;

struct Pass<'a> {
    stages: &'a [StageRun<'a>],
    source: &'a Source,
    networks: &'a Networks,
    resources: Resources<'a>,
    name: String,
    /// For each stage, the windows that wait for their batch to fill.
    waiting: Vec<Mutex<Batch>>,
    blocks_done: AtomicU64,
}

/// Every block of `source` passes through every one of `stages`, of which there is at least one.
pub fn run(
    stages: &[StageRun<'_>],
    source: &Source,
    networks: &Networks,
    resources: Resources<'_>,
) -> Result<(), AnalysisError> {
    let names: Vec<_> = stages.iter().map(|run| run.stage.name.as_str()).collect();
    let pass = Pass {
        stages,
        source,
        networks,
        resources,
        name: names.join(", "),
        waiting: stages.iter().map(|_| Mutex::default()).collect(),
        blocks_done: 0.into(),
    };
    let windows = Mutex::new(stages[0].tiling.windows(source.blocks()));
    let has_failed = AtomicBool::new(false);
    let next_window = || lock(&windows).next().filter(|_| !has_failed.load(Relaxed));
    let ended = in_parallel(0..resources.threads.max(networks.lane_count()), |_| {
        std::iter::from_fn(next_window)
            .try_for_each(|window| pass.submit(0, window))
            .inspect_err(|_| has_failed.store(true, Relaxed))
    });
    ended.into_iter().collect::<Result<(), _>>()?;
    for step in 0..stages.len() {
        let short = std::mem::take(&mut *lock(&pass.waiting[step]));
        pass.answer(step, short)?;
    }
    Ok(())
}

impl Pass<'_> {
    fn submit(&self, step: usize, window: Window) -> Result<(), AnalysisError> {
        let run = &self.stages[step];
        let ticket = run.plan(window)?;
        if !ticket.is_needed {
            return self.finish(step, ticket, None);
        }
        let pixels = self.source.read(ticket.core.grown(run.stage.margin));
        let full = {
            let mut waiting = lock(&self.waiting[step]);
            waiting.push((ticket, pixels));
            (waiting.len() >= self.networks.batch(run.index)).then(|| std::mem::take(&mut *waiting))
        };
        self.answer(step, full.unwrap_or_default())
    }

    fn answer(&self, step: usize, batch: Batch) -> Result<(), AnalysisError> {
        if batch.is_empty() {
            return Ok(());
        }
        let run = &self.stages[step];
        let (tickets, pixels): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let windows: Vec<_> = pixels.iter().map(Vec::as_slice).collect();
        let answers = self.networks.run(run.index, &windows, run.planes.channels());
        drop(pixels);
        (tickets.into_iter().zip(answers))
            .try_for_each(|(ticket, answer)| self.finish(step, ticket, Some(answer)))
    }

    fn finish(
        &self,
        step: usize,
        ticket: Ticket,
        answer: Option<Answer>,
    ) -> Result<(), AnalysisError> {
        let blocks = self.stages[step].record(ticket, answer)?;
        let count = blocks.len() as u64;
        (self.resources.progress)(Progress {
            step: &self.name,
            done: self.blocks_done.fetch_add(count, Relaxed) + count,
            total: (self.source.blocks().len() * self.stages.len()) as u64,
        });
        let ready = self.stages.get(step + 1).map(|next| next.ready_after(&blocks));
        ready.into_iter().flatten().try_for_each(|window| self.submit(step + 1, window))
    }
}
