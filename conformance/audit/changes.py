"""What archives and people do to a result. Each change writes a copy of a file."""

import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread

from support.headers import item
from support.needs import tool

Change = Callable[[Path, Path], object]


def dcmtk(program: str, *options: str) -> Change:
    return lambda old, new: subprocess.run(
        [tool(program, "dcmtk"), *options, old, new], check=True, capture_output=True
    )


def edited(edit: Callable[[Dataset], object]) -> Change:
    def change(old: Path, new: Path) -> None:
        dataset = dcmread(old)
        edit(dataset)
        dataset.save_as(new)

    return change


def keep_books(dataset: Dataset) -> None:
    dataset.file_meta.ImplementationVersionName = "ARCHIVE"
    dataset.RetrieveAETitle, dataset.InstanceAvailability = "PACS", "ONLINE"
    dataset.private_block(0x0009, "ARCHIVE", create=True).add_new(1, "LO", "shelf 4")
    dataset.ContributingEquipmentSequence.append(item(Manufacturer="An archive"))
    dataset.PatientComments = ""


def merge_patient(dataset: Dataset) -> None:
    old = item(PatientID=dataset.PatientID, PatientName=dataset.PatientName)
    change = item(ModifiedAttributesSequence=[old], ReasonForTheAttributeModification="COERCE")
    dataset.OriginalAttributesSequence = [change]
    dataset.PatientID, dataset.PatientName = "SYNTHETIC-OTHER", "Other^Synthetic"


def drop_layout(dataset: Dataset) -> None:
    """Releases up to 0.3.0 state none."""
    for element in dataset.iterall():
        if element.keyword in ("TextValue", "AlgorithmParameters"):
            element.value = element.value.replace("layout = ", "# ")


def content_items(parent: Dataset, code: str) -> Iterator[Dataset]:
    for child in parent.get("ContentSequence", []):
        if child.ConceptNameCodeSequence[0].CodeValue == code:
            yield child
        yield from content_items(child, code)


def clear_verdict(report: Dataset) -> None:
    for verdict in content_items(report, "VERDICT"):
        (code,) = verdict.ConceptCodeSequence
        code.CodeValue, code.CodeMeaning = "NOT_SUSPICIOUS", "Not suspicious"


def add_to(code: str, amount: float) -> Callable[[Dataset], None]:
    def edit(report: Dataset) -> None:
        (measured,) = next(content_items(report, code)).MeasuredValueSequence
        measured.NumericValue = f"{float(measured.NumericValue) + amount:.6f}"
        measured.FloatingPointValue = float(measured.NumericValue)

    return edit


def repaint(paint: Callable[[np.ndarray], np.ndarray]) -> Callable[[Dataset], None]:
    """For an object of one frame."""

    def edit(dataset: Dataset) -> None:
        pixels = paint(dataset.pixel_array.copy())
        is_mask = dataset.BitsAllocated == 1
        dataset.PixelData = (
            np.packbits(pixels, bitorder="little") if is_mask else pixels
        ).tobytes()

    return edit


def dot(pixels: np.ndarray) -> np.ndarray:
    pixels[150, 150] = 1
    return pixels


# These leave all that an object says as it is.
ENCODINGS: dict[str, Change] = {
    "implicit": dcmtk("dcmconv", "+ti", "+g", "-e"),
    "deflated": dcmtk("dcmconv", "+td"),
    "padded": dcmtk("dcmconv", "+te", "+p", "256", "16"),
    "latin-1": dcmtk("dcmconv", "+L1"),
    "bookkeeping": edited(keep_books),
}
# For objects of 8 bits.
CODECS = {
    "jpeg-lossless": (dcmtk("dcmcjpeg"), dcmtk("dcmdjpeg")),
    "jpeg-ls": (dcmtk("dcmcjpls"), dcmtk("dcmdjpls", "+pl")),
    "rle": (dcmtk("dcmcrle"), dcmtk("dcmdrle")),
}
