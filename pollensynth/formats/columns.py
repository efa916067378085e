"""What the columns of a table of boxes mean: by their headings, or else by their content."""

import re
from collections.abc import Sequence

from pollensynth.formats.parsing import is_image_name

Columns = dict[str, int]  # the position of each meaning

# Headings in lower case, without punctuation. Where a table has two for one meaning, the earlier counts.
_HEADINGS = {
    "file": "filename file imagename imagepath imagefile filepath image img path photo imageid imagejlabel",
    "label": "classname labelname class label taxon species genus categoryname category type name classid",
    "x": "xmin x1 minx left xleft bboxx x",
    "y": "ymin y1 miny top ytop bboxy y",
    "x2": "xmax x2 maxx right",
    "y2": "ymax y2 maxy bottom",
    "x3": "x3",  # a rotated box has four corners
    "y3": "y3",
    "x4": "x4",
    "y4": "y4",
    "cx": "cx xc xcenter xcentre centerx centrex centroidx xcentroid",
    "cy": "cy yc ycenter ycentre centery centrey centroidy ycentroid",
    "w": "bboxwidth boxwidth bboxw w width",
    "h": "bboxheight boxheight bboxh h height",
    "image_width": "imagewidth imgwidth resolutionx",
    "image_height": "imageheight imgheight resolutiony",
    "folder": "countedsample",
    "guess": "bestguess",  # in a count's grains.csv
    "verified": "verified",
}
_BOXES = ({"x", "y", "x2", "y2"}, {"x", "y", "w", "h"}, {"cx", "cy", "w", "h"})
_IMAGEJ_MEASURES = {"Mean", "StdDev", "XM", "Perim.", "BX", "Major", "Circ.", "Feret", "IntDen", "RawIntDen"}
HEADER_ADVICE = "Put a header row first, such as `file,xmin,ymin,xmax,ymax,label` or `file,x,y,w,h,label`"


def columns_by_heading(row: Sequence[str]) -> Columns | None:
    """None unless `row` is a header that names an image, a label and a box."""
    headings = _headings(row)
    columns = {}
    for meaning, names in _HEADINGS.items():
        if name := next((name for name in names.split() if name in headings), None):
            columns[meaning] = headings.index(name)
    complete = {"file", "label"} <= columns.keys() and any(box <= columns.keys() for box in _BOXES)
    return columns if complete else None


def columns_of_points(header: Sequence[str], row: Sequence[str]) -> Columns | None:
    """None unless `header` names a position in pixels and no size. `row` tells a title from a class."""
    headings = [{"axis0": "y", "axis1": "x"}.get(name, name) for name in _plain(header)]  # napari's
    if names_a_size(header) or "axis2" in headings:
        return None
    names = {
        "x": ["x", *_HEADINGS["cx"].split(), "xm"],
        "y": ["y", *_HEADINGS["cy"].split(), "ym"],
        "file": _HEADINGS["file"].split(),
        "label": [*_HEADINGS["label"].split(), "counter"],
    }
    found = {key: [headings.index(name) for name in own if name in headings] for key, own in names.items()}
    titles = [at for at in found["label"] if at < len(row) and is_image_name(image_title(row[at]))]
    found |= {"file": found["file"] + titles, "label": [at for at in found["label"] if at not in titles]}
    return {key: places[0] for key, places in found.items() if places} if found["x"] and found["y"] else None


def image_title(cell: str) -> str:
    """ImageJ's Label is photo.jpg:selection."""
    return re.sub(r"(?<=\w\w):[^\\/]*$", "", cell)


def names_a_size(header: Sequence[str]) -> bool:
    return any(re.match(r"(?i)(b?box.?)?(w|width|x.?(max|2)|right)(\b|_)", cell) for cell in header)


