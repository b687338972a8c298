//! The numbers of slides, instances, tasks and jobs. None is used twice.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! numbers {
    ($($name:ident),+) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )+};
}

numbers!(SlideId, InstanceId, TaskId, JobId);

/// The last number of each kind that was given out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Numbering {
    pub slide: i64,
    pub instance: i64,
    pub task: i64,
    pub job: i64,
    /// Random, so that a restored ledger, which uses jobs' numbers again, gives them other UIDs.
    pub seed: Uuid,
}

impl Numbering {
    pub(crate) fn next_slide(&mut self) -> SlideId {
        SlideId(next(&mut self.slide))
    }

    pub(crate) fn next_instance(&mut self) -> InstanceId {
        InstanceId(next(&mut self.instance))
    }

    pub(crate) fn next_task(&mut self) -> TaskId {
        TaskId(next(&mut self.task))
    }

    /// With the seed of its results' UIDs.
    pub(crate) fn next_job(&mut self) -> (JobId, Uuid) {
        let number = next(&mut self.job);
        (JobId(number), Uuid::new_v5(&self.seed, &number.to_be_bytes()))
    }
}

fn next(last: &mut i64) -> i64 {
    *last += 1;
    *last
}
