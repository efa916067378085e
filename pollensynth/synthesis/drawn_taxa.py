"""Made-up taxa and debris: their form, and how they were stained and lit."""

import colorsys
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pollensynth.synthesis.chance import log_uniform, pick, sometimes
from pollensynth.synthesis.drawn_forms import FORMS, TURN, Morphology, random_morphology

Lighting = Literal["bright-field", "dark-field", "reflected", "fluorescence"]

_LOOKS: dict[Lighting, dict[str, int]] = {
    "bright-field": {"stained": 46, "unstained": 17, "empty": 18, "opaque": 8, "dry": 13},
    "dark-field": {"rimmed": 50, "solid": 25, "dry": 25},
    "reflected": {"wet": 72, "matt": 28},
    "fluorescence": {"rimmed": 45, "solid": 55},
}
# The optical density of each stain in red, green and blue, at unit strength.
STAINS = {
    "fuchsin": (0.14, 1.0, 0.36),
    "safranin": (0.1, 1.0, 0.75),
    "violet": (0.42, 1.0, 0.18),
    "blue": (1.0, 0.7, 0.2),
    "amber": (0.22, 0.5, 1.0),
    "brown": (0.55, 0.78, 1.0),
    "yellow": (0.06, 0.17, 1.0),
    "green": (0.55, 0.3, 1.0),
    "grey": (0.8, 0.8, 0.8),
}
_DYES = {
    "fuchsin": 30,
    "safranin": 10,
    "violet": 13,
    "blue": 4,
    "amber": 18,
    "brown": 9,
    "yellow": 7,
    "any": 9,
}
_PIGMENTS = {"grey": 35, "brown": 15, "amber": 15, "yellow": 20, "green": 15}
_IODINE = {"grey": 35, "brown": 25, "blue": 20, "violet": 10, "safranin": 10}
# Looks that mostly show smooth, round grains. An opaque one of any other outline would pass for charcoal.
_PLAIN_SHARES = {"opaque": 1.0, "wet": 0.9, "dry": 0.75, "empty": 0.45}
_FRAGMENTS = {"coal": 3.5, "organic": 4.5, "mineral": 2}
WHITE = np.ones(3)


@dataclass(frozen=True)
class DrawnTaxon:
    """The traits of one made-up taxon in one preparation."""

    lighting: Lighting
    look: str
    morphology: Morphology
    colour: np.ndarray  # the body's optical density in bright field, and otherwise the light that it gives
    wall_colour: np.ndarray
    cytoplasm_colour: np.ndarray
    doming: float  # how much more the centre shows than the periphery
    contrast: float  # of ornament and granules
    refraction: float  # the strength of bright and dark fringes along edges
    fringe_tint: np.ndarray
    obliquity: float  # the relief that an off-centre condenser or interference contrast gives
    opacity: float  # how much of the surface behind it a lit grain hides
    shrivelled_share: float
    sterile_share: float
    defocused_share: float
    oily_share: float
    lamp_angle: float
    lamps: int
    meniscus_share: float
    germinated_share: float


def _stain(weights: dict[str, int], rng: np.random.Generator) -> np.ndarray:
    name = pick(weights, rng)
    return (rng.uniform(0.1, 1, 3) if name == "any" else np.array(STAINS[name])) * rng.lognormal(0, 0.14, 3)


