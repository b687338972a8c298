//! The child process, as the node sees it. Dropping it kills it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::child;
use super::protocol::{Reply, Request};

/// Takes each line that the child prints beside its replies.
pub type Printer = Arc<dyn Fn(String) + Send + Sync>;

pub struct Process {
    /// Absent once it has been ended.
    child: Option<Child>,
    requests: Sender<Vec<u8>>,
    replies: Receiver<Reply>,
}

impl Process {
    pub fn spawn() -> io::Result<Self> {
        Self::printing_to(Arc::new(|line| log_line(&line)))
    }

    /// Each pipe has a thread, so that a child that has stopped can block nothing else.
    pub fn printing_to(printer: Printer) -> io::Result<Self> {
        let mut child = Command::new(own_executable()?)
            .arg0("fimbria")
            .arg(child::COMMAND)
            // Ctrl-C is for the node, and must not look like a crash of the analysis.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (requests, to_send) = unbounded::<Vec<u8>>();
        let (heard, replies) = unbounded();
        let process = Self { child: Some(child), requests, replies };
        let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        thread::Builder::new()
            .spawn(move || to_send.iter().try_for_each(|line| stdin.write_all(&line)))?;
        let print = move |line: &[u8]| printer(String::from_utf8_lossy(line).into());
        let print_error = print.clone();
        thread::Builder::new().spawn(move || lines(stderr).for_each(|line| print_error(&line)))?;
        thread::Builder::new().spawn(move || {
            for line in lines(stdout) {
                match serde_json::from_slice(&line) {
                    Ok(reply) => drop(heard.send(reply)),
                    // A driver or a library has printed something.
                    Err(_) => print(&line),
                }
            }
        })?;
        Ok(process)
    }

    pub fn if_alive(mut self) -> Option<Self> {
        matches!(self.child.as_mut()?.try_wait(), Ok(None)).then_some(self)
    }

    pub fn send(&self, request: &Request) -> io::Result<()> {
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        self.requests.send(line).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    /// Disconnects when the child ends.
    pub fn replies(&self) -> &Receiver<Reply> {
        &self.replies
    }

    /// Kills it if need be, and says how it ended.
    pub fn end(&mut self) -> String {
        let Some(mut child) = self.child.take() else { return "already ended".into() };
        let _ = child.kill();
        let killed = Instant::now();
        while killed.elapsed() < Duration::from_secs(2) {
            if let Ok(Some(status)) = child.try_wait() {
                return status.to_string();
            }
            thread::sleep(Duration::from_millis(5));
        }
        // Stuck in a driver or on a dead disk, where even SIGKILL waits.
        let _ = thread::Builder::new().spawn(move || child.wait());
        "it does not end".into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

/// On Linux, the very program that is running, even if an upgrade has since replaced its file.
fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

fn lines(pipe: impl Read) -> impl Iterator<Item = Vec<u8>> {
    BufReader::new(pipe).split(b'\n').map_while(Result::ok).filter(|line| !line.is_empty())
}

pub fn log_line(line: &str) {
    tracing::warn!(?line, "the analysis process printed");
}
