"""Notes on boxed photos that may not be what a build takes them for."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pollensynth.boxes import box_sizes
from pollensynth.grains.extraction import Extracted
from pollensynth.grains.model_labels import OTHER_MAGNIFICATION
from pollensynth.recipe import SourceSpec
from pollensynth.sources.source import SourceImage

MOST_UNBOXED = 0.25  # as a share of a source's boxes
FEWEST_TO_COMPARE = 5  # grains of one class in a photo


def doubts_about(source: SourceSpec, extracted: list[Extracted]) -> Iterator[str]:
    own = [
        (task.image, extraction)
        for task, extraction in extracted
        if task.image.source == source.name and task.image.kind == "photo" and not extraction.unreadable
    ]
    photos = [image for image, _ in own]
    if not source.partly_marked:
        boxed = sum(len(image.grains) for image in photos)
        unboxed = sum(extraction.unboxed for image, extraction in own if image.joins_set)
        if unboxed > MOST_UNBOXED * boxed + 2:
            yield (
                f"{source.name}: beside its {boxed:,} boxes, {unboxed:,} things look like grains and have "
                "none. If they are grains, add `partly_marked: true`, or they will be learnt as background."
            )
        if boxed and (empty := [image for image in photos if not image.regions]):
            yield (
                f"{source.name}: {len(empty):,} of its {len(photos):,} photos have no box, such as "
                f"{empty[0].path.name}, and are taken to be free of grains. If they are not annotated yet, "
                "take them out of the annotations, or add `partly_marked: true`."
            )
    if pair := _unlike_in_size(photos):
        label, small, large = pair
        yield (
            f"{source.name}: {label} is over {OTHER_MAGNIFICATION} times as large in {large} as in {small}. "
            "If their magnifications differ, give each magnification a source of its own."
        )


def _unlike_in_size(photos: list[SourceImage]) -> tuple[str, str, str] | None:
    """A class, and the names of the photos in which it is smallest and largest."""
    by_class = defaultdict(list)
    for photo in photos:
        labels, sizes = np.array([grain.label for grain in photo.grains]), box_sizes(photo.grain_boxes)
        for label in set(labels.tolist()):
            if len(own := sizes[labels == label]) >= FEWEST_TO_COMPARE:
                by_class[label].append((float(np.median(own)), photo.path.name))
    for label, medians in sorted(by_class.items()):
        (least, small), (most, large) = min(medians), max(medians)
        if most > OTHER_MAGNIFICATION * least:
            return label, small, large
    return None
