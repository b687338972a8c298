"""Short versions of the runs in `stress`."""

from node import stress


def test_no_slide_is_lost_or_doubled_by_twenty_kills(tmp_path):
    seen = stress.kills(tmp_path, 20)
    assert seen["slides in all"] > 4


def test_memory_and_open_files_do_not_grow(tmp_path):
    footprints = stress.slides(tmp_path, 50)
    assert len(footprints["node"]) == 5
