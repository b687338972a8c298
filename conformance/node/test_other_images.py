"""The node gives a job all of a slide's images, so that they can check the analysed level."""

import pytest

from node.pacs import send, verdict
from node.samples import LESION_AT_TOP
from support.drawing import EPITHELIUM
from support.harm import as_thumbnail, paint


@pytest.mark.parametrize("other", ["level", "thumbnail"])
def test_a_lesion_that_only_another_image_shows(other, new_node, new_slide, archive):
    slide = new_slide(LESION_AT_TOP, levels=(1, 4))
    analysed, coarse = slide.instances
    paint(analysed, LESION_AT_TOP.lesions[0].boxes[0], EPITHELIUM)
    if other == "thumbnail":
        as_thumbnail(coarse)
    with new_node() as node:
        send(node.port, slide.save(slide.folder).paths[::-1])
        node.settled()
    assert list(map(verdict, archive.reports())) == ["not_assessed"]
