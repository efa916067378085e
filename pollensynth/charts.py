"""Figures, drawn without pyplot's global state, and the fonts and colours of pictures."""

import colorsys
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
from PIL import ImageFont

from pollensynth.storage import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Labels are users' text, so a dollar sign in one must not start a formula.
_STYLE: dict[Any, object] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """A figure of that many inches, saved as a PNG when the block ends."""
    from matplotlib.figure import Figure  # slow to import, and most commands draw none

    with matplotlib.rc_context(_STYLE):
        drawing = Figure((width, height), dpi=110, layout="constrained")
        yield drawing
        drawing.savefig(content := io.BytesIO(), format="png")
    write_atomically(path, content.getvalue())


@cache
def font_of(name: str, size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font has no accents."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), size)


def class_colour(index: int) -> tuple[int, int, int]:
    """Steps of the golden angle keep any few classes apart."""
    red, green, blue = (
        round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + index * 0.382) % 1, 1, 0.75)
    )
    return red, green, blue
