"""The one image reader and writer. Pixels are upright RGB uint8 of shape (height, width, 3)."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import tifffile
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from pollensynth.errors import UnreadableImage, UserError

JPEG_QUALITY = 95
HOT_SPOT_PX = 4
LARGE_PIXELS = 1_000_000
# By EXIF orientation: whether to swap the axes, then mirror left to right, then top to bottom.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
Turn = tuple[bool, bool, bool]

# Pillow warns at half of the size that it refuses. Stitched photos are that large.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# libheif turns the pixels as the container says, and the plugin resets the EXIF tag that repeats it.
register_heif_opener()


@contextmanager
def _opened(path: Path, page: int = 0) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles a sideways one.
        with (
            path.open("rb") as file,
            Image.open(file, formats=("JPEG", "PNG", "TIFF", "BMP", "WEBP", "HEIF")) as image,
        ):
            if page:  # a HEIF file opens at its primary image, which need not be its first
                image.seek(page)
            yield image
    except UnidentifiedImageError:
        raise UnreadableImage(path, "not an image") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) / 1e6
        raise UnreadableImage(path, f"larger than {limit:.0f} megapixels, the most for a photo") from None
    except (OSError, EOFError, ValueError, SyntaxError, RuntimeError, cv2.error) as error:
        raise UnreadableImage(path, f"unreadable ({getattr(error, 'strerror', None) or error})") from None


def _turn(image: Image.Image) -> Turn:
    # PNG's own getexif decodes the whole image.
    return _TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1), (False, False, False))


def _turn_left_to_do(image: Image.Image) -> Turn:
    """Pillow and OpenCV both turn a TIFF by themselves."""
    return (False, False, False) if image.format == "TIFF" else _turn(image)


def _turned(pixels: np.ndarray, turn: Turn) -> np.ndarray:
    swap, mirror_x, mirror_y = turn
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return np.ascontiguousarray(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


def image_turn(path: Path) -> Turn:
    """What makes the stored pixels upright: swap the axes, mirror left to right, mirror top to bottom."""
    with _opened(path) as image:
        return _turn(image)


def image_size(path: Path) -> tuple[int, int]:
    """Upright (width, height), from the header alone."""
    with _opened(path) as image:
        return image.size[::-1] if _turn_left_to_do(image)[0] else image.size


def read_rgb(
    path: Path, size: tuple[int, int] | None = None, page: int = 0, white: float | None = None
) -> np.ndarray:
    """Decode an image. With `size`, (width, height), resize it too, which is quicker for a large JPEG.

    `white` is the value that becomes 255 in an image of more than 8 bits. By default it is its `white_level`.
    """
    with _opened(path, page) as image:
        turn = _turn_left_to_do(image)
        if size:
            image.draft(None, size[::-1] if turn[0] else size)
        deep = _deep_values(image, path)
        pixels = _turned(_decode(image) if deep is None else to_8_bits(deep, white), turn)
    return resize(pixels, size) if size else pixels


def as_rgb(image: np.ndarray | Image.Image) -> np.ndarray:
    """A caller's array or Pillow image, as `read_rgb` would give the same picture from a file."""
    if isinstance(image, Image.Image):
        upright = ImageOps.exif_transpose(image)
        return to_8_bits(np.asarray(upright)) if upright.mode.startswith(("I", "F")) else _decode(upright)
    values = image[..., 0] if image.ndim == 3 and image.shape[2] == 1 else image
    if (
        values.shape[2:] not in ((), (3,), (4,))
        or values.ndim < 2
        or not values.size
        or values.dtype.kind not in "uif"
    ):
        raise UserError(
            "`image` must hold numbers in the shape (height, width, 3) or (height, width). "
            f"It has {image.dtype} in the shape {image.shape}."
        )
    if values.dtype == np.uint8:
        return _decode(Image.fromarray(values))
    return to_8_bits(values if values.ndim == 2 else values[..., :3])


def read_deep(path: Path, page: int = 0) -> np.ndarray | None:
    """The stored values of an image of more than 8 bits. Any other is not decoded."""
    with _opened(path, page) as image:
        return _deep_values(image, path)


def _deep_values(image: Image.Image, path: Path) -> np.ndarray | None:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    return _deep_colour(image, path) if image.mode in ("RGB", "RGBA") and _is_deep(image) else None


