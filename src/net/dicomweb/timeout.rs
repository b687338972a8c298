//! Applies the timeout rule to an HTTP exchange.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::transport::{ProgressTimeout, TICK};

/// Clones share one timeout, so that both bodies can report their progress.
#[derive(Clone)]
pub struct ExchangeTimeout(Arc<Mutex<ProgressTimeout>>);

impl ExchangeTimeout {
    pub fn new(timeout: Duration) -> Self {
        Self(Arc::new(Mutex::new(ProgressTimeout::new(timeout))))
    }

    /// Starts the timeout afresh.
    pub fn allow(&self, timeout: Duration) {
        self.with(|progress| *progress = ProgressTimeout::new(timeout));
    }

    pub fn moved(&self, bytes: usize) {
        self.with(|progress| progress.moved(bytes));
    }

    /// Runs `exchange` until it ends, the timeout runs out, or `is_stopping` says so.
    pub async fn run<T>(
        &self,
        exchange: impl Future<Output = io::Result<T>>,
        is_stopping: impl Fn() -> bool,
    ) -> io::Result<T> {
        let mut exchange = pin!(exchange);
        loop {
            if let Ok(result) = tokio::time::timeout(TICK, &mut exchange).await {
                return result;
            }
            if is_stopping() {
                return Err(io::Error::other("the server is stopping"));
            }
            // However long the exchange blocked on our own disk, it counts as one tick.
            self.with(|progress| progress.waited(TICK));
            self.with(|progress| progress.check())?;
        }
    }

    fn with<T>(&self, change: impl FnOnce(&mut ProgressTimeout) -> T) -> T {
        change(&mut self.0.lock())
    }
}
