"""The µm per pixel that a file states."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from struct import error as StructError
from xml.etree.ElementTree import fromstring

import tifffile

ESTIMATED = "an estimate"  # as the source of a scale
# Outside this range a stated resolution is a printer's or a placeholder: 2,400 dpi is 10.6 µm a pixel.
MICROSCOPE_UM_PER_PX = (0.01, 5)
_MICRONS = {
    "nm": 1e-3,
    "µm": 1,
    "μm": 1,
    "um": 1,
    "micron": 1,
    "microns": 1,
    "\\u00B5m": 1,
    "mm": 1e3,
    "cm": 1e4,
}
_TIFF_UNITS: dict[int, float] = {tifffile.RESUNIT.INCH: 25_400, tifffile.RESUNIT.CENTIMETER: 1e4}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a fault that matters gets a message of ours


@dataclass(frozen=True)
class ImageScale:
    factor: float  # the model's pixels for each of the image's
    um_per_px: float | None
    source: str
    grain_px: float  # the typical grain's width that this stands for, in the image's pixels


def stated_um_per_px(photo: Path) -> float | None:
    """Among photos, only a TIFF states one."""
    with (
        suppress(OSError, LookupError, SyntaxError, ValueError, StructError),
        tifffile.TiffFile(photo) as tiff,
    ):
        return tiff_um_per_px(tiff)[0]
    return None


def tiff_um_per_px(tiff: tifffile.TiffFile) -> list[float | None]:
    """One for each image that an OME-TIFF describes, and else one for the whole file."""
    if tiff.ome_metadata and (images := fromstring(tiff.ome_metadata).findall(".//{*}Pixels")):
        sizes = (
            float(each.get("PhysicalSizeX", 0)) * _MICRONS.get(each.get("PhysicalSizeXUnit", "µm"), 0)
            for each in images
        )
        return [None if size == 1 else plausible(size) for size in sizes]  # converters write 1 for unknown
    page = tiff.pages.first
    unit = _MICRONS.get((tiff.imagej_metadata or {}).get("unit", "")) or _TIFF_UNITS.get(
        page.resolutionunit, 0
    )
    pixels_per_unit, divisor = page.tags.valueof("XResolution", (0, 1))
    return [plausible(unit * divisor / pixels_per_unit) if pixels_per_unit else None]


def plausible(um_per_px: float) -> float | None:
    low, high = MICROSCOPE_UM_PER_PX
    return um_per_px if low <= um_per_px <= high else None
