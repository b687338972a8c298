//! One stage's books: which windows it needs, and what became of each block.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io;

use fimbria_formats::bundle::{Manifest, Stage};
use fimbria_formats::findings::{BLOCK_PIXELS, Block, BlockState, Layer, StageCoverage};
use fimbria_formats::geometry::{MatrixPoint, Rect, SlidePointMm};
use parking_lot::Mutex;

use super::AnalysisError;
use super::assembly::Assembly;
use super::enclosure::Enclosed;
use super::planes::Planes;
use super::source::Source;
use super::windows::{Readiness, Tiling, Window};
use crate::engine::{Answer, NetworkError};

static ALL_OPEN: [u8; BLOCK_PIXELS] = [1; BLOCK_PIXELS];
/// After so many failures in a row, a network is not asked about the slide's other windows.
const MAX_FAILURES_IN_A_ROW: u32 = 100;

pub struct StageRun<'a> {
    /// Its place in the bundle.
    pub index: usize,
    pub stage: &'a Stage,
    pub tiling: Tiling,
    pub planes: &'a Planes,
    source: &'a Source,
    gate: Option<&'a Layer<u8>>,
    /// Whether every block of this source is read: by an earlier stage, or for the limits.
    is_surveyed: bool,
    measures_clear_spaces: bool,
    enclosed: Option<&'a Enclosed>,
    readiness: Mutex<Readiness>,
    assembly: Assembly,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    states: HashMap<Block, BlockState>,
    /// By their windows' places, which threads don't change.
    gaps: BTreeMap<(i64, i64), String>,
    windows_run: u64,
    first_failure: Option<NetworkError>,
    failures_in_a_row: u32,
}

impl Books {
    fn count(&mut self, answer: &Answer) {
        self.windows_run += u64::from(self.failures_in_a_row < MAX_FAILURES_IN_A_ROW);
        match answer {
            Err(cause) if cause.is_failure() => {
                self.first_failure.get_or_insert_with(|| cause.clone());
                self.failures_in_a_row += 1;
            }
            _ => self.failures_in_a_row = 0,
        }
    }
}

/// A window on its way.
pub struct Ticket {
    pub core: Rect,
    /// Whether the network has to see it.
    pub is_needed: bool,
    blocks: Vec<PlannedBlock>,
}

struct PlannedBlock {
    block: Block,
    /// What it will end as if all goes well.
    state: BlockState,
    /// 1 for each pixel that lies inside the slide and passes the gate. Empty if none does.
    open: Cow<'static, [u8]>,
}

impl<'a> StageRun<'a> {
    /// `planes` are the whole bundle's.
    pub fn new(
        index: usize,
        manifest: &'a Manifest,
        planes: &'a [Planes],
        sources: &'a super::Sources,
        tiling: Tiling,
        enclosed: Option<&'a Enclosed>,
    ) -> Self {
        let stages = &manifest.stages;
        let (stage, source) = (&stages[index], sources.named(&stages[index].name));
        let has_surveyed = |earlier: &Stage| {
            earlier.within.is_none() && std::ptr::eq(sources.named(&earlier.name), source)
        };
        Self {
            index,
            stage,
            tiling,
            planes: &planes[index],
            source,
            gate: planes.iter().find_map(|planes| planes.gate_of(stage)),
            is_surveyed: source.readings().is_some() || stages[..index].iter().any(has_surveyed),
            measures_clear_spaces: manifest.measures_clear_spaces(stage),
            enclosed,
            readiness: Mutex::new(Readiness::new(tiling)),
            assembly: Assembly::new(tiling, planes[index].channels().len()),
            books: Mutex::default(),
        }
    }

    /// The windows that waited for nothing but the stage before to finish `blocks`.
    pub fn ready_after(&self, blocks: &[Block]) -> Vec<Window> {
        self.readiness.lock().after(blocks, self.source.blocks())
    }

