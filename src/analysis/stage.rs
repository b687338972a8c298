//! Runs one stage over the slide. Reading, inference and assembly overlap:
//!
//! ```text
//! readers ─▶ windows with tissue ─▶ network ─▶ answers ─▶ blocks ─▶ planes
//!        └────── windows with none ─────────────┘
//! ```

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;
use std::{io, panic, thread};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::assembly::Assembly;
use super::planes::Planes;
use super::source::{Source, lock};
use super::windows::{Tiling, Window};
use super::{AnalysisError, Progress, Resources};
use crate::bundle::Stage;
use crate::engine::{Answer, Network, NetworkError};
use crate::findings::{BLOCK_PIXELS, Block, BlockState, Layer, StageCoverage};
use crate::geometry::{MatrixPoint, Rect, SlidePointMm};
use crate::slide::Rgb;

pub struct StageRun<'a> {
    pub stage: &'a Stage,
    pub source: &'a Source,
    pub gate: Option<&'a Layer<u8>>,
    pub resources: Resources<'a>,
}

pub struct StageReport {
    pub coverage: StageCoverage,
    /// Sentences on windows that got no valid answer.
    pub gaps: Vec<String>,
    pub inference: Duration,
}

/// A window on its way, with what each of its blocks will end as if all goes well.
struct Ticket {
    core: Rect,
    blocks: Vec<(Block, BlockState)>,
}

/// `None` for a window that was not run.
type Reply = (Ticket, Option<Answer>);

impl StageRun<'_> {
    pub fn run(
        &self,
        network: &mut Network,
        planes: &mut Planes,
    ) -> Result<StageReport, AnalysisError> {
        let channels = planes.channels().to_vec();
        let windows = Mutex::new(Tiling::of(self.stage).windows(self.source.blocks()));
        let next_window = || lock(&windows).next();
        thread::scope(|scope| {
            // A thread that ends drops its end of the queues, which ends the others in turn.
            let (to_network, inputs) = bounded(2 * network.capacity());
            let (to_assembly, replies) = bounded(2 * network.capacity());
            let readers: Vec<_> = (0..self.resources.threads)
                .map(|_| {
                    let (to_network, to_assembly) = (to_network.clone(), to_assembly.clone());
                    scope.spawn(move || {
                        self.read(std::iter::from_fn(next_window), to_network, to_assembly)
                    })
                })
                .collect();
            drop(to_network);
            let engine = scope.spawn(|| network.serve(&channels, inputs, to_assembly));

            let report = self.assemble(replies, planes);
            let inference = engine.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            for reader in readers {
                reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
            }
            Ok(StageReport { inference, ..report? })
        })
    }

    fn read(
        &self,
        windows: impl Iterator<Item = Window>,
        to_network: Sender<(Ticket, Vec<Rgb>)>,
        to_assembly: Sender<Reply>,
    ) -> io::Result<()> {
        for Window { core, blocks } in windows {
            let mut ticket = Ticket { core, blocks: Vec::with_capacity(blocks.len()) };
            let mut is_needed = false;
            for block in blocks {
                let open = self.open_pixels(block)?;
                let is_open_in = |part: Rect| {
                    let mut rows = part
                        .intersection(block.rect())
                        .into_iter()
                        .flat_map(|shared| block.rect().rows_of(shared));
                    rows.any(|row| open[row].contains(&1))
                };
                let is_open = is_open_in(block.rect());
                // What the gate shuts is not decoded merely to learn whether it is glass.
                let state =
                    if (is_open || self.source.is_surveyed()) && !self.source.has_tissue(block) {
                        BlockState::Glass
                    } else if is_open {
                        is_needed |= is_open_in(core);
                        BlockState::Analysed
                    } else {
                        BlockState::GatedOut
                    };
                ticket.blocks.push((block, state));
            }
            let is_sent = if is_needed {
                to_network.send((ticket, self.source.read(core.grown(self.stage.margin)))).is_ok()
            } else {
                to_assembly.send((ticket, None)).is_ok()
            };
            if !is_sent {
                break;
            }
        }
        Ok(())
    }

    fn assemble(
        &self,
        replies: Receiver<Reply>,
        planes: &mut Planes,
    ) -> Result<StageReport, AnalysisError> {
        let mut states: HashMap<Block, BlockState> =
            self.source.blocks().iter().map(|&block| (block, BlockState::Unseen)).collect();
        let mut assembly = Assembly::new(Tiling::of(self.stage), planes.channels().len());
        let mut gaps = BTreeMap::new();
        let (mut windows_run, mut done) = (0, 0);
        for (Ticket { core, blocks }, answer) in replies {
            windows_run += u64::from(answer.is_some());
            let probabilities = match answer.transpose() {
                Ok(probabilities) => probabilities,
                // Other windows may be sound, and what they find must still be reported.
                Err(cause @ NetworkError::NotAProbability(_)) => {
                    gaps.insert((core.y, core.x), self.describe(core, &cause));
                    blocks.iter().for_each(|(block, _)| self.source.mark_unanswered(*block));
                    None
                }
                Err(cause) => {
                    return Err(AnalysisError::Network { stage: self.stage.name.clone(), cause });
                }
            };
            for (block, state) in blocks {
                let wanted = probabilities.as_deref().filter(|_| state == BlockState::Analysed);
                let Some(means) = assembly.add(block, core, wanted) else { continue };
                if !means.is_empty() {
                    planes.put(block, &means, &self.open_pixels(block)?)?;
                }
                let is_unreadable = self.source.is_unreadable(block);
                states.insert(block, if is_unreadable { BlockState::Unreadable } else { state });
                done += 1;
            }
            (self.resources.progress)(Progress {
                step: &self.stage.name,
                done,
                total: states.len() as u64,
            });
        }
        let blocks = states.into_values().collect();
        Ok(StageReport {
            coverage: StageCoverage { stage: self.stage.name.clone(), blocks, windows_run },
            gaps: gaps.into_values().collect(),
            inference: Duration::ZERO,
        })
    }

    /// 1 for each pixel of the block that lies inside the slide and passes the gate.
    fn open_pixels(&self, block: Block) -> io::Result<Vec<u8>> {
        let (grid, rect) = (self.source.grid(), block.rect());
        let passed = match self.gate {
            Some(gate) => gate.sample(grid, rect)?,
            None => Some(vec![1; BLOCK_PIXELS]),
        };
        let mut open = vec![0; BLOCK_PIXELS];
        if let (Some(passed), Some(inside)) = (passed, rect.intersection(grid.bounds())) {
            rect.rows_of(inside).for_each(|row| open[row.clone()].copy_from_slice(&passed[row]));
        }
        Ok(open)
    }

    fn describe(&self, core: Rect, cause: &NetworkError) -> String {
        let corner = MatrixPoint { x: core.x as f64, y: core.y as f64 };
        let SlidePointMm(x, y) = self.source.placement().to_slide(corner);
        format!(
            "In the window at X {x:.2} mm, Y {y:.2} mm, the network of stage {:?} {cause}.",
            self.stage.name
        )
    }
}
