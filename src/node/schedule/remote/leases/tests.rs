use super::*;

const LEASE: Duration = Duration::from_secs(30);
const OFFER: Uuid = Uuid::from_u128(100);

struct Scene {
    leases: Leases<()>,
    now: Instant,
}

impl Scene {
    /// Attempt 1 is at work on the one offer.
    fn new() -> Self {
        let stage = Stage::Open { order: Sha256::of(b"order"), published: None };
        let mut scene = Self { leases: Leases::default(), now: Instant::now() };
        scene.leases.offers.insert(
            OFFER,
            Offered { stage, ..Offered::new((), Sha256::of(b"bundle"), BTreeSet::new()) },
        );
        assert_eq!(scene.say(1, Update::Taking).0, Ruling::Go);
        scene.say(1, working());
        scene
    }

    fn say(&mut self, attempt: u128, update: Update) -> (Ruling, Effect) {
        let worker = Name::try_from(format!("worker-{attempt}")).unwrap();
        let report =
            Report { offer: OFFER, attempt: Uuid::from_u128(attempt), worker, store: None, update };
        self.leases.hear(report, self.now)
    }

    fn outwait_lease(&mut self) {
        self.now += LEASE + Duration::from_secs(1);
        self.leases.expire(LEASE, self.now);
    }

    fn losses(&self) -> usize {
        self.leases.offers[&OFFER].lost_workers().count()
    }
}

fn working() -> Update {
    Update::Working(Step { name: "lesion".into(), done: 1, total: 2 })
}

fn answered() -> Update {
    Update::Answered(Sha256::of(b"answer"))
}

#[test]
fn a_job_changes_hands_only_after_a_lease_of_silence() {
    let mut scene = Scene::new();
    assert_eq!(scene.say(2, Update::Taking).0, Ruling::Wait);
    scene.outwait_lease();
    assert_eq!(scene.say(3, Update::Taking).0, Ruling::Go);
    assert_eq!(scene.losses(), 1);
}

#[test]
fn a_worker_that_comes_back_was_not_lost_and_may_still_win() {
    let mut scene = Scene::new();
    scene.outwait_lease();
    scene.say(2, Update::Taking);
    assert_eq!(scene.say(1, working()).0, Ruling::Go);
    assert_eq!(scene.losses(), 0);
    assert!(matches!(scene.say(1, answered()), (Ruling::Go, Effect::Delivered(_))));
    assert!(matches!(scene.say(2, answered()), (Ruling::Drop, Effect::None)));
}

#[test]
fn a_repeated_answer_is_collected_once() {
    let mut scene = Scene::new();
    assert!(matches!(scene.say(1, answered()), (Ruling::Go, Effect::Delivered(_))));
    assert!(matches!(scene.say(1, answered()), (Ruling::Go, Effect::None)));
    scene.leases.offers.clear();
    assert!(matches!(scene.say(1, answered()), (Ruling::Drop, Effect::None)));
}

#[test]
fn silence_around_an_outage_is_not_held_against_the_job() {
    let mut scene = Scene::new();
    scene.leases.doubt(scene.now);
    scene.outwait_lease();
    assert_eq!(scene.say(2, Update::Taking).0, Ruling::Go);
    // Nor is that of a worker which never heard that it could start.
    scene.outwait_lease();
    assert_eq!(scene.losses(), 0);
}

#[test]
fn a_report_that_was_overtaken_revives_no_attempt() {
    let mut scene = Scene::new();
    scene.say(1, Update::Released);
    assert_eq!(scene.say(1, working()).0, Ruling::Drop);
    assert_eq!(scene.say(2, Update::Taking).0, Ruling::Go);
}

#[test]
fn one_workers_trouble_with_the_store_does_not_stop_another() {
    let mut scene = Scene::new();
    scene.outwait_lease();
    scene.say(2, Update::Taking);
    assert!(matches!(scene.say(1, Update::Returned("down".into())).1, Effect::Changed));
    assert!(matches!(scene.say(2, Update::Returned("down".into())).1, Effect::Delivered(_)));
}
