"""Writes a field as a one-level DICOM VL Whole Slide Microscopy slide."""

import io
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, VLWholeSlideMicroscopyImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

TILE = 256
_QUALITY = 95
_IMAGE_TYPE = ["DERIVED", "PRIMARY", "VOLUME", "NONE"]


def write(path: Path, image: NDArray[np.uint8], spacing_um: float, container: str) -> None:
    """Writes H×W×3 RGB as TILED_FULL baseline JPEG. The UIDs follow from the container's name."""
    slide = _identity(container)
    slide.update(_geometry(image.shape[0], image.shape[1], spacing_um / 1000))
    slide.update(_pixels(image))
    slide.file_meta = FileMetaDataset()
    slide.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
    slide.save_as(path, enforce_file_format=True)


def _item(**attributes: object) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _identity(container: str) -> Dataset:
    def uid(role: str) -> str:
        return generate_uid(entropy_srcs=["fimbria-models", role, container])

    # A field has no time of scanning, and the standard wants one.
    date, time = "20000101", "000000"
    return _item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid("instance"),
        SeriesInstanceUID=uid("series"),
        StudyInstanceUID=uid("study"),
        FrameOfReferenceUID=uid("frame of reference"),
        DimensionOrganizationSequence=[_item(DimensionOrganizationUID=uid("dimensions"))],
        Modality="SM",
        ImageType=_IMAGE_TYPE,
        PatientName="",
        PatientID=container,
        PatientBirthDate="",
        PatientSex="",
        StudyDate=date,
        StudyTime=time,
        ContentDate=date,
        ContentTime=time,
        AcquisitionDateTime=date + time,
        StudyID="",
        AccessionNumber="",
        ReferringPhysicianName="",
        SeriesNumber=1,
        InstanceNumber=1,
        Manufacturer="Fimbria",
        ManufacturerModelName="fimbria-models",
        DeviceSerialNumber="none",
        SoftwareVersions="1",
        AcquisitionContextSequence=[],
        ContainerIdentifier=container,
        IssuerOfTheContainerIdentifierSequence=[],
        ContainerTypeCodeSequence=_code("433466003", "SCT", "Microscope slide"),
        SpecimenDescriptionSequence=[
            _item(
                SpecimenIdentifier=container,
                SpecimenUID=uid("specimen"),
                IssuerOfTheSpecimenIdentifierSequence=[],
                SpecimenPreparationSequence=[],
            )
        ],
        SpecimenLabelInImage="NO",
        BurnedInAnnotation="NO",
    )


def _geometry(rows: int, columns: int, spacing_mm: float) -> Dataset:
    return _item(
        PositionReferenceIndicator="SLIDE_CORNER",
        DimensionOrganizationType="TILED_FULL",
        TotalPixelMatrixRows=rows,
        TotalPixelMatrixColumns=columns,
        TotalPixelMatrixFocalPlanes=1,
        TotalPixelMatrixOriginSequence=[
            _item(XOffsetInSlideCoordinateSystem=20, YOffsetInSlideCoordinateSystem=40)
        ],
        ImageOrientationSlide=[0, -1, 0, -1, 0, 0],
        ImagedVolumeWidth=columns * spacing_mm,
        ImagedVolumeHeight=rows * spacing_mm,
        ImagedVolumeDepth=1.0,
        FocusMethod="MANUAL",
        ExtendedDepthOfField="NO",
        VolumetricProperties="VOLUME",
        SharedFunctionalGroupsSequence=[
            _item(
                PixelMeasuresSequence=[
                    _item(PixelSpacing=[format_number_as_ds(spacing_mm)] * 2, SliceThickness=0.001)
                ],
                WholeSlideMicroscopyImageFrameTypeSequence=[_item(FrameType=_IMAGE_TYPE)],
            )
        ],
    )


def _pixels(image: NDArray[np.uint8]) -> Dataset:
    down, across = (math.ceil(side / TILE) for side in image.shape[:2])
    canvas = Image.new("RGB", (across * TILE, down * TILE), "white")
    canvas.paste(Image.fromarray(image))
    frames = []
    for top in range(0, canvas.height, TILE):
        for left in range(0, canvas.width, TILE):
            frame = io.BytesIO()
            tile = canvas.crop((left, top, left + TILE, top + TILE))
            tile.save(frame, "JPEG", quality=_QUALITY, subsampling="4:2:2")
            frames.append(frame.getvalue())
    return _item(
        Rows=TILE,
        Columns=TILE,
        NumberOfFrames=len(frames),
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        LossyImageCompression="01",
        LossyImageCompressionMethod="ISO_10918_1",
        LossyImageCompressionRatio=round(3 * TILE**2 * len(frames) / sum(map(len, frames)), 2),
        NumberOfOpticalPaths=1,
        OpticalPathSequence=[
            _item(
                OpticalPathIdentifier="1",
                IlluminationTypeCodeSequence=_code("111744", "DCM", "Brightfield illumination"),
                IlluminationColorCodeSequence=_code("414298005", "SCT", "Full Spectrum"),
                ICCProfile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
            )
        ],
        PixelData=encapsulate(frames),
    )
