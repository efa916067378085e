import cv2
import numpy as np
import pytest
import torch

from pollensynth.boxes import box_centres, intersections
from pollensynth.inference.blank_tiles import busy_mask
from pollensynth.inference.collage import busy_boxes, collages
from pollensynth.inference.detections import Detections
from pollensynth.inference.locator import Locator
from pollensynth.models.blocks import by_windows
from tests.cards import locator_card
from tests.counting.conftest import DiscEngine
from tests.counting.discs import CLASSES, discs, scene

SIDES = range(128, 641, 64)


@pytest.mark.parametrize("count", [1, 7, 300])
def test_each_cutting_is_laid_out_once_and_leads_back_to_its_place(count):
    rng = np.random.default_rng(count)
    pixels, corners = (
        rng.integers(256, size=(900, 900, 3), dtype=np.uint8),
        rng.integers(250, size=(count, 2)),
    )
    boxes = np.hstack([corners, corners + np.minimum(rng.exponential(90, (count, 2)).astype(int) + 1, 640)])
    laid = list(collages(pixels, boxes, SIDES))
    assert sorted(np.vstack([each.origins for each in laid]).tolist()) == sorted(boxes.tolist())
    for collage in laid:
        assert set(collage.pixels.shape[:2]) <= set(SIDES)
        assert not np.triu(intersections(collage.places, collage.places), 1).any()
        for (x0, y0, x1, y1), (left, top, right, bottom) in zip(collage.origins, collage.places, strict=True):
            assert (collage.pixels[top:bottom, left:right] == pixels[y0:y1, x0:x1]).all()
        found = collage.in_image(Detections(collage.places.astype(float), np.ones((len(collage.places), 1))))
        assert (found.boxes == collage.origins).all()


def test_the_boxes_hold_all_that_is_busy_and_lie_apart():
    busy = (np.random.default_rng(0).random((301, 403)) < 0.0003).view(np.uint8)
    boxes = busy_boxes(busy, (806, 602), 30)
    held = np.zeros((602, 806), int)
    for x0, y0, x1, y1 in boxes:
        held[y0:y1, x0:x1] += 1
    assert len(boxes) > 10 and held.max() == 1 and held[::2, ::2][busy > 0].all()


@pytest.mark.parametrize("count", [3, 40, 250])
def test_every_grain_is_found_once_at_any_density_and_a_sparse_slide_costs_little(count):
    pixels, centres = scene((1500, 1100), count)
    locator = Locator(locator_card(CLASSES, input_size=128, largest_grain_px=40), DiscEngine())
    tiled = locator.tiled(pixels, skip_blank=True)
    [found] = locator.locate([tiled])
    assert sorted((box_centres(found.boxes) - 0.5).round().tolist()) == sorted(centres.tolist())
    looked_at = sum((x1 - x0) * (y1 - y0) for part in tiled for x0, y0, x1, y1 in part.windows)
    assert looked_at < (count + 3) * 100**2


@pytest.mark.parametrize("depth", [0, 5, 15])
def test_the_rim_of_a_field_is_blank_unless_a_grain_lies_on_it(depth):
    field = cv2.circle(np.zeros((1000, 1000, 1), np.uint8), (500, 500), 420, 1, cv2.FILLED)
    pixels = cv2.GaussianBlur(discs((1000, 1000), (920 - depth, 500, "red")) * field, (0, 0), 1)
    [box] = busy_boxes(busy_mask(pixels, 30, True, None), (1000, 1000), 30)
    assert (box[:2] <= (905 - depth, 485)).all() and (box[2:] >= (920, 515)).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (8, 2), (16, 16), (2, 900), (900, 20)])
def test_a_sliver_of_an_image_has_no_grain(shape):
    locator = Locator(locator_card(CLASSES, input_size=128, largest_grain_px=40), DiscEngine())
    [found] = locator.locate([locator.tiled(np.full((*shape, 3), 200, np.uint8), skip_blank=True)])
    assert not len(found)


def test_a_map_of_any_size_is_seen_in_whole_windows():
    maps = torch.rand(2, 3, 10, 13)
    means = by_windows(lambda x: x - x.mean((2, 3), keepdim=True), maps, 4)
    for y, x, top, left in (1, 5, 0, 4), (9, 2, 6, 0), (7, 12, 4, 9), (8, 12, 6, 9):
        window = maps[:, :, top : top + 4, left : left + 4]
        assert torch.allclose(means[:, :, y, x], maps[:, :, y, x] - window.mean((2, 3)), atol=1e-6)
