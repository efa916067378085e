"""The cache of cut-outs: one file for each source image, named by its content."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import orjson
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pollensynth import images
from pollensynth.grains.cutting import Cut
from pollensynth.storage import cache_dir, file_digest, text_digest, write_atomically

UNITY = 128  # an effect of 1, as a byte
_FULL_COLOUR_JPEG = (
    *(cv2.IMWRITE_JPEG_QUALITY, 97),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


@dataclass(frozen=True, slots=True)
class StoredCut:
    """Where a cut-out's pixels are."""

    file: str
    index: int

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The effect as uint8 (height, width, 3) with UNITY for 1, and the mask."""
        with safe_open(self.file, "numpy") as stored:
            effect, mask = (
                np.asarray(cv2.imdecode(stored.get_tensor(f"{part}{self.index}"), cv2.IMREAD_UNCHANGED))
                for part in ("effect", "mask")
            )
        return effect, mask


@cache
def _code_digest() -> str:
    """Entries made by other cutting code are never reused."""
    return text_digest(
        *map(file_digest, [Path(images.__file__), *sorted(Path(__file__).parent.glob("*.py"))])
    )


def entry_path(*inputs: object) -> Path:
    key = text_digest(_code_digest(), *inputs)
    return cache_dir() / "cutouts" / key[:2] / f"{key}.safetensors"


def read_facts(entry: Path) -> dict[str, Any] | None:
    """What `write_entry` was given, or None if the entry is missing or damaged."""
    try:
        with safe_open(entry, "numpy") as stored:
            return orjson.loads(stored.metadata()["facts"])
    except (FileNotFoundError, SafetensorError):
        return None


def write_entry(entry: Path, cuts: list[Cut], facts: dict[str, Any]) -> None:
    arrays = {}
    for index, cut in enumerate(cuts):
        effect = cv2.convertScaleAbs(cut.effect, alpha=UNITY)
        arrays[f"effect{index}"] = cv2.imencode(".jpg", effect, _FULL_COLOUR_JPEG)[1]
        arrays[f"mask{index}"] = cv2.imencode(".png", cut.mask)[1]
    write_atomically(entry, save(arrays, {"facts": orjson.dumps(facts).decode()}))
