import pytest

from audit.site import first_release, work


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return work(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="session")
def old_site(tmp_path_factory):
    return first_release(tmp_path_factory.mktemp("old-site"))
