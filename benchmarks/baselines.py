"""The usual ways of pasting, as stand-ins for the scene renderer.

They get the same grains, backgrounds, class counts and box convention as the real renderer.
"""

import cmath
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from pollensynth.boxes import Box, box_sizes
from pollensynth.formats.annotations import Region
from pollensynth.grains.harvest import Cutout
from pollensynth.grains.shapes import disc, fill_outlines
from pollensynth.images import read_rgb, resize, scaled_size, size_of
from pollensynth.synthesis.backgrounds import Background
from pollensynth.synthesis.layout import Layout
from pollensynth.synthesis.picture import Instance
from pollensynth.synthesis.plan import ScenePlan
from pollensynth.synthesis.sprites import Pose, Sprite, centred, mask_of, outline_radii

Mask = Callable[[np.ndarray], np.ndarray]


def rectangle(crop: np.ndarray) -> np.ndarray:
    return np.ones(crop.shape[:2], np.uint8)


def threshold(crop: np.ndarray) -> np.ndarray:
    """The largest dark blob under Otsu's threshold."""
    grey = cv2.GaussianBlur(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), (0, 0), 1.5)
    dark = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1]
    dark = fill_outlines(cv2.morphologyEx(dark, cv2.MORPH_CLOSE, disc(3)), math.inf)
    _, parts, stats, _ = cv2.connectedComponentsWithStats(dark)
    return (parts == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()).astype(np.uint8)


def alpha_renderer(folder: Path, make_mask: Mask) -> Callable[..., tuple[np.ndarray, list[Instance]]]:
    """A `render_scene` that lays the source's own pixels over the background. `folder` holds the photos."""
    read_photo = cache(read_rgb)

    @cache
    def sprite_of(cutout: Cutout, size_px: float) -> tuple[Sprite, float]:
        """The sprite, and its size in the scene."""
        x0, y0, x1, y1 = map(round, cutout.facts.box_xyxy)
        crop = read_photo(folder / cutout.origin.partition("/")[2])[y0:y1, x0:x1]
        image = np.dstack([crop, make_mask(crop) * np.uint8(255)])
        image = resize(image, scaled_size(size_of(crop), size_px / cutout.facts.size_px))
        # Colour goes on past the mask, so that turning leaves no rim.
        image = cv2.copyMakeBorder(image, 8, 8, 8, 8, cv2.BORDER_REPLICATE)
        image[..., 3] *= np.pad(np.ones(np.subtract(image.shape[:2], 16), np.uint8), 8)
        size = math.sqrt(math.prod(cv2.boundingRect((image[..., 3] > 127).view(np.uint8))[2:]))
        image = centred(image, size)
        return Sprite([image], size, outline_radii(mask_of(image)) / size), size

    def render_scene(plan: ScenePlan, background: Background, side: int, clustering: float, seed: int):
        rng = np.random.default_rng([seed, plan.number])
        window = background.window(side, rng)
        layout, instances = Layout(side, window.clearance, len(plan.pastes), rng), []
        canvas = cv2.copyMakeBorder(window.pixels, side, side, side, side, cv2.BORDER_CONSTANT)
        for paste in plan.pastes:
            sprite, size = sprite_of(paste.cutout, paste.size_range[0])
            angle = rng.integers(4) * math.pi / 2 if make_mask is rectangle else rng.uniform(0, 2 * math.pi)
            turn = (cmath.rect(1, angle), 0j)[:: rng.choice([-1, 1])]
            pose = Pose(size * rng.uniform(0.92, 1.08), *turn)
            # A wider berth keeps scattered grains from touching by chance.
            centre = layout.place(sprite.radii_at(pose) * (1 if clustering else 1.3), clustering)
            if centre is None:
                continue
            patch, x, y = sprite.draw(pose, centre)
            under = canvas[side + y : side + y + len(patch), side + x : side + x + patch.shape[1]]
            alpha = cv2.blur(patch[..., 3], (3, 3)).astype(np.float32) / 255
            under[:] = cv2.blendLinear(patch[..., :3].copy(), under.copy(), alpha, 1 - alpha)
            margin = 0 if make_mask is rectangle else paste.box_margin * pose.size_px
            box = _box(patch[..., 3], x, y, margin, side)
            area = float(box_sizes(np.array([box]))[0] ** 2)
            instances.append(
                Instance(Region(paste.cutout.label, box), area, paste.cutout.origin, paste.group)
            )
        return canvas[side:-side, side:-side], instances, ()

    return render_scene


def _box(coverage: np.ndarray, x: int, y: int, margin: float, side: int) -> Box:
    left, top, width, height = cv2.boundingRect((coverage > 127).view(np.uint8))
    box = (
        np.array([left, top, left + width, top + height])
        + np.array([x, y, x, y])
        + np.repeat([-margin, margin], 2)
    )
    return tuple(np.clip(box, 0, side).tolist())
