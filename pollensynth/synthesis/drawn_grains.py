"""The grains of a wholly drawn scene: how many, of which taxa and sizes, and how they lie."""

import math

import numpy as np

from pollensynth.synthesis.canvas import Canvas, Grain, Look
from pollensynth.synthesis.chance import log_uniform, pick
from pollensynth.synthesis.drawn_pollen import DrawnObject, draw_grain
from pollensynth.synthesis.drawn_taxa import Lighting, random_fragment, random_taxon
from pollensynth.synthesis.layout import Heap
from pollensynth.synthesis.plan import ScenePlan
from pollensynth.synthesis.sprites import outline_radii
from pollensynth.taxonomy import POLLEN

LIGHTINGS: dict[Lighting, float] = {
    "bright-field": 0.72,
    "dark-field": 0.1,
    "reflected": 0.12,
    "fluorescence": 0.06,
}
TYPICAL_SIZES = (0.55, 1.8)  # of a scene, in units of the recipe's grain_px
TAXON_SIZES = (0.4, 2.75)
# The number of grains as a share of the recipe's most, and the share of scenes that have so many.
CROWDING = {(0, 0): 0.12, (0.008, 0.07): 0.58, (0.07, 0.3): 0.22, (0.55, 1): 0.08}
MOST_COVER = 0.68  # of the frame
FRAGMENTS = {(0, 1): 0.3, (1, 6): 0.35, (6, 24): 0.35}  # so many, and the share of scenes
INDIVIDUALS = 6  # of a taxon in a scene; further grains are these again, mirrored and turned


def random_look(median_px: float, rng: np.random.Generator) -> Look:
    return Look(pick(LIGHTINGS, rng), median_px * log_uniform(*TYPICAL_SIZES, rng), true_colour=False)


def lay_drawn_grains(
    canvas: Canvas,
    clearance: np.ndarray,
    look: Look,
    plan: ScenePlan,
    clustering: float,
    rng: np.random.Generator,
) -> None:
    fewest, most = plan.grains
    low, high = pick(CROWDING, rng)
    count = max(math.ceil(most * log_uniform(low, high, rng)) if high else 0, fewest)
    sizes = _taxon_sizes(look.grain_px, plan.grain_px, rng)
    members = np.sort(rng.choice(len(sizes), count, p=rng.dirichlet(np.full(len(sizes), 1.5))))
    if (cover := (sizes[members] ** 2).sum() * math.pi / 4 / canvas.side**2) > MOST_COVER:
        members = members[rng.random(count) < MOST_COVER / cover]
    fragments = int(rng.integers(*pick(FRAGMENTS, rng)) * max(1 - cover / MOST_COVER, 0) * min(plan.dirt, 1))
    layout = Heap(canvas.side, clearance, len(members) + fragments, rng)
    clustering *= pick({0: 0.3, rng.random(): 0.35, 1: 0.35}, rng)
    for index, size in enumerate(sizes.tolist()):
        taxon, spread = random_taxon(look.lighting, rng), rng.uniform(0.03, 0.12)
        individuals: list[DrawnObject] = []
        for number in range(np.count_nonzero(members == index)):
            if number < INDIVIDUALS:
                individuals.append(drawn := draw_grain(taxon, size * rng.lognormal(0, spread), rng))
            else:
                drawn = _turned(individuals[number % INDIVIDUALS], number // INDIVIDUALS)
            if corner := _place(drawn, layout, clustering):
                grain = Grain(drawn.mask, *corner, POLLEN, plan.box_margin, plan.origin, plan.origin)
                canvas.add_grain(grain, drawn)
    for _ in range(fragments):
        size = look.grain_px * log_uniform(0.4, 1.6, rng)
        drawn = draw_grain(random_fragment(look.lighting, rng), size, rng)
        if corner := _place(drawn, layout, clustering / 3):
            canvas.add(drawn.transmittance, drawn.light, *corner, hides=True)


def _place(drawn: DrawnObject, layout: Heap, clustering: float) -> tuple[int, int] | None:
    """The corner of its patch, if it finds room."""
    if not drawn.mask.any() or not (spot := layout.place(outline_radii(drawn.mask), clustering)):
        return None
    height, width = drawn.mask.shape
    return round(spot.real - width / 2), round(spot.imag - height / 2)


def _taxon_sizes(typical_px: float, median_px: float, rng: np.random.Generator) -> np.ndarray:
    """From the largest down, since small grains find room between large ones."""
    taxa = pick({1: 0.45, 2: 0.22, 3: 0.15, 4: 0.1, 6: 0.08}, rng)
    sizes = typical_px * np.append(1, rng.lognormal(0, 0.4, taxa - 1))
    return np.sort(sizes.clip(*np.multiply(TAXON_SIZES, median_px)))[::-1]


def _turned(drawn: DrawnObject, way: int) -> DrawnObject:
    """In one of its eight orientations."""

    def turn(part: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.rot90(part[::-1] if way & 4 else part, way))

    light = None if drawn.light is None else turn(drawn.light)
    return DrawnObject(turn(drawn.transmittance), light, turn(drawn.mask))
