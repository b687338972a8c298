//! Which bundles a slide is owed, and where their results go.

use std::collections::BTreeSet;
use std::sync::Arc;

use fimbria_formats::bundle::Manifest;
use fimbria_formats::dicom::{Code, Sha256};
use fimbria_formats::slide::{Header, stains_fit};

use crate::config::Route;
use crate::ledger::{Origin, Task};

/// A route with the bundle that its `model` named when the node started.
#[derive(Clone)]
pub struct LoadedRoute {
    pub route: Route,
    pub bundle_sha256: Sha256,
    pub manifest: Arc<Manifest>,
}

/// What routes ask of a slide.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub origins: Vec<Origin>,
    pub stains: BTreeSet<String>,
    pub organs: Vec<Code>,
}

impl Facts {
    pub fn of<'a>(headers: impl Iterator<Item = &'a Header>, origins: Vec<Origin>) -> Self {
        let mut facts = Self { origins, ..Self::default() };
        for header in headers {
            facts.stains.extend(header.stains.iter().cloned());
            facts.organs.extend(header.organs.iter().cloned());
        }
        facts
    }
}

/// One bundle, for all the routes that name it.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub bundle_sha256: Sha256,
    pub bundle_name: String,
    pub priority: i32,
    pub destinations: BTreeSet<String>,
}

/// Never empty: if no route matches, the error says why each does not.
pub fn wanted(routes: &[LoadedRoute], facts: &Facts) -> Result<Vec<Wanted>, String> {
    let mut wanted: Vec<Wanted> = Vec::new();
    let mut reasons = Vec::new();
    for (loaded, number) in routes.iter().zip(1..) {
        let LoadedRoute { route, bundle_sha256, manifest } = loaded;
        let destinations = route.send_to.iter().cloned();
        if let Some(reason) = mismatch(route, facts).or_else(|| wrong_stain(manifest, facts)) {
            reasons.push(format!("Route {number}: {reason}."));
        } else if let Some(same) = wanted.iter_mut().find(|it| it.bundle_sha256 == *bundle_sha256) {
            same.priority = same.priority.max(route.priority);
            same.destinations.extend(destinations);
        } else {
            wanted.push(Wanted {
                bundle_sha256: *bundle_sha256,
                bundle_name: manifest.name.clone(),
                priority: route.priority,
                destinations: destinations.collect(),
            });
        }
    }
    if wanted.is_empty() { Err(reasons.join(" ")) } else { Ok(wanted) }
}

fn wrong_stain(manifest: &Manifest, facts: &Facts) -> Option<String> {
    (!stains_fit(&manifest.stains, &facts.stains)).then(|| {
        let (stated, name, meant) = (list(&facts.stains), &manifest.name, list(&manifest.stains));
        format!("the stain is {stated}, and bundle {name} is for {meant}")
    })
}

fn mismatch(route: &Route, facts: &Facts) -> Option<String> {
    let fits = |origin: &Origin| {
        let titles = &route.called_ae_titles;
        (route.sources.is_empty() || route.sources.contains(&origin.source))
            && (titles.is_empty() || titles.iter().any(|it| it.as_str() == origin.called_ae_title))
    };
    if !facts.origins.iter().any(fits) {
        let way = |it: &Origin| format!("from {} to {}", it.source, it.called_ae_title);
        Some(format!("it is not for slides sent {}", list(facts.origins.iter().map(way))))
    } else if !stains_fit(&route.stains, &facts.stains) {
        Some(format!("the stain is {}, not {}", list(&facts.stains), list(&route.stains)))
    } else if !organ_fits(&route.organs, &facts.organs) {
        let stated: BTreeSet<_> = facts.organs.iter().map(|organ| &organ.meaning).collect();
        Some(format!("the organ is {}, not {}", list(stated), list(&route.organs)))
    } else {
        None
    }
}

/// By a code's value, or by words of its meaning: "Left fallopian tube" is a "fallopian tube".
fn organ_fits(asked: &[String], stated: &[Code]) -> bool {
    let is_stated = |name: &String| {
        (stated.iter())
            .any(|organ| organ.value == name.trim() || plain(&organ.meaning).contains(&plain(name)))
    };
    asked.is_empty() || stated.is_empty() || asked.iter().any(is_stated)
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "")
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(" or ")
}

/// Pairs the tasks that a slide has with the bundles that its routes name now. Another version of
/// a task's bundle counts as that bundle, so that an upgrade re-runs nothing; but a trial run and a
/// version in service stay apart.
pub fn pair(tasks: Vec<Task>, mut wanted: Vec<Wanted>) -> Vec<(Option<Task>, Option<Wanted>)> {
    let mut pairs: Vec<_> = tasks.into_iter().map(|task| (Some(task), None)).collect();
    for (same_hash, same_use) in [(true, true), (false, true), (true, false)] {
        for pair in &mut pairs {
            let (Some(task), partner @ None) = pair else { continue };
            let fits = |it: &Wanted| {
                it.bundle_name == task.bundle_name
                    && same_hash == (it.bundle_sha256 == task.bundle_sha256)
                    && same_use == (it.destinations.is_empty() == task.is_trial())
            };
            *partner = wanted.iter().position(fits).map(|at| wanted.remove(at));
        }
    }
    pairs.extend(wanted.into_iter().map(|new| (None, Some(new))));
    pairs
}

#[cfg(test)]
mod tests;
