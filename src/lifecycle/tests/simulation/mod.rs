//! Seeded histories of a node, its sources and its archive. docs/lifecycle.md numbers the invariants,
//! which are asserted after every step. PROPTEST_CASES sets the number of histories.

mod invariants;
mod steps;
mod world;

use proptest::prelude::*;
use proptest::test_runner::contextualize_config;
use proptest_state_machine::{ReferenceStateMachine, StateMachineTest, prop_state_machine};
pub use steps::Step;
pub use world::World;

const HISTORIES: u32 = 3000;

/// Every step is possible at any time, and the world itself keeps what the invariants are judged by.
struct Histories;

impl ReferenceStateMachine for Histories {
    type State = ();
    type Transition = Step;

    fn init_state() -> BoxedStrategy<()> {
        Just(()).boxed()
    }

    fn transitions(_: &()) -> BoxedStrategy<Step> {
        thread_local!(static STEPS: BoxedStrategy<Step> = Step::strategy());
        STEPS.with(Clone::clone)
    }

    fn apply(_: (), _: &Step) {}
}

impl StateMachineTest for Histories {
    type SystemUnderTest = World;
    type Reference = Self;

    fn init_test(_: &()) -> World {
        World::default()
    }

    fn apply(mut world: World, _: &(), step: Step) -> World {
        world.take(step);
        world
    }

    fn check_invariants(world: &World, _: &()) {
        world.check();
    }

    fn teardown(mut world: World, _: ()) {
        world.check_that_all_ends_well();
    }
}

prop_state_machine! {
    #![proptest_config(contextualize_config(ProptestConfig { cases: HISTORIES, max_shrink_iters: 4000, ..Default::default() }))]
    #[test]
    fn the_invariants_hold_in_every_history(sequential 5..40 => Histories);
}
