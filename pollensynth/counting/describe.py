"""What a file's header says: whether it is a photo, a z-stack or a slide, and at what scale."""

import logging
import math
import struct
from pathlib import Path
from xml.etree.ElementTree import fromstring

import tifffile

from pollensynth.counting.frames import Frame, open_slide
from pollensynth.errors import UnreadableImage
from pollensynth.images import image_size

SLIDE_SUFFIXES = frozenset({".svs", ".ndpi", ".mrxs", ".scn", ".bif"})
LARGEST_PHOTO_PIXELS = 80_000_000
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
_TIFF_STARTS = (b"II", b"MM")

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a fault that matters gets a message of ours


def describe(path: Path, named: bool) -> Frame:
    """`named` is whether the user gave this very file, and not its folder."""
    if path.suffix.lower() in SLIDE_SUFFIXES:
        return _slide(path)
    try:
        with path.open("rb") as file:
            if file.read(2) in _TIFF_STARTS:
                return _tiff(path, named)
    except (OSError, LookupError, SyntaxError, ValueError, struct.error) as error:
        raise UnreadableImage(path, f"unreadable ({getattr(error, 'strerror', None) or error})") from None
    return Frame(path.name, ((path, 0),), image_size(path), None)


def _slide(path: Path, um_per_px: float | None = None) -> Frame:
    with open_slide(path) as reader:
        stated = um_per_px or _plausible(float(reader.slide.properties.get("openslide.mpp-x", 0)))
        return Frame(path.name, ((path, 0),), reader.size, stated, is_slide=True)


def _tiff(path: Path, named: bool) -> Frame:
    with tifffile.TiffFile(path) as tiff:
        first, um_per_px = tiff.pages.first, _plausible(_tiff_scale(tiff))
        # Thumbnails and the levels of a pyramid are smaller than the first page.
        pages = [number for number, page in enumerate(tiff.pages) if page.shape == first.shape]
        if len(pages) > 1 and (other := set(tiff.series[0].axes) & set("CT")):
            kind = "channels" if "C" in other else "times"
            raise UnreadableImage(path, f"its pages are {kind}, and only RGB or grey focal planes are read")
        large = math.prod((first.imagewidth, first.imagelength)) > LARGEST_PHOTO_PIXELS
        pyramid = first.subifds or any(page.is_tiled for page in tiff.pages[1:])  # type: ignore[union-attr]
    if first.is_tiled and len(pages) == 1 and (named or large or pyramid):
        return _slide(path, um_per_px)
    if large:
        limit = f"over {LARGEST_PHOTO_PIXELS // 10**6} megapixels"
        raise UnreadableImage(path, f"{limit}, and only a tiled TIFF of one plane is read at that size")
    return Frame(path.name, tuple((path, page) for page in pages), image_size(path), um_per_px)


def _tiff_scale(tiff: tifffile.TiffFile) -> float:
    """0 if it states none."""
    page = tiff.pages.first
    if tiff.ome_metadata and (pixels := fromstring(tiff.ome_metadata).find(".//{*}Pixels")) is not None:
        size = float(pixels.get("PhysicalSizeX", 0)) * _MICRONS.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
        return 0 if size == 1 else size  # converters write 1 when they do not know
    unit = _MICRONS.get((tiff.imagej_metadata or {}).get("unit", "")) or _TIFF_UNITS.get(
        page.resolutionunit, 0
    )
    pixels_per_unit, divisor = page.tags.valueof("XResolution", (0, 1))
    return unit * divisor / pixels_per_unit if pixels_per_unit else 0


def _plausible(um_per_px: float) -> float | None:
    low, high = MICROSCOPE_UM_PER_PX
    return um_per_px if low <= um_per_px <= high else None