def _decode(image: Image.Image) -> np.ndarray:
    if not image.has_transparency_data:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    rgba = np.array(image.convert("RGBA"))
    if (mask := _mask_in(rgba[..., 3])) is not None and not np.ptp(rgba[rgba[..., 3] == 0], axis=0).any():
        rgba[~mask] = 255  # editors blank what they hide, mostly with black, which would pass for dark field
    return rgba[..., :3]


def _is_deep(image: Image.Image) -> bool:
    if image.format == "TIFF":
        return np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8
    return image.format == "PNG" and ";16" in str(getattr(image, "tile", ""))


def _deep_colour(image: Image.Image, path: Path) -> np.ndarray:
    """Pillow keeps only the high byte, which leaves 12-bit colour all but black."""
    if image.format == "TIFF" and image.getexif().get(ExifTags.Base.PlanarConfiguration) == 2:
        return _turned(
            np.moveaxis(tifffile.imread(path, key=image.tell())[:3], 0, 2), _turn(image)
        )  # OpenCV mixes planes
    content, page = np.frombuffer(path.read_bytes(), np.uint8), image.tell()
    decoded, pages = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, range=(page, page + 1))
    if not decoded:
        raise ValueError("damaged 16-bit data")
    return pages[0][..., 2::-1]


def white_level(values: np.ndarray) -> float:
    """Cameras put 10, 12 or 14 bits in a 16-bit file. White is the top of the least range that fits.

    Hot pixels and columns, and the blots that demosaicing makes of them, need not fit.
    """
    top = float(cv2.erode(_finite(values), np.ones((HOT_SPOT_PX + 1,) * 2, np.uint8)).max())
    if values.dtype.kind == "f" and top < 2:
        return 1
    return next((2**bits - 1 for bits in range(8, 17) if top < 2**bits), top)


def to_8_bits(values: np.ndarray, white: float | None = None) -> np.ndarray:
    """Grey or RGB values of any depth, as pixels."""
    pixels = np.rint(_finite(values) * (255 / (white or white_level(values)))).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels


def _finite(values: np.ndarray) -> np.ndarray:
    floats = values.astype(np.float32)
    return np.nan_to_num(floats, posinf=0, neginf=0) if values.dtype.kind == "f" else floats


def read_mask(path: Path, page: int = 0) -> np.ndarray | None:
    """The alpha channel as a bool array, if it outlines something. Most alpha channels do not."""
    with _opened(path, page) as image:
        if not image.has_transparency_data:
            return None
        turn = _turn_left_to_do(image)
        return _mask_in(_turned(np.asarray(image.convert("RGBA").getchannel("A")), turn))


def _mask_in(alpha: np.ndarray) -> np.ndarray | None:
    opaque = alpha > 127
    inner = opaque[3:-3, 3:-3]
    return opaque if inner.size and 0.02 < inner.mean() < 0.98 and alpha.min() == 0 else None


def scaled_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def size_of(pixels: np.ndarray) -> tuple[int, int]:
    """(width, height)."""
    return pixels.shape[1], pixels.shape[0]


def square_around(pixels: np.ndarray, box_xyxy: Iterable[float], growth: float) -> np.ndarray:
    """Its side is `growth` times the box's longer one. Past the image's edge, the last pixels repeat."""
    x0, y0, x1, y1 = box_xyxy
    side = max(2, round(growth * max(x1 - x0, y1 - y0)))
    return cv2.getRectSubPix(pixels, (side, side), ((x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2))


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height) without aliasing."""
    if size == size_of(pixels):
        return pixels
    shrinking = size[0] < pixels.shape[1]
    if shrinking and pixels.shape[0] * pixels.shape[1] > LARGE_PIXELS:
        # Averaging is quick only by halves, and interpolating the rest aliases little.
        if pixels.shape[1] // 2 >= size[0] and pixels.shape[0] // 2 >= size[1]:
            return resize(cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), size)
        shrinking = False
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def fit(pixels: np.ndarray, longer_side: int, enlarge: bool = False) -> np.ndarray:
    scale = longer_side / max(pixels.shape[:2])
    return resize(pixels, scaled_size(size_of(pixels), scale)) if enlarge or scale < 1 else pixels


def encode_jpeg(pixels: np.ndarray, quality: int = JPEG_QUALITY) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def decode_jpeg(content: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB))
