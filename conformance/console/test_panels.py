"""A result that measures: its layers in their places, its figures, and never an all-clear."""

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import ndimage
from scipy.spatial import KDTree

from console.client import Console
from console.test_browser import logged_in, middle_of
from console.test_pictures import corners, edges, mosaic
from node.harness import route
from node.pacs import Archive, send
from node.samples import CLEAR, IMPATIENT, panels_bundle, section_slide
from support.edits import everywhere, identity_of
from support.panels import CELLS, SECTION, STRUCTURES, TISSUES
from support.processes import wait_for
from support.slides import ORIENTATIONS, USUAL, build_slide

ALL_CELLS = ",".join(f"points-{name}" for name in CELLS)
# Slides of `console`.
ONLY_MEASURED, BOTH = 1, 2


@pytest.fixture(scope="module")
def panels(tmp_path_factory):
    return panels_bundle(tmp_path_factory.mktemp("panels"))


@pytest.fixture(scope="module")
def console(model, panels, tmp_path_factory):
    """One case of three slides: measured; measured and flagged; not flagged."""
    folder = tmp_path_factory.mktemp("measured")
    routes = [
        route(panels, [], called_ae_title=["MEASURE", "BOTH"]),
        route(model, [], called_ae_title=["SCREEN", "BOTH"]),
    ]
    with (
        Archive() as archive,
        Console(folder / "node", model, archive.port, route=routes, dicom=IMPATIENT) as node,
    ):
        for number, title in enumerate(("MEASURE", "BOTH", "SCREEN"), 1):
            slide = section_slide(folder / title, container_id=title)
            if title == "SCREEN":
                slide = build_slide(CLEAR.render(1), 1, levels=(1,), container_id=title)
            everywhere(AccessionNumber="SYNTHETIC-A1")(slide)
            send(node.port, slide.save(folder / title).paths, called=title)
            node.settled(number)
        yield node


def tiles(console, names, level, job=1):
    """All of them, and their pixels' size in µm."""
    image = console.get(f"/api/slides/1/image?result={job}").json()
    address = f"/api/results/{job}/layers/{names}/{{}}/{{}}/{{}}"
    return mosaic(console, image, level, address), image["spacing_um"] * 2**level


def dots(pixels, pixel_um):
    """Each one's centre in µm, and the colour there."""
    alpha = pixels[..., 3].astype(float)
    labels, count = ndimage.label(alpha > 0)
    centres = np.array(ndimage.center_of_mass(alpha, labels, range(1, count + 1))) + 0.5
    return centres[:, ::-1] * pixel_um, pixels[*centres.astype(int).T, :3]


def colours(result):
    return {it["name"]: list(bytes.fromhex(it["color"][1:])) for it in result["legend"]}


@pytest.mark.parametrize("level", [0, 1, 2])
def test_close_up_each_cell_is_a_dot_of_its_colour(console, level):
    """Many lie on the seams of tiles."""
    colour = colours(console.get("/api/results/1").json())
    cells = [cell for name in CELLS for cell in SECTION.cells_in(name)]
    centres, seen = dots(*tiles(console, ALL_CELLS, level))
    off_um, nearest = KDTree(centres).query([(cell.x, cell.y) for cell in cells])
    assert len(centres) == len(cells) and off_um.max() < 0.5
    assert seen[nearest].tolist() == [colour[cell.name] for cell in cells]


