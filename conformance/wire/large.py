"""Gigabytes over the wire. It needs 11 GB of free disk, and prints what it measured.

conformance/run conformance/wire/large.py -s
"""

import os
import re
import struct
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from pydicom import dcmread
from pydicom.uid import SecondaryCaptureImageStorage

from node.harness import NEVER_S, Node
from node.samples import LESION_AT_TOP
from support.dcmtk import storescp, storescu
from support.needs import tool
from support.processes import LOOPBACK, free_port, wait_for
from support.slides import build_slide

MB = 1_000_000
TILE = 256


def write_repeated(path: Path, tiles_a_side: int, padding_bytes: int = 0, **changes: str) -> Path:
    """A level of one JPEG tile over and over, each lengthened by comment segments."""
    (instance,) = build_slide(LESION_AT_TOP.render(1.0), 1.0, levels=(1,)).instances
    dataset, (jpeg,) = instance.dataset, instance.frames
    dataset.TotalPixelMatrixColumns = dataset.TotalPixelMatrixRows = tiles_a_side * TILE
    dataset.NumberOfFrames = tiles_a_side**2
    for keyword, value in changes.items():
        setattr(dataset, keyword, value)
    instance.offset_table = "none"
    comment = b"\xff\xfe\xff\xfe" + bytes(0xFFFC)
    frame = jpeg[:2] + comment * (padding_bytes >> 16) + jpeg[2:] + bytes(len(jpeg) % 2)
    instance.frames = [frame]
    instance.save(path)
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        delimiter = file.read()
        file.seek(-8, os.SEEK_END)
        for _ in range(dataset.NumberOfFrames - 1):
            file.write(struct.pack("<HHI", 0xFFFE, 0xE000, len(frame)) + frame)
        file.write(delimiter)
        os.fsync(file.fileno())
    return path


def peak_mb(node: Node) -> float:
    status = Path(f"/proc/{node.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / MB


def seconds(send: Callable[[], subprocess.CompletedProcess[str]]) -> float:
    start = time.monotonic()
    done = send()
    assert done.returncode == 0, done.stdout
    return time.monotonic() - start


def post(path: Path, port: int) -> subprocess.CompletedProcess[str]:
    headers = ["Authorization: Bearer secret", "Content-Type: multipart/related"]
    command = [
        tool("curl", "curl"),
        "-sS",
        "--fail",
        "--noproxy",
        "*",
        f"{LOOPBACK}:{port}/studies",
    ]
    options = [*(f"-H{header}" for header in headers), f"-Ff=@{path};type=application/dicom"]
    return subprocess.run([*command, *options], capture_output=True, text=True)


def test_5_gb_are_received_in_under_100_mb(tmp_path: Path, model: Path) -> None:
    path = write_repeated(tmp_path / "large.dcm", 70, padding_bytes=1 << 20)
    size_mb, port = path.stat().st_size / MB, free_port()
    (tmp_path / "token").write_text("secret")
    source = {"ae_title": "PACS", "address": LOOPBACK, "token_file": str(tmp_path / "token")}
    tables = {"dicom": {"settle_s": NEVER_S}, "stow": {"listen": f"{LOOPBACK}:{port}"}}
    try:
        with storescp(tmp_path, "--max-pdu", "131072") as archive:
            dcmtk_s = seconds(lambda: storescu(archive.port, [path]))
            (copy,) = wait_for(archive.paths, "storescp's list")
            sync_s = seconds(lambda: subprocess.run(["sync", copy], text=True))
            copy.unlink()
        print(f"\n{size_mb:.0f} MB to storescp: {dcmtk_s:.1f} s, and {sync_s:.1f} s to sync")
        for name in ("C-STORE", "STOW-RS"):
            with Node(tmp_path / name, model, free_port(), source=[source], **tables) as node:
                is_dimse = name == "C-STORE"
                send = (
                    partial(storescu, node.port, [path]) if is_dimse else partial(post, path, port)
                )
                node_s, peak = seconds(send), peak_mb(node)
                (spooled,) = node.spooled()
            assert abs(spooled.stat().st_size / MB - size_mb) < 0.001
            spooled.unlink()
            ratio = node_s / (dcmtk_s + sync_s)
            print(f"by {name}: {node_s:.1f} s ({ratio:.2f} of both), in {peak:.0f} MB of memory")
            assert size_mb > 5000 and peak < 100
    finally:
        path.unlink()


def test_the_speed_of_the_wire_alone(tmp_path: Path, model: Path) -> None:
    """Neither receiver keeps or hashes this instance."""
    path = write_repeated(
        tmp_path / "other.dcm", 30, 1 << 20, SOPClassUID=SecondaryCaptureImageStorage
    )
    with (
        storescp(tmp_path, "--max-pdu", "131072", "--ignore") as archive,
        Node(tmp_path / "node", model, archive.port) as node,
    ):
        sends = [partial(storescu, port, [path]) for port in (archive.port, node.port)]
        runs = [[seconds(send) for send in sends] for _ in range(5)]
        assert node.ask("summary")["discarded"] == {SecondaryCaptureImageStorage: 5}
    dcmtk_s, node_s = map(median, zip(*runs, strict=True))
    print(
        f"\n{path.stat().st_size / MB:.0f} MB dropped: {node_s:.2f} s, by storescp {dcmtk_s:.2f} s"
    )


def test_a_result_of_200_mb_is_sent(tmp_path: Path, model: Path) -> None:
    path = write_repeated(tmp_path / "wide.dcm", 56)
    with storescp(tmp_path) as archive, Node(tmp_path / "node", model, archive.port) as node:
        assert storescu(node.port, [path]).returncode == 0
        wait_for(lambda: node.logged("delivered"), "the delivery", timeout_s=1200)
        (view,) = node.settled()
        peak = peak_mb(node)
    sent = max(Path(view["jobs"][0]["folder"]).glob("*.dcm"), key=lambda it: it.stat().st_size)
    received = max(archive.paths(), key=lambda it: it.stat().st_size)
    print(f"\n{sent.stat().st_size / MB:.0f} MB sent, in {peak:.0f} MB of memory")
    assert view["status"] == "done" and sent.stat().st_size > 200 * MB and peak < 100
    assert dcmread(received) == dcmread(sent)
