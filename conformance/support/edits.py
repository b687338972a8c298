"""Changes to a slide that is built and not yet saved."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from pydicom import Dataset

from support.headers import Identity
from support.instances import Instance
from support.slides import Slide

Edit = Callable[[Slide], object]


def identity_of(slide: Slide) -> dict[str, Any]:
    """The options that make another build a part of this slide."""
    options = asdict(slide.options)
    return {name: options[name] for name in Identity.__dataclass_fields__}


def assign(dataset: Dataset, **attributes: Any) -> None:
    """None removes an attribute. A function is called for the value."""
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value() if callable(value) else value)


def everywhere(**attributes: Any) -> Edit:
    """`assign`, in each instance."""

    def edit(slide: Slide) -> None:
        for instance in slide.instances:
            assign(instance.dataset, **attributes)

    return edit


def measures(instance: Instance) -> Dataset:
    found: Dataset = instance.dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    return found


def plane_position(instance: Instance, index: int) -> Dataset:
    groups = instance.dataset.PerFrameFunctionalGroupsSequence[index]
    found: Dataset = groups.PlanePositionSlideSequence[0]
    return found


def frame_at(instance: Instance, row: int, column: int) -> int:
    """The index of the first frame that holds this pixel of the matrix."""
    rows, columns = instance.dataset.Rows, instance.dataset.Columns
    return next(
        index
        for index, (top, left) in enumerate(instance.positions)
        if top <= row < top + rows and left <= column < left + columns
    )


def drop_frame(instance: Instance, index: int) -> None:
    """Leaves the instance consistent, as if the frame had never been written."""
    del instance.frames[index], instance.positions[index]
    instance.dataset.NumberOfFrames = len(instance.frames)
    if "PerFrameFunctionalGroupsSequence" in instance.dataset:
        del instance.dataset.PerFrameFunctionalGroupsSequence[index]
