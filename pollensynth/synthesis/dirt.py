"""What soils a varied scene: debris in and out of focus, pollen tubes, scale bars and lettering."""

import cmath
import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pollensynth.formats.annotations import Region
from pollensynth.grains.quick import resample
from pollensynth.synthesis import dirt_shapes as shapes
from pollensynth.synthesis.canvas import Canvas, Look, in_frame, overlap
from pollensynth.synthesis.chance import (
    blur,
    clouds,
    log_uniform,
    noise,
    pick,
    sample_tile,
    stroke,
    tint,
    turning_side,
    wander,
)
from pollensynth.taxonomy import BUBBLE, IMPURITY

SHAPES_PER_KIND = 150
# Pieces in a square of ten grains' width, and the share of scenes that have so many.
SOILING = {(1, 8): 0.16, (8, 30): 0.38, (30, 90): 0.34, (90, 280): 0.12}
MOST_PIECES = 300
UNDER_SHARE = 0.2  # of the pieces, which are drawn before the grains
CLEAR_SHARE = 0.75  # of the others, which keep off the grains if they can
SMALLEST_BOXED = 0.4  # in grain sizes
TUBE_SHARE = {"bright-field": 0.04, "dark-field": 0.05, "reflected": 0.5, "fluorescence": 0.15}
HAZE_SHARE, LITTER_SHARE = 0.25, 0.25  # of the scenes that are not clean
LITTER_TILES = 24
LETTERING_SHARE = 0.22

# How much each colour absorbs of red, green and blue. "stain" is that of the scene's grains.
_ABSORBS = {"grey": (1, 1, 1), "brown": (0.5, 0.9, 1.7), "amber": (0.2, 0.6, 1.9), "green": (1, 0.55, 1.6)}
_DIRTY = {"grey": 3, "brown": 4, "amber": 1, "stain": 2.5, "any": 0.7}
_ORGANIC = {"grey": 1, "brown": 5, "amber": 2, "green": 0.5, "stain": 3}
_BLACK = {"grey": 1.5, "brown": 1}
_CLEAR = {"grey": 3, "any": 1, "stain": 0.6}


class Kind(NamedTuple):
    share: float
    sizes: tuple[float, float]  # in grain sizes
    density: tuple[float, float]
    refraction: tuple[float, float]
    colours: dict[str, float]
    label: str | None = IMPURITY  # None for what gets no box
    largest_px: float = 400


KINDS: dict[str, tuple[shapes.Draw, Kind]] = {
    "charcoal": (shapes.shard, Kind(2, (0.15, 2.2), (0.7, 4), (0.05, 0.4), _DIRTY)),
    # As large and as opaque as a grain in iodine, from which only the outline tells it.
    "coal": (shapes.shard, Kind(3, (0.7, 2), (2.5, 8), (0.1, 0.6), _BLACK)),
    "worn coal": (shapes.lump, Kind(3, (0.7, 2), (2, 8), (0.1, 0.6), _BLACK)),
    "pellet": (shapes.blob, Kind(2.5, (0.6, 2), (1, 8), (0.1, 0.6), _BLACK)),
    "glass": (shapes.shard, Kind(2.5, (0.2, 2.2), (0.02, 0.3), (0.2, 1.3), _CLEAR)),
    "crystals": (shapes.crystals, Kind(1, (0.25, 1.8), (0.02, 0.5), (0.2, 1.2), _CLEAR)),
    "lump": (shapes.lump, Kind(3, (0.25, 2.8), (0.15, 2.5), (0.05, 0.7), _DIRTY)),
    "blob": (shapes.blob, Kind(1.3, (0.4, 2.5), (0.12, 2.5), (0.05, 0.8), _DIRTY)),
    "floc": (shapes.floc, Kind(3, (0.4, 3.5), (0.12, 1.6), (0.1, 0.8), _ORGANIC)),
    "soot": (shapes.aggregate, Kind(1.5, (0.3, 2.2), (1, 4), (0.1, 0.5), {"grey": 3, "brown": 1})),
    "sand": (shapes.aggregate, Kind(1.2, (0.4, 2), (0.05, 0.7), (0.2, 1), _DIRTY)),
    "tissue": (shapes.tissue, Kind(0.8, (0.9, 4), (0.25, 2), (0.1, 0.6), _ORGANIC)),
    "film": (shapes.film, Kind(1.5, (0.6, 3), (0.12, 1.5), (0.1, 0.7), _ORGANIC)),
    "droplet": (shapes.droplet, Kind(3.5, (0.25, 2.2), (0.005, 0.12), (0.1, 1.1), _CLEAR, BUBBLE)),
    "bubble": (shapes.bubble, Kind(1.2, (0.2, 3.5), (0.005, 0.05), (0.5, 1.8), {"grey": 1}, BUBBLE)),
    "starch": (shapes.starch, Kind(1, (0.2, 0.8), (0.01, 0.1), (0.25, 1), {"grey": 1})),
    "speck": (shapes.speck, Kind(3, (0.08, 0.35), (0.2, 2.5), (0.1, 0.8), _DIRTY, None, 13)),
    "conidia": (shapes.conidia, Kind(1, (0.4, 1.6), (0.2, 1.6), (0.1, 0.6), _ORGANIC)),
    "lens dirt": (shapes.lens_dirt, Kind(0.8, (0.3, 2.5), (0.02, 0.2), (0.03, 0.2), {"grey": 1}, None)),
    "fibre": (shapes.fibre, Kind(0.6, (1.5, 8), (0.06, 2.5), (0.1, 0.9), _DIRTY, None)),
    "hyphae": (shapes.hyphae, Kind(0.3, (2, 7), (0.1, 1.3), (0.1, 0.8), _ORGANIC, None)),
}


