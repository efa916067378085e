"""Photos with boxes, in any format, as a build takes them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pollensynth.boxes import box_areas, crop_boxes
from pollensynth.errors import Skipped, UnreadableImage, UserError, for_one
from pollensynth.formats.annotations import Annotations, Region, boxes_of
from pollensynth.formats.coco import read_coco
from pollensynth.formats.cvat import read_cvat
from pollensynth.formats.finder import image_root
from pollensynth.formats.imagej import is_roi_set, read_imagej
from pollensynth.formats.labelme import read_labelme
from pollensynth.formats.labelstudio import read_labelstudio
from pollensynth.formats.qupath import read_qupath
from pollensynth.formats.table import read_tables
from pollensynth.formats.voc import read_voc
from pollensynth.formats.yolo import read_yolo
from pollensynth.images import image_size
from pollensynth.listing import survey
from pollensynth.recipe import Format
from pollensynth.sources.detect import annotation_format, refuse_other_format, refuse_unread

NOT_ANNOTATED = "not annotated, so it may hold grains that have no box"
NO_AREA = "area inside the image"
READERS: dict[Format, Callable[..., Annotations]] = {
    "coco": read_coco,
    "yolo": read_yolo,
    "voc": read_voc,
    "labelme": read_labelme,
    "cvat": read_cvat,
    "labelstudio": read_labelstudio,
    "qupath": read_qupath,
    "imagej": read_imagej,
    "csv": read_tables,
}


def read_boxed(path: Path) -> Annotations:
    """Read an annotation file, or a folder of them, in whichever format it is.

    Every image in the result opens and has its size. Its boxes are upright and lie inside it.
    Images that are missing, unreadable or not annotated are in `skipped`.
    """
    if not path.exists():
        raise UserError(f"{path}: no such file or folder. Give an annotation file, or the folder of one.")
    if not (format := annotation_format(path)):
        refuse_unread(path)
        raise UserError(f"{path}: found no boxes. Give an annotation file, or the folder of one.")
    annotations = read_annotations(path.absolute(), format)
    listed, annotations.images = annotations.images, []
    for image in listed:
        try:
            size = image_size(image.path)
        except UnreadableImage as error:
            annotations.skipped.append(Skipped(str(image.path), error.reason))
            continue
        if any(region.point for region in image.regions):
            raise UserError(
                f"{path}: {image.path.name} is marked with points, and a score needs boxes. Draw a box "
                "around each grain, or `build` a set of these photos, which finds their boxes."
            )
        regions, loss = clip_regions(image.regions, size)
        if loss:
            annotations.skipped.append(Skipped(str(image.path), loss))
        if regions or not loss:
            annotations.images.append(replace(image, size=size, regions=regions))
    if not any(image.grains for image in annotations.images):
        raise UserError(
            f"{path}: none of its images has a box that can be used.{for_one(annotations.skipped)}"
        )
    return annotations


def read_annotations(path: Path, format: Format, header: Sequence[str] = ()) -> Annotations:
    """The images that the annotations at `path` name. Those that they leave out are in `skipped`."""
    try:
        annotations = read_tables(path, header=header) if header else READERS[format](path)
    except UserError:
        refuse_other_format(path, format)
        raise
    if not any(image.regions for image in annotations.images):
        refuse_other_format(path, format)
    known = {image.path for image in annotations.images} | {Path(item.origin) for item in annotations.skipped}
    folders = {image.parent for image in known}
    found = survey(image_root(path))
    unused = [Skipped(str(image), NOT_ANNOTATED) for image in found.files]
    unused += [each for each in found.passed_over if not is_roi_set(Path(each.origin))]
    annotations.skipped += [
        each
        for each in unused
        if Path(each.origin) not in known and (path.is_dir() or Path(each.origin).parent in folders)
    ]
    return annotations


def clip_regions(regions: tuple[Region, ...], size: tuple[int, int]) -> tuple[tuple[Region, ...], str | None]:
    """What lies inside an image, and what was lost. An image that loses all is no grain-free photo."""
    boxes, _ = crop_boxes(boxes_of(regions), (0, 0, *size))
    are_points = np.array([region.point for region in regions], bool)
    kept = np.flatnonzero(
        np.where(are_points, (boxes == boxes_of(regions)).all(axis=1), box_areas(boxes) > 0)
    )
    inside = tuple(replace(regions[index], box_xyxy=tuple(boxes[index].tolist())) for index in kept)
    if not (lost := len(regions) - len(inside)):
        return inside, None
    if not inside:
        return inside, f"none of its boxes has any {NO_AREA}"
    return inside, f"{lost} of its boxes, with no {NO_AREA}"
