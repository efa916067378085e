"""An image of the built set, be it a scene or a tile of a photo."""

from dataclasses import dataclass

from pollensynth.formats.annotations import Region
from pollensynth.recipe import Split


@dataclass(frozen=True, slots=True)
class Instance:
    region: Region
    area: float
    origin: str
    group: str
    outline: str = "[]"  # COCO polygons as JSON, which is far smaller than lists


@dataclass(frozen=True, slots=True)
class Picture:
    file_name: str
    split: Split
    size: tuple[int, int]
    synthetic: bool
    source: str
    origin: str  # the photo that it shows, or takes its background from
    instances: list[Instance]
    debris: tuple[Region, ...] = ()  # the pasted pieces that have no class
