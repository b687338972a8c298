"""Writes the demo's fields of lung and breast carcinoma, at 2 µm and with masks.

    python carcinomas.py WSSS4LUAD BRCA-M2C OUT

The two folders are laid out as for ../demo-panels.toml, whose test images are left out here too.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

OTHER, CARCINOMA, UNLABELLED = 0, 1, 255
LUNG_TEST = {*range(6), *range(12, 17), *range(55, 62)}
# These are mucinous, and hard to tell from a hyperplastic polyp of the colon.
LUNG_MUCINOUS = set(range(34, 49))
# In pixels of 0.5 µm: so near to a tumour cell's nucleus is tumour, and so far from all is not.
NEAR_PX, FAR_PX = 20, 40


def save(out: Path, name: str, image: Image.Image, mask: Image.Image, factor: int) -> None:
    image = image.convert("RGB").reduce(factor)
    for kind, picture in (
        ("image", image),
        ("label", mask.resize(image.size, Image.Resampling.NEAREST)),
    ):
        (out / "carcinoma" / kind).mkdir(parents=True, exist_ok=True)
        picture.save(out / "carcinoma" / kind / f"{name}.png")


def lung(root: Path, out: Path) -> None:
    # The masks hold tumour, stroma, normal lung and glass.
    values = np.array([CARCINOMA, OTHER, UNLABELLED, OTHER], np.uint8)
    for path in sorted((root / "images").iterdir()):
        if int(path.stem) not in LUNG_TEST | LUNG_MUCINOUS:
            mask = values[np.array(Image.open(root / "masks" / f"{path.stem}.png"))]
            save(out, f"{path.stem}-lung", Image.open(path), Image.fromarray(mask), 2)


def breast(root: Path, out: Path) -> None:
    points, index = (
        list(csv.DictReader((root / name).read_text().splitlines()))
        for name in ("points.csv", "index.csv")
    )
    patients = sorted({row["patient"] for row in index})
    for row in (row for row in index if row["split"] != "test"):
        image = Image.open(next((root / "images").glob(f"{row['name']}.*")))
        mask = Image.new("L", image.size, OTHER)
        own = [it for it in points if it["name"] == row["name"] and "tumour" in it["class"]]
        for radius, value in ((FAR_PX, UNLABELLED), (NEAR_PX, CARCINOMA)):
            for point in own:
                ImageDraw.Draw(mask).circle((int(point["x"]), int(point["y"])), radius, value)
        save(out, f"{100 + patients.index(row['patient'])}-{row['name']}", image, mask, 4)


if __name__ == "__main__":
    lung(Path(sys.argv[1]), Path(sys.argv[3]))
    breast(Path(sys.argv[2]), Path(sys.argv[3]))
