"""Which frames share a scale, and what of them is shown to its estimate."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress

import cv2
import numpy as np

from pollensynth.counting.frames import Frame, open_frame
from pollensynth.counting.samples import Sample
from pollensynth.counting.scan import Scan
from pollensynth.counting.stored import detections_of
from pollensynth.errors import UnreadableImage, UserError
from pollensynth.images import fit
from pollensynth.inference.model import Model
from pollensynth.inference.scale import PHOTOS, choose_scale, keeps_scale, spread_sample
from pollensynth.parallel import read_ahead
from pollensynth.pixel_size import ImageScale
from pollensynth.tiling import grid, window_size

MOST_RESOLUTIONS = 3  # photos of more sizes than this are cuttings, at one magnification
SLIDE_PLACES, PLACE_PX = 64, 2048
SHARPNESS_PX = 640  # at which the camera's noise no longer counts


class Scales:
    def __init__(
        self,
        model: Model,
        samples: list[Sample],
        microns: dict[str, float | None],
        grain_px: float | None,
        estimates: dict[float, ImageScale],
    ) -> None:
        """`microns`, by sample, and `grain_px` are the user's, and outrank what the files state.

        `estimates` are an earlier count's, which new frames of the same µm scale share.
        """
        self.model, self.grain_px, self.estimates = model, grain_px, estimates
        self.given = {frame: microns[sample.name] for sample in samples for frame in sample.frames}
        self.peers: dict[Frame, list[Frame]] = {}
        groups: dict[Hashable, list[Frame]] = defaultdict(list)
        for sample in samples:
            resolutions = len({max(frame.size) for frame in sample.frames})
            for frame in sample.frames:
                # The more taxa an estimate sees the surer it is, so all frames of one known scale share it.
                resolution = max(frame.size) if resolutions <= MOST_RESOLUTIONS else None
                self.peers[frame] = groups[
                    self.given[frame], self._stated(frame) or (sample.path, resolution)
                ]
                self.peers[frame].append(frame)
        self.chosen: dict[tuple[Frame, int], ImageScale | UserError] = {}

    def _stated(self, frame: Frame) -> float | None:
        return self.given[frame] or frame.um_per_px

    def usual(self, frame: Frame) -> ImageScale:
        """The scale that the frame shares with its peers."""
        return self.estimates.get(self._stated(frame) or 0) or self._choose(frame, self.peers[frame])

    def own(self, frame: Frame, scan: Scan, usual: ImageScale) -> ImageScale:
        """Where nothing states it, a photo's scan at the `usual` scale may show that it has another."""
        if self.grain_px or self._stated(frame) or len(self.peers[frame]) == 1:
            return usual
        model, found = self.model, detections_of(scan.columns)
        if keeps_scale(model.card, model.locator, found, frame.size, scan.glance, usual.factor):
            return usual
        return self._choose(frame, [frame], usual)

    def _choose(self, frame: Frame, peers: list[Frame], usual: ImageScale | None = None) -> ImageScale:
        model, first = self.model, peers[0]
        if (key := (first, len(peers))) not in self.chosen:
            where = first.path if first.is_slide else first.path.parent
            given = self.given[first], self.grain_px, first.um_per_px, None, usual
            try:
                self.chosen[key] = choose_scale(
                    model.card, model.locator, where, lambda: _photos(peers), *given
                )
            except UnreadableImage as error:
                raise UnreadableImage(frame.path, error.reason) from None
            except UserError as error:
                self.chosen[key] = error
        if isinstance(scale := self.chosen[key], UserError):
            raise scale
        return scale


def _photos(frames: list[Frame]) -> list[np.ndarray]:
    chosen = spread_sample(frames)
    views = read_ahead(lambda frame: _views(frame, PHOTOS // len(chosen)), chosen)
    if photos := [view for own in views for view in own]:
        return photos
    raise UnreadableImage(frames[0].path, "its pixels cannot be decoded")


def _views(frame: Frame, count: int) -> list[np.ndarray]:
    """A photo's sharpest plane, or a slide's busiest places. Counting reports a bad file."""
    with suppress(UnreadableImage), open_frame(frame) as reader:
        if not frame.is_slide:
            planes = (reader.read((0, 0, *frame.size), frame.size, n) for n in range(len(frame.planes)))
            return [max(planes, key=_sharpness) if frame.planes[1:] else next(planes)]
        places = spread_sample(grid(frame.size, PLACE_PX), SLIDE_PLACES * count // PHOTOS)
        glances = read_ahead(lambda place: reader.read(place, window_size(place, 1 / 8)), places)
        busyness = [cv2.norm(small, cv2.medianBlur(small, 31)) for small in glances]
        return [reader.read(places[i], window_size(places[i])) for i in np.argsort(busyness)[-count:]]
    return []


def _sharpness(pixels: np.ndarray) -> float:
    return cv2.norm(cv2.Laplacian(fit(pixels, SHARPNESS_PX), cv2.CV_16S))
