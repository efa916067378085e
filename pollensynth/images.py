"""The one image reader and writer. Pixels are upright RGB uint8 of shape (height, width, 3)."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from pollensynth.errors import UnreadableImage

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"})
JPEG_QUALITY = 95


def list_images(folder: Path) -> list[Path]:
    """Every image below `folder`, in a fixed order, without hidden files and archivers' litter."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith(".") or part == "__MACOSX" for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except UnidentifiedImageError:
        raise UnreadableImage(path, "not an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableImage(path, f"unreadable ({getattr(error, 'strerror', None) or error})") from None


def image_size(path: Path) -> tuple[int, int]:
    """Upright (width, height), from the header alone."""
    with _opened(path) as image:
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if sideways else image.size


def read_rgb(path: Path, size: tuple[int, int] | None = None) -> np.ndarray:
    """Decode an image. With `size`, (width, height), resize it too, which is quicker for a large JPEG."""
    with _opened(path) as image:
        if size:
            sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            image.draft(None, size[::-1] if sideways else size)
        ImageOps.exif_transpose(image, in_place=True)
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return resize(pixels, size) if size else pixels


def read_mask(path: Path) -> np.ndarray | None:
    """The alpha channel as a bool array, if it outlines something. Most alpha channels do not."""
    with _opened(path) as image:
        if not image.has_transparency_data:
            return None
        opaque = np.asarray(ImageOps.exif_transpose(image).convert("RGBA").getchannel("A")) > 127
    inner = opaque[3:-3, 3:-3]
    return opaque if inner.size and 0.02 < inner.mean() < 0.98 else None


def scaled_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def size_of(pixels: np.ndarray) -> tuple[int, int]:
    """(width, height)."""
    return pixels.shape[1], pixels.shape[0]


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height) without aliasing."""
    if size == size_of(pixels):
        return pixels
    shrinking = size[0] < pixels.shape[1]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def encode_jpeg(pixels: np.ndarray) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
