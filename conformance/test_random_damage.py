"""Slides with a lesion are harmed at random, and none may be cleared.

One image of each slide is left sound, or the harm is of a kind that shows in the file itself.
FIMBRIA_HARMED_SLIDES sets how many slides there are. A slide's number is its seed.
"""

import io
import os
import random
import shutil
from collections import Counter
from copy import copy, deepcopy

from support.bundles import write_bundle
from support.codecs import CODECS
from support.drawing import EPITHELIUM, GLASS, STROMA, Box, Drawing, Lesion
from support.edits import assign, drop_frame, identity_of, measures
from support.harm import as_thumbnail, colour_labels, drop, frames_under, paint
from support.product import analyze
from support.slides import build_slide

SLIDES = int(os.environ.get("FIMBRIA_HARMED_SLIDES", 200))
# Slides that are harmed copies of one drawing, and slides in one run of `analyze`.
COPIES, BATCH = 10, 500
# Each copy gets its number in place of the nines.
STUDY_UID, CONTAINER_ID = "2.25.1999999999", "SLIDE-999999999"
USUAL_CODECS = ["jpeg", "jpeg-420", "jpeg-rgb", "jpeg-restarts", "j2k", "htj2k", "jxl", "native"]
LABELLED = [codec for _, codec in colour_labels()]
BLANKS = [(255, 255, 255), (0, 0, 0), (128, 128, 128), GLASS, STROMA, EPITHELIUM]
# The finest spacing in µm, the levels, and whether the last of them is a thumbnail.
PYRAMIDS = [(1, (1, 4), False), (1, (1, 2, 4), False), (0.5, (1, 2), False), (1, (1, 4), True)]


class Original:
    """A drawn slide with a lesion, and its twin with none."""

    def __init__(self, seed):
        chance = random.Random(f"drawing {seed}")
        side = chance.randint(28, 48)
        self.box = Box(chance.randint(32, 160 - side), chance.randint(32, 160 - side), side, side)
        tissue = ((Box(14, 14, 200, 164), STROMA), (Box(26, 26, 140, 140), EPITHELIUM))
        lesion = Lesion("lesion", chance.uniform(0.5, 0.9), (self.box,))
        spacing_um, levels, has_thumbnail = chance.choice(PYRAMIDS)
        self.downsample = round(1 / spacing_um)
        sparse = chance.random() < 0.4
        codec = chance.choice(LABELLED if chance.random() < 0.3 else USUAL_CODECS)
        options = {"levels": levels, "tile": (64, 64), "sparse": sparse, "omit_glass": sparse}
        options["codec"] = CODECS.get(codec, codec)

        def build(*lesions, **identity):
            rgb = Drawing(288, 192, tissue, lesions).render(spacing_um)
            slide = build_slide(rgb, spacing_um, **options, **identity)
            if has_thumbnail:
                as_thumbnail(slide.instances[-1])
            return slide

        self.slide = build(lesion, study_uid=STUDY_UID, container_id=CONTAINER_ID)
        self.twin = build(**identity_of(self.slide))
        self.files = [content(instance) for instance in self.slide.instances]

    def harmed(self, seed):
        """The names of the harms, and the files."""
        chance, instances = random.Random(seed), self.slide.instances
        analysed = [it.downsample for it in instances].index(self.downsample)
        if chance.random() < 0.15:
            harms = {analysed: chance.choice(OF_HEADERS)}
        else:
            harms = {analysed: chance.choice(OF_FRAMES)}
            if len(instances) > 2 and chance.random() < 0.5:
                harms[chance.randrange(1, len(instances))] = chance.choice(OF_FRAMES)
        files = list(self.files)
        for index, harm in harms.items():
            instance = copy(instances[index])
            instance.frames, instance.positions = list(instance.frames), list(instance.positions)
            if harm in (*OF_HEADERS, dropped, cut_short, relabelled):
                instance.dataset = deepcopy(instance.dataset)
            harm(instance, self, chance)
            files[index] = content(instance) if instance.frames else None
        return [harm.__name__ for harm in harms.values()], filter(None, files)


