"""The attributes that all instances of a VL Whole Slide Microscopy Image share (PS3.3 A.32.8)."""

from dataclasses import dataclass, field
from typing import Any

from PIL import ImageCms
from pydicom import Dataset
from pydicom.uid import VLWholeSlideMicroscopyImageStorage, generate_uid

# Value, scheme and meaning.
Code = tuple[str, str, str]

HAEMATOXYLIN: Code = ("12710003", "SCT", "hematoxylin stain")
EOSIN: Code = ("36879007", "SCT", "water soluble eosin stain")
FALLOPIAN_TUBE: Code = ("31435000", "SCT", "Fallopian tube")
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def new_uid() -> str:
    return str(generate_uid(None))


@dataclass(frozen=True, kw_only=True)
class Identity:
    container_id: str = "DRAWN-1"
    patient_name: str | bytes = "Synthetic^Drawing"
    patient_id: str = "SYNTHETIC-0001"
    character_set: str | list[str] | None = "ISO_IR 192"
    # Codes, or free text.
    stains: tuple[Code | str, ...] = (HAEMATOXYLIN, EOSIN)
    organ: Code | None = FALLOPIAN_TUBE
    icc_profile: bytes = SRGB
    study_uid: str = field(default_factory=new_uid)
    series_uid: str = field(default_factory=new_uid)
    frame_of_reference_uid: str = field(default_factory=new_uid)
    acquisition_uid: str = field(default_factory=new_uid)
    pyramid_uid: str = field(default_factory=new_uid)
    specimen_uid: str = field(default_factory=new_uid)


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def decimal(number: float) -> str:
    """Fits the 16 characters of a DS."""
    return f"{number:.10g}"


def coded(code: Code) -> list[Dataset]:
    return [item(CodeValue=code[0], CodingSchemeDesignator=code[1], CodeMeaning=code[2])]


def content_item(name: Code, value: Code | str) -> Dataset:
    if isinstance(value, str):
        return item(ValueType="TEXT", ConceptNameCodeSequence=coded(name), TextValue=value)
    return item(
        ValueType="CODE", ConceptNameCodeSequence=coded(name), ConceptCodeSequence=coded(value)
    )


def specimen(identity: Identity) -> Dataset:
    staining = [
        content_item(("121041", "DCM", "Specimen Identifier"), identity.container_id),
        content_item(("111701", "DCM", "Processing type"), ("127790008", "SCT", "Staining")),
        *(content_item(("424361007", "SCT", "Using substance"), used) for used in identity.stains),
    ]
    steps = [item(SpecimenPreparationStepContentItemSequence=staining)] if identity.stains else []
    description = item(
        SpecimenIdentifier=identity.container_id,
        SpecimenUID=identity.specimen_uid,
        IssuerOfTheSpecimenIdentifierSequence=[],
        SpecimenPreparationSequence=steps,
    )
    if identity.organ:
        description.PrimaryAnatomicStructureSequence = coded(identity.organ)
    return description


def optical_path(number: int, icc_profile: bytes) -> Dataset:
    return item(
        OpticalPathIdentifier=str(number),
        IlluminationTypeCodeSequence=coded(("111744", "DCM", "Brightfield illumination")),
        IlluminationColorCodeSequence=coded(("414298005", "SCT", "Full Spectrum")),
        ICCProfile=icc_profile,
    )


def shared_attributes(identity: Identity) -> Dataset:
    dataset = item(
        SOPClassUID=VLWholeSlideMicroscopyImageStorage,
        Modality="SM",
        PatientName=identity.patient_name,
        PatientID=identity.patient_id,
        PatientBirthDate="19700101",
        PatientSex="O",
        StudyInstanceUID=identity.study_uid,
        StudyID="1",
        StudyDate="20240102",
        StudyTime="030405",
        AccessionNumber="SYNTHETIC-A1",
        ReferringPhysicianName="",
        SeriesInstanceUID=identity.series_uid,
        SeriesNumber=1,
        FrameOfReferenceUID=identity.frame_of_reference_uid,
        PositionReferenceIndicator="SLIDE_CORNER",
        AcquisitionUID=identity.acquisition_uid,
        AcquisitionDateTime="20240102030405",
        AcquisitionContextSequence=[],
        ContentDate="20240102",
        ContentTime="030405",
        Manufacturer="Fimbria's checks",
        ManufacturerModelName="Slide writer",
        DeviceSerialNumber="0",
        SoftwareVersions="1",
        ContainerIdentifier=identity.container_id,
        IssuerOfTheContainerIdentifierSequence=[],
        ContainerTypeCodeSequence=coded(("433466003", "SCT", "Microscope slide")),
        SpecimenDescriptionSequence=[specimen(identity)],
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=new_uid())],
        SamplesPerPixel=3,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        VolumetricProperties="VOLUME",
        SpecimenLabelInImage="NO",
        BurnedInAnnotation="NO",
        FocusMethod="AUTO",
        ExtendedDepthOfField="NO",
    )
    if identity.character_set:
        dataset.SpecificCharacterSet = identity.character_set
    return dataset
