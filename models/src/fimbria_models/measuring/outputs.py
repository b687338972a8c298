"""Reads a result's points and masks back, with highdicom, onto a stage's grid."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
import pydicom
from pydicom.sr.codedict import codes

from ..annotations.regions import Box
from .detection import Dots, Flags, Floats

Table = dict[str, Any]


def points(folder: Path, result: Table, findings: Sequence[Table], classes: list[str]) -> Dots:
    """Those of one stage's findings, in µm from the slide's corner."""
    class_of = {(it["code"]["value"], it["code"]["meaning"]): it["class"] for it in findings}
    xy, indices, probabilities = [np.empty((0, 2))], [np.empty(0, np.intp)], [np.empty(0)]
    # There is no file where there is no point.
    for file in (it for it in result["files"] if it["kind"] == "points"):
        for group in highdicom.ann.annread(folder / file["name"]).get_annotation_groups():
            code = group.annotated_property_type
            if name := class_of.get((code.value, code.meaning)):
                slide_mm = np.concatenate(group.get_graphic_data("3D"))
                xy.append(_from_corner_um(slide_mm, result, findings[0]["stage"]))
                indices.append(np.full(len(slide_mm), classes.index(name)))
                probabilities.append(group.get_measurements(codes.DCM.Probability)[1][:, 0])
    return Dots(np.concatenate(xy), np.concatenate(indices), np.concatenate(probabilities))


def _from_corner_um(slide_mm: Floats, result: Table, stage: str) -> Floats:
    level = next(it for it in result["levels"] if it["stage"] == stage)
    uid = level["sop_instance_uids"][0]
    path = next(it["path"] for it in result["sources"] if it["sop_instance_uid"] == uid)
    tags = ["TotalPixelMatrixOriginSequence", "ImageOrientationSlide"]
    header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=list(tags))
    origin = header.TotalPixelMatrixOriginSequence[0]
    first_mm = [origin.XOffsetInSlideCoordinateSystem, origin.YOffsetInSlideCoordinateSystem]
    axes = np.array(header.ImageOrientationSlide, float).reshape(2, 3)[:, :2]
    # The origin is the first pixel's centre.
    half_um = np.array([level["spacing_um"][axis] for axis in "xy"]) / 2
    found: Floats = 1000 * (slide_mm[:, :2] - np.array(first_mm, float)) @ axes.T + half_um
    return found


class Mask:
    """The finest level of a finding's Segmentation, which has a spacing of the slide's."""

    def __init__(self, folder: Path, finding: str, spacing_um: float) -> None:
        self._image = highdicom.seg.segread(
            folder / f"seg-{finding}.0.dcm", lazy_frame_retrieval=True
        )
        measures = self._image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        self._down, self._across = (spacing_um / (1000 * float(mm)) for mm in measures.PixelSpacing)

    def read(self, box: Box) -> Flags:
        """What lies under the centre of each of the box's pixels. The box is within the slide."""
        image = self._image
        rows = ((box.y + 0.5 + np.arange(box.height)) * self._down).astype(int)
        columns = ((box.x + 0.5 + np.arange(box.width)) * self._across).astype(int)
        rows = rows.clip(max=image.TotalPixelMatrixRows - 1)
        columns = columns.clip(max=image.TotalPixelMatrixColumns - 1)
        part = image.get_total_pixel_matrix(
            row_start=int(rows[0]),
            row_end=int(rows[-1]) + 1,
            column_start=int(columns[0]),
            column_end=int(columns[-1]) + 1,
            combine_segments=True,
            as_indices=True,
        )
        found: Flags = part[np.ix_(rows - rows[0], columns - columns[0])] > 0
        return found
