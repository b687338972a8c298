//! Matches the tasks that a slide has with the bundles that its routes name now.

use std::collections::BTreeSet;

use fimbria_formats::findings::Verdict;

use super::Slide;
use crate::context::Context;
use crate::ids::TaskId;
use crate::job::{Asked, Task};
use crate::routing::{Routes, Wanted};

/// Each task, with what its routes want, if any route still names its bundle.
pub(super) type Pairs<'a> = Vec<(TaskId, Option<Wanted<'a>>)>;

impl Slide {
    /// Adds the tasks that are newly wanted, and drops those that are no longer and have no job.
    pub(super) fn follow_routes<'a>(
        &mut self,
        mut wanted: Vec<Wanted<'a>>,
        routes: &Routes,
        cx: &mut Context<'_>,
    ) -> Pairs<'a> {
        let has_route = !wanted.is_empty();
        let is_rerun = self.facts.tasks.iter().any(|task| task.asked == Some(Asked::Rerun));
        let mut pairs = self.pair(&mut wanted);
        for new in wanted {
            let id = cx.numbering.next_task();
            self.facts.tasks.push(Task {
                id,
                bundle_sha256: new.bundle_sha256,
                bundle_name: new.bundle.name.clone(),
                priority: new.priority,
                destinations: BTreeSet::new(),
                asked: is_rerun.then_some(Asked::Rerun),
                replaces: BTreeSet::new(),
                lacks_bundle: false,
            });
            pairs.push((id, Some(new)));
        }
        pairs.retain(|(id, wanted)| wanted.is_some() || self.jobs_of(*id).next().is_some());
        self.facts.tasks.retain(|task| pairs.iter().any(|(id, _)| *id == task.id));
        for (id, wanted) in &pairs {
            wanted.iter().for_each(|wanted| self.follow(*id, wanted, cx));
        }
        if has_route {
            let unwanted = pairs.iter().filter(|(_, wanted)| wanted.is_none());
            unwanted.for_each(|(id, _)| self.pass_on_rerun(*id, &pairs, routes));
        }
        pairs
    }

    /// Takes from `wanted` what a task stands for. Another version of its bundle, or a bundle whose
    /// route replaces it, counts as that bundle, so that an upgrade runs nothing again. A trial run
    /// and a version in service stay apart.
    fn pair<'a>(&self, wanted: &mut Vec<Wanted<'a>>) -> Pairs<'a> {
        let mut pairs: Pairs = self.facts.tasks.iter().map(|task| (task.id, None)).collect();
        for round in 0..4 {
            for (task, (_, partner)) in self.facts.tasks.iter().zip(&mut pairs) {
                let (sha256, name) = self.bundle_of_standing_report(task);
                let fits = |it: &Wanted| {
                    let same_use = it.destinations.is_empty() == task.is_trial();
                    match round {
                        0 => it.bundle_sha256 == sha256 && same_use,
                        1 => it.bundle.name == *name && same_use,
                        2 => it.bundle_sha256 == sha256,
                        _ => it.replaces.contains(&name) && same_use,
                    }
                };
                if partner.is_none() {
                    *partner = wanted.iter().position(fits).map(|at| wanted.remove(at));
                }
            }
        }
        pairs
    }

    /// Its bundle changes only while no job rests on it.
    fn follow(&mut self, id: TaskId, wanted: &Wanted, cx: &Context<'_>) {
        let is_fresh = self.jobs_of(id).next().is_none();
        let Some(task) = self.task_mut(id) else { return };
        if is_fresh {
            (task.bundle_sha256, task.bundle_name) =
                (wanted.bundle_sha256, wanted.bundle.name.clone());
        }
        task.priority = wanted.priority;
        task.destinations.retain(|name| !is_fresh && cx.policy.destination(name).is_some());
        task.destinations.extend(wanted.destinations.iter().cloned());
    }

    /// A rerun is for the bundles that the routes name now. So a task that none names hands it to
    /// its successor, or else keeps it only if its result can't stay as it is.
    fn pass_on_rerun(&mut self, id: TaskId, pairs: &Pairs, routes: &Routes) {
        let Some(task) = self.task(id).filter(|task| task.asked == Some(Asked::Rerun)) else {
            return;
        };
        // One that is running already was kept at an earlier look.
        if self.jobs_of(id).any(|job| job.state.is_unfinished()) {
            return;
        }
        let successor = self.successor(task, pairs, routes);
        let is_kept = successor.is_none() && self.cause_to_reissue(task).is_some();
        if let Some(successor) = successor.and_then(|it| self.task_mut(it)) {
            successor.replaces.insert(id);
        }
        if let Some(task) = self.task_mut(id).filter(|_| !is_kept) {
            task.end_request();
        }
    }

    /// The task whose route replaces this one's bundle. Failing that, if the bundle has left service,
    /// the only one of its kind, screening or measuring, that did not run beside it.
    fn successor(&self, retired: &Task, pairs: &Pairs, routes: &Routes) -> Option<TaskId> {
        let (_, name) = self.bundle_of_standing_report(retired);
        let candidates =
            pairs.iter().filter_map(|(id, wanted)| Some((self.task(*id)?, wanted.as_ref()?)));
        let candidates = candidates.filter(|(task, _)| {
            !retired.is_trial()
                && !task.is_trial()
                && task.asked == Some(Asked::Rerun)
                && self.jobs_of(task.id).all(|job| !job.state.is_unfinished())
        });
        if let Some((named, _)) = candidates.clone().find(|(_, it)| it.replaces.contains(&name)) {
            return Some(named.id);
        }
        let current = self.current_job(retired.id).filter(|_| !routes.is_in_service(name))?;
        let bundle = routes.bundles.get(&current.bundle_sha256);
        let screens = bundle.map_or(current.verdict() != Some(Verdict::Measured), |it| it.screens);
        let first_result = self.jobs_of(retired.id).next().and_then(|job| job.finished);
        let mut later = candidates.filter(|(task, wanted)| {
            let first_job = self.jobs_of(task.id).next();
            wanted.bundle.screens == screens
                && first_job.is_none_or(|it| Some(it.created) > first_result)
        });
        later.next().filter(|_| later.next().is_none()).map(|(task, _)| task.id)
    }
}
