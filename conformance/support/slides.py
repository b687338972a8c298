"""Writes an RGB array as a DICOM slide, in any of the ways that scanners do.

    slide = write_slide(folder, LESIONS.render(0.5), 0.5, codec="j2k", sparse=True, parts=2)

With no options it is a valid TILED_FULL JPEG pyramid. `build_slide` gives the instances unsaved.
"""

import random
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.tag import Tag

from support.codecs import CODECS, Codec
from support.drawing import Colour, Rgb, Spacing, fill, row_and_column
from support.headers import Identity, decimal, item, new_uid, optical_path, shared_attributes
from support.instances import Instance, OffsetTable

# ImageOrientationSlide without its zero z components: the slide direction of a row, then a column.
Orientation = tuple[int, int, int, int]

USUAL: Orientation = (0, -1, -1, 0)
ORIENTATIONS: list[Orientation] = [
    *((0, along, down, 0) for along, down in product((-1, 1), repeat=2)),
    *((along, 0, 0, down) for along, down in product((-1, 1), repeat=2)),
]


@dataclass(frozen=True, kw_only=True)
class Options(Identity):
    levels: tuple[int, ...] = (1, 2, 4)
    # Rows and columns, or a list with a pair for each level.
    tile: tuple[int, int] | list[tuple[int, int]] = (256, 256)
    codec: str | Codec = "jpeg"
    # Overrides the codec's true PhotometricInterpretation.
    photometric: str | None = None
    offset_table: OffsetTable = "basic"
    fragments_per_frame: int = 1
    # What an edge tile holds beyond the matrix.
    padding: Colour = (255, 255, 255)
    # Grows each matrix to whole tiles, with white.
    pad_levels: bool = False
    sparse: bool = False
    # These four need `sparse`. `grid_shift` moves the frames up and left.
    omit_glass: bool = False
    shuffle: bool = False
    grid_shift: int = 0
    frame_overlap: int = 0
    # Splits each level into a concatenation.
    parts: int = 1
    state_total: bool = True
    # The array goes in the middle plane of the first path. The others hold it upside down.
    focal_planes: int = 1
    optical_paths: int = 1
    # The array is turned to suit, so that the tissue keeps its place on the slide.
    orientation: Orientation = USUAL
    # The slide position of the outer corner of the array's first pixel.
    corner_mm: tuple[float, float] = (20.0, 40.0)
    # Any of "LABEL", "OVERVIEW" and "THUMBNAIL".
    extras: tuple[str, ...] = ()


@dataclass
class Slide:
    options: Options
    # The finest level first.
    instances: list[Instance]
    # Both are set by `save`.
    folder: Path = Path()
    paths: list[Path] = field(default_factory=list)

    def level(self, downsample: int) -> list[Instance]:
        return [instance for instance in self.instances if instance.downsample == downsample]

    def slide_mm(self, x_um: float, y_um: float) -> tuple[float, float]:
        """The slide position of a point of the array, measured from its top left corner."""
        return self.options.corner_mm[0] - y_um / 1000, self.options.corner_mm[1] - x_um / 1000

    def path_of(self, instance: Instance) -> Path:
        return self.folder / instance.name

    def save(self, folder: Path) -> "Slide":
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.paths = [self.path_of(instance) for instance in self.instances]
        for instance, path in zip(self.instances, self.paths, strict=True):
            instance.save(path)
        return self


def write_slide(folder: Path, rgb: Rgb, spacing_um: Spacing, **options: Any) -> Slide:
    return build_slide(rgb, spacing_um, **options).save(folder)


def build_slide(rgb: Rgb, spacing_um: Spacing, **options: Any) -> Slide:
    """`options` are the fields of `Options` and of `Identity`."""
    chosen = Options(**options)
    base = _oriented(rgb, row_and_column(spacing_um), chosen)
    tiles = chosen.tile if isinstance(chosen.tile, list) else [chosen.tile] * len(chosen.levels)
    instances: list[Instance] = []
    for number, (downsample, tile) in enumerate(zip(chosen.levels, tiles, strict=True), 1):
        whole = _instance(base.reduced(downsample), tile, chosen, "VOLUME", downsample)
        whole.dataset.InstanceNumber = number
        instances += _concatenation(whole, chosen)
    instances += [_extra(base, role, chosen) for role in chosen.extras]
    return Slide(chosen, instances)


