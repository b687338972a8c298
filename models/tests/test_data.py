"""Folders of fields, and lists of slides as spreadsheets save them."""

import shutil

import numpy as np
import pytest
from PIL import Image

from fimbria_models import recipe
from fimbria_models.data import fields, slide_list
from fimbria_models.errors import Refusal
from fimbria_models.labels import UNLABELLED


def test_patients_are_split_by_their_number(data, plan):
    found = {}
    for sample in fields.load(data, plan, ["train", "val", "test"]):
        found.setdefault(sample.split, set()).add(sample.patient)
    assert found == {"train": set("0156"), "val": set("27"), "test": set("38")}


def test_a_field_is_cropped_and_resized_with_its_mask(data, recipe_path):
    plan = recipe.load(recipe_path, ["fields.border=4", "fields.size=[144, 128]"])
    sample = next(fields.load(data, plan, ["val"]))
    green = sample.picture.rgb[..., 0] < 145
    assert green.shape == (128, 144) and green.any()
    assert (green != (sample.mask == sample.vocabulary.codes["normal"])).mean() < 0.005


def test_a_mask_of_ones_is_no_empty_mask(data, plan, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    path = root / "Pale" / "label" / "case2-a.png"
    Image.fromarray(np.array(Image.open(path)).astype(np.uint8)).save(path)
    first, second = (next(fields.load(each, plan, ["val"])) for each in (data, root))
    assert np.array_equal(first.mask, second.mask)
    path.unlink()
    with pytest.raises(Refusal, match="has no mask"):
        list(fields.load(root, plan, ["val"]))


def test_a_masks_values_may_give_the_labels(data, recipe_path, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    for part, mode in (("image", "RGB"), ("label", "L")):
        (root / "Mixed" / part).mkdir(parents=True)
        stripes = np.tile(np.repeat([0, 1, 2, 255], 8), (32, 1)).astype(np.uint8)
        Image.fromarray(stripes).convert(mode).save(root / "Mixed" / part / "2.png")
    changes = ['fields.indexed=["Mixed"]', 'fields.values={0="other", 1="normal", 2="aberrant"}']
    with pytest.raises(Refusal, match=r"values \[255\]"):
        list(fields.load(root, recipe.load(recipe_path, changes), ["val"]))
    plan = recipe.load(recipe_path, [*changes, 'fields.values.255="unlabelled"'])
    *_, sample = fields.load(root, plan, ["val"])
    codes = [plan.vocabulary().codes[label] for label in ("other", "normal", "aberrant")]
    assert sample.mask[0, ::8].tolist() == [*codes, UNLABELLED] and sample.positive


LISTS = {
    "clean": "slide,patient,split,label\nslides/A 1,Müller,val,case\n",
    "Excel in Europe": "\ufeffSlide;Patient ID;Split;Label;\r\n"
    "slides\\A 1;Müller;Validation;case;\r\n;;;;\r\n",
    "a title": "Tubes, 2026\n\nlabel\tsplit\tpatient\tslide\n\n case \tVAL\tMüller\tslides/A 1\n",
    "quotes": 'sep=,\n"slide", "patient", "split", "label"\n"slides/A 1", "Müller", val, case',
}


@pytest.mark.parametrize("text", LISTS.values(), ids=LISTS)
def test_a_list_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "slides" / "A 1").mkdir(parents=True)
    (tmp_path / "list.csv").write_bytes(text.encode())
    (row,) = slide_list.read(tmp_path / "list.csv")
    assert (row.path("slide"), row.name) == (tmp_path / "slides" / "A 1", "slides-A-1")
    assert (row.cell("patient"), row.split, row.cell("label")) == ("Müller", "val", "case")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("slide,patient\nA,Müller".encode("cp1252"), "CSV UTF-8"),
        (b"file,split\nA,val", "no header"),
        (b"slide,split\n,\n", "lists no slide"),
        (b"slide,outlines\nA,a.xml", "line 2: 'a.xml' is in the column 'outlines'"),
        (b"slide,split,Split\nA,val,test", "two columns are named 'split'"),
    ],
)
def test_a_doubtful_list_is_refused(tmp_path, content, complaint):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(Refusal, match=complaint):
        slide_list.read(tmp_path / "list.csv")