def test_from_afar_a_patch_has_a_dot_that_grows_with_its_cells(console):
    colour = colours(console.get("/api/results/1").json())
    for level, names in [(3, ["cell1"]), (4, CELLS), (4, ["cell2", "cell3"]), (8, ["cell8"])]:
        pixels, pixel_um = tiles(console, ",".join(f"points-{name}" for name in names), level)
        middles = pixels[4::8, 4::8]
        bins = [np.arange(size + 1) * 8 * pixel_um for size in middles.shape[:2]]
        # A cell on a patch's edge may count to either side.
        least, most = (
            np.array([cells_by_patch(name, bins, margin_um) for name in names])
            for margin_um in (-0.5, 0.5)
        )
        has_dot, judged = middles[..., 3] == 255, 0
        assert has_dot[least.any(axis=0)].all() and not has_dot[~most.any(axis=0)].any()
        for index, name in enumerate(names):
            leads = least[index] > np.delete(most, index, axis=0).max(axis=0, initial=0)
            assert (np.abs(middles[leads][:, :3] - colour[name]) < 20).all()
            judged += leads.sum()
        assert judged > 0

    ink = [tiles(console, names, 5)[0][..., 3].sum() for names in ("points-cell1", ALL_CELLS)]
    assert ink[1] > 1.8 * ink[0]


def cells_by_patch(name, bins, margin_um):
    """With each patch grown by the margin."""
    cells = np.array([(cell.y, cell.x) for cell in SECTION.cells_in(name)])
    rows, columns = (
        (at >= edge[:-1, None] - margin_um) & (at < edge[1:, None] + margin_um)
        for at, edge in zip(cells.T, bins, strict=True)
    )
    return rows.astype(int) @ columns.T


def test_only_points_share_a_tile(console):
    for names in (
        "seg-tissue1,seg-tissue2",
        "seg-tissue1,points-cell1",
        "points-cell1,",
        "points-x",
    ):
        assert console.get(f"/api/results/1/layers/{names}/0/0/0").status == 404


