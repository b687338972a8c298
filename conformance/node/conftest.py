import os
import signal
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from node.harness import Node
from node.pacs import Archive
from node.samples import small_bundle, small_slide


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return small_bundle(tmp_path_factory.mktemp("small-bundle"), stains=["H&E"])


@pytest.fixture
def archive():
    with Archive() as running:
        yield running


@pytest.fixture
def new_node(tmp_path, model, archive):
    """Makes a node that sends to `archive`. Its keywords are those of `Node`."""
    return lambda **tables: Node(tmp_path / "node", model, archive.port, **tables)


@pytest.fixture
def new_slide(tmp_path):
    """Writes a slide. Its arguments are those of `small_slide`."""
    numbers = count()
    return lambda *what, **how: small_slide(tmp_path / f"slide-{next(numbers)}", *what, **how)


@pytest.fixture
def stopped_analysis():
    """Within this block the node's analysis process stands still."""

    @contextmanager
    def block(node):
        (child,) = node.children()
        handle = os.pidfd_open(child)
        signal.pidfd_send_signal(handle, signal.SIGSTOP)
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGCONT)
            os.close(handle)

    return block
