import pytest

from node.harness import Node
from node.samples import small_bundle, small_slide
from support.processes import free_port
from wire.certificates import Pki


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="session")
def slide(tmp_path_factory):
    """One JPEG instance."""
    return small_slide(tmp_path_factory.mktemp("slide"))


@pytest.fixture(scope="session")
def heavy_slide(tmp_path_factory):
    """One uncompressed instance of 3 MB, whose probability map takes over 1 MB."""
    return small_slide(tmp_path_factory.mktemp("heavy"), codec="native", tile=(1040, 1040))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return small_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def new_node(tmp_path, model):
    """Makes a node that sends to `port`. Its keywords are those of `Node`."""
    return lambda port=None, **tables: Node(tmp_path / "node", model, port or free_port(), **tables)