@pytest.mark.parametrize("orientation", [USUAL, ORIENTATIONS[-1]])
def test_stages_whose_levels_start_at_different_places(orientation, new_console, tmp_path):
    """The first stage reads a level that has 96 µm more on the left, and 40 more above."""
    left, top = 96, 40
    slide = build_slide(
        SECTION.render(0.5), 0.5, levels=(1,), codec="native", orientation=orientation
    )
    wider = np.pad(SECTION.render(4), ((top // 4, 0), (left // 4, 0), (0, 0)), constant_values=244)
    options = {"corner_mm": (20 + top / 1000, 40 + left / 1000), **identity_of(slide)}
    (coarse,) = build_slide(wider, 4, levels=(1,), codec="native", **options).instances
    coarse.name = "coarse.dcm"
    slide.instances.append(coarse)
    ungated = panels_bundle(tmp_path / "ungated", within=None)
    with new_console(ungated, dicom={"quiet_s": 1, "settle_s": 1}) as console:
        send(console.port, slide.save(tmp_path / "slide").paths)
        console.settled()
        result = console.get("/api/results/1").json()
        assert result["judgement"]["verdict"] == "measured", result["judgement"]

        def placed(box):
            return [box.x + left, box.y + top, box.x + box.width + left, box.y + box.height + top]

        mask, pixel_um = tiles(console, "seg-tissue2", 0)
        drawn = placed(SECTION.regions["tissue2"])
        assert edges(mask[..., 3]) * pixel_um == pytest.approx(drawn, abs=pixel_um)
        found = [it for it in result["objects"] if it["finding"] == "structure2"]
        boxes = sorted(map(placed, SECTION.structures_of("structure2")))
        outlines = sorted(corners(it["outline_um"]).round().tolist() for it in found)
        assert outlines == boxes
        middles = sorted(np.round(it["centroid_um"]).tolist() for it in found)
        assert middles == [[(a + c) / 2, (b + d) / 2] for a, b, c, d in boxes]
        pixels, pixel_um = tiles(console, "points-cell1", 0)
        cells = [(it.x + left, it.y + top) for it in SECTION.cells if it.name == "cell1"]
        # The pixels are of 4 µm, so a dot stands for a patch of 32.
        off_um = KDTree(cells).query(dots(pixels, pixel_um)[0], p=np.inf)[0]
        assert off_um.max() < 16.5 and len(off_um) > len(cells) / 2


def test_the_worklist_takes_no_measurement_for_a_screening(console):
    (case,) = console.cases()
    counts = ("flagged", "not_flagged", "measured", "also_measured", "to_review", "confirmed")
    assert [case[key] for key in counts] == [1, 1, 1, 1, 1, 0]
    assert [it["container_id"] for it in case["slides"]] == ["BOTH", "MEASURE", "SCREEN"]

    # To confirm a structure raises no alarm, and leaves the other bundle's flag to be reviewed.
    for job in (job for view in console.slides() for job in view["jobs"]):
        if job["verdict"] == "measured":
            console.post(f"/api/results/{job['id']}/reviews", object=1, decision="confirmed").json()
    assert console.cases() == [case]
    out = console.folder / "examples"
    assert console.command("reviews", "export", "--out", out).returncode == 0
    assert (out / "index.csv").read_text().count(",panels,1.0.0,1") == 2


def test_a_pathologist_reads_the_figures_and_switches_layers(chromium, console):
    colour = colours(console.get("/api/results/1").json())
    with logged_in(chromium, console) as page:
        expect(page.locator(".cases tbody tr")).to_contain_text("1 only measured1 also measured")
        page.goto(f"{console.url}/slides/{ONLY_MEASURED}")
        expect(page.locator(".notices")).to_contain_text("This slide has not been screened.")
        tissue_um2 = sum(box.area_um2 for box in SECTION.regions.values())
        expected = {
            "Tissue": {
                it: f"{100 * SECTION.regions[it].area_um2 / tissue_um2:.1f} %" for it in TISSUES
            },
            "Structures": {it: len(SECTION.structures_of(it)) for it in STRUCTURES},
            "Cells": {it: len(SECTION.cells_in(it)) for it in CELLS},
        }
        for title, amounts in expected.items():
            rows = [title, *(f"{name.capitalize()}{amount}" for name, amount in amounts.items())]
            expect(page.get_by_role("group", name=title).locator("label")).to_have_text(rows)
        areas = [(tissue_um2, ()), *((box.area_um2, (it,)) for it, box in SECTION.regions.items())]
        densities = [
            f"{len(SECTION.cells_in(name, *within)) / area_um2 * 1e6:,.0f}"
            for name in CELLS
            for area_um2, within in areas
        ]
        expect(page.get_by_role("table", name="Cell densities").locator("td")).to_have_text(
            densities
        )

        def shows(name):
            expect(page.locator(".loading")).to_be_hidden()
            return (np.abs(middle_of(page) - colour[name]).max(axis=2) < 12).sum() > 20

        for title in ("Tissue", "Structures"):
            page.get_by_role("checkbox", name=title, exact=True).uncheck()
        wait_for(lambda: shows("cell1") and shows("cell3"), "the cells")
        page.get_by_role("checkbox", name="Cell1").uncheck()
        wait_for(lambda: not shows("cell1") and shows("cell3"), "one type to go")
        cells = page.get_by_role("checkbox", name="Cells", exact=True)
        expect(cells).to_have_js_property("indeterminate", True)

        page.get_by_role("button", name="Objects").click()
        expect(page.locator(".list h3")).to_contain_text([it.capitalize() for it in STRUCTURES])
        assert "not flagged" not in page.inner_text(".middle, .panel").lower()

        page.goto(f"{console.url}/slides/{BOTH}")
        both = page.get_by_role("group", name="Results of each bundle")
        expect(page.locator(".legend")).to_contain_text("Probability of aberrant")
        both.get_by_role("button", name="panels measured").click()
        expect(page.get_by_role("table", name="Cell densities")).to_be_visible()
        expect(both).to_contain_text("drawn flagged")
        page.keyboard.press("b")
        expect(page.locator(".verdict")).to_contain_text("Flagged")
        expect(page.locator(".list h3").first).to_contain_text("Flagged")