@dataclass
class Dirt:
    """One slide's debris. A few kinds prevail on each slide, and they gather in drifts."""

    look: Look
    canvas: Canvas
    amount: float  # 1 is usual
    rng: np.random.Generator

    def __post_init__(self) -> None:
        rng, side = self.rng, self.canvas.side
        per_square = log_uniform(*pick(SOILING, rng), rng)
        self.unit_px = math.sqrt(
            self.look.grain_px * log_uniform(0.7, 1.5, rng) * max(self.look.grain_px, 40)
        )
        self.count = min(round(self.amount * per_square * (side / self.unit_px / 10) ** 2), MOST_PIECES)
        self.shares = {name: kind.share * rng.gamma(0.45) for name, (_, kind) in KINDS.items()}
        # On some slides all is of one colour: that of the stain, or the brown of a fossil residue.
        self.colour = pick({"stain": 0.2, "brown": 0.12, "": 0.68}, rng)
        self.defocused = rng.random() ** 2 * 0.8
        self.drifts = [complex(*spot) for spot in rng.uniform(0, side, (3, 2))]
        self.gathered = rng.random() * 0.7
        self.stain = np.array(_ABSORBS["brown"]) * rng.lognormal(0, 0.5, 3)  # until there are grains
        self.glow = tint(0.9 if self.look.lighting == "fluorescence" else 0.25, rng)
        self.taken = np.zeros((side, side), np.uint8)

    def lay_under(self) -> None:
        if self.count > 15 and self.rng.random() < HAZE_SHARE:
            self._lay_haze()
        while self.count > 15 and self.rng.random() < LITTER_SHARE:
            self._lay_litter()
        for _ in range(int(self.count * UNDER_SHARE)):
            self._lay_piece(under=True)

    def lay_over(self) -> None:
        canvas, rng = self.canvas, self.rng
        for grain in canvas.grains:
            taken, mask = overlap(self.taken, grain.mask, grain.x, grain.y)
            taken |= mask
        self._measure_stain()
        if self.amount and rng.random() < TUBE_SHARE[self.look.lighting]:
            self._lay_tubes()
        for _ in range(self.count - int(self.count * UNDER_SHARE)):
            self._lay_piece(under=False)

    def _measure_stain(self) -> None:
        canvas = self.canvas
        rows = np.s_[::4]
        if canvas.bare is not None and self.taken[rows].any():
            grains, slide = (
                np.add(cv2.mean(each[rows], self.taken[rows])[:3], 2) for each in (canvas.pixels, canvas.bare)
            )
            own = np.log(slide / grains) if self.look.lighting == "bright-field" else grains - slide
            own = np.maximum(own, 0.01)
            self.stain = own / own.mean()

    def _lay_piece(self, under: bool) -> None:
        rng = self.rng
        draw, kind = KINDS[pick(self.shares, rng)]
        # Small pieces are commoner than large ones.
        size = self.unit_px * kind.sizes[0] * (kind.sizes[1] / kind.sizes[0]) ** (rng.random() ** 1.2)
        size = max(min(size, kind.largest_px), 3)
        defocus = log_uniform(1, 7, rng) if rng.random() < self.defocused else 0
        maps = _posed(shapes.shape_levels(draw, int(rng.integers(SHAPES_PER_KIND))), size, defocus, rng)
        centre, clear = self._place(size)
        x, y = int(centre.real) - len(maps) // 2, int(centre.imag) - len(maps) // 2
        density, refraction = log_uniform(*kind.density, rng), log_uniform(*kind.refraction, rng)
        if under and size > 0.7 * self.look.grain_px:  # grains have yet to be laid, and may come here
            density = min(density, 0.6)
        alike = self.colour and "brown" in kind.colours and rng.random() < 0.8
        self._lay(maps, x, y, self.colour if alike else pick(kind.colours, rng), density, refraction)
        if kind.label and clear and not under and not defocus and size >= SMALLEST_BOXED * self.look.grain_px:
            self._box(kind.label, maps, x, y)

    def _box(self, label: str, maps: np.ndarray, x: int, y: int) -> None:
        part = overlap(self.taken, maps, x, y)[1]
        left, top, width, height = cv2.boundingRect((part[..., 0] > shapes.FULL / 5).view(np.uint8))
        if min(width, height) > 2:
            left, top = left + max(x, 0), top + max(y, 0)
            self.canvas.debris.append(Region(label, (left, top, left + width, top + height)))

    def _place(self, size: float) -> tuple[complex, bool]:
        """A centre, and whether the piece is clear of the grains there."""
        rng, last, reach = self.rng, self.canvas.side - 1, int(0.3 * size) + 1
        for _ in range(4 if rng.random() < CLEAR_SHARE else 1):
            spot = complex(rng.random(), rng.random()) * last
            if rng.random() < self.gathered:
                spot += (self.drifts[int(3 * rng.random())] - spot) * rng.uniform(0.6, 1)
            x, y = int(spot.real), int(spot.imag)
            if not cv2.hasNonZero(self.taken[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach]):
                return spot, True
        return spot, False

    def _lay(self, maps: np.ndarray, x: int, y: int, colour: str, density: float, refraction: float) -> None:
        rng, lighting = self.rng, self.look.lighting
        if colour == "stain":
            own = self.stain
        else:
            own = 1.5 * tint(0.7, rng) if colour == "any" else _ABSORBS[colour] * rng.lognormal(0, 0.1, 3)
        mix = np.empty((3, 3), np.float32)
        maps, x, y = in_frame(maps, x, y, self.canvas.side)
        if lighting == "bright-field" or (
            lighting == "reflected" and colour != "stain" and rng.random() < 0.3
        ):
            mix[:, 0], mix[:, 1], mix[:, 2] = -density * own, -refraction, 0.6 * refraction
            transmittance = cv2.exp(cv2.transform(maps, mix / shapes.FULL))
            self.canvas.add(transmittance, None, x, y)
        else:
            shine = own / own.max() if colour == "stain" else self.glow * np.exp(0.6 * (own.min() - own))
            edges = refraction * (0.1 if lighting == "fluorescence" else 0.5)
            mix[:, 0], mix[:, 1], mix[:, 2] = 0.3 * min(density, 1.5) * shine, edges * self.glow, 0.2 * edges
            self.canvas.add(None, cv2.transform(maps, mix * (log_uniform(0.3, 1.5, rng) / shapes.FULL)), x, y)

    def _lay_haze(self) -> None:
        """A whole layer of debris that is out of focus."""
        rng, side = self.rng, self.canvas.side
        small, size = side // 3, self.unit_px / 3 * log_uniform(0.3, 1.3, rng)
        field = noise(small, 1.4 * size, size, rng) + 0.7 * noise(small, size / 2.5, size / 2.5, rng)
        field += rng.uniform(0.2, 1) * clouds(4, small, rng) - rng.uniform(0.3, 1.8)
        body = blur(np.clip(field, 0, 2), rng.uniform(0.5, 1.8)) * shapes.FULL
        maps = cv2.resize(cv2.merge([body, 0 * body, 0 * body]), (side, side))
        self._lay(maps, 0, 0, self.colour or pick(_DIRTY, rng), log_uniform(0.08, 0.6, rng), 0)

    def _lay_litter(self) -> None:
        """Hundreds of small pieces at once, as in a fossil residue or on a week's tape."""
        rng = self.rng
        factor = self.unit_px / 40 * log_uniform(0.6, 1.3, rng)
        maps = sample_tile(
            _litter_tile(int(rng.integers(LITTER_TILES))), self.canvas.side, factor, factor, rng
        )
        maps = blur(maps, log_uniform(0.4, 3, rng)).astype(np.float32)
        colour = self.colour or pick(_DIRTY, rng)
        self._lay(maps, 0, 0, colour, log_uniform(0.08, 0.8, rng), log_uniform(0.15, 0.7, rng))

    def _lay_tubes(self) -> None:
        """They grow from grains, or come in from outside, and glint where they break the surface."""
        rng, side, size = self.rng, self.canvas.side, self.look.grain_px
        lines, glints = np.zeros((2, side, side), np.uint8)
        starts = [
            complex(g.x + g.mask.shape[1] / 2, g.y + g.mask.shape[0] / 2) for g in self.canvas.grains[:12]
        ]
        width = max(size * rng.uniform(0.07, 0.2), 2)
        for start in [*starts, complex(*rng.uniform(0, side, 2))]:
            if rng.random() < 0.65:
                points = start + wander(size * log_uniform(1, 8, rng), rng.uniform(0, math.tau), 3.5, rng)
                stroke(lines, points, width, int(rng.integers(60, 140)))
                first, dense = int(rng.integers(64)), np.interp(np.arange(0, 31, 0.3), range(32), points)
                for spot in dense[first : first + int(rng.integers(70)) : int(rng.integers(1, 4))]:
                    stroke(
                        glints,
                        spot + rng.normal(0, width / 3, 2).view(complex) + np.array([0, 1]),
                        width * rng.random() / 2,
                    )
        body = lines.astype(np.float32) * np.exp(0.3 * clouds(side // 5, side, rng))
        edge = 3 * (body - blur(body, 1.5))
        maps = cv2.merge([body, np.maximum(edge, 0), np.maximum(-edge, 0)])
        maps[self.taken > 0] = 0
        colour = pick({"grey": 1, "stain": 1}, rng)
        self._lay(blur(maps, 0.8), 0, 0, colour, log_uniform(0.15, 0.9, rng), log_uniform(0.15, 0.7, rng))
        if self.look.lighting == "reflected":
            self._lay_glare(glints)

    def _lay_glare(self, glints: np.ndarray) -> None:
        """With pairs of bright arcs, where a wet surface bends around burst contents."""
        rng, size = self.rng, self.look.grain_px
        for _ in range(rng.integers(4)):
            centre, clear = self._place(2 * size)
            if clear:
                levels = shapes.shape_levels(shapes.floc, int(rng.integers(SHAPES_PER_KIND)))
                maps = _posed(levels, size * rng.uniform(0.8, 1.8), 0, rng)
                x, y = int(centre.real) - len(maps) // 2, int(centre.imag) - len(maps) // 2
                self._lay(maps, x, y, "stain", rng.uniform(0.3, 1), rng.uniform(0.2, 0.8))
                turn = rng.uniform(0, math.tau)
                for start in (turn, turn + math.pi)[: rng.integers(3)]:
                    arc = np.exp(1j * (start + np.linspace(0, rng.uniform(0.2, 0.9), 6)))
                    stroke(glints, centre + 0.35 * len(maps) * arc, size * rng.uniform(0.03, 0.12))
        light = blur(glints, rng.uniform(0.6, 1.2)).astype(np.float32) * (log_uniform(0.3, 1.2, rng) / 255)
        self.canvas.add(None, cv2.cvtColor(light, cv2.COLOR_GRAY2RGB), 0, 0)


@cache
def _litter_tile(number: int) -> np.ndarray:
    rng, tile = np.random.default_rng(number), np.zeros((512, 512, 3), np.float32)
    shares = {draw: kind.share * rng.gamma(0.7) for draw, kind in KINDS.values() if draw is not shapes.bubble}
    for _ in range(int(log_uniform(150, 800, rng))):
        draw = pick(shares, rng)
        levels = shapes.shape_levels(draw, int(rng.integers(SHAPES_PER_KIND)))
        size = log_uniform(5, 11 if draw is shapes.speck else 42, rng) * len(levels[0]) / shapes.SIDE
        maps = _posed(levels, size, log_uniform(1, 3, rng) * (rng.random() < 0.4), rng)
        under, part = overlap(tile, maps, *rng.integers(-20, 500, 2).tolist())
        under += part * log_uniform(0.3, 1.5, rng)
    return cv2.convertScaleAbs(tile)


def _posed(levels: list[np.ndarray], size: float, defocus: float, rng: np.random.Generator) -> np.ndarray:
    """A shape's maps as floats: about `size` across, turned, squeezed, and blurred by `defocus` pixels."""
    span = size / 0.8
    wanted = span / max(defocus / 1.2, 1)
    level = next((each for each in levels[::-1] if len(each) >= 0.8 * wanted), levels[0])
    factor = span / len(level)
    if defocus:
        sigma = defocus / factor
        pad = math.ceil(2 * sigma)
        level = blur(cv2.copyMakeBorder(level, pad, pad, pad, pad, cv2.BORDER_CONSTANT), sigma)
    side = math.ceil(len(level) * factor) + 2
    turned_side = turning_side(side, factor)
    right = cmath.rect(factor * turned_side / side, rng.uniform(0, math.tau))
    down = right * 1j * (1 - 0.3 * rng.random() ** 3) * (1 if rng.random() < 0.5 else -1)
    shift = complex(turned_side - 1, turned_side - 1) / 2 - (right + down) * (len(level) - 1) / 2
    transform = np.array([[right.real, down.real, shift.real], [right.imag, down.imag, shift.imag]])
    turned = cv2.warpAffine(level, transform, (turned_side, turned_side))
    return resample(turned, (side, side)).astype(np.float32)


def _plotted(text: str, height: int, rng: np.random.Generator) -> np.ndarray:
    font, thickness = int(rng.choice([0, 2, 3, 4])), max(round(height * rng.uniform(0.04, 0.16)), 1)
    scale = cv2.getFontScaleFromHeight(font, height, thickness)
    ink = np.zeros((2 * height + 4, cv2.getTextSize(text, font, scale, thickness)[0][0] + height), np.uint8)
    return cv2.putText(
        ink, text, (height // 2, int(1.25 * height)), font, scale, (255,), thickness, cv2.LINE_AA
    )


def _typeset(text: str, height: int, rng: np.random.Generator) -> np.ndarray:
    font, bold = ImageFont.load_default(1.35 * height), int(height * 0.08 * rng.random() ** 2)
    ink = Image.new("L", (int(font.getlength(text)) + height, 2 * height + 4))
    ImageDraw.Draw(ink).text((height // 2, 1.25 * height), text, 255, font, "ls", stroke_width=bold)
    return np.array(ink)


def letter(canvas: Canvas, look: Look, rng: np.random.Generator) -> None:
    """In some scenes, write a scale bar or a caption, whose round letters may be as large as grains."""
    while rng.random() < LETTERING_SHARE:
        height = int(log_uniform(8, max(1.3 * look.grain_px, 16), rng))
        if has_bar := rng.random() < 0.6:
            text = f"{rng.choice([10, 20, 50, 100, 200, 500])} um"
        else:
            text = "".join(rng.choice(list("0000OOoo6889QDCGBaegpx12345 .:-AMZ"), rng.integers(1, 16)))
        ink = (_typeset if rng.random() < 0.5 else _plotted)(text, height, rng)
        if has_bar:
            ink = np.pad(ink, [(0, 0), (int(ink.shape[1] * rng.random() / 2),) * 2])
            ink[-3 - int(height * rng.uniform(0.05, 0.4)) : -2, 3:-3] = 255
            ink[-height // 2 :, [3, 4, -5, -4]] = 255 * int(rng.integers(2))
        colour = pick({(0.0, 0.0, 0.0): 3, (1.0, 1.0, 1.0): 2, tuple(tint(1.5, rng).tolist()): 3}, rng)
        alpha = cv2.cvtColor(ink, cv2.COLOR_GRAY2RGB).astype(np.float32) / 255
        transmittance, light = 1 - alpha, alpha * np.array(colour, np.float32)
        if rng.random() < 0.25:  # on a plate
            transmittance, light = 0 * alpha, light + transmittance * (sum(colour) < 2)
        x, y = (rng.random(2) * canvas.side - np.divide(ink.shape[::-1], 2)).astype(int).tolist()
        canvas.add(transmittance, light, x, y, hides=True)
