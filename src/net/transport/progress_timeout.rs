//! The one timeout rule of every protocol.

use std::io;
use std::time::Duration;

/// How often a waiting connection looks at its timeout, and at whether it is to stop.
pub const TICK: Duration = Duration::from_millis(100);

const PROGRESS_BYTES: usize = 16 << 10;

/// Runs out when a peer has been waited for too long. Only a new message or 16 KiB of progress
/// renews it, so a trickle times out as silence does. Time spent on our own disk doesn't count.
#[derive(Clone, Copy, Debug)]
pub struct ProgressTimeout {
    timeout: Duration,
    waited: Duration,
    moved_bytes: usize,
}

impl ProgressTimeout {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, waited: Duration::ZERO, moved_bytes: 0 }
    }

    pub fn moved(&mut self, bytes: usize) {
        self.moved_bytes += bytes;
        if self.moved_bytes >= PROGRESS_BYTES {
            *self = Self::new(self.timeout);
        }
    }

    pub fn waited(&mut self, time: Duration) {
        self.waited += time;
    }

    pub fn check(&self) -> io::Result<()> {
        if self.waited < self.timeout {
            return Ok(());
        }
        let sentence = format!("timed out after {} s", self.timeout.as_secs_f64());
        Err(io::Error::new(io::ErrorKind::TimedOut, sentence))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lasts_an_hour(bytes_a_second: usize) -> bool {
        let mut progress = ProgressTimeout::new(Duration::from_secs(60));
        (0..3600).all(|_| {
            progress.waited(Duration::from_secs(1));
            progress.moved(bytes_a_second);
            progress.check().is_ok()
        })
    }

    #[test]
    fn a_slow_link_is_waited_for_but_a_trickle_is_not() {
        assert!(lasts_an_hour(1000));
        assert!(!lasts_an_hour(100));
        assert!(!lasts_an_hour(0));
    }
}
