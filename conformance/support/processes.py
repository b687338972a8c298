"""Servers that live as long as a `with` block."""

import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

LOOPBACK = "127.0.0.1"

T = TypeVar("T")

_ports_given: set[int] = set()


def free_port() -> int:
    """Never the same one twice."""
    while True:
        with socket.socket() as probe:
            probe.bind((LOOPBACK, 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_for(probe: Callable[[], T | None], what: str, timeout_s: float = 180) -> T:
    """The probe's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.05)
    return value


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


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