def content(instance):
    file = io.BytesIO()
    instance.save(file)
    return file.getvalue()


def blanked(instance, original, chance):
    paint(instance, original.box, chance.choice(BLANKS))


def dropped(instance, original, _):
    drop(instance, original.box)


def cut_short(instance, original, _):
    """As when the second of two pieces is lost."""
    first = frames_under(instance, original.box)[0]
    while len(instance.frames) > first:
        drop_frame(instance, first)


def repeated(instance, original, chance):
    frames = list(instance.frames)
    for index in frames_under(instance, original.box):
        instance.frames[index] = chance.choice(frames)


def swapped(instance, _, chance):
    chance.shuffle(instance.frames)


def overwritten(instance, original, chance):
    for index in frames_under(instance, original.box):
        frame, other = instance.frames[index], chance.choice(instance.frames)
        start = chance.randrange(len(frame) // 2, len(frame))
        length = chance.randint(1, len(frame) - start)
        noise = chance.choice([other[-length:], chance.randbytes(length), bytes(length)])
        instance.frames[index] = frame[:start] + noise + frame[start + len(noise) :]


def of_another_section(instance, original, _):
    instance.frames = list(original.twin.level(instance.downsample)[0].frames)


def relabelled(instance, _, __):
    is_rgb = instance.dataset.PhotometricInterpretation == "RGB"
    instance.dataset.PhotometricInterpretation = "YBR_FULL" if is_rgb else "RGB"


def rescaled(instance, _, chance):
    spacing_mm = float(measures(instance).PixelSpacing[0]) * chance.choice([0.25, 0.5, 2, 4])
    measures(instance).PixelSpacing = [f"{spacing_mm:g}"] * 2


def recast(instance, _, chance):
    role = chance.choice(["LABEL", "OVERVIEW", "THUMBNAIL", "REGIONLOCALIZER"])
    instance.dataset.ImageType = ["ORIGINAL", "PRIMARY", role, "NONE"]


def cropped(instance, original, _):
    assign(instance.dataset, TotalPixelMatrixColumns=int(original.box.x))


OF_FRAMES = [blanked, dropped, cut_short, repeated, swapped, overwritten]
OF_FRAMES += [of_another_section, relabelled]
OF_HEADERS = [rescaled, recast, cropped]


def save(files, number, folder):
    for index, file in enumerate(files):
        for text in (STUDY_UID, CONTAINER_ID):
            file = file.replace(text.encode(), f"{text[:-9]}{number:09}".encode())
        (folder / f"{number}-{index}.dcm").write_bytes(file)


def test_no_harmed_slide_is_cleared_and_every_sound_twin_is(tmp_path):
    one_stage = {"epithelium": None, "area": None, "invasive": None, "verdict": {"also": None}}
    bundle = write_bundle(tmp_path / "bundle", lesion={"within": None}, **one_stage)
    verdicts, wrong = Counter(), []
    for first in range(0, SLIDES, BATCH):
        folder, harms = tmp_path / "batch", {}
        (folder / "slides").mkdir(parents=True)
        for number in range(first, min(first + BATCH, SLIDES)):
            if number % COPIES == 0:
                original = Original(number)
                save(map(content, original.twin.instances), SLIDES + number, folder / "slides")
            harms[number], files = original.harmed(number)
            save(files, number, folder / "slides")
        run = analyze(folder / "slides", bundle, folder / "out")
        numbers = [int(result["container_id"][-9:]) for result in run.results]
        assert set(numbers) == {*harms, *(SLIDES + it for it in harms if it % COPIES == 0)}
        for number, result in zip(numbers, run.results, strict=True):
            verdicts[result["verdict"] if number in harms else "twin"] += 1
            if (result["verdict"] == "not_suspicious") == (number in harms):
                wrong.append((number, harms.get(number, "twin"), result["reason"]))
        shutil.rmtree(folder)
    print(f"{SLIDES} harmed slides: {dict(verdicts)}")
    assert not wrong
