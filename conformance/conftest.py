"""Fixtures for every check. Treat the session's files as read-only."""

from itertools import count

import pytest

from support import browser
from support.bundles import write_bundle
from support.drawing import CLEAR, LESIONS
from support.product import analyze
from support.slides import write_slide


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """The folder of a gated two-stage bundle whose networks read the drawings' colours."""
    return write_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture(scope="session")
def suspicious_slide(tmp_path_factory):
    """A JPEG pyramid at 0.5, 1 and 2 µm that `bundle` flags."""
    folder = tmp_path_factory.mktemp("suspicious")
    return write_slide(folder, LESIONS.render(0.5), 0.5, container_id="DRAWN-LESIONS")


@pytest.fixture(scope="session")
def clear_slide(tmp_path_factory):
    """The same section with no lesion."""
    folder = tmp_path_factory.mktemp("clear")
    return write_slide(folder, CLEAR.render(0.5), 0.5, container_id="DRAWN-CLEAR")


@pytest.fixture(scope="session")
def chromium():
    """Open pages in it with `support.browser.new_page`."""
    with browser.launch() as running:
        yield running


@pytest.fixture
def analysed(bundle, tmp_path):
    """Saves built slides, each in a folder of its own, and analyses them in one run."""
    runs = count()

    def run(*slides, model=bundle, options=()):
        folder = tmp_path / f"run-{next(runs)}"
        for number, slide in enumerate(slides):
            slide.save(folder / "slides" / str(number))
        return analyze(folder / "slides", model, folder / "out", *options)

    return run
