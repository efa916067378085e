"""The forms of made-up pollen grains, as curves: outline, apertures, spines and folds."""

from dataclasses import dataclass

import numpy as np

from pollensynth.synthesis.chance import log_uniform, pick, sometimes

TURN = 2 * np.pi
ANGLES = np.linspace(0, TURN, 360, endpoint=False, dtype=np.float32)
RAYS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)
_ALONG = np.linspace(-1, 1, 13)

FORMS = {
    "round": 20,
    "porate": 15,
    "furrowed": 21,
    "triangular": 9,
    "spiny": 28,
    "boat": 6,
    "winged": 6,
    "tetrad": 6,
    "polyad": 2,
    "trilete": 5,
}
_ORNAMENTS = {"smooth": 30, "granular": 30, "netted": 22, "warty": 12, "striate": 6}


@dataclass(frozen=True)
class Morphology:
    """What the grains of a taxon share. Lengths are shares of the grain's radius."""

    form: str
    elongation: float
    apertures: int
    aperture_width: float
    pore_height: float  # negative where the aperture is a notch
    angularity: float
    spines: int
    spine_length: float
    spine_sharpness: float
    wall_thickness: float
    inner_wall: float
    ornament: str
    element_size: float
    relief: float
    granule_size: float
    granularity: float
    cytoplasm_radius: float  # 0 where it does not stand apart from the wall
    broken_share: float


def random_morphology(form: str, rng: np.random.Generator) -> Morphology:
    ornament = pick(_ORNAMENTS, rng)
    elongation = {"furrowed": rng.uniform(1.05, 2.0), "boat": rng.uniform(1.35, 2.4)}
    spiny = form == "spiny"
    crenate = 0.6 if ornament in ("netted", "warty") else 0.0
    return Morphology(
        form=form,
        elongation=elongation.get(form, 1 + sometimes(0.65, 0, 0.5 if form == "round" else 0.18, rng)),
        apertures=3 if form in ("triangular", "trilete") else int(rng.choice([3, 3, 3, 3, 4, 5, 6, 6])),
        aperture_width=rng.uniform(0.07, 0.22),
        pore_height=rng.uniform(-0.12, 0.2),
        angularity=rng.uniform(0.45, 1.0) if form == "triangular" else sometimes(0.6, 0, 0.55, rng),
        spines=int(log_uniform(10, 36, rng) if spiny else rng.uniform(24, 50)),
        spine_length=rng.uniform(0.1, 0.38) if spiny else sometimes(crenate, 0.02, 0.07, rng),
        spine_sharpness=rng.uniform(0.9, 3.5) if spiny else 0.7,
        wall_thickness=log_uniform(0.035, 0.2, rng),
        inner_wall=sometimes(0.55, 0.2, 0.9, rng),
        ornament="warty" if spiny else ornament,
        element_size=log_uniform(0.07, 0.35 if spiny or crenate else 0.16, rng),
        relief=0.0 if ornament == "smooth" and not spiny else log_uniform(0.15, 1.0, rng),
        granule_size=log_uniform(0.1, 0.6, rng),
        granularity=log_uniform(0.08, 1.1, rng),
        cytoplasm_radius=sometimes(0.35, 0.6, 0.92, rng),
        broken_share=sometimes(0.25, 0.05, 0.3, rng),
    )


def bell(distance: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-np.minimum(np.square(distance / float(width)), 30))


def ray(angle: float | np.ndarray) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle)])


def arc(start: np.ndarray, end: np.ndarray, bow: float) -> np.ndarray:
    """Points from start to end, bowed aside by a share of the distance between them."""
    half = (end - start) / 2
    return start + np.outer(_ALONG + 1, half) + np.outer(2 * bow * (1 - _ALONG**2), [-half[1], half[0]])


def _from_nearest(count: int, phase: float = 0.0) -> np.ndarray:
    """Each direction's angle from the nearest of `count` evenly spaced ones."""
    return np.abs((ANGLES - phase + np.pi / count) % (TURN / count) - np.pi / count)


