"""From a folder in a given format to a list of its images, labelled as the source wrote them."""

from dataclasses import dataclass, field
from pathlib import Path

from pollensynth.errors import Skipped, UserError
from pollensynth.formats.annotations import Region
from pollensynth.formats.coco import read_coco
from pollensynth.formats.table import read_tables
from pollensynth.images import list_images
from pollensynth.sources.catalogue import Part
from pollensynth.sources.source import Kind


@dataclass(frozen=True, slots=True)
class Listed:
    """An image that has not been opened yet."""

    path: Path
    kind: Kind
    label: str | None = None
    regions: tuple[Region, ...] = ()
    split: str | None = None

    @property
    def labels(self) -> set[str]:
        return {self.label} if self.label else {region.label for region in self.regions if not region.crowd}


@dataclass
class Listing:
    images: list[Listed] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)  # each origin is a path on this machine


def list_parts(root: Path, parts: tuple[Part, ...]) -> Listing:
    listing = Listing()
    for part in parts:
        folder = root / (part.folder or "")
        if not folder.exists():
            continue
        if part.format == "folders":
            listing.images += [Listed(path, "crop", path.parent.name) for path in list_images(folder)]
        elif part.format == "backgrounds":
            listing.images += [Listed(path, "photo") for path in list_images(folder)]
        else:
            for image in (read_coco(folder) if part.format == "coco" else read_tables(folder)).images:
                if image.regions is None:
                    listing.skipped.append(Skipped(str(image.path), "not annotated"))
                else:
                    listing.images.append(Listed(image.path, "photo", None, image.regions, image.split))
    if not listing.images:
        raise UserError(f"{root}: no images found. Check the source's `path` and `format`.")
    return listing
