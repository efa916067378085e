"""Figures, drawn without pyplot's global state."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from pollensynth.storage import write_atomically

# Labels are users' text, so a dollar sign in one must not start a formula.
_STYLE: dict[Any, object] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure of that many inches, saved as a PNG when the block ends."""
    with matplotlib.rc_context(_STYLE):
        drawing = Figure((width, height), dpi=110, layout="constrained")
        yield drawing
        drawing.savefig(content := io.BytesIO(), format="png")
    write_atomically(path, content.getvalue())
