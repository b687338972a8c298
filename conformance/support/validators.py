"""Other people's judges of a DICOM object: dicom3tools' dciodvfy and PixelMed's SR validator.

assert_valid(result.dicom_paths)
"""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from pydicom import dcmread

from support.needs import tool

PIXELMED_JAR = "/usr/share/java/pixelmed.jar"
# PixelMed's templates are one huge stylesheet, which Java's default limits refuse.
JAVA_OPTIONS = [
    "-Djdk.xml.xpathExprOpLimit=0",
    "-Djdk.xml.xpathExprGrpLimit=0",
    "-Djdk.xml.xpathTotalOpLimit=0",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
]


def _output(*command: str | Path) -> list[str]:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=600)
    return (done.stdout + done.stderr).splitlines()


def iod_errors(path: Path) -> list[str]:
    """What dciodvfy finds wrong with a Segmentation or a report."""
    lines = _output(tool("dciodvfy", "dicom3tools"), path)
    assert {"Segmentation", "Comprehensive3DSR"} & set(lines), f"{path} has no known IOD: {lines}"
    return [line for line in lines if "Error" in line]


def template_errors(path: Path) -> list[str]:
    """What PixelMed finds wrong with a report's content. It takes some seconds."""
    tool("DicomSRValidator", "pixelmed-apps")
    java = tool("java", "pixelmed-apps")
    validator = "com.pixelmed.validate.DicomSRValidator"
    lines = _output(java, *JAVA_OPTIONS, "-cp", PIXELMED_JAR, validator, path)
    # It exits with 0 even if it never came to the content.
    for proof in ("Found Root Template TID_1500", "IOD validation complete"):
        assert any(line.startswith(proof) for line in lines), f"{path} was not checked: {lines}"
    return [line for line in lines if "Error" in line]


def assert_valid(paths: Iterable[Path], templates: bool = True) -> None:
    """Fails if a validator finds an error. `templates=False` leaves out the slow one."""
    errors = {}
    for path in paths:
        errors[path.name] = iod_errors(path)
        if templates and dcmread(path, stop_before_pixels=True).Modality == "SR":
            errors[path.name] += template_errors(path)
    assert errors, "there is nothing to validate"
    assert not any(errors.values()), {name: found for name, found in errors.items() if found}
