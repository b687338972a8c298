//! Applies the timeout rule to an HTTP exchange.

use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::net::transport::{Patience, TICK};

#[derive(Clone)]
pub struct Watchdog(Arc<Mutex<Patience>>);

impl Watchdog {
    pub fn new(timeout: Duration) -> Self {
        Self(Arc::new(Mutex::new(Patience::new(timeout))))
    }

    /// Starts the timeout afresh.
    pub fn allow(&self, timeout: Duration) {
        self.with(|patience| *patience = Patience::new(timeout));
    }

    pub fn moved(&self, bytes: usize) {
        self.with(|patience| patience.moved(bytes));
    }

    /// Runs `exchange` until it ends, patience runs out, or `is_stopping` says so.
    pub async fn guard<T>(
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
            self.with(|patience| patience.waited(TICK));
            self.with(|patience| patience.check())?;
        }
    }

    fn with<T>(&self, change: impl FnOnce(&mut Patience) -> T) -> T {
        change(&mut crate::sync::lock(&self.0))
    }
}
