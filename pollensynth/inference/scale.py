"""The one way to a scale: how much to resize images to suit a model."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from pollensynth.boxes import box_sizes, edge_gaps
from pollensynth.errors import UserError
from pollensynth.images import size_of
from pollensynth.inference.detections import Detections
from pollensynth.inference.locator import Locator
from pollensynth.inference.merge import EDGE_PX
from pollensynth.inference.run import Card, StageCard
from pollensynth.inference.trials import Photo, look_around, trial
from pollensynth.pixel_size import ESTIMATED, ImageScale
from pollensynth.taxonomy import DEBRIS

FACTORS = (0.02, 8)  # beyond these, a scale is surely a mistake
USUAL_GRAIN_UM = 25
PHOTOS = 8
LARGEST_FACTOR = 4
TRIAL_STEP = 2**0.5
RATED_BOXES = 12  # a trial is rated by this many of its detections
CHECK_ZOOM = 1.22
MIN_RATING = 0.1
# For a locator that knows any grain, which it finds over a sevenfold range of sizes.
COARSE_LADDER = 2, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16
TILES_PER_PHOTO, FEWEST_TILES, WIDER_SEARCH = 2, 8, 4
GLIMPSES, GLIMPSE_TILES = (6, 18, 54), 2  # so many grains would span a photo
TAXON_ZOOMS, KNOWN_RATING = (1, 0.65, 1.5), 0.4
NEAR_ENOUGH = 1.5  # a photo keeps its sample's scale if its own is within this factor
CLEARLY_BETTER = 0.12  # in rating, and in the best score above the threshold
DETAILS_ACROSS = 5  # a grain is about this many of its details wide
SPECK_SHARE = 0.015  # of a photo's side: smaller boxes count for less
USUAL_GRAINS_ACROSS = 25  # an image with nothing to go by


def choose_scale(
    card: Card,
    locator: Locator | None,
    where: object,
    photos: Callable[[], list[np.ndarray]],
    um_per_px: float | None = None,
    grain_px: float | None = None,
    stated_um_per_px: float | None = None,
    scale_id: str | None = None,
    usual: ImageScale | None = None,
) -> ImageScale:
    """For images of one magnification, by the first of these that applies.

    `grain_px` and `um_per_px` are the user's. `stated_um_per_px` is from the images' metadata, and
    `scale_id` from the built set that they belong to. `photos` gives a few of them to estimate from.
    `usual` is the scale of the other photos of a sample, which these leave only for a clearly better one.
    """
    microns = um_per_px or stated_um_per_px
    if grain_px:
        factor, source = card.grain_px / grain_px, "the given grain size"
    elif microns and card.um_per_px:
        factor, source = microns / card.um_per_px, "the given pixel size" if um_per_px else "the metadata"
    elif scale_id == card.data.scale_id:
        factor, source = card.data.factor, "the training set"
    elif not locator:
        raise UserError("With no localiser the scale cannot be estimated. Give --grain-px or --um-per-px.")
    elif estimate := estimate_factor(locator, images := photos(), usual.factor if usual else None):
        factor, source = estimate, ESTIMATED
    elif microns:  # a blank control has no grain at any size, so any plausible size will do
        factor, source = card.grain_px * microns / USUAL_GRAIN_UM, f"grains of {USUAL_GRAIN_UM} µm, assumed"
    elif not locator.card.goes_by_taxa:  # it knows grains of all kinds, so the slide is blank
        factor = min(card.grain_px * USUAL_GRAINS_ACROSS / max(size_of(images[0])), 1)
        source = "an assumption, as no grain was found"
    else:
        raise UserError(
            f"The scale of {where} cannot be estimated: the model finds no grains at any size. Give "
            "--grain-px, the typical grain's width in pixels, or --um-per-px, or train for longer."
        )
    if not FACTORS[0] <= factor <= FACTORS[1]:
        raise UserError(
            f"{where}: going by {source}, grains would be {card.grain_px / factor:,.1f} px wide. "
            "Check --um-per-px or --grain-px."
        )
    return ImageScale(factor, microns, source, card.grain_px / factor)


def spread_sample[T](items: Sequence[T], count: int = PHOTOS) -> list[T]:
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, count).astype(int))]


def estimate_factor(locator: Locator, images: list[np.ndarray], usual: float | None = None) -> float | None:
    """The locator's pixels for each of the photos', or None if it finds no grains at any size."""
    photos = [Photo(pixels) for pixels in images]
    if locator.card.goes_by_taxa:
        return _fit_taxa(locator, photos)
    factor = _fit_any_grains(locator, photos, usual)
    return (
        _refine_by_taxa(locator, photos, factor)
        if factor and not usual and locator.card.names_taxa
        else factor
    )


def _refine_by_taxa(locator: Locator, photos: list[Photo], factor: float) -> float:
    """If the grains are of taxa that the locator knows, they are brought to the sizes that it learnt."""
    trials = (trial(locator, photos, factor * zoom, _tiles_each(photos) // 2)[0] for zoom in TAXON_ZOOMS)
    found = max(trials, key=lambda each: _mean_of_best(each.scores))
    return _factor_of_taxa(locator.card, found) if _mean_of_best(found.scores) >= KNOWN_RATING else factor


def _tiles_each(photos: list[Photo]) -> int:
    return max(TILES_PER_PHOTO, FEWEST_TILES // len(photos))


def _factor_of_taxa(stage: StageCard, found: Detections) -> float:
    sure = found[found.scores >= 0.6 * found.scores.max()]
    return float(np.median(np.take(stage.class_sizes_px, sure.classes) / box_sizes(sure.boxes)))


def keeps_scale(
    card: Card,
    locator: Locator | None,
    found: Detections,
    size: tuple[int, int],
    glance: np.ndarray,
    factor: float,
) -> bool:
    """Whether what the model `found` at `factor` in a photo of `size` shows that no other need be tried.

    `glance` is the photo at any resolution that gives a grain some ten pixels.
    """
    if not locator or locator.card.goes_by_taxa:  # their sizes tell the scale only in several photos together
        return True
    naming = card.classifier or locator.card
    is_grain = np.array([role != DEBRIS and name in naming.roles for name, role in card.roles.items()])
    found = found[is_grain[found.classes] & (edge_gaps(found.boxes, size) > EDGE_PX / factor)]
    rating, sure = _rated(locator, found, max(size))
    if rating <= locator.card.thresholds.grain + CLEARLY_BETTER:
        return False
    as_named = _factor_of_taxa(naming, sure) * card.grain_px / naming.grain_px
    if not (_is_near(_centring(locator, sure), factor) or _is_near(as_named, factor)):
        return False
    # These may be the pores and meshes of far larger grains.
    zoom = max(size) / max(size_of(glance))
    larger = trial(locator, [Photo(glance)], factor / DETAILS_ACROSS * zoom, 1)[0]
    is_larger = zoom * box_sizes(larger.boxes) > DETAILS_ACROSS / 2 * np.median(box_sizes(sure.boxes))
    return not (larger.objectness[is_larger] > locator.card.thresholds.grain + CLEARLY_BETTER).any()


def _rated(locator: Locator, found: Detections, longest: float) -> tuple[float, Detections]:
    """How well a scale does in photos whose longest side is this, and the grains that pass at it."""
    # Enlarged, every speck and every detail of a large grain looks a little like a grain.
    plausibility = np.clip(box_sizes(found.boxes) / (SPECK_SHARE * longest), 0, 1) ** 0.5
    sure = found[found.objectness >= locator.card.thresholds.grain]
    return _mean_of_best(found.objectness * plausibility), sure


def _centring(locator: Locator, found: Detections) -> float:
    sizes = np.quantile(
        box_sizes(found.boxes), (0.2, 0.8), weights=found.objectness**4, method="inverted_cdf"
    )
    return float(locator.card.grain_px / np.sqrt(sizes.prod()))


def _is_near(factor: float, other: float) -> bool:
    return 1 / NEAR_ENOUGH < factor / other < NEAR_ENOUGH


def _plain_grains(locator: Locator, photos: list[Photo]) -> tuple[float, Detections] | None:
    """On most slides a few tiles show sure grains, which stay sure and keep their size when seen at their
    own scale. The whole ladder is then spared.
    """
    longest, tiles = max(max(photo.size) for photo in photos), math.ceil(GLIMPSE_TILES / len(photos))
    least = locator.card.thresholds.grain + CLEARLY_BETTER
    for across in GLIMPSES:
        if (factor := across * locator.card.grain_px / longest) > COARSE_LADDER[0]:
            break
        few = spread_sample(photos, GLIMPSE_TILES + 1)
        rating, found = _rated(locator, trial(locator, few, factor, 1 if across < 10 else tiles)[0], longest)
        if rating > least:
            own = _centring(locator, found)
            again, found = _rated(locator, trial(locator, photos, own, tiles)[0], longest)
            # A finer glimpse could take the details of these for grains, so there is none.
            is_same = (
                found and np.median(found.objectness) > least and _is_near(_centring(locator, found), own)
            )
            return (max(rating, again), found) if is_same else None
    return None


def _fit_any_grains(locator: Locator, photos: list[Photo], usual: float | None) -> float | None:
    """The factor that centres the sizes of the grains, as they are found where the scores are highest."""
    tiles, threshold = TILES_PER_PHOTO if usual else _tiles_each(photos), locator.card.thresholds.grain
    longest = max(max(photo.size) for photo in photos)

    @cache
    def rated(factor: float, tiles: int = tiles) -> tuple[float, Detections]:
        return _rated(locator, trial(locator, photos, factor, tiles)[0], longest)

    if plain := _plain_grains(locator, photos):
        rating, found = plain
        factor = _centring(locator, found)
    else:
        ladder = [factor for factor in COARSE_LADDER if factor * longest >= locator.card.grain_px] or [1]
        rating, found = max(map(rated, ladder), key=lambda each: each[0] * bool(each[1]))
        if not found or (usual and _is_near(_centring(locator, found), usual)):
            return usual
        # A find or two may be debris, which is often the busiest thing on a slide.
        more = tiles * (WIDER_SEARCH if len(found) < RATED_BOXES / 2 else 1)
        factor = _centring(locator, rated(_centring(locator, found), more)[1] or found)
    if not usual:
        return factor
    if _is_near(factor, usual):
        return usual
    if rating > rated(usual)[0] + CLEARLY_BETTER and found.objectness.max() > threshold + CLEARLY_BETTER:
        return factor
    # Grains that show at both scales are better boxed at their own.
    boxes = np.array(spread_sample(list(found.boxes[np.argsort(found.objectness)])))
    at_both = all(_objectness_again(locator, photos, boxes, each) > threshold for each in (factor, usual))
    return factor if at_both else usual


def _objectness_again(locator: Locator, photos: list[Photo], boxes: np.ndarray, factor: float) -> float:
    """Of these grains of the first photo, in the mean, when they are seen at this scale."""
    views = look_around(locator, photos, np.zeros(len(boxes), int), boxes, factor)
    return float(np.mean([again.objectness[overlaps > 0.5].max(initial=0) for again, overlaps in views]))


def _fit_taxa(locator: Locator, photos: list[Photo]) -> float | None:
    """The network is tried at a ladder of scales. From the one where its scores are highest and steadiest,
    the factor is corrected until the grains found have the sizes that their classes had in training.
    """
    ratings: dict[float, float] = {}
    for factor in _ladder(locator, photos):
        ratings[factor] = _rating(locator, photos, factor)
        if ratings[factor] < max(ratings.values()) - 0.35:
            break
    factor = max(ratings, key=ratings.__getitem__)
    for _ in range(2):
        found = trial(locator, photos, factor)[0]
        # Dirt gets weak boxes at some size or other, and says nothing of the scale.
        if max(ratings.values()) < MIN_RATING or not any(found.objectness >= locator.card.thresholds.grain):
            return None
        factor = _factor_of_taxa(locator.card, found)
    return factor


def _ladder(locator: Locator, photos: list[Photo]) -> Iterator[float]:
    """From the scale at which a photo is about three grains wide, upwards."""
    factor = 3 * locator.card.grain_px / max(max(photo.size) for photo in photos)
    while True:
        yield factor
        factor *= TRIAL_STEP
        if factor > LARGEST_FACTOR:
            return


def _rating(locator: Locator, photos: list[Photo], factor: float) -> float:
    """The mean of the best detections' merit.

    A true grain keeps its outline when the view zooms in and out. A false box, drawn around a clump
    or a detail at the wrong scale, keeps the size that the network expects.
    """
    found, owners = trial(locator, photos, factor)
    best = np.argsort(-found.scores, kind="stable")[:RATED_BOXES]
    merits = found.scores[best]
    for zoom in 1 / CHECK_ZOOM, CHECK_ZOOM:
        views = look_around(locator, photos, owners[best], found.boxes[best], factor * zoom)
        for row, (again, overlaps) in enumerate(views):
            steadiness = np.clip((overlaps - 0.6) / 0.25, 0, 1)
            merits[row] += (again.scores * steadiness).max(initial=0)
    return _mean_of_best(merits / 3)


def _mean_of_best(scores: np.ndarray) -> float:
    """Weighted towards the very best, so that a few grains are enough."""
    ranked = np.sort(np.append(scores, np.zeros(RATED_BOXES)))[::-1][:RATED_BOXES]
    return float(np.average(ranked, weights=1 / np.arange(1, RATED_BOXES + 1)))
