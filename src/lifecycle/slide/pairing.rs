//! Matches the tasks that a slide has with the bundles that its routes name now.

use std::collections::BTreeSet;

use fimbria_formats::dicom::Sha256;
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
        let asked = is_rerun.then_some(Asked::Rerun);
        self.adopt_lost_reports(&wanted, routes, asked, cx);
        let mut pairs = self.pair(&mut wanted, routes);
        let names = self.facts.tasks.iter().map(|task| self.bundle_of_standing_report(task).1);
        let retired =
            BTreeSet::from_iter(names.filter(|name| !routes.is_in_service(name)).cloned());
        for new in wanted {
            let task = new_task(new.bundle_sha256, &new.bundle.name, asked, cx);
            pairs.push((task.id, Some(new)));
            self.facts.tasks.push(Task { succeeds: retired.clone(), ..task });
        }
        pairs.retain(|(id, wanted)| wanted.is_some() || !self.is_fresh(*id));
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

    /// A lost report needs a task to supersede it, even if no route names its bundle any more.
    fn adopt_lost_reports(
        &mut self,
        wanted: &[Wanted],
        routes: &Routes,
        asked: Option<Asked>,
        cx: &mut Context<'_>,
    ) {
        for lost in Vec::from_iter(self.standing_lost_reports().into_iter().cloned()) {
            let is_taken = self.facts.tasks.iter().any(|task| self.is_lost_report_of(task, &lost))
                || wanted
                    .iter()
                    .any(|it| it.bundle.name == lost.bundle_name && !it.destinations.is_empty());
            let destinations =
                BTreeSet::from_iter(wanted.iter().flat_map(|it| &it.destinations).cloned());
            if !is_taken
                && !destinations.is_empty()
                && routes.bundles.contains_key(&lost.bundle_sha256)
            {
                let task = new_task(lost.bundle_sha256, &lost.bundle_name, asked, cx);
                self.facts.tasks.push(Task { destinations, ..task });
            }
        }
    }

    /// Whether no job and no report rests on it.
    fn is_fresh(&self, id: TaskId) -> bool {
        self.jobs_of(id).next().is_none()
            && self.task(id).is_none_or(|it| self.standing_lost_reports_of(it).is_empty())
    }

    /// Whether the task's standing report gives a verdict, and does not only measure.
    fn screens(&self, task: &Task, routes: &Routes) -> bool {
        let has_measured =
            || self.jobs_of(task.id).any(|job| job.verdict() == Some(Verdict::Measured));
        let bundle = routes.bundles.get(&self.bundle_of_standing_report(task).0);
        bundle.map_or_else(|| !has_measured(), |it| it.screens)
    }

    /// Takes from `wanted` what a task stands for. Another version of its bundle, or a bundle whose
    /// route replaces it, counts as that bundle, so that an upgrade runs nothing again. A trial run
    /// and a version in service stay apart, and measuring never stands for screening.
    fn pair<'a>(&self, wanted: &mut Vec<Wanted<'a>>, routes: &Routes) -> Pairs<'a> {
        let mut pairs: Pairs = self.facts.tasks.iter().map(|task| (task.id, None)).collect();
        for round in 0..4 {
            for (task, (_, partner)) in self.facts.tasks.iter().zip(&mut pairs) {
                let (sha256, name) = self.bundle_of_standing_report(task);
                let fits = |it: &Wanted| {
                    let same_use = it.destinations.is_empty() == task.is_trial();
                    let may_stand_for_it =
                        same_use && (!it.bundle.screens || self.screens(task, routes));
                    match round {
                        0 => it.bundle_sha256 == sha256 && same_use,
                        1 => it.bundle.name == *name && may_stand_for_it,
                        2 => it.replaces.contains(&name) && may_stand_for_it,
                        _ => it.bundle_sha256 == sha256,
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
        let is_fresh = self.is_fresh(id);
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
    /// the only one of its kind, screening or measuring, that came after it.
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
        let is_retired = !routes.is_in_service(name);
        let mut later = candidates.filter(|(task, wanted)| {
            is_retired
                && task.succeeds.contains(name)
                && wanted.bundle.screens == self.screens(retired, routes)
        });
        later.next().filter(|_| later.next().is_none()).map(|(task, _)| task.id)
    }
}

fn new_task(
    bundle_sha256: Sha256,
    bundle_name: &str,
    asked: Option<Asked>,
    cx: &mut Context<'_>,
) -> Task {
    Task {
        id: cx.numbering.next_task(),
        bundle_sha256,
        bundle_name: bundle_name.into(),
        priority: 0,
        destinations: BTreeSet::new(),
        asked,
        succeeds: BTreeSet::new(),
        replaces: BTreeSet::new(),
        lacks_bundle: false,
    }
}