def _headings(row: Sequence[str]) -> list[str]:
    """In plain form, and renamed where the program that wrote the table means something else by them."""
    headings = _plain(row)
    present, renamed = set(headings), {}
    if {"x0", "x1"} <= present:  # corners that are counted from 0
        renamed = {f"{axis}{corner}": f"{axis}{corner + 1}" for axis in "xy" for corner in range(4)}
    elif is_imagej_header(row):
        renamed = {"bx": "left", "by": "top", "x": "cx", "y": "cy", "xm": "centroidx", "ym": "centroidy"}
        renamed |= {"label": "imagejlabel"} if _has_other_label(present) else {}
    elif _has_counts_sizes(row) and {"best_guess", "size_px"} & set(map(_snake_case, row)):  # grains.csv
        renamed = {"x": "cx", "y": "cy", "sample": "countedsample"}
    return [renamed.get(name, name) for name in headings]


def _has_counts_sizes(row: Sequence[str]) -> bool:
    return {"width_px", "height_px"} <= set(map(_snake_case, row))


def _snake_case(cell: str) -> str:
    return "_".join(cell.lower().split())


def _plain(row: Sequence[str]) -> list[str]:
    return [re.sub(r"[(\[]\s*(px|pixels?)\s*[)\]]|[_ ]px$|[\W_]", "", cell.lower()) for cell in row]


def _has_other_label(headings: set[str]) -> bool:
    """ImageJ's own Label is the image's title, unless it is all that could be the class."""
    return bool(headings & (set(_HEADINGS["label"].split()) - {"label"}))


def is_imagej_header(row: Sequence[str]) -> bool:
    """Its results have measures of their own, or start with a column of row numbers that has no heading."""
    measured = bool(_IMAGEJ_MEASURES & set(row)) or ("Area" in row and not row[0])
    return {"bx", "by"} <= set(_plain(row)) or (measured and bool({"X", "XM"} & set(row)))


def is_imagej_summary(header: Sequence[str], row: Sequence[str]) -> bool:
    """Results > Summarize adds rows of statistics, and names them in the column Label."""
    if dict(zip(header, row, strict=False)).get("Label") not in ("Mean", "SD", "Min", "Max"):
        return False
    return is_imagej_header(header) or list(header[:2]) == ["", "Label"]


def names_a_point(row: Sequence[str]) -> bool:
    """Whether it has headings for a position, in any unit."""
    pattern = r"(b|c|bbox|box|pos|position|cent(er|re|roid))?{}(min|0|1|m|c|pos|cent(er|re|roid))?(.?m)?"
    headings = _plain(row)
    return {"axis0", "axis1"} <= set(headings) or all(
        any(re.fullmatch(pattern.format(axis), name) or name == side for name in headings)
        for axis, side in (("x", "left"), ("y", "top"))
    )


def may_be_centres(header: Sequence[str], columns: Columns) -> bool:
    """Whether its boxes have a size, and an `x` that does not say which point it is."""
    return "x2" not in columns and "x" in columns and _plain(header)[columns["x"]] == "x"


def hints_at_centres(header: Sequence[str]) -> bool:
    """Whether it may be what is left of ImageJ's results or of grains.csv, where x and y are the centre."""
    present = set(_plain(header))
    return (
        {"X", "Y", "Width", "Height", "Area"} <= set(header)
        or bool(present & set(_plain(list(_IMAGEJ_MEASURES))))
        or (_has_counts_sizes(header) and bool(present & {"plane", "sizeum", "confidence"}))
    )


def columns_by_content(row: Sequence[str]) -> Columns | None:
    """None unless `row` has an image name, a label and a run of four numbers, which it takes for corners."""
    kinds = "".join(map(_kind, row))
    box = re.search("(?<!n)nnnn(?!n)", kinds)
    if box is None or kinds.count("f") != 1 or kinds.count("t") != 1:
        return None
    corners = dict(zip(("x", "y", "x2", "y2"), range(*box.span()), strict=True))
    return {"file": kinds.index("f"), "label": kinds.index("t")} | corners


def _kind(cell: str) -> str:
    """A number, a file, other text or a blank."""
    if re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell, re.IGNORECASE):
        return "n"
    return "f" if is_image_name(cell) else "t" if cell else " "
