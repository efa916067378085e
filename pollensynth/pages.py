"""Self-contained HTML pages, in which users' text stays text."""

from base64 import b64encode
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pollensynth.images import encode_jpeg
from pollensynth.storage import write_atomically


def write_page(path: Path, template: Path, /, **values: object) -> None:
    environment = Environment(
        loader=FileSystemLoader(template.parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_uri": _data_uri, "number": "{:,.0f}".format}
    page = environment.get_template(template.name).render(**values)
    write_atomically(path, page.encode(errors="replace"))  # a file name need not be valid Unicode


def _data_uri(picture: np.ndarray | bytes) -> str:
    """`picture` is pixels, or a JPEG file's content."""
    content = picture if isinstance(picture, bytes) else encode_jpeg(picture)
    return f"data:image/jpeg;base64,{b64encode(content).decode()}"
