"""How a drawn grain looks in each kind of light."""

import cv2
import numpy as np

from pollensynth.synthesis.chance import blur, log_uniform, sometimes
from pollensynth.synthesis.drawn_anatomy import Anatomy, mottle, stroke
from pollensynth.synthesis.drawn_forms import TURN, arc, bell, ray
from pollensynth.synthesis.drawn_taxa import STAINS, WHITE, DrawnTaxon

_OCTAGON = ray(np.arange(8) * TURN / 8).T


def _tinted(*layers: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The sum of several planes, each in its own colour."""
    planes, colours = zip(*layers, strict=True)
    flat = np.array(planes, np.float32).reshape(len(planes), -1)
    return (flat.T @ np.array(colours, np.float32)).reshape(*planes[0].shape, 3)


def _body(taxon: DrawnTaxon, grain: Anatomy) -> np.ndarray:
    dome = 1 + taxon.doming * (0.5 - np.minimum(grain.radial, 1) ** 2)
    return grain.cover * grain.thickness * dome


def _caustics(grain: Anatomy, size_px: float, rng: np.random.Generator) -> np.ndarray:
    """The broken bright streaks that the folds of a dry grain refract."""
    side = len(grain.cover)
    swirl = mottle(side, size_px * rng.uniform(0.4, 0.8), rng)
    ring = bell(grain.radial + 0.1 * swirl - rng.uniform(0.3, 0.75), rng.uniform(0.05, 0.12))
    window = sometimes(0.5, 0.3, 1, rng) * bell(grain.radial + 0.12 * swirl, rng.uniform(0.2, 0.55))
    glitter = np.clip(0.7 + 0.25 * swirl + 0.25 * mottle(side, size_px / 10, rng), 0, 1.3)
    streaks = 1.3 * grain.creases + rng.uniform(0.45, 1) * ring + window
    return np.minimum(streaks * glitter, 1) * grain.cover


def _outgrowth(grain: Anatomy, size_px: float, rng: np.random.Generator) -> np.ndarray:
    """The stub of a pollen tube, or a cloud of burst contents, beside the grain."""
    side = len(grain.cover)
    plane = np.zeros((side, side), np.uint8)
    centre, heading = np.full(2, side / 2), ray(rng.uniform(0, TURN))
    if rng.random() < 0.5:
        tip = centre + heading * min(size_px * rng.uniform(0.65, 1.1), side / 2 - 0.15 * size_px)
        stroke(plane, arc(centre, tip, rng.normal(0, 0.15)), 1, size_px * rng.uniform(0.1, 0.2))
        return blur(plane * np.float32(1 / 255), size_px / 50) * (1 - grain.cover)
    for _ in range(4):
        x, y = (centre + size_px * (0.5 * heading + rng.normal(0, 0.17, 2))).astype(int).tolist()
        cv2.circle(plane, (x, y), int(size_px * rng.uniform(0.12, 0.3)), 255, -1)
    cloud = blur(plane * np.float32(1 / 255), size_px / 16) * (0.7 + 0.15 * mottle(side, size_px / 7, rng))
    return cloud * (1 - grain.cover)


def _pollenkitt(grain: Anatomy, size_px: float, rng: np.random.Generator) -> np.ndarray:
    """Droplets of oil that cling to the wall."""
    blots = mottle(len(grain.cover), size_px * rng.uniform(0.25, 0.45), rng)
    return np.clip(2.5 * (blots - 0.9 - np.square((grain.radial - 1) * 6)), 0, 1)


_Optics = tuple[np.ndarray, np.ndarray | None]  # transmittance and light


def _in_transmitted_light(
    taxon: DrawnTaxon, grain: Anatomy, size_px: float, rng: np.random.Generator
) -> _Optics:
    cover, uptake = grain.cover, rng.lognormal(0, 0.17)
    if taxon.look == "dry":
        rim = blur(cover, size_px * rng.uniform(0.012, 0.05))
        if lumps := sometimes(0.6, 0.08, 0.22, rng):  # folds and their shadows make the outline ragged
            soft = blur(cover, size_px / 12)
            ragged = soft + lumps * mottle(len(cover), size_px / 2, rng) * np.minimum(5 * soft, 1)
            rim = blur(np.clip(4 * ragged - 1.1, 0, 1), size_px / 50)
        core = np.clip(2.5 * rim - 1.5, 0, 1) * np.maximum(1.1 + 0.25 * grain.texture, 0.4)
        core *= rng.uniform(1, 2)
        # Each colour is refracted by its own amount, which leaves a tinted fringe around the black.
        fringe = np.minimum(2 * rim, 1), taxon.colour * uptake * taxon.fringe_tint
        dark = np.exp(-_tinted((core, 0.7 * taxon.wall_colour + 0.9), fringe))
        dark += _tinted((np.minimum(core, 1), 0.07 * taxon.opacity / taxon.fringe_tint))
        streaks = _caustics(grain, size_px, rng) * np.clip(5 * (0.92 - grain.radial), 0, 1)
        return dark + _tinted((streaks, np.exp(-0.3 * taxon.colour) * rng.uniform(0.65, 1.4))), None

    texture = taxon.contrast * grain.texture * cover
    lines = (grain.wall * (1 + texture) + grain.creases) * cover
    # Edges refract: Becke's bright line lies outside or inside the wall, according to the focus.
    phase = 0.6 * lines + texture + rng.uniform(-0.3, 0.7) * cover
    reach = max(0.8, size_px * rng.uniform(0.015, 0.04))
    fringes = blur(phase, reach / 2) - blur(phase, 1.6 * reach)
    body = _body(taxon, grain)
    layers = [
        (body * (1 + 0.6 * texture), taxon.colour * uptake * rng.lognormal(0, 0.05, 3)),
        (lines, taxon.wall_colour * rng.lognormal(0, 0.2)),
        (grain.cytoplasm * cover, taxon.cytoplasm_colour),
        (fringes, taxon.refraction * taxon.fringe_tint),
        (texture, 0.25 * WHITE),
    ]
    if taxon.obliquity:
        across, down = ray(taxon.lamp_angle).tolist()
        rise_down, rise_across = np.gradient(blur(phase + body, reach))
        layers.append((across * rise_across + down * rise_down, taxon.obliquity * reach * taxon.fringe_tint))
    if rng.random() < taxon.oily_share:
        droplets = _pollenkitt(grain, size_px, rng)
        layers.append((droplets, np.array(STAINS["yellow"]) * rng.uniform(0, 1)))
        layers.append((droplets * (1 - droplets), WHITE * rng.uniform(0.5, 2)))
    if rng.random() < taxon.germinated_share:
        layers.append((_outgrowth(grain, size_px, rng), 0.1 + 0.3 * np.minimum(taxon.colour, 1.5)))
    transmittance = np.exp(-np.maximum(_tinted(*layers), -0.35))
    if taxon.look != "opaque":
        return transmittance, None
    # Stray light tints opaque grains evenly, so that two which overlap merge into one flat shape.
    stray = np.exp(-taxon.colour * 3 / taxon.colour.max()) * 0.8 * taxon.opacity**2
    return transmittance * (1 - 0.8 * cover[..., None]), _tinted((cover, stray))


def _glowing(taxon: DrawnTaxon, grain: Anatomy, size_px: float, rng: np.random.Generator) -> _Optics:
    cover, gain = grain.cover, rng.lognormal(0, 0.2)
    flicker = mottle(len(cover), size_px * rng.uniform(0.25, 0.7), rng)
    scattered = taxon.lighting == "dark-field"
    texture = 1.4 * taxon.contrast * grain.texture
    lines = (grain.wall + rng.uniform(0.3, 0.8) * grain.creases) * cover
    lines *= np.maximum(1 + (0.3 if scattered else 0.08) * flicker + texture, 0.1)
    body = _body(taxon, grain) * np.maximum(1 + texture, 0)
    layers = [
        (body, taxon.colour * gain),
        (lines, taxon.wall_colour * gain),
        (grain.cytoplasm * body, taxon.cytoplasm_colour),
        (blur(cover, size_px / 14), (taxon.colour + taxon.wall_colour / 3) * 0.15 * taxon.refraction),
    ]
    if scattered:
        layers.append((lines * flicker, 0.3 * taxon.wall_colour * (taxon.fringe_tint - 1)))
        layers.append((np.maximum(grain.texture - 0.3, 0) * cover, taxon.wall_colour * taxon.contrast))
    if taxon.look == "dry":
        layers.append((_caustics(grain, size_px, rng), WHITE * rng.uniform(0.3, 0.9)))
    if rng.random() < taxon.germinated_share:
        layers.append((_outgrowth(grain, size_px, rng), 0.6 * taxon.colour))
    return 1 - _tinted((cover, taxon.opacity * WHITE)), np.maximum(_tinted(*layers), 0)


def _glare(
    taxon: DrawnTaxon, side: int, size_px: float, ring_px: float, rng: np.random.Generator
) -> np.ndarray:
    """The lamps' images on the grain, and on the meniscus of radius `ring_px` if there is one."""
    plane = np.zeros((side, side), np.uint8)
    centre, angle = np.full(2, (side - 1) / 2), taxon.lamp_angle + rng.normal(0, 0.12)
    if taxon.lamps > 3:  # a ring light
        glints = [0.6 * ray(angle + index * TURN / taxon.lamps) for index in range(taxon.lamps)]
    else:
        glints = [offset * ray(angle) for offset in np.linspace(1, -1, taxon.lamps)]
    spread, shine = size_px * rng.uniform(0.1, 0.27), sometimes(0.92, 0.45, 1, rng)
    for glint in glints:
        spot = centre + spread * glint + rng.normal(0, size_px / 60, 2)
        blot = _OCTAGON * size_px * rng.uniform(0.015, 0.045, 2)
        stroke(plane, spot + blot, shine * rng.uniform(0.5, 1), None)
    for facing in (angle, angle + np.pi) if ring_px else ():
        for _ in range(rng.choice([0, 1, 1, 1, 2])):
            heading, span = facing + rng.normal(0, 0.2), log_uniform(0.06, 0.55, rng)
            radius = rng.uniform(0.5 * size_px, ring_px)
            ends = centre + radius * ray(heading - span), centre + radius * ray(heading + span)
            lens = np.vstack(
                [arc(*ends, -span / 4), arc(*ends, -span / 4 - rng.uniform(0.02, 0.06) / span)[::-1]]
            )
            stroke(plane, lens, rng.uniform(0.5, 1), None)
    glare = blur(plane * np.float32(1 / 255), size_px / 60)
    return glare + 0.6 * blur(glare, size_px / 16)


def _in_reflected_light(
    taxon: DrawnTaxon, grain: Anatomy, size_px: float, rng: np.random.Generator
) -> _Optics:
    side, wet = len(grain.cover), taxon.look == "wet"
    cover = blur(grain.cover, size_px * rng.uniform(0.005, 0.035 if wet else 0.015))
    offsets = (np.arange(side, dtype=np.float32) - side / 2) / (size_px / 2)
    across, down = ray(taxon.lamp_angle).tolist()
    towards_lamp = across * offsets + down * offsets[:, None]
    height = np.sqrt(np.maximum(1 - 0.9 * grain.radial**2, 0))
    roundness, sideways = (0.3 + 0.5 * taxon.doming, 0.08) if wet else (0.55 + 0.4 * taxon.doming, 0.3)
    shading = 1 + roundness * (height - 0.75) + sideways * towards_lamp / min(taxon.lamps, 3)
    relief = taxon.contrast * grain.texture - 0.3 * grain.creases - 0.45 * (grain.thickness - 1)
    body = cover * np.maximum(shading * (1 + relief * (0.7 if wet else 1)), 0.1)
    layers = [(body, taxon.colour * rng.lognormal(0, 0.18 if wet else 0.1) * rng.lognormal(0, 0.04, 3))]
    if wet and rng.random() < 0.3:  # a grain that is draining into its tube is clear in part
        layers[0] = body * np.clip(0.7 + 0.4 * mottle(side, 1.2 * size_px, rng), 0.25, 1), layers[0][1]
    layers.append((grain.wall * cover, taxon.wall_colour))
    hidden, ring_px = taxon.opacity * cover, 0.0
    if rng.random() < taxon.meniscus_share:
        ring = rng.uniform(1.15, 1.9)
        ring_px = ring * size_px / 2
        distance = (np.hypot(offsets, offsets[:, None]) + grain.radial) / 2
        hidden += rng.uniform(0, 0.22) * bell(distance - (1 + ring) / 2, ring / 4) * (1 - cover)
        layers.append((bell(distance - ring, 0.07), WHITE * sometimes(0.6, 0.01, 0.07, rng)))
    elif not wet:
        shadow = blur(cover, size_px / 12) * np.clip(1 - towards_lamp, 0, 2)
        hidden += rng.uniform(0, 0.5) * shadow * (1 - cover)
    for _ in range(rng.binomial(2, taxon.germinated_share)):
        spill = _outgrowth(grain, size_px, rng)
        layers.append((spill, (taxon.colour + taxon.colour.mean()) * rng.uniform(0.15, 0.5)))
        hidden += 0.4 * taxon.opacity * spill
    if wet or taxon.refraction > 0.5:
        glare = _glare(taxon, side, size_px, ring_px, rng)
        layers.append((glare, rng.uniform(0.5, 1.2) * taxon.fringe_tint**0.3))
    if wet and rng.random() < 0.4:  # a wrinkled wall sparkles where it faces a lamp
        sparkle = np.maximum(mottle(side, size_px * rng.uniform(0.1, 0.22), rng) - 0.2, 0) * bell(
            np.abs(towards_lamp) - 0.7, 0.35
        )
        layers.append(
            (sparkle * bell(grain.radial**2, 0.95), np.array([1, 0.85, 0.65]) * rng.uniform(0.1, 0.6))
        )
    return 1 - _tinted((np.minimum(hidden, 1), WHITE)), _tinted(*layers)


def illuminate(taxon: DrawnTaxon, grain: Anatomy, size_px: float, rng: np.random.Generator) -> _Optics:
    ways = {"bright-field": _in_transmitted_light, "reflected": _in_reflected_light}
    return ways.get(taxon.lighting, _glowing)(taxon, grain, size_px, rng)
