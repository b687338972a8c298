"""Servers that live as long as a `with` block."""

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

LOOPBACK = "127.0.0.1"

T = TypeVar("T")

# Linux gives outgoing connections ports from 32768 on, and one could take a server's before it
# listens. Shuffled, since other runs may share the network.
_PORTS = range(12_000, 32_768)
_ports_left = random.sample(_PORTS, len(_PORTS))


def free_port() -> int:
    """Never the same one twice."""
    while True:
        port = _ports_left.pop()
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port


def wait_for(
    probe: Callable[[], T | None], what: str, timeout_s: float = 180, pause_s: float = 0.05
) -> T:
    """The probe's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(pause_s)
    return value


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _of_threads(pid: int, name: str) -> Iterator[str]:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            yield (thread / name).read_text()


def freeze(pid: int) -> None:
    """Until SIGCONT. Its other threads run on until one has taken the signal, so this waits."""
    os.kill(pid, signal.SIGSTOP)
    wait_for(
        lambda: all("State:\tT" in status for status in _of_threads(pid, "status")),
        f"process {pid} to stop",
        pause_s=0.005,
    )


@contextmanager
def server(
    command: Sequence[object], port: int, log: Path, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Enters once the port is open. A failing block prints the end of the log."""
    with log.open("ab") as file:
        arguments = [str(argument) for argument in command]
        process = subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=env
        )
    try:
        wait_for(
            lambda: process.poll() is not None or is_listening(port), f"{command[0]} to listen"
        )
        assert process.poll() is None, f"{command[0]} ended with {process.returncode}"
        yield process
    except BaseException:
        print(f"--- {log}\n{log.read_text(errors='replace')[-4000:]}")
        raise
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class Daemon:
    """A server that a test may stop and start again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log_path = folder / "log"
        # Where the latest process began to write in the log.
        self.log_start = 0
        self.process: subprocess.Popen[bytes] | None = None
        folder.mkdir(parents=True, exist_ok=True)
        self.log_path.touch()

    def spawn(
        self, command: Sequence[object], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        with self.log_path.open("ab") as log:
            self.log_start = log.tell()
            self.process = subprocess.Popen(
                list(map(str, command)), env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self.process

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    def is_running(self) -> bool:
        """Fails if it has ended unasked."""
        assert self.process and self.process.poll() is None, self.log_text()[-3000:]
        return True

    def send_signal(self, number: signal.Signals) -> None:
        os.kill(self.pid, number)

    def freeze(self) -> None:
        freeze(self.pid)

    def children(self) -> list[int]:
        """The process that analyses, if there is one at the moment."""
        return [int(pid) for text in _of_threads(self.pid, "children") for pid in text.split()]

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit code."""
        assert self.process
        process, self.process = self.process, None
        process.send_signal(how)
        try:
            return process.wait(60)
        finally:
            process.kill()

    def kill(self) -> None:
        if self.process:
            self.stop(signal.SIGKILL)

    def log_text(self, start: int = 0) -> str:
        """From the byte at `start` on."""
        with self.log_path.open("rb") as log:
            log.seek(start)
            return log.read().decode(errors="replace")

    def start(self) -> Self:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()
