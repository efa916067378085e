"""Groups: the sets of files that must stay on one side of the split."""

from collections import defaultdict

from scipy.cluster.hierarchy import DisjointSet

from pollensynth.sources.source import SourceImage


def find_groups(images: list[SourceImage]) -> dict[str, str]:
    """The group of each origin. A group is named after the first of its origins."""
    sets = DisjointSet(image.origin for image in images)
    sharing = defaultdict(list)
    for image in images:
        for key in (image.digest, *image.group_keys):
            sharing[key].append(image.origin)
    for first, *others in sharing.values():
        for other in others:
            sets.merge(first, other)
    return {origin: name for members in sets.subsets() for name in [min(members)] for origin in members}


def distinct_images(images: list[SourceImage]) -> list[SourceImage]:
    """Without the later copies of a file, where they would be put to the same use."""
    first: dict[tuple[object, ...], SourceImage] = {}
    for image in images:
        use = (
            image.kind,
            image.label,
            image.regions and image.grain_boxes.tobytes(),
            image.roles,
            image.split,
        )
        first.setdefault((image.digest, *use), image)
    return list(first.values())
