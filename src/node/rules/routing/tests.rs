use super::*;
use crate::ledger::{SlideId, TaskId};

/// A route to an H&E bundle named "tubes", in the given version.
fn route(version: u8, keys: &str) -> LoadedRoute {
    let manifest = "format = 1\nname = 'tubes'\nversion = '1'\nintended_use = ''\n\
                    stains = ['H&E']\nstage = []\nfinding = []";
    LoadedRoute {
        route: toml::from_str(&format!("model = 'm'\n{keys}")).unwrap(),
        bundle_sha256: Sha256([version; 32]),
        manifest: Arc::new(toml::from_str(manifest).unwrap()),
    }
}

fn slide(stain: Option<&str>, organ: Option<(&str, &str)>) -> Facts {
    Facts {
        origins: vec![Origin { source: "PACS".into(), called_ae_title: "FIMBRIA".into() }],
        stains: stain.into_iter().map(Into::into).collect(),
        organs: organ
            .into_iter()
            .map(|(value, meaning)| Code::new(value, "SCT", meaning))
            .collect(),
    }
}

#[test]
fn every_condition_must_hold_and_an_unstated_fact_always_does() {
    let tube = Some(("31435000", "Left fallopian tube"));
    let colon = Some(("71854001", "Colon"));
    for (condition, stain, organ, expected) in [
        ("source = ['LAB', 'PACS']", None, None, Ok(())),
        ("source = 'LAB'", None, None, Err("not for slides sent from PACS to FIMBRIA")),
        ("called_ae_title = 'FIMBRIA'", None, None, Ok(())),
        ("source = 'PACS'\ncalled_ae_title = 'TRIAL'", None, None, Err("not for slides sent")),
        ("stain = 'he'", Some("H&E"), None, Ok(())),
        ("stain = 'p53'\norgan = 'ovary'", None, None, Ok(())),
        ("stain = 'p53'", Some("H&E"), None, Err("the stain is H&E, not p53")),
        ("", Some("p53"), None, Err("the stain is p53, and bundle tubes is for H&E")),
        ("stain = 'p53'", Some("p53"), None, Err("bundle tubes is for H&E")),
        ("organ = 'Fallopian Tube'", None, tube, Ok(())),
        ("organ = '31435000'", None, tube, Ok(())),
        ("organ = 'fallopian tube'", None, colon, Err("the organ is Colon")),
    ] {
        let routes = [route(1, &format!("send_to = []\n{condition}"))];
        match (wanted(&routes, &slide(stain, organ)), expected) {
            (Ok(_), Ok(())) => {}
            (Err(reason), Err(part)) if reason.contains(part) => {}
            (got, _) => panic!("{condition:?} on {stain:?}, {organ:?}: {got:?}"),
        }
    }
}

#[test]
fn a_bundle_runs_once_for_all_its_routes_at_their_highest_priority() {
    let routes = [
        route(1, "send_to = ['a']\npriority = -5"),
        route(2, "send_to = []"),
        route(1, "send_to = ['b', 'a']\npriority = 3"),
        route(1, "send_to = ['c']\npriority = 9\nsource = 'LAB'"),
    ];
    let wanted = wanted(&routes, &slide(None, None)).unwrap();
    let seen: Vec<_> = wanted.iter().map(|it| (it.priority, list(&it.destinations))).collect();
    assert_eq!(seen, [(3, "a or b".into()), (0, String::new())]);
}

#[test]
fn a_new_version_continues_a_task_but_a_trial_run_does_not() {
    let in_service = Task {
        id: TaskId(1),
        slide: SlideId(1),
        bundle_sha256: Sha256([1; 32]),
        bundle_name: "tubes".into(),
        priority: 0,
        destinations: ["pacs".into()].into(),
        rerun: false,
    };
    let versions = |routes: &[LoadedRoute]| -> Vec<_> {
        let pairs = pair(vec![in_service.clone()], wanted(routes, &slide(None, None)).unwrap());
        (pairs.into_iter())
            .map(|(task, wanted)| (task.is_some(), wanted.map(|it| it.bundle_sha256.0[0])))
            .collect()
    };
    let (trial, sent) = ("send_to = []", "send_to = ['pacs']");
    assert_eq!(versions(&[route(2, sent)]), [(true, Some(2))]);
    assert_eq!(versions(&[route(2, trial)]), [(true, None), (false, Some(2))]);
    assert_eq!(versions(&[route(2, sent), route(1, sent)]), [(true, Some(1)), (false, Some(2))]);
}