def _reach(centre: np.ndarray, radius: float) -> np.ndarray:
    """How far a disc extends from the origin in each direction."""
    along = RAYS @ centre
    square = radius**2 - centre @ centre + along**2
    return np.where(square > 0, along + np.sqrt(np.abs(square)), 0)


class Sketch:
    """A grain of radius 1 in its own frame, whose long axis is x."""

    def __init__(self, traits: Morphology, rng: np.random.Generator) -> None:
        self.traits, self.rng = traits, rng
        self.outline = np.ones(len(ANGLES))
        self.wall = np.ones(len(ANGLES))  # its strength along the outline
        self.elongation = 1 + (traits.elongation - 1) * rng.uniform(0.6, 1.15)
        self.lines: list[tuple[np.ndarray, float]] = []
        self.thick: list[tuple[np.ndarray, float]] = []
        self.thin: list[tuple[np.ndarray, float]] = []

    def round(self) -> None:
        rng = self.rng
        self.outline += sometimes(0.4, 0, 0.035, rng) * np.cos(3 * ANGLES)  # egg-shaped
        for _ in range(int(rng.choice([0, 0, 0, 1, 1, 1, 9]))):
            self._pore(ray(rng.uniform(0, TURN)) * 0.85 * rng.random() ** 0.5)

    def spiny(self) -> None:
        if self.traits.angularity > 0.3:
            self.outline -= 0.12 * bell(_from_nearest(3), self.traits.aperture_width)

    def porate(self) -> None:
        traits, rng = self.traits, self.rng
        polar = traits.form == "triangular" or rng.random() < 0.7
        count = traits.apertures if polar else int(rng.integers(1, 3))
        if polar:
            self._polygon(count)
        else:
            self._pore(rng.uniform(-0.45, 0.45, 2))
        away, width = _from_nearest(count), traits.aperture_width
        self.outline *= 1 + traits.pore_height * bell(away, width * (1 if traits.pore_height > 0 else 0.5))
        self.wall += 0.9 * bell(away, 1.5 * width) - 1.7 * bell(away, 0.5 * width)
        for angle in np.arange(count) * TURN / count:
            lips = 0.9 * ray(angle - 2 * width), 0.9 * ray(angle + 2 * width)
            if traits.inner_wall:  # the oncus under the pore
                oncus = arc(*lips, 0.45)
                self.lines.append((oncus, 0.7 * traits.inner_wall))
                self.thin.append((oncus, 0.6))
            elif traits.form == "triangular" and width < 0.15:  # furrows that meet at the pole
                self.lines.append((np.array([0.1 * ray(angle), ray(angle)]), 0.5))

    triangular = porate

    def furrowed(self) -> None:
        traits, rng = self.traits, self.rng
        count, width = traits.apertures, traits.aperture_width
        if rng.random() < (0.65 if traits.elongation < 1.35 else 0.15):
            self.elongation = rng.uniform(1, 1.12)
            away = _from_nearest(count)
            self.outline -= 0.35 * traits.angularity * 3 / count * bell(away, 1.2 * width)
            self.wall -= 0.9 * bell(away, width)
            for angle in np.arange(count) * TURN / count:
                tip = rng.uniform(0.2, 0.5) * ray(angle)
                wedge = np.array([1.05 * ray(angle - width), tip, 1.05 * ray(angle + width)])
                self.thin.append((wedge, rng.uniform(0.6, 1)))
                self.lines.append((wedge, 0.5 * traits.inner_wall))
            return
        self.outline += 0.15 * traits.pore_height * (1 - np.cos(4 * ANGLES))  # rhombic to oblong
        roll = rng.uniform(-0.5, 0.5)
        for offset in np.sin((np.arange(count // 2 + 1) - count // 2 / 2 + roll) * 3.6 / count) * 0.8:
            self._furrow(offset, 0.35 * width)
            if traits.pore_height > 0.04:
                self.thin.append((RAYS[::30] * [0.6 * width, width] + [0, offset], 1))

    def boat(self) -> None:
        self.outline += self.traits.pore_height * bell(_from_nearest(2), 0.35)
        self.outline -= 0.6 * self.traits.angularity * bell(_from_nearest(1, TURN / 4), 0.75)  # bean-shaped
        self._furrow(self.rng.uniform(-0.45, 0.2), 0.6 * self.traits.aperture_width)

    def winged(self) -> None:
        rng = self.rng
        drop, spread, radius = rng.uniform(0, 0.35), rng.uniform(0.42, 0.6), rng.uniform(0.48, 0.64)
        corpus = RAYS[::10] * rng.uniform(0.62, 0.75) - [0, drop / 3]
        self.outline = _reach(np.array([0, -drop / 3]), corpus[0, 0])
        self.lines.append((corpus, rng.uniform(0.3, 0.9)))
        for side in (-1, 1):
            centre = np.array([side * spread, drop])
            self.outline = np.maximum(self.outline, _reach(centre, radius))
            self.thick.append((RAYS[::10] * radius + centre, 0.4 + 2.5 * self.traits.aperture_width))
            self.lines.append((RAYS[::10] * radius + centre, 0.5))

    def tetrad(self) -> None:
        rng = self.rng
        count, spread = int(rng.choice([3, 3, 4])), rng.uniform(0.25, 0.42)
        angles = (np.arange(count) + rng.normal(0, 0.05, count)) * TURN / count
        self.outline = np.max([_reach(spread * ray(angle), 1.05 - spread) for angle in angles], axis=0)
        meeting = rng.normal(0, 0.1, 2)
        fourth = sometimes(0.5 * (count == 3), 0.4, 0.6, rng)  # the cell on top
        if fourth:
            self.lines.append((meeting + fourth * RAYS[::10], 0.9))
        for angle in angles + np.pi / count:
            self.lines.append((arc(meeting + fourth * ray(angle), ray(angle), rng.normal(0, 0.06)), 1))

    def polyad(self) -> None:
        self.outline -= 0.07 * bell(_from_nearest(8), 0.12)
        self.lines.append((0.56 * np.vstack([RAYS[::45], RAYS[:1]]), 1))
        for index, direction in enumerate(RAYS[::45]):
            self.lines.append((np.array([direction * 0.56 * (index % 2), direction]), 1))

    def trilete(self) -> None:
        self._polygon(3)
        pole, length = self.rng.normal(0, 0.12, 2), self.rng.uniform(0.55, 0.95)
        for direction in RAYS[::120]:
            self.lines.append((arc(pole, length * direction, self.rng.normal(0, 0.04)), 1))

    def fragment(self) -> None:
        """No pollen: a chip with uneven sides, worn or ragged, whose traits tell how much of a rim it has."""
        rng = self.rng
        count = int(rng.integers(4, 9))
        normals = (np.arange(count) + rng.uniform(-0.45, 0.45, count)) * TURN / count
        facing = np.maximum(np.cos(ANGLES - normals[:, None]), 0) / rng.uniform(0.65, 1, (count, 1))
        sharpness = log_uniform(9, 40, rng)
        self.outline = ((facing**sharpness).sum(axis=0) + 1.5**-sharpness) ** (-1 / sharpness)
        for _ in range(rng.integers(1, 6)):  # bites and knobs
            away = _from_nearest(1, rng.uniform(0, TURN))
            self.outline *= 1 + rng.choice([-1, 1]) * rng.uniform(0.08, 0.28) * bell(
                away, rng.uniform(0.1, 0.4)
            )
        orders = np.arange(4, 36)
        ragged = rng.normal(0, log_uniform(0.025, 0.16, rng) / orders)
        self.outline *= 1 + ragged @ np.cos(np.outer(orders, ANGLES) + rng.uniform(0, TURN, (len(orders), 1)))
        self.wall *= self.traits.angularity
        for _ in range(rng.integers(4)):  # thick and thin places, and cracks
            patch = rng.uniform(-0.8, 0.8, 2) + rng.normal(0, 0.45, (4, 2))
            (self.thick if rng.random() < 0.6 else self.thin).append((patch, rng.uniform(0.3, 1)))
        for offset in rng.uniform(-0.7, 0.7, rng.choice([0, 0, 0, 1, 4])):
            self.lines.append((np.array([[-1.2, offset], [1.2, offset + rng.normal(0, 0.1)]]), 0.4))

    def shrivel(self, degree: float) -> None:
        """Fold the wall inwards: each fold flattens the outline and leaves a crescent behind it."""
        rng = self.rng
        self.elongation *= 1 + 0.45 * degree * rng.random() ** 2 / self.elongation**2
        count, first = 1 + int(rng.uniform(0.3, 1) * 4.5 * degree), rng.uniform(0, TURN)
        for index in range(count):
            angle = first + (index + rng.normal(0, 0.17)) * TURN / count
            cut = 1 - degree * rng.uniform(0.1, 0.45)
            facing = np.maximum(np.cos(ANGLES - angle), 0)
            self.outline /= (1 + (self.outline * facing / cut) ** 8) ** (1 / 8)
            if rng.random() < 0.2:
                self.outline *= 1 - 0.2 * degree * bell(_from_nearest(1, angle), 0.35)
            span, bow = rng.uniform(0.6, 1.5), rng.uniform(-0.15, 0.25)
            ends = ray(angle - span) * rng.uniform(0.6, 0.9), ray(angle + span) * rng.uniform(0.6, 0.9)
            crescent = np.vstack([arc(*ends, bow), arc(*ends, bow - rng.uniform(0.04, 0.2))[::-1]])
            self.thick.append((crescent, rng.uniform(0.3, 1)))
            self.lines.append((crescent[: rng.choice([13, 26])], rng.uniform(0.4, 1)))

    def split(self) -> None:
        gape = self.rng.uniform(0.1, 0.4)
        gap = np.clip(1 - _from_nearest(1, self.rng.uniform(0, TURN)) / gape, 0, 1)
        self.outline *= 1 - self.rng.uniform(0.4, 0.85) * gap**0.6
        self.wall *= 1 - 0.8 * (gap > 0)

    def spine_heights(self) -> np.ndarray:
        traits, rng = self.traits, self.rng
        position = (ANGLES + 0.03 * np.sin(5 * ANGLES + rng.uniform(0, TURN))) % TURN / TURN * traits.spines
        heights = rng.uniform(0.5, 1, traits.spines + 1)[position.astype(int)]
        return traits.spine_length * heights * (1 - np.abs(2 * (position % 1) - 1)) ** traits.spine_sharpness

    def _polygon(self, corners: int) -> None:
        straight = np.cos(np.pi / corners) / np.cos(np.pi / corners - _from_nearest(corners))
        sides = 1 + self.traits.angularity * (straight - 1)
        blunt = 1 - 0.25 * self.traits.angularity * 3 / corners
        self.outline = sides / (1 + (sides / blunt) ** 14) ** (1 / 14)
        self.outline /= self.outline.max()

    def _pore(self, centre: np.ndarray) -> None:
        annulus = centre + RAYS[np.r_[0:360:30, 0]] * (0.05 + 0.5 * self.traits.aperture_width)
        self.lines.append((annulus, self.rng.uniform(0.5, 1)))
        self.thin.append((annulus, 0.6))

    def _furrow(self, offset: float, gape: float) -> None:
        ends = np.array([-0.87, 0.3 * offset]), np.array([0.87, 0.3 * offset])
        lens = np.vstack([arc(*ends, 0.4 * offset + gape), arc(*ends, 0.4 * offset - gape)[::-1]])
        (self.thin if self.traits.angularity < 0.35 else self.thick).append((lens, self.rng.uniform(0.5, 1)))
        self.lines.append((lens, self.rng.uniform(0.2, 0.8)))
