//! The worker's signs of life: to all nodes that it is there, and to the broker and the job's node
//! that the job moves. The latter stop when the job does, and it then goes to another worker.

use std::time::{Duration, Instant};

use fimbria_pipeline::runner::Step;
use parking_lot::{Condvar, Mutex};
use uuid::Uuid;

use super::attempt::Attempt;
use crate::cluster::{self, BrokerError, Link, Presence, Reply, Report, Ruling, Update};
use crate::config;

pub struct Heartbeat {
    pub link: Link,
    /// The longest that one step of a transfer may take. The runner judges the analysis itself.
    step_limit: Duration,
    state: Mutex<State>,
    stopped: Condvar,
}

struct State {
    presence: Presence,
    held: Option<Held>,
}

struct Held {
    attempt: Attempt,
    step: Step,
    moved: Instant,
    /// When its node was last not known to be gone.
    wanted: Instant,
    is_called_off: bool,
}

impl Heartbeat {
    pub fn new(link: Link, presence: Presence, settings: &config::Cluster) -> Self {
        let state = Mutex::new(State { presence, held: None });
        let step_limit = settings.store.timeout + settings.lease;
        Self { link, step_limit, state, stopped: Condvar::new() }
    }

    pub fn run(&self) {
        while !self.is_stopping() {
            let (mut presence, mut lease) = (self.presence(), self.presence().lease);
            if let Some(held) = &self.state.lock().held {
                lease = lease.min(held.attempt.ticket.offer.lease);
                if held.moved.elapsed() > self.step_limit {
                    presence.trouble = Some("it hangs".into());
                }
            }
            // The other thread meets the same trouble, and logs it.
            let _ = self.link.broker.announce(&presence);
            self.renew();
            self.sleep(cluster::beat(lease));
        }
    }

    fn renew(&self) {
        let moving = |held: &&Held| held.moved.elapsed() <= self.step_limit;
        let held = self
            .state
            .lock()
            .held
            .as_ref()
            .filter(moving)
            .map(|it| (it.attempt.clone(), it.step.clone()));
        let Some((attempt, step)) = held else { return };
        self.link.broker.keep_alive(&attempt.ticket);
        let reply = self.report(&attempt, Update::Working(step)).ok();
        if let Some(held) = self.state.lock().held.as_mut().filter(|it| it.attempt.id == attempt.id)
        {
            if reply != Some(Reply::Absent) {
                held.wanted = Instant::now();
            }
            held.is_called_off |= reply == Some(Reply::Ruled(Ruling::Drop))
                || held.wanted.elapsed() > attempt.ticket.offer.lease;
        }
    }

    pub fn report(&self, attempt: &Attempt, update: Update) -> Result<Reply, BrokerError> {
        let (offer, Presence { name: worker, store, .. }) = (attempt.ticket.offer, self.presence());
        self.link.broker.report(
            offer.node,
            &Report { offer: offer.id, attempt: attempt.id, worker, store, update },
        )
    }

    pub fn hold(&self, attempt: &Attempt, step: Step) {
        let held = Held {
            attempt: attempt.clone(),
            step,
            moved: Instant::now(),
            wanted: Instant::now(),
            is_called_off: false,
        };
        self.state.lock().held = Some(held);
        self.renew();
    }

    /// The job moves. Returns whether it is still wanted.
    pub fn tick(&self, step: Option<Step>) -> bool {
        let state = &mut *self.state.lock();
        let Some(held) = &mut state.held else { return false };
        held.moved = Instant::now();
        if let Some(step) = step {
            held.step = step;
        }
        !held.is_called_off && !state.presence.is_leaving
    }

    pub fn let_go(&self, is_finished: bool) {
        let mut state = self.state.lock();
        state.held = None;
        state.presence.finished_jobs += u64::from(is_finished);
    }

    /// Nodes give jobs only to a worker whose store has their marker.
    pub fn note_store(&self, id: Option<Uuid>) {
        if std::mem::replace(&mut self.state.lock().presence.store, id) != id {
            let _ = self.link.broker.announce(&self.presence());
        }
    }

    pub fn be_ready(&self) {
        if self.state.lock().presence.trouble.take().is_some() {
            tracing::info!(name = %self.presence().name, "taking jobs");
            let _ = self.link.broker.announce(&self.presence());
        }
    }

    /// Takes no job for a while, and says why.
    pub fn pause_for(&self, trouble: String, time: Duration) {
        if self.state.lock().presence.trouble.replace(trouble.clone()).as_ref() != Some(&trouble) {
            tracing::warn!(reason = trouble, "taking no jobs");
        }
        self.sleep(time);
    }

    pub fn sleep(&self, time: Duration) {
        self.stopped.wait_while_for(&mut self.state.lock(), |it| !it.presence.is_leaving, time);
    }

    pub fn stop(&self) {
        self.state.lock().presence.is_leaving = true;
        self.stopped.notify_all();
    }

    pub fn is_stopping(&self) -> bool {
        self.state.lock().presence.is_leaving
    }

    /// A job that is still in hand is stuck in a transfer, and is handed back from here.
    pub fn announce_exit(&self) {
        let held = self.state.lock().held.take();
        if self.link.broker.is_connected() {
            held.inspect(|held| held.attempt.release(self));
            let _ = self.link.broker.announce(&self.presence());
        }
    }

    fn presence(&self) -> Presence {
        let state = self.state.lock();
        let offer = state.held.as_ref().map(|held| held.attempt.ticket.offer.id);
        Presence { offer, ..state.presence.clone() }
    }
}
