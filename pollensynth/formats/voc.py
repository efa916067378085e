"""Pascal VOC: an XML file for each image."""

from pathlib import Path
from xml.etree import ElementTree

from pollensynth.formats.annotations import Annotations, Region
from pollensynth.formats.assemble import Record, assemble
from pollensynth.formats.finder import ImageFinder, annotation_files, image_root
from pollensynth.formats.parsing import nonblank, number, parsing, pixel_size, region_around
from pollensynth.formats.splits import splits_listed


def read_voc(path: Path) -> Annotations:
    """Read an XML file, or all those below a folder. Objects marked `difficult` become crowd regions."""
    finder = ImageFinder(image_root(path))
    records, splits = [], splits_listed(finder.root)
    for file in annotation_files(path, ".xml"):
        with parsing(file, "Pascal VOC"):
            document = ElementTree.parse(file).getroot()
            if document.tag.rpartition("}")[2] == "annotation":  # microscopes write XML files too
                records.append(_record(document, file, finder, splits.get(file.stem)))
    return assemble(records, finder.root)


def _record(document: ElementTree.Element, file: Path, finder: ImageFinder, split: str | None) -> Record:
    return Record(
        file,
        finder.find_partner(file, _text(document, "filename")) or file.with_suffix(".jpg"),
        tuple(map(_region, document.iterfind("{*}object"))),
        pixel_size(_text(document, "size", "width"), _text(document, "size", "height")),
        split,
    )


def _region(element: ElementTree.Element) -> Region:
    corners = [_text(element, "bndbox", tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    if not all(corners):
        raise ValueError("an object has no <bndbox> with xmin, ymin, xmax and ymax")
    difficult = _text(element, "difficult").lower() in ("1", "true")
    return region_around(nonblank(_text(element, "name")), list(map(number, corners)), crowd=difficult)


def _text(element: ElementTree.Element, *tags: str) -> str:
    return element.findtext("/".join(f"{{*}}{tag}" for tag in tags), "").strip()
