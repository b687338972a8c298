"""Slides of one study that their container identifiers don't tell apart."""

import pytest

from node.pacs import send


@pytest.mark.parametrize("container_id", ["", "A1"], ids=["none", "the same"])
def test_a_thumbnail_that_comes_first_ends_with_its_levels(container_id, new_node, new_slide):
    options = {"study_uid": "2.25.7", "container_id": container_id, "extras": ("THUMBNAIL",)}
    with new_node() as node:
        for _ in range(3):
            send(node.port, new_slide(**options).paths[::-1])
        views = node.settled(3)
    assert [(view["status"], view["instances"]) for view in views] == [("done", 2)] * 3
