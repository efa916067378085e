"""A pyramidal TIFF of any size with known grains: val's cut-outs, on val's real backgrounds.

The slide is a random mosaic of a few hundred patches, so that each is encoded only once.
"""

import math
from pathlib import Path

import cv2
import numpy as np
import tifffile

from pollensynth.dataset.plan import BuildPlan
from pollensynth.images import encode_jpeg, resize
from pollensynth.synthesis.backgrounds import Background, clean_background
from pollensynth.synthesis.canvas import Grain
from pollensynth.synthesis.layout import Layout
from pollensynth.synthesis.plan import Paste
from pollensynth.synthesis.scenes import _blend, _random_pose
from pollensynth.synthesis.sprites import load_sprite, mask_of

PATCH, TILE, LEVELS = 1024, 256, 3
BLANK_PATCHES, GRAIN_PATCHES, GRAIN_PATCH_SHARE = 64, 256, 0.25
BORDER = 160  # of a patch, which no grain's centre enters
GLASS = (215, 210, 212)


def _glass(backgrounds: list[Background], rng: np.random.Generator) -> np.ndarray:
    """A real background with its dirt, flat-fielded as a scanner would."""
    windows = (backgrounds[rng.integers(len(backgrounds))].window(PATCH, rng) for _ in range(200))
    pixels = next(window for window in windows if window.clearance.min() > 0).pixels
    light = resize(cv2.medianBlur(resize(pixels, (64, 64)), 15), (PATCH, PATCH))
    return cv2.transform(cv2.divide(pixels, light, scale=128), np.diag(np.divide(GLASS, 128)))


def _paste(pixels: np.ndarray, pastes: list[Paste], zoom: float, rng: np.random.Generator) -> list[tuple]:
    layout, boxes = Layout(PATCH - 2 * BORDER, np.full((PATCH, PATCH), PATCH), 7, rng), []
    for paste in (pastes[index] for index in rng.integers(len(pastes), size=rng.integers(1, 8))):
        sprite = load_sprite(paste.cutout.pixels, zoom * paste.size_range[1])
        pose = _random_pose(tuple(zoom * each for each in paste.size_range), rng.random(), rng)
        if (centre := layout.place(sprite.radii_at(pose), 0.5, insist=False)) is not None:
            patch, x, y = sprite.draw(pose, centre + complex(BORDER, BORDER))
            _blend(pixels, patch[..., :3].copy(), x, y, "bright-field")
            grain = Grain(mask_of(patch), x, y, paste.cutout.label, paste.box_margin, "", "")
            boxes += [each.region.box_xyxy for each in grain.instance(PATCH)]
    return boxes


def _encoded(pixels: np.ndarray) -> list[dict[tuple[int, int], bytes]]:
    """By level, and then by row and column."""
    levels = []
    for level in range(LEVELS):
        small = resize(pixels, (PATCH >> level,) * 2)
        places = np.ndindex((len(small) // TILE,) * 2)
        levels.append({(y, x): encode_jpeg(small[y * TILE :, x * TILE :][:TILE, :TILE]) for y, x in places})
    return levels


def write_slides(plan: BuildPlan, sizes: dict[Path, tuple[int, int]]) -> None:
    """At the scale of CPD-1's photos. Each slide's true boxes go beside it, as .npy."""
    rng, scenes = np.random.default_rng(0), [scene for scene in plan.scenes if scene.split == "val"]
    photos = {scene.background.cache_file: scene.background for scene in scenes}
    backgrounds = [clean_background(photo, 1, PATCH) for photo in photos.values()]
    pastes = [paste for scene in scenes for paste in scene.pastes if paste.cutout.label]
    tiles, boxes = [], []
    for number in range(BLANK_PATCHES + GRAIN_PATCHES):
        pixels = _glass(backgrounds, rng)
        own = _paste(pixels, pastes, 1 / plan.scale.factors["cretan"], rng) if number >= BLANK_PATCHES else []
        tiles.append(_encoded(pixels))
        boxes.append(np.reshape(own, (-1, 4)))
    for path, size in sizes.items():
        shape = math.ceil(size[1] / PATCH), math.ceil(size[0] / PATCH)
        mosaic = rng.integers(BLANK_PATCHES, size=shape)
        with_grains = rng.random(shape) < GRAIN_PATCH_SHARE
        with_grains[-1] = with_grains[:, -1] = False  # the slide's edge cuts these
        mosaic[with_grains] = BLANK_PATCHES + rng.integers(GRAIN_PATCHES, size=with_grains.sum())
        _write_pyramid(path, size, mosaic, tiles)
        truth = [boxes[number] + np.array([x, y, x, y]) * PATCH for (y, x), number in np.ndenumerate(mosaic)]
        np.save(path.with_suffix(".npy"), np.vstack(truth))


def _write_pyramid(path: Path, size: tuple[int, int], mosaic: np.ndarray, tiles: list) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for level in range(LEVELS):
            height, width, across = size[1] >> level, size[0] >> level, (PATCH >> level) // TILE
            content = [
                tiles[mosaic[y // across, x // across]][level][y % across, x % across]
                for y, x in np.ndindex(math.ceil(height / TILE), math.ceil(width / TILE))
            ]
            tiff.write(
                iter(content),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                subfiletype=min(level, 1),
                metadata=None,
            )