@dataclass(frozen=True)
class _Matrix:
    rgb: Rgb
    spacing_um: tuple[float, float]
    corner_mm: tuple[float, float]
    orientation: Orientation

    def reduced(self, factor: int) -> "_Matrix":
        rgb = np.asarray(Image.fromarray(self.rgb).reduce(factor)) if factor > 1 else self.rgb
        down, across = self.spacing_um
        return replace(self, rgb=rgb, spacing_um=(down * factor, across * factor))

    def position(self, row: int, column: int) -> Dataset:
        """Of a pixel's centre."""
        down, across = (row + 0.5) * self.spacing_um[0], (column + 0.5) * self.spacing_um[1]
        o1, o2, o4, o5 = self.orientation
        x, y = self.corner_mm
        return item(
            XOffsetInSlideCoordinateSystem=decimal(x + (across * o1 + down * o4) / 1000),
            YOffsetInSlideCoordinateSystem=decimal(y + (across * o2 + down * o5) / 1000),
        )


def _oriented(rgb: Rgb, spacing_um: tuple[float, float], options: Options) -> _Matrix:
    o1, o2, o4, o5 = options.orientation
    x, y = options.corner_mm
    if o1 + o4 > 0:
        rgb, x = rgb[::-1], x - rgb.shape[0] * spacing_um[0] / 1000
    if o2 + o5 > 0:
        rgb, y = rgb[:, ::-1], y - rgb.shape[1] * spacing_um[1] / 1000
    if o1:
        rgb, spacing_um = rgb.transpose(1, 0, 2), (spacing_um[1], spacing_um[0])
    return _Matrix(np.ascontiguousarray(rgb), spacing_um, (x, y), options.orientation)


