import pytest

from cluster.pool import Pool
from cluster.servers import Broker, Folder, SeaweedFS
from node.conftest import archive, new_slide  # noqa: F401
from node.samples import small_bundle
from support.faulty_engine import build_faulty_engine
from wire.certificates import Pki


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return small_bundle(tmp_path_factory.mktemp("small-bundle"))


@pytest.fixture(scope="session")
def slow_network(tmp_path_factory):
    return build_faulty_engine(tmp_path_factory.mktemp("slow-network"))


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="package")
def seaweedfs(tmp_path_factory, pki):
    with SeaweedFS(tmp_path_factory.mktemp("weed"), pki) as server:
        yield server


@pytest.fixture
def store(request, tmp_path):
    """A bucket, unless the test is given "folder"."""
    if getattr(request, "param", "s3") == "folder":
        return Folder(tmp_path / "store")
    server = request.getfixturevalue("seaweedfs")
    return (server if server.process else server.start()).new_bucket()


@pytest.fixture
def pool(tmp_path, store, model, slow_network, archive):  # noqa: F811
    with (
        Broker(tmp_path / "broker", "--trace") as broker,
        Pool(tmp_path, broker, store, model, slow_network) as pool,
    ):
        yield pool
    for worker in pool.workers:
        assert "panicked at" not in worker.log_text()
