"""One scale for photos and scenes, and the rule for when a grain's size is true."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from pollensynth.boxes import box_sizes
from pollensynth.errors import UserError
from pollensynth.grains.harvest import Cutout, Harvest
from pollensynth.recipe import SynthesisSpec
from pollensynth.sources.source import SourceImage

FREE_SIZES = (0.5, 2.0)  # times the median: the range for grains whose true size is unknown
MAX_ENLARGEMENT = 1.5  # of such a grain, beyond which it would be a blur
MAX_SCALED_PIXELS = 200_000_000


@dataclass(frozen=True)
class OutputScale:
    """How large things are in the built set."""

    grain_px: float  # the median grain in the output
    um_per_px: float | None  # of the output, if every grain in it has its true size
    factors: dict[str, float]  # output pixels per source pixel, for each source with a known scale
    zooms: dict[str, float] = field(default_factory=dict)  # by origin, for photos of another magnification

    def factor_of(self, image: SourceImage) -> float:
        return self.factors.get(image.source, 1) * image.zoom

    def size_range(self, cutout: Cutout) -> tuple[float, float]:
        """The sizes that a cut-out may be pasted at. They are equal where its size is true."""
        sharp = cutout.facts.size_px * MAX_ENLARGEMENT
        if cutout.label is None:
            largest = min(FREE_SIZES[1] * self.grain_px, sharp)
            return largest / 2, largest
        if cutout.source in self.factors:
            return (
                cutout.facts.size_px * self.factors[cutout.source] * self.zooms.get(cutout.origin, 1),
            ) * 2
        return min(FREE_SIZES[0] * self.grain_px, sharp), min(FREE_SIZES[1] * self.grain_px, sharp)


def choose_scale(found: Harvest, spec: SynthesisSpec) -> OutputScale:
    """Calibrated sources share one scale. Any other source of photos is taken to be one microscope's."""
    calibration = {image.source: image.um_per_px for image in found.readable if image.um_per_px}
    sizes, photographed = _grain_sizes(found)
    used = {cutout.source for cutout in found.kept}
    used |= {image.source for image in found.readable if image.joins_set and image.grains}
    used = used - {image.source for image in found.readable if image.kind == "debris"} or used
    if spec.um_per_px and (unknown := sorted(used - calibration.keys())):
        raise UserError(
            f"synthesis.um_per_px needs the scale of every source, and '{unknown[0]}' has none. "
            "Give that source a um_per_px, or use synthesis.grain_px."
        )
    microns = [
        size * calibration[source] for source in sorted(used & calibration.keys()) for size in sizes[source]
    ]
    grain_px = spec.grain_px or float(np.median([size for source in sorted(used) for size in sizes[source]]))
    um_per_px = spec.um_per_px or (float(np.median(microns)) / grain_px if microns else None)
    if spec.um_per_px:
        grain_px = float(np.median(microns)) / spec.um_per_px
    factors = {source: grain_px / float(np.median(sizes[source])) for source in photographed}
    if um_per_px:
        factors |= {source: own / um_per_px for source, own in calibration.items()}
    if not (spec.grain_px or spec.um_per_px):
        factors = dict.fromkeys(factors, 1.0)
        same_scale = len({calibration.get(source) for source in used}) == 1
        um_per_px = calibration.get(min(used)) if same_scale else None
    zooms = {image.origin: image.zoom for image in found.readable if image.zoom != 1}
    scale = OutputScale(grain_px, um_per_px if used <= calibration.keys() else None, factors, zooms)
    _refuse_huge_photos(found, scale)
    return scale


def _refuse_huge_photos(found: Harvest, scale: OutputScale) -> None:
    for image in found.readable:
        factor = scale.factor_of(image)
        if image.size[0] * image.size[1] * factor**2 > MAX_SCALED_PIXELS:
            raise UserError(
                f"{image.path} would have over {MAX_SCALED_PIXELS // 10**6} megapixels at the set's scale "
                f"(×{factor:.3g}). Check the source's um_per_px and boxes, or lower synthesis.grain_px."
            )


def _grain_sizes(found: Harvest) -> tuple[dict[str, list[float]], list[str]]:
    """Sizes in source pixels by source, and the sources among them that consist of photos."""
    sizes: dict[str, list[float]] = defaultdict(list)
    for image in found.readable:
        if image.grains:
            sizes[image.source] += (box_sizes(image.grain_boxes) * image.zoom).tolist()
    boxed = set(sizes)
    for cutout in found.cutouts:
        if cutout.source not in boxed:
            sizes[cutout.source].append(cutout.facts.size_px)
    return sizes, sorted(boxed)
