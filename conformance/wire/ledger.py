"""What a node holds, to compare with what went over the wire."""

from collections.abc import Iterable
from pathlib import Path

from pydicom import Dataset, dcmread
from pynetdicom.dsutils import split_dataset

from node.harness import Json, Node
from support.processes import wait_for


def data_sets(paths: Iterable[Path]) -> list[bytes]:
    """The files' bytes behind their meta information, in no order."""
    return sorted(path.read_bytes()[split_dataset(path)[1] :] for path in paths)


def deliveries(node: Node) -> list[Json]:
    """Of the only slide, once nothing is left to do."""
    (view,) = node.settled()
    (job,) = view["jobs"]
    return list(job["deliveries"])


def states(node: Node) -> set[str]:
    return {delivery["state"] for delivery in deliveries(node)}


def results(node: Node) -> list[Dataset]:
    """The only slide's DICOM results as the node wrote them, in sending order."""
    folder = Path(node.settled()[0]["jobs"][0]["folder"])
    return [dcmread(folder / delivery["file"]) for delivery in deliveries(node)]


def uids(datasets: Iterable[Dataset]) -> list[str]:
    return [dataset.SOPInstanceUID for dataset in datasets]


def audited(node: Node, event: str, count: int = 1) -> list[Json]:
    """Waits for so many audit entries of a kind."""

    def probe() -> list[Json]:
        entries = node.audit(event)
        return entries if len(entries) >= count else []

    return wait_for(probe, f"{count} audit entries {event}")


def holds_nothing(node: Node) -> bool:
    return node.slides() == [] and node.spooled() == []