def _tiles(rgb: Rgb, tile: tuple[int, int], options: Options) -> Iterator[tuple[int, int, Rgb]]:
    tops = range(-options.grid_shift, rgb.shape[0], tile[0] - options.frame_overlap)
    lefts = range(-options.grid_shift, rgb.shape[1], tile[1] - options.frame_overlap)
    for top, left in product(tops, lefts):
        inside = rgb[max(top, 0) : top + tile[0], max(left, 0) : left + tile[1]]
        if options.omit_glass and inside.min() >= 240:
            continue
        pixels = np.empty((*tile, 3), np.uint8)
        fill(pixels, options.padding)
        pixels[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
        yield top, left, pixels


def _instance(
    matrix: _Matrix, tile: tuple[int, int], options: Options, role: str, downsample: int | None
) -> Instance:
    rgb = matrix.rgb
    if options.pad_levels:
        growth = ((0, -rgb.shape[0] % tile[0]), (0, -rgb.shape[1] % tile[1]), (0, 0))
        rgb = np.pad(rgb, growth, constant_values=255)
    codec = CODECS[options.codec] if isinstance(options.codec, str) else options.codec
    frames = [
        (top, left, plane, path, codec.encode(pixels))
        for path, plane in product(range(options.optical_paths), range(options.focal_planes))
        for top, left, pixels in _tiles(
            rgb if (path, plane) == (0, options.focal_planes // 2) else rgb[::-1], tile, options
        )
    ]
    if options.shuffle:
        random.Random(1).shuffle(frames)
    dataset = _header(replace(matrix, rgb=rgb), codec, options, role, downsample)
    dataset.update(item(Rows=tile[0], Columns=tile[1], NumberOfFrames=len(frames)))
    if options.sparse:
        ranks = [_ranks(frame[1] for frame in frames), _ranks(frame[0] for frame in frames)]
        dataset.DimensionIndexSequence = [_dimension(dataset, axis) for axis in ("Column", "Row")]
        dataset.PerFrameFunctionalGroupsSequence = [
            _frame_item(matrix, ranks, *frame[:4]) for frame in frames
        ]
    return Instance(
        name=f"level-{downsample}.dcm" if downsample else f"{role.lower()}.dcm",
        dataset=dataset,
        frames=[frame[4] for frame in frames],
        positions=[frame[:2] for frame in frames],
        codec=codec,
        offset_table=options.offset_table,
        fragments_per_frame=options.fragments_per_frame,
        downsample=downsample,
    )


def _header(
    matrix: _Matrix, codec: Codec, options: Options, role: str, downsample: int | None
) -> Dataset:
    resampled = role == "THUMBNAIL" or (downsample or 1) > 1
    image_type = ["DERIVED" if resampled else "ORIGINAL", "PRIMARY", role]
    image_type.append("RESAMPLED" if resampled else "NONE")
    rows, columns = matrix.rgb.shape[:2]
    o1, o2, o4, o5 = matrix.orientation
    measures = item(
        PixelSpacing=[decimal(spacing / 1000) for spacing in matrix.spacing_um],
        SliceThickness="0.001",
    )
    if options.focal_planes > 1:
        measures.SpacingBetweenSlices = "0.001"
    shared = item(
        PixelMeasuresSequence=[measures],
        WholeSlideMicroscopyImageFrameTypeSequence=[item(FrameType=image_type)],
    )
    dataset = shared_attributes(options)
    dataset.update(
        item(
            SOPInstanceUID=new_uid(),
            ImageType=image_type,
            DimensionOrganizationType="TILED_SPARSE" if options.sparse else "TILED_FULL",
            TotalPixelMatrixRows=rows,
            TotalPixelMatrixColumns=columns,
            TotalPixelMatrixFocalPlanes=options.focal_planes,
            TotalPixelMatrixOriginSequence=[matrix.position(0, 0)],
            ImageOrientationSlide=[o1, o2, 0, o4, o5, 0],
            ImagedVolumeWidth=columns * matrix.spacing_um[1] / 1000,
            ImagedVolumeHeight=rows * matrix.spacing_um[0] / 1000,
            ImagedVolumeDepth=float(options.focal_planes),
            NumberOfOpticalPaths=options.optical_paths,
            OpticalPathSequence=[
                optical_path(path + 1, options.icc_profile) for path in range(options.optical_paths)
            ],
            SharedFunctionalGroupsSequence=[shared],
            PhotometricInterpretation=options.photometric or codec.photometric,
            PlanarConfiguration=int(codec.planar),
            LossyImageCompression="01" if codec.lossy_method else "00",
        )
    )
    if downsample:
        dataset.PyramidUID = options.pyramid_uid
    if codec.lossy_method:
        dataset.LossyImageCompressionMethod = codec.lossy_method
        dataset.LossyImageCompressionRatio = "10"
    return dataset


def _ranks(values: Iterable[int]) -> dict[int, int]:
    return {value: rank for rank, value in enumerate(sorted(set(values)), 1)}


def _dimension(dataset: Dataset, axis: str) -> Dataset:
    return item(
        DimensionOrganizationUID=dataset.DimensionOrganizationSequence[0].DimensionOrganizationUID,
        DimensionIndexPointer=Tag(f"{axis}PositionInTotalImagePixelMatrix"),
        FunctionalGroupPointer=Tag("PlanePositionSlideSequence"),
    )


def _frame_item(
    matrix: _Matrix, ranks: list[dict[int, int]], top: int, left: int, plane: int, path: int
) -> Dataset:
    position = matrix.position(top, left)
    position.ZOffsetInSlideCoordinateSystem = plane
    position.RowPositionInTotalImagePixelMatrix = top + 1
    position.ColumnPositionInTotalImagePixelMatrix = left + 1
    return item(
        FrameContentSequence=[item(DimensionIndexValues=[ranks[0][left], ranks[1][top]])],
        PlanePositionSlideSequence=[position],
        OpticalPathIdentificationSequence=[item(OpticalPathIdentifier=str(path + 1))],
    )


def _concatenation(whole: Instance, options: Options) -> list[Instance]:
    count = min(options.parts, len(whole.frames))
    if count <= 1:
        return [whole]
    cuts = [len(whole.frames) * number // count for number in range(count + 1)]
    concatenation_uid, parts = new_uid(), []
    for number, (start, end) in enumerate(pairwise(cuts), 1):
        dataset = deepcopy(whole.dataset)
        dataset.SOPInstanceUID = new_uid()
        dataset.ConcatenationUID = concatenation_uid
        dataset.SOPInstanceUIDOfConcatenationSource = whole.uid
        dataset.InConcatenationNumber = number
        dataset.ConcatenationFrameOffsetNumber = start
        dataset.NumberOfFrames = end - start
        if options.state_total:
            dataset.InConcatenationTotalNumber = count
        if options.sparse:
            items = dataset.PerFrameFunctionalGroupsSequence
            dataset.PerFrameFunctionalGroupsSequence = items[start:end]
        parts.append(
            replace(
                whole,
                name=f"level-{whole.downsample}-part-{number}.dcm",
                dataset=dataset,
                frames=whole.frames[start:end],
                positions=whole.positions[start:end],
            )
        )
    return parts


def _extra(base: _Matrix, role: str, options: Options) -> Instance:
    """A label or overview is black, which the networks would take for a lesion."""
    matrix = base.reduced(16)
    if role != "THUMBNAIL":
        matrix = replace(matrix, rgb=np.zeros_like(matrix.rgb))
    plain = Options(**{name: getattr(options, name) for name in Identity.__dataclass_fields__})
    extra = _instance(matrix, (matrix.rgb.shape[0], matrix.rgb.shape[1]), plain, role, None)
    extra.dataset.InstanceNumber = 100 + options.extras.index(role)
    if role != "THUMBNAIL":
        extra.dataset.SpecimenLabelInImage = "YES"
    if role == "LABEL":
        extra.dataset.update(item(BarcodeValue="", LabelText="SYNTHETIC"))
    return extra