    pub fn plan(&self, Window { core, blocks }: Window) -> io::Result<Ticket> {
        let mut ticket =
            Ticket { core, is_needed: false, blocks: Vec::with_capacity(blocks.len()) };
        for block in blocks {
            let open = self.open_pixels(block)?;
            let is_open = !open.is_empty();
            // What the gate shuts is not decoded merely to learn whether it is glass.
            let is_clear = (is_open || self.is_surveyed) && !self.source.has_tissue(block);
            let state = if is_clear && !(is_open && self.looks_into(block)) {
                BlockState::Glass
            } else if is_open {
                let kept = core.intersection(block.rect());
                let mut rows = kept.into_iter().flat_map(|kept| block.rect().rows_of(kept));
                ticket.is_needed = ticket.is_needed || rows.any(|row| open[row].contains(&1));
                BlockState::Analysed
            } else {
                BlockState::GatedOut
            };
            ticket.blocks.push(PlannedBlock { block, state, open });
        }
        Ok(ticket)
    }

    /// Takes a window's answer, or `None` if it was not run. Returns the blocks that it finished.
    pub fn record(&self, ticket: Ticket, answer: Option<Answer>) -> io::Result<Vec<Block>> {
        let Ticket { core, blocks, .. } = ticket;
        answer.iter().for_each(|answer| self.books.lock().count(answer));
        let probabilities = match answer.transpose() {
            Ok(probabilities) => probabilities,
            // Other windows may be sound, and what they find must still be reported.
            Err(cause) => {
                self.books.lock().gaps.insert((core.y, core.x), self.describe(core, &cause));
                blocks.iter().for_each(|planned| self.source.mark_unanswered(planned.block));
                None
            }
        };
        let mut finished = Vec::with_capacity(blocks.len());
        for PlannedBlock { block, state, open } in blocks {
            let wanted = probabilities.as_deref().filter(|_| state == BlockState::Analysed);
            let Some(means) = self.assembly.add(block, core, wanted) else { continue };
            if !means.is_empty() {
                self.planes.put(block, &means, &open)?;
            }
            self.books.lock().states.insert(block, state);
            finished.push(block);
        }
        Ok(finished)
    }

    /// The first time that the network gave no values at all.
    pub fn failure(&self) -> Option<AnalysisError> {
        let cause = self.books.lock().first_failure.clone()?;
        Some(AnalysisError::Network { stage: self.stage.name.clone(), cause })
    }

    /// Why the network is no longer asked, if so.
    pub fn lasting_failure(&self) -> Option<NetworkError> {
        let books = self.books.lock();
        books.first_failure.clone().filter(|_| books.failures_in_a_row >= MAX_FAILURES_IN_A_ROW)
    }

    /// Once the pass is over: its coverage, and sentences on windows that got no valid answer.
    pub fn report(&self) -> (StageCoverage, Vec<String>) {
        let Books { states, gaps, windows_run, .. } = std::mem::take(&mut *self.books.lock());
        let blocks = self.source.blocks().iter().map(|block| match states.get(block) {
            None => BlockState::Unseen,
            Some(_) if self.source.is_unreadable(*block) => BlockState::Unreadable,
            Some(state) => *state,
        });
        let stage = self.stage.name.clone();
        (
            StageCoverage { stage, blocks: blocks.collect(), windows_run },
            gaps.into_values().collect(),
        )
    }

    /// Whether a block with no stain may still belong to an area or an object. A gate knows best.
    fn looks_into(&self, block: Block) -> bool {
        self.measures_clear_spaces
            && (self.gate.is_some() || self.enclosed.is_some_and(|all| all.contains(block)))
    }

    fn open_pixels(&self, block: Block) -> io::Result<Cow<'static, [u8]>> {
        let (grid, rect) = (self.source.grid(), block.rect());
        let passed = match self.gate {
            Some(gate) => gate.sample(grid, rect)?.map(Cow::Owned),
            None => Some(Cow::Borrowed(&ALL_OPEN[..])),
        };
        let open = match (passed, rect.intersection(grid.bounds())) {
            (Some(passed), Some(inside)) if inside == rect => passed,
            (Some(passed), Some(inside)) => {
                let mut open = vec![0; BLOCK_PIXELS];
                rect.rows_of(inside)
                    .for_each(|row| open[row.clone()].copy_from_slice(&passed[row]));
                open.into()
            }
            _ => Cow::default(),
        };
        Ok(if open.contains(&1) { open } else { Cow::default() })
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