def _densities(look: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The optical densities of body, wall and cytoplasm in bright field."""
    stains, strengths, wall_strengths = {
        "stained": (_DYES, (0.35, 2.0), (0.15, 1.2)),
        "unstained": (_PIGMENTS, (0.08, 0.7), (0.3, 1.5)),
        "empty": (_DYES if rng.random() < 0.4 else _PIGMENTS, (0.08, 0.7), (0.45, 2.6)),
        "opaque": (_IODINE, (1.6, 5.0), (0.2, 1.0)),
        "dry": (_PIGMENTS, (0.6, 2.0), (0.5, 1.5)),
    }[look]
    stain = _stain(stains, rng)
    wall = (stain + rng.uniform(0.1, 1) * (WHITE - stain)) * log_uniform(*wall_strengths, rng)
    cytoplasm = (stain if rng.random() < 0.6 else _stain(_PIGMENTS, rng)) * sometimes(0.5, 0.1, 0.6, rng)
    if look == "stained" and rng.random() < 0.2:  # the contents take the dye, inside a pale wall
        return 0.3 * _stain(_PIGMENTS, rng), 0.5 * _stain(_PIGMENTS, rng), stain * rng.uniform(0.3, 1.4)
    return stain * log_uniform(*strengths, rng), wall, cytoplasm * (look != "empty")


def _glows(
    lighting: Lighting, look: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The light given by body, wall and cytoplasm."""
    vivid = lighting == "fluorescence"
    hue = rng.random() if vivid or rng.random() < 0.6 else rng.uniform(0.07, 0.18)  # much pollen is yellow
    saturation = rng.uniform(0.5, 1) if vivid else rng.uniform(0, 0.35 if look == "wet" else 0.65)
    tint = np.array(colorsys.hsv_to_rgb(hue, saturation, 1))
    other = np.array(colorsys.hsv_to_rgb((hue + rng.normal(0, 0.2)) % 1, saturation, 1))
    body, wall = {
        "rimmed": ((0.02, 0.25), (0.3, 1.0)),
        "solid": ((0.25, 0.9), (0.05, 0.5)),
        "dry": ((0.2, 0.55), (0.2, 0.6)),
        "wet": ((0.11, 0.45), (0.01, 0.1)),
        "matt": ((0.35, 0.95), (0.01, 0.1)),
    }[look]
    strength = log_uniform(*body, rng)
    wall_tint = tint if rng.random() < 0.6 else other
    return (
        tint * strength,
        wall_tint * log_uniform(*wall, rng),
        other * strength * sometimes(0.35, 0.1, 0.7, rng),
    )


def random_taxon(lighting: Lighting, rng: np.random.Generator) -> DrawnTaxon:
    """Make up a taxon, and the way in which it was prepared."""
    look = pick(_LOOKS[lighting], rng)
    plain = rng.random() < _PLAIN_SHARES.get(look, 0)
    morphology = random_morphology("round" if plain else pick(FORMS, rng), rng)
    if look == "empty":
        morphology = replace(morphology, granularity=morphology.granularity / 2, relief=morphology.relief / 2)
    if look == "unstained":  # without contents it would pass for a droplet or for starch
        morphology = replace(morphology, granularity=max(morphology.granularity, 0.35))
    if plain:
        morphology = replace(morphology, spine_length=0.0, relief=morphology.relief / 3)
    if look == "opaque":
        morphology = replace(morphology, elongation=morphology.elongation**0.5, broken_share=0.02)
    transmitted = lighting == "bright-field"
    colour, wall, cytoplasm = _densities(look, rng) if transmitted else _glows(lighting, look, rng)
    shrivelled = {"dry": rng.uniform(0.7, 1), "empty": rng.uniform(0.45, 1), "opaque": 0.03, "wet": 0.08}
    if look == "stained" and colour.min() + wall.min() > 0.9:  # too dark to show its folds
        shrivelled["stained"] = 0.03
    # A wet grain adds to the surface's own light, so it may be brighter or darker, but never by much.
    opacity = {"wet": colour.mean() * rng.uniform(0, 1.3) + sometimes(0.1, 0.4, 0.6, rng), "matt": 0.95}
    return DrawnTaxon(
        lighting=lighting,
        look=look,
        morphology=morphology,
        colour=colour,
        wall_colour=wall,
        cytoplasm_colour=cytoplasm,
        doming=rng.uniform(-0.5, 0.6),
        contrast=rng.uniform(0.12, 0.35),
        refraction=log_uniform(0.5, 2.2, rng) if look == "unstained" else log_uniform(0.1, 1.3, rng),
        fringe_tint=rng.lognormal(0, rng.uniform(0, 0.4), 3),
        opacity=min(1.0, opacity.get(look, rng.uniform(0.2, 0.9))),
        shrivelled_share=shrivelled.get(look, sometimes(0.55, 0.05, 0.7, rng)),
        sterile_share=sometimes(0.7 if look == "opaque" else 0.2, 0.05, 0.45, rng),
        defocused_share=rng.uniform(0, 0.35),
        oily_share=sometimes(0.2, 0.3, 1, rng),
        obliquity=sometimes(0.35, 0.2, 1.3, rng),
        lamp_angle=rng.uniform(0, TURN),
        lamps=int(rng.choice([1, 2, 2, 3, 3, 8])),
        meniscus_share=sometimes(0.85, 0.4, 1, rng) * (look == "wet"),
        germinated_share=sometimes(0.7 if look == "wet" else 0.05, 0.2, 0.7, rng),
    )


def random_fragment(lighting: Lighting, rng: np.random.Generator) -> DrawnTaxon:
    """Debris that is stained and lit just as grains are, so that only its form tells it from them."""
    kind = pick(_FRAGMENTS, rng) if lighting == "bright-field" else "organic"
    like = random_taxon(lighting, rng)
    is_mineral = kind == "mineral"
    morphology = replace(
        random_morphology("fragment", rng),
        elongation=1 + sometimes(0.7, 0, 0.8, rng),
        angularity=rng.uniform(0.3, 1) if is_mineral else sometimes(0.3, 0, 0.3, rng),
        spine_length=0.0,
        wall_thickness=rng.uniform(0.03, 0.07),
        inner_wall=0.0,
        ornament="granular",
        granularity=log_uniform(0.05, 0.9, rng) if is_mineral else log_uniform(0.2, 3, rng),
        cytoplasm_radius=1.5,
        broken_share=0.1,
    )
    look = {"coal": "opaque", "organic": "stained", "mineral": "empty"}[kind]
    shares = {f"{name}_share": 0.0 for name in ("shrivelled", "sterile", "oily", "meniscus", "germinated")}
    taxon = replace(like, morphology=morphology, look=look, **shares)  # type: ignore[arg-type]
    if lighting != "bright-field":
        return taxon
    stains, strengths = {
        "coal": ({"grey": 30, "brown": 30, "amber": 10, "violet": 3}, (1.2, 6.0)),
        "organic": ({"brown": 5, "amber": 5, "grey": 2, "fuchsin": 2, "any": 1}, (0.15, 3.0)),
        "mineral": ({"grey": 5, "green": 1}, (0.01, 0.2)),
    }[kind]
    colour = _stain(stains, rng) * log_uniform(*strengths, rng)
    wall = WHITE * rng.uniform(0.3, 1.3) if is_mineral else colour
    return replace(taxon, colour=colour, wall_colour=wall, cytoplasm_colour=np.zeros(3))


def sterile(taxon: DrawnTaxon, rng: np.random.Generator) -> DrawnTaxon:
    """The taxon as its aborted grains show it: with no contents to take up stain or to scatter light."""
    if taxon.lighting != "bright-field":
        pale = taxon.colour * rng.uniform(0.25, 0.6)
        wall = np.maximum(taxon.wall_colour, 0.15)
        return replace(taxon, colour=pale, wall_colour=wall, opacity=taxon.opacity / 2, shrivelled_share=0.6)
    stain = (
        _stain({"amber": 1, "yellow": 1}, rng)
        if taxon.look == "opaque"
        else taxon.colour / taxon.colour.max()
    )
    return replace(
        taxon,
        look="empty",
        colour=stain * rng.uniform(0.2, 0.8),
        wall_colour=(stain + 0.5) * rng.uniform(0.4, 1),
        cytoplasm_colour=np.zeros(3),
        contrast=0.08,
        shrivelled_share=0.85,
    )
