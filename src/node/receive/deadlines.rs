//! Has each slide routed when its quiet period ends.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fimbria_ledger::{Result, Tx, now};
use fimbria_lifecycle::{Event, Routes, SlideId, Time};

use super::transfers::Transfers;
use crate::ledger_handle::LedgerHandle;
use crate::maintain::outlines;
use crate::threads::{Next, POLL, Signals, contain};

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// The wall clock may gain or lose this much between two turns without having been set.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

pub struct Deadlines {
    ledger: LedgerHandle,
    routes: Arc<Routes>,
    transfers: Arc<Transfers>,
    signals: Signals,
    /// Slides that were due while one of their instances was on the wire.
    postponed: BTreeSet<SlideId>,
    failed: HashMap<SlideId, Instant>,
    outlines_failed: Option<Instant>,
    /// Both clocks, at the last turn.
    clocks: (Instant, Time),
}

impl Deadlines {
    pub fn new(
        ledger: LedgerHandle,
        routes: Arc<Routes>,
        transfers: Arc<Transfers>,
        signals: Signals,
    ) -> Self {
        let (postponed, failed, outlines_failed) = Default::default();
        let clocks = (Instant::now(), now());
        Self { ledger, routes, transfers, signals, postponed, failed, outlines_failed, clocks }
    }

    pub fn turn(&mut self) -> Result<Next> {
        self.failed.retain(|_, time| time.elapsed() < PAUSE_AFTER_ERROR);
        let (due, next) = self.ledger.read(|tx| Ok((tx.due_slides()?, tx.next_deadline()?)))?;
        self.follow_clock()?;
        self.postponed.retain(|slide| due.contains(slide));
        for slide in due {
            if self.signals.is_stopping() || self.failed.contains_key(&slide) {
                continue;
            } else if let Err(error) = contain(|| self.reach(slide)) {
                tracing::error!(slide = slide.0, "cannot route: {error}");
                self.failed.insert(slide, Instant::now());
            }
        }
        if self.outlines_failed.is_none_or(|time| time.elapsed() >= PAUSE_AFTER_ERROR) {
            let rescaled = outlines::rescale_noted(&self.ledger);
            let failure =
                rescaled.inspect_err(|error| tracing::error!("cannot rescale outlines: {error}"));
            self.outlines_failed = failure.is_err().then(Instant::now);
        }
        Ok(Next::OnChangeOr(
            next.map_or(POLL, |time| time.since(now())).clamp(SHORTEST_PAUSE, POLL),
        ))
    }

    /// A clock that was set forward would end every quiet period, and one set back would stall them.
    fn follow_clock(&mut self) -> Result<()> {
        let clocks = (Instant::now(), now());
        let expected = self.clocks.1.plus(clocks.0 - self.clocks.0);
        if expected.since(clocks.1).max(clocks.1.since(expected)) > CLOCK_TOLERANCE {
            tracing::warn!("the clock has jumped, so timers start afresh");
            let policy = &self.ledger.policy;
            self.ledger.write(|tx| {
                policy
                    .destinations
                    .iter()
                    .try_for_each(|it| tx.hasten_destination(&it.party.name).map(drop))?;
                tx.handle_for_open_slides(&Event::ClockChanged, policy)
            })?;
        }
        self.clocks = clocks;
        Ok(())
    }

    fn reach(&mut self, slide: SlideId) -> Result<()> {
        if self.ledger.read(|tx| self.is_on_the_wire(tx, slide))? {
            self.postponed.insert(slide);
            return Ok(());
        }
        let (policy, was_postponed) = (&self.ledger.policy, self.postponed.remove(&slide));
        self.ledger.write(|tx| {
            if was_postponed {
                return tx.handle(slide, Event::TransferEnded, policy).map(drop);
            }
            tx.reach_deadline(slide, &self.routes, policy)?;
            outlines::note_if_coarse(tx, slide)
        })
    }

    fn is_on_the_wire(&self, tx: &Tx<'_>, slide: SlideId) -> Result<bool> {
        let Some(slide) = tx.load_slide(slide)? else { return Ok(false) };
        let headers = slide.instances().map(|record| record.header());
        let uids = headers.flat_map(|it| it.frame_of_reference_uid.iter().chain([&it.series_uid]));
        Ok(BTreeSet::from_iter(uids).into_iter().any(|uid| self.transfers.mention(uid)))
    }
}
