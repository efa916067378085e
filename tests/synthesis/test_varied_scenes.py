"""Varied and wholly drawn scenes."""

import numpy as np
import pytest
from pycocotools.coco import COCO

from pollensynth.build import build
from pollensynth.preview import preview
from pollensynth.recipe import load_recipe
from pollensynth.synthesis import drawn_grains
from pollensynth.synthesis.canvas import Canvas, Grain
from pollensynth.synthesis.drawn_pollen import DrawnObject
from pollensynth.synthesis.layout import Heap
from pollensynth.synthesis.plan import plan_drawn_scenes
from pollensynth.synthesis.scenes import render_scene
from pollensynth.synthesis.sprites import BEARINGS
from tests.shapes import blob
from tests.synthesis.test_scenes import lab, scenes  # noqa: F401

SMALL = ["synthesis.size=128", "synthesis.grain_px=20", "synthesis.grains=[0, 30]"]
DISC = blob((40, 40), (20, 20), 15).astype(np.uint8)


def disc(transmittance):
    return DrawnObject(1 - np.dstack([DISC] * 3) * np.float32(1 - transmittance), None, DISC)


def test_a_drawn_set_is_the_same_for_any_number_of_workers(tmp_path):
    recipe = load_recipe("any-pollen", [*SMALL, "synthesis.images=52", "synthesis.debris=1"])
    one, two = (build(recipe, tmp_path / str(workers), workers) for workers in (1, 2))
    files = [path.relative_to(one.root) for path in one.root.glob("*/**/*.j*")]
    assert len(files) == 52 + 2
    assert all((one.root / file).read_bytes() == (two.root / file).read_bytes() for file in files)
    assert (one.roles, len(one.read("val").images)) == ({"pollen": "pollen"}, 2)
    boxes = sum(len(COCO(path).anns) for path in one.root.glob("annotations/*"))
    assert one.manifest["classes"]["pollen"]["grains"] == boxes > 52


def test_a_drawn_recipe_has_a_preview(tmp_path):
    (sheet,) = preview(load_recipe("any-pollen", SMALL), tmp_path / "preview")
    assert sheet.name.startswith("scenes")


def test_drawn_boxes_lie_on_what_the_grains_change(monkeypatch):
    """The same scenes with grains that absorb nothing have no boxes, and differ only where the boxes were."""
    plans = plan_drawn_scenes(load_recipe("any-pollen", [*SMALL, "synthesis.debris=0"]), 20)[:40]
    monkeypatch.setattr(drawn_grains, "LIGHTINGS", {"bright-field": 1})
    results = []
    for transmittance in 0.3, 1:
        monkeypatch.setattr(drawn_grains, "draw_grain", lambda *_, own=transmittance: disc(own))
        results.append([render_scene(plan, None, 128, 0.5, 0) for plan in plans])
    inside = changed = 0
    for (pixels, instances, _), (bare, unseen, _) in zip(*results, strict=True):
        assert not unseen
        darker = bare.mean(axis=2) - pixels.mean(axis=2) > 30
        boxed = np.zeros_like(darker)
        for x0, y0, x1, y1 in (np.round(each.region.box_xyxy).astype(int) for each in instances):
            boxed[y0:y1, x0:x1] = True
        inside, changed = inside + (darker & boxed).sum(), changed + darker.sum()
    assert inside > 0.97 * changed > 10_000


@pytest.mark.parametrize(
    ("cover", "transmittance", "x", "kept"),
    [
        ("grain", 0.02, 34, False),
        ("grain", 0.6, 34, True),
        ("grain", 0.02, 52, True),
        ("dirt", 0.2, 34, False),
        ("dirt", 0.7, 34, True),
    ],
)
def test_a_hidden_grain_loses_its_box(cover, transmittance, x, kept):
    clean = np.full((100, 100, 3), 200, np.uint8)
    canvas = Canvas(clean.copy())
    canvas.keep_bare()
    canvas.add_grain(Grain(DISC, 30, 30, "beneath", 0, "", ""), disc(0.5))
    if cover == "grain":
        canvas.add_grain(Grain(DISC, x, 30, "on top", 0, "", ""), disc(transmittance))
    else:
        canvas.add(disc(transmittance).transmittance, None, x, 30)
    canvas.bury(clean)
    labels = [grain.label for grain in canvas.visible_grains(canvas.pixels, canvas.bare, 0)]
    assert labels == ["beneath"] * kept + ["on top"] * (cover == "grain")


def test_a_small_grain_is_not_heaped_inside_a_large_one():
    for seed in range(60):
        heap = Heap(400, np.full((50, 50), 400), 2, np.random.default_rng(seed))
        heap.overlap_share = 1
        large, small = (heap.place(np.full(BEARINGS, radius), 1) for radius in (55.0, 9.0))
        assert 55 + 9 - abs(large - small) <= 0.36 * 18


def test_variety_changes_slides_and_keeps_most_stains(lab):  # noqa: F811
    plain, half, varied = (scenes(lab, variety=share) for share in (0, 0.5, 1))
    same = [np.array_equal(a, b) for (a, _), (b, _) in zip(plain, half, strict=True)]
    assert 0.25 < np.mean(same) < 0.75

    def spread(results):
        return np.std([np.median(pixels, axis=(0, 1)) for pixels, _ in results])

    def order(pixels, entry):
        return pixels[entry["mask"]].mean(axis=0).argmin()

    assert spread(varied) > 1.5 * spread(plain)
    (stain,) = {order(pixels, own[0]) for pixels, own in plain}
    assert sum(order(pixels, own[0]) == stain for pixels, own in varied if own) > 0.7 * len(varied)
