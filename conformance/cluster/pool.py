"""Nodes and workers that share a broker and a store, run as an operator would run them."""

import json
import sqlite3
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Any, Self

import tomlkit
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from cluster.servers import Broker, Bucket, Folder, paths_named
from console.client import Console
from node.harness import Json
from support.needs import fimbria_binary, onnxruntime_library
from support.processes import Daemon, free_port, wait_for
from support.product import environment

# Short, so that a lost worker is soon noticed. No test relies on a lease not running out.
LEASE_S = 2


class Worker(Daemon):
    def __init__(self, folder: Path, config: Json, variables: dict[str, str]) -> None:
        super().__init__(folder)
        self.name = folder.name
        self.scratch = folder / "scratch"
        self.config_path = folder / "worker.toml"
        self.config_path.write_text(tomlkit.dumps(config | {"name": self.name}))
        self.hold_file = folder / "hold"
        self.env = environment(folder) | variables | {"HOLD_FILE": str(self.hold_file)}

    def start(self) -> Self:
        """Does not wait for it."""
        self.spawn([fimbria_binary(), "worker", "--config", self.config_path], self.env)
        return self

    def check(self) -> tuple[int, str]:
        """The exit code and the output of `worker --check`."""
        command = [str(fimbria_binary()), "worker", "--check", "--config", str(self.config_path)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=600)
        return done.returncode, done.stdout + done.stderr

    def logged(self, message: str) -> list[Json]:
        records = map(json.loads, self.log_text().split("\n")[:-1])
        return [record for record in records if record["message"] == message]

    def await_log(self, message: str, times: int = 1) -> None:
        wait_for(lambda: self.is_running() and len(self.logged(message)) >= times, repr(message))

    def hold(self) -> None:
        """From now on its networks don't return."""
        self.hold_file.touch()

    def await_hold(self) -> None:
        """Until its analysis stands at the network, and so makes and removes no more files."""
        wait_for(lambda: self.is_running() and self.hold_file.stat().st_size, "the network")

    def let_go(self) -> None:
        self.hold_file.unlink()

    def child(self) -> int:
        (pid,) = self.children()
        return pid

    def scratch_paths(self, name: str) -> list[Path]:
        return paths_named(name, self.scratch)


class ClusterNode(Console):
    def cluster(self) -> Json:
        view: Json = self.get("/api/operations").json()["cluster"]
        return view

    def workers(self) -> dict[str, str]:
        """The state of each."""
        return {worker["name"]: worker["state"] for worker in self.cluster()["workers"]}

    def await_analysis(self, slide: int = 1) -> None:
        """Until a worker has fetched the slide, and has started on it."""

        def has_started() -> bool:
            rows = self.get("/api/operations").json()["under_way"]
            steps = (row["progress"] for row in rows if row["id"] == slide)
            return any(step and step["name"] != "fetching" for step in steps)

        wait_for(has_started, f"the analysis of slide {slide}")

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self.get("/metrics").body.decode())  # type: ignore[no-untyped-call]
        samples = (sample for family in families for sample in family.samples)
        (value,) = (
            it.value for it in samples if (it.name, it.labels) == (f"fimbria_{name}", labels)
        )
        return float(value)

    def has_a_home(self) -> bool:
        with closing(sqlite3.connect(self.data / "ledger.sqlite", timeout=60)) as ledger:
            return "is_empty" in str(ledger.execute("SELECT * FROM memo").fetchall())

    def tries_used(self) -> int:
        with closing(sqlite3.connect(self.data / "ledger.sqlite", timeout=60)) as ledger:
            return int(
                ledger.execute(
                    "SELECT total(crashes + faults + interruptions) FROM job"
                ).fetchone()[0]
            )


class Pool(ExitStack):
    """Whatever it starts ends with it."""

    def __init__(
        self,
        folder: Path,
        broker: Broker,
        store: Bucket | Folder,
        model: Path | str,
        slow_network: Path,
    ) -> None:
        super().__init__()
        self.folder, self.broker, self.store, self.model = folder, broker, store, model
        self.settings: Json = {
            "lease_s": LEASE_S,
            "broker": broker.settings,
            "store": store.settings,
        }
        self.variables = {
            "ORT_DYLIB_PATH": str(slow_network),
            "REAL_ONNXRUNTIME": str(onnxruntime_library()),
        }
        self.workers: list[Worker] = []
        self._nodes = count(1)

    def new_node(self, archive_port: int, **tables: Any) -> ClusterNode:
        """Not started. It asks for a GPU that is not there, since it must need none."""
        tables = {"cluster": self.settings, "engine": {"device": "cuda"}} | tables
        folder = self.folder / f"node-{next(self._nodes)}"
        return ClusterNode(folder, self.model, archive_port, **tables)

    def node(self, archive_port: int, **tables: Any) -> ClusterNode:
        return self.enter_context(self.new_node(archive_port, **tables))

    def new_worker(self, models: Sequence[Path | str] = (), **tables: Any) -> Worker:
        config = {
            "scratch_dir": "scratch",
            "models": list(map(str, models or [self.model])),
            "engine": {"threads": 1},
            "log": {"format": "json", "level": "debug"},
            "cluster": self.settings,
        }
        folder = self.folder / f"worker-{len(self.workers) + 1}"
        self.workers.append(Worker(folder, config | tables, self.variables))
        return self.workers[-1]

    def worker(
        self, models: Sequence[Path | str] = (), held: bool = False, **tables: Any
    ) -> Worker:
        """One that takes jobs. If `held`, its first one stops at the network.

        The hold begins only once it takes jobs, so none may be waiting for it.
        """
        worker = self.enter_context(self.new_worker(models, **tables))
        worker.await_log("taking jobs")
        if held:
            worker.hold()
        return worker

    def mark_store(self) -> None:
        """By a node that starts and stops."""
        with self.new_node(free_port()):
            wait_for(self.store.is_marked, "the store's marker")

    def await_empty_store(self) -> None:
        wait_for(lambda: not self.store.listing(), "an empty store")
