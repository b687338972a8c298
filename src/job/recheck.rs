//! Before an all-clear, makes sure that the lanes which saw the slide could have found something.

use std::time::{Duration, Instant};

use super::trial::{self, WrongAnswer};
use crate::bundle::{Bundle, Stage};
use crate::engine::{Engine, Lane};

/// A run of tiny slides works this many times as long as a trial takes before it has the next.
const WORK_PER_TRIAL: u32 = 4;

#[derive(Default)]
pub struct Recheck {
    /// Until when the last known answer speaks for further slides.
    holds_until: Option<Instant>,
    /// A trial that was held up must not put off the next.
    quickest: Option<Duration>,
}

impl Recheck {
    /// Returns a sentence for each network that says nothing but 0, whatever it is shown.
    /// With `may_share`, tiny slides that follow each other share one run of the known answer.
    pub fn run(
        &mut self,
        bundle: &Bundle,
        engine: &Engine,
        may_share: bool,
    ) -> Result<Vec<String>, WrongAnswer> {
        let stages = || bundle.manifest().stages.iter().enumerate();
        let started = Instant::now();
        if !(may_share && self.holds_until.is_some_and(|end| started < end)) {
            self.holds_until = None;
            let tried = engine.networks.on_each_lane(|lane| {
                stages().try_for_each(|(index, _)| match lane.usage(index).has_run {
                    true => trial::check_lane(bundle, engine, lane, index).map(drop),
                    false => Ok(()),
                })
            });
            tried.into_iter().collect::<Result<(), _>>()?;
            let took = self.quickest.unwrap_or(Duration::MAX).min(started.elapsed());
            self.quickest = Some(took);
            self.holds_until = Some(Instant::now() + WORK_PER_TRIAL * took);
        }

        let mute = engine.networks.on_each_lane(|lane| {
            Vec::from_iter(stages().map(|(index, stage)| says_only_zero(lane, index, stage)))
        });
        let sentence = |(_, stage): (usize, &Stage)| {
            format!(
                "The network of stage {:?} returned only zeros, for the slide and for a window of many colours, so it can't find anything.",
                stage.name
            )
        };
        Ok(stages().filter(|(index, _)| mute.iter().any(|of| of[*index])).map(sentence).collect())
    }
}

/// A class that is judged alone may rightly be 0 all over a clear slide.
fn says_only_zero(lane: &mut Lane<'_>, index: usize, stage: &Stage) -> bool {
    if lane.usage(index).is_all_zero() {
        lane.run(index, &[&many_colours(stage)], &[]);
    }
    lane.usage(index).is_all_zero()
}

/// Fills the kept centre with squares of 8 levels of each of red, green and blue.
fn many_colours(stage: &Stage) -> Vec<[u8; 3]> {
    const ACROSS: u32 = 23;
    let side = (stage.core_px() / ACROSS).max(1);
    let colour = |x: u32, y: u32| {
        let square = y / side % ACROSS * ACROSS + x / side % ACROSS;
        [0, 3, 6].map(|shift| ((square >> shift & 7) * 255 / 7) as u8)
    };
    (0..stage.window).flat_map(|y| (0..stage.window).map(move |x| colour(x, y))).collect()
}
