"""The cache of cut-outs: one file for each source image, named by its content."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pollensynth.cache import mark_used
from pollensynth.digests import source_digest, text_digest
from pollensynth.grains.cutting import CutFacts
from pollensynth.grains.optics import UNITY
from pollensynth.grains.patches import PatchFacts
from pollensynth.recipe import Light
from pollensynth.storage import cache_dir, write_atomically

_FULL_COLOUR_JPEG = (
    *(cv2.IMWRITE_JPEG_QUALITY, 97),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


@dataclass(frozen=True)
class BackgroundTraits:
    light: Light
    slide: tuple[int, int, int]  # its usual colour
    grain_px: float  # of the grains that are erased from it


@dataclass(frozen=True)
class Extraction:
    """What one source image gave, apart from pixels. Its cuts, debris and patches are numbered in turn."""

    cuts: list[CutFacts] = field(default_factory=list)
    debris: list[CutFacts] = field(default_factory=list)
    patches: list[PatchFacts] = field(default_factory=list)
    surroundings: list[float] = field(default_factory=list)  # how much shows around each boxed grain
    unboxed: int = 0  # things that look like its boxed grains
    background: BackgroundTraits | None = None
    unreadable: str | None = None  # the reason


_EXTRACTION = TypeAdapter(Extraction)


@dataclass(frozen=True, slots=True)
class StoredCut:
    """Where a cut-out's pixels are."""

    file: str
    index: int

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The transmittance as uint8 (height, width, 3) with UNITY for 1, and the mask."""
        transmittance, mask = _read_images(self.file, f"transmittance{self.index}", f"mask{self.index}")
        return transmittance, mask & 1


def cache_file_for(*inputs: object) -> Path:
    """Files made by other cutting code are never reused."""
    key = text_digest(source_digest("images.py", "grains/*.py"), *inputs)
    return cache_dir() / "cutouts" / key[:2] / f"{key}.safetensors"


def read_extraction(cache_file: Path) -> Extraction | None:
    """None if the file is missing or damaged."""
    mark_used(cache_file)
    try:
        with safe_open(cache_file, "numpy") as stored:
            return _EXTRACTION.validate_json(stored.metadata()["extraction"])
    except (FileNotFoundError, SafetensorError):
        return None


def read_holes(cache_file: str) -> np.ndarray:
    """A reduced mask of what must be erased from a background."""
    return _read_images(cache_file, "holes")[0]


def _read_images(cache_file: str, *names: str) -> list[np.ndarray]:
    with safe_open(cache_file, "numpy") as stored:
        return [np.asarray(cv2.imdecode(stored.get_tensor(name), cv2.IMREAD_UNCHANGED)) for name in names]


def write_extraction(
    cache_file: Path,
    extraction: Extraction,
    pixels: Iterable[tuple[np.ndarray, np.ndarray]] = (),
    holes: np.ndarray | None = None,
) -> Extraction:
    """`pixels` are the transmittance and the mask of each cut, piece of debris and patch."""
    arrays = {} if holes is None else {"holes": cv2.imencode(".png", holes)[1]}
    for index, (transmittance, mask) in enumerate(pixels):
        as_bytes = cv2.convertScaleAbs(transmittance, alpha=UNITY)
        arrays[f"transmittance{index}"] = cv2.imencode(".jpg", as_bytes, _FULL_COLOUR_JPEG)[1]
        arrays[f"mask{index}"] = cv2.imencode(".png", mask, (cv2.IMWRITE_PNG_BILEVEL, 1))[1]
    write_atomically(cache_file, save(arrays, {"extraction": _EXTRACTION.dump_json(extraction).decode()}))
    return extraction
