"""dicom-microscopy-viewer in Chromium. Orthanc serves the page, and everything that it shows."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page
from pydicom import Dataset

from support.browser import new_page
from support.drawing import Rgb
from support.needs import unavailable
from support.orthanc import Orthanc
from support.processes import LOOPBACK, wait_for
from viewer.marks import FarSlide

HERE = Path(__file__).parent
PLUGINS = [
    Path("/usr/share/orthanc/plugins", name)
    for name in ("libOrthancDicomWeb.so", "libServeFolders.so")
]
FIELD_UM = 130
PIXEL_UM = 0.4


def orthanc_settings() -> dict[str, object]:
    installed = HERE / "installed"
    if not (installed / "versions").exists():
        unavailable("dicom-microscopy-viewer is missing: run tests/install")
    if not all(plugin.exists() for plugin in PLUGINS):
        unavailable("Orthanc's plugins are missing: install Debian's orthanc-dicomweb")
    folders = {
        "/page": HERE / "page",
        # The viewer looks for its worker and its decoders at this address.
        "/static/js": installed / "dicom-microscopy-viewer/dist/dynamic-import",
        "/client": installed / "dicomweb-client/build",
    }
    return {
        "Plugins": [str(plugin) for plugin in PLUGINS],
        "DicomWeb": {"Enable": True},
        "HttpCompressionEnabled": False,
        "SyncStorageArea": False,
        "ServeFolders": {"Folders": {url: str(folder) for url, folder in folders.items()}},
    }


class Window:
    def __init__(self, page: Page) -> None:
        self.page = page
        # The slide with no overlay.
        self.bare = self._screenshot()

    def showing(self, result: Dataset) -> Rgb:
        """With the series of this instance, and no other."""
        series = result.SeriesInstanceUID
        if result.Modality == "ANN":
            # Orthanc 1.10's metadata cuts OF and OL values to their first number.
            metadata = [result.to_json_dict()]
            self.page.route(f"**/{series}/metadata", lambda route: route.fulfill(json=metadata))
        names = {"study": result.StudyInstanceUID, "series": series, "modality": result.Modality}
        self.page.evaluate("showOnly", names)
        return self._screenshot()

    def _screenshot(self) -> Rgb:
        """Once two in a row are the same."""
        taken: list[bytes] = []

        def is_still() -> bool:
            self.page.evaluate("drawn()")
            taken.append(self.page.screenshot())
            return len(taken) > 1 and taken[-1] == taken[-2]

        wait_for(is_still, "the viewer to come to rest")
        return np.asarray(Image.open(io.BytesIO(taken[-1])).convert("RGB"))


@contextmanager
def window_on(far: FarSlide, pacs: Orthanc, browser: Browser) -> Iterator[Window]:
    # The viewer shows a slide of one level at that level's spacing only.
    pixel_um = PIXEL_UM if len(far.slide.instances) > 1 else far.spacing_um
    side_px = round(FIELD_UM / pixel_um)
    with new_page(browser, (side_px, side_px)) as page:
        page.goto(f"http://{LOOPBACK}:{pacs.http_port}/page/index.html")
        view = {
            "study": far.slide.options.study_uid,
            "series": far.slide.options.series_uid,
            "middle": list(far.middle_px),
            "shrinking": pixel_um / far.spacing_um,
        }
        page.evaluate("openSlide", view)
        yield Window(page)
