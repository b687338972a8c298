"""The folders of mined regions, as a pathologist may have left them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import shapely

from ..annotations import qupath, reading
from ..annotations.regions import Region, mostly_within, polygons
from ..data.sample import Sample
from ..errors import Refusal

#: Within such a folder, the regions as mining made them.
PROPOSED = ".proposed"


def write(folder: Path, sample: Sample, regions: Sequence[Region]) -> None:
    in_base_pixels = [region.moved(sample.picture.to_base) for region in regions]
    qupath.write(folder / f"{sample.name}.geojson", in_base_pixels)


def proposed(sample: Sample, folders: Sequence[Path]) -> list[Region]:
    return [region for folder in folders for region in _read(folder / PROPOSED, sample)]


def with_hard(
    samples: Sequence[Sample], folders: Sequence[Path], positive: Collection[str]
) -> list[Sample]:
    """A later round's region replaces an earlier one's, and none hides an annotated lesion."""
    names = {f"{sample.name}.geojson" for sample in samples}
    for path in (path for folder in folders for path in sorted(folder.glob("[!.]*"))):
        if path.name not in names:
            raise Refusal(f"{path} is named after no training slide: rename or remove it")
    extended = []
    for sample in samples:
        lesions = [region for region in sample.regions if region.label in positive]
        hard: list[Region] = []
        for folder in folders:
            latest = _read(folder, sample)
            if sample.control and any(region.label in positive for region in latest):
                raise Refusal(
                    f"{folder} has a lesion on {sample.name}, which is listed as a control:"
                    " list it as a case, and annotate all its lesions"
                )
            hard = [*(_less(region, latest) for region in hard), *latest]
        hard = [it if it.label in positive else _less(it, lesions) for it in hard]
        hard = [replace(it, hard=True) for it in hard if not it.shape.is_empty]
        extended.append(replace(sample, regions=(*sample.regions, *hard)))
    return extended


def with_found_lesions(
    sample: Sample, folders: Sequence[Path], positive: Collection[str]
) -> Sample:
    """A lesion that was drawn in one network's review is an annotation for those that follow."""
    made = proposed(sample, folders)
    drawn = [
        region
        for folder in folders
        for region in _read(folder, sample)
        if region.label in positive
        and not mostly_within(region.shape, (it for it in made if it.label == region.label))
    ]
    return replace(sample, regions=(*sample.regions, *drawn))


def _read(folder: Path, sample: Sample) -> list[Region]:
    path, picture = folder / f"{sample.name}.geojson", sample.picture
    if not path.exists():
        return []
    return reading.placed(path, sample.vocabulary, picture.size, picture.to_base)


def _less(region: Region, others: Sequence[Region]) -> Region:
    touching = [other.shape for other in others if other.shape.intersects(region.shape)]
    if not touching:
        return region
    left = polygons(region.shape - shapely.union_all(touching))
    return replace(region, shape=shapely.MultiPolygon(left))
