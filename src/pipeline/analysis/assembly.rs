//! Puts windows' answers together into blocks, the same in any order.

use std::collections::HashMap;
use std::sync::Arc;

use fimbria_formats::findings::{BLOCK_PIXELS, BLOCK_SIDE, Block};
use fimbria_formats::geometry::Rect;
use multiversion::multiversion;
use parking_lot::Mutex;

use super::windows::Tiling;

/// Overlapping answers are rounded to multiples of one over this. Their sums are then exact in
/// f32, whatever the order.
const STEPS: f32 = 65536.0;

pub struct Assembly {
    tiling: Tiling,
    channel_count: usize,
    /// Each has a lock of its own, so that threads add to different blocks at once.
    open: Mutex<HashMap<Block, Arc<Mutex<Partial>>>>,
}

#[derive(Default)]
struct Partial {
    windows_to_come: usize,
    /// Channel after channel. Empty until an answer comes.
    sums: Vec<f32>,
    /// The block's part of each window that brought no answer.
    unanswered: Vec<Rect>,
}

impl Assembly {
    pub fn new(tiling: Tiling, channel_count: usize) -> Self {
        Self { tiling, channel_count, open: Mutex::default() }
    }

    /// Adds a window's answer, if it has one. After the block's last window, returns its answers' mean
    /// probabilities, channel after channel, or an empty list if no window had an answer.
    pub fn add(&self, block: Block, core: Rect, answer: Option<&[f32]>) -> Option<Vec<f32>> {
        let (tiling, rect) = (self.tiling, block.rect());
        if !tiling.overlaps() && core.intersection(rect) == Some(rect) {
            let mut whole =
                Vec::with_capacity(answer.map_or(0, |_| self.channel_count * BLOCK_PIXELS));
            for plane in answer.unwrap_or_default().chunks_exact(core.pixel_count()) {
                core.rows_of(rect).for_each(|row| whole.extend_from_slice(&plane[row]));
            }
            return Some(whole);
        }
        let begin = || {
            let windows_to_come = tiling.count_over(block);
            Arc::new(Mutex::new(Partial { windows_to_come, ..Partial::default() }))
        };
        let partial = self.open.lock().entry(block).or_insert_with(begin).clone();
        let mut partial = partial.lock();
        if let (Some(answer), Some(shared)) = (answer, core.intersection(rect)) {
            partial.sums.resize(self.channel_count * BLOCK_PIXELS, 0.0);
            let sums = partial.sums.chunks_exact_mut(BLOCK_PIXELS);
            for (plane, sums) in answer.chunks_exact(core.pixel_count()).zip(sums) {
                if !tiling.overlaps() {
                    core.copy(plane, rect, sums);
                    continue;
                }
                for (from, to) in core.rows_of(shared).zip(rect.rows_of(shared)) {
                    add_rounded(&mut sums[to], &plane[from]);
                }
            }
        }
        partial.unanswered.extend(core.intersection(rect).filter(|_| answer.is_none()));
        partial.windows_to_come -= 1;
        if partial.windows_to_come > 0 {
            return None;
        }
        self.open.lock().remove(&block);
        let mut sums = std::mem::take(&mut partial.sums);
        if tiling.overlaps() && !sums.is_empty() {
            let depths = |start: i64| -> Vec<f32> {
                (start..start + i64::from(BLOCK_SIDE))
                    .map(|at| tiling.depth_at(at) as f32)
                    .collect()
            };
            let (across, down) = (depths(rect.x), depths(rect.y));
            let mut answers = Vec::with_capacity(BLOCK_PIXELS);
            down.iter().for_each(|down| answers.extend(across.iter().map(|across| across * down)));
            // Counted as 0, a window that failed would dilute what its neighbours have found.
            for row in partial.unanswered.iter().flat_map(|part| rect.rows_of(*part)) {
                answers[row].iter_mut().for_each(|count| *count = (*count - 1.0).max(1.0));
            }
            for plane in sums.chunks_exact_mut(BLOCK_PIXELS) {
                plane.iter_mut().zip(&answers).for_each(|(sum, count)| *sum /= count * STEPS);
            }
        }
        Some(sums)
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn add_rounded(sums: &mut [f32], values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += (value * STEPS + 0.5).floor();
    }
}
