//! Watches slides that have news, and once they are calm, routes them and queues their jobs.
//!
//! The timers live here and not in the ledger: they start afresh with the node, since a sender
//! could not send while it was down.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::plan;
use super::rules::calm;
use super::shared::{Next, POLL, Shared, contain};
use crate::ledger::{Result, SlideId, SlideState};

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Planner {
    watched: HashMap<SlideId, Watch>,
}

#[derive(Clone, Copy)]
struct Watch {
    revision: u32,
    calm_since: Instant,
    due: Instant,
}

impl Watch {
    fn begin(revision: u32, shared: &Shared) -> Self {
        let now = Instant::now();
        Self { revision, calm_since: now, due: now + calm::shortest(&shared.config.dicom) }
    }
}

impl Planner {
    pub fn turn(&mut self, shared: &Shared) -> Result<Next> {
        let mut watched = HashMap::new();
        for (slide, revision) in shared.read(|tx| tx.waiting_slides())? {
            let known = self.watched.get(&slide).filter(|watch| watch.revision == revision);
            let mut watch = known.copied().unwrap_or_else(|| Watch::begin(revision, shared));
            if watch.due <= Instant::now() && !shared.is_stopping() {
                watch = contain(|| look_at(shared, slide, watch)).unwrap_or_else(|error| {
                    tracing::error!(slide = slide.0, "cannot route: {error}");
                    Watch { due: Instant::now() + PAUSE_AFTER_ERROR, ..watch }
                });
            }
            watched.insert(slide, watch);
        }
        self.watched = watched;
        let soonest = self.watched.values().map(|watch| watch.due).min();
        let pause = soonest.map_or(POLL, |due| due.saturating_duration_since(Instant::now()));
        Ok(Next::OnNewsOr(pause.clamp(Duration::from_millis(10), POLL)))
    }
}

fn look_at(shared: &Shared, slide: SlideId, watch: Watch) -> Result<Watch> {
    let records = shared.read(|tx| tx.instances_of(slide))?;
    let uids = records.iter().flat_map(|record| {
        record.header().frame_of_reference_uid.iter().chain([&record.header().series_uid])
    });
    if uids
        .collect::<std::collections::BTreeSet<_>>()
        .iter()
        .any(|uid| shared.transfers.mention(uid))
    {
        return Ok(Watch::begin(watch.revision, shared));
    }
    let calm_needed = shared.write(|tx| match tx.slide(slide)? {
        Some(now) if now.revision == watch.revision && now.state == SlideState::Waiting => {
            plan::slide(shared, tx, slide, watch.calm_since.elapsed())
        }
        _ => Ok(None),
    })?;
    Ok(Watch { due: watch.calm_since + calm_needed.unwrap_or_default(), ..watch })
}
