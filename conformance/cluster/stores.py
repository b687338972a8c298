"""Marks that choose a test's store. Without one it is a bucket."""

import pytest

each_store = pytest.mark.parametrize("store", ["s3", "folder"], indirect=True)
in_a_folder = pytest.mark.parametrize("store", ["folder"], indirect=True)
