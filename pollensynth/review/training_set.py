"""A count as boxed photos to learn from: `format: counts`, and the set behind `train COUNTS`."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pollensynth.boxes import MIN_VISIBLE_SHARE, box_areas, crop_boxes
from pollensynth.counting.corrections import NOT_POLLEN, Grains
from pollensynth.counting.folder import open_count
from pollensynth.counting.frames import Frame, open_frame
from pollensynth.counting.outputs import corrected
from pollensynth.counting.stored import StoredFrame
from pollensynth.digests import text_digest
from pollensynth.errors import UserError
from pollensynth.formats.coco import coco_annotation, write_coco
from pollensynth.images import encode_jpeg
from pollensynth.review.learner import UNNAMED
from pollensynth.storage import cache_dir, safe_names, write_atomically
from pollensynth.taxonomy import POLLEN
from pollensynth.tiling import Window, window_size

FILE = "annotations.json"
MOST_IMAGES = 400
DOUBTFUL_OBJECTNESS = 0.05  # above the threshold
DOUBTFUL_LEARNT = 0.6


def export_count(root: Path) -> Path:
    """The COCO file of a count as it stands. It is written into the cache."""
    grains = corrected(open_count(root), root)
    folder = cache_dir() / "counts" / text_digest(root.resolve())[:16]
    shutil.rmtree(folder, ignore_errors=True)
    return write_training_set(grains, folder)


def teaching_labels(grains: Grains, rejected: np.ndarray | None = None) -> np.ndarray:
    """For each box a class, NOT_POLLEN for background, or "" if it is too doubtful to be either.

    A near miss is doubtful unless a person has taken it out, or it is among the `rejected` rows.
    """
    weak = grains.objectness < grains.policy.thresholds.grain + DOUBTFUL_OBJECTNESS
    doubtful = np.where(grains.learnt, grains.confidences < DOUBTFUL_LEARNT, weak)
    doubtful[[] if rejected is None else rejected] = False
    labels = np.where(doubtful & ~grains.verified, "", grains.labels)
    is_unnamed = np.isin(labels, UNNAMED)
    has_names = not np.isin(labels, [*UNNAMED, NOT_POLLEN, "", *grains.policy.not_pollen]).all()
    if not has_names:
        labels[is_unnamed] = POLLEN
    elif not (grains.verified & (labels == POLLEN)).any():
        labels[is_unnamed] = ""
    else:  # people have kept `pollen` as a class beside the others
        labels[is_unnamed & (labels != POLLEN)] = ""
    return labels


def write_training_set(grains: Grains, folder: Path, rejected: np.ndarray | None = None) -> Path:
    labels, frames = teaching_labels(grains, rejected), grains.stored.frames
    names = sorted(set(labels) - {"", NOT_POLLEN})
    if not names:
        raise UserError(
            f"{grains.stored.folder} has no grain that is sure enough to learn from. Verify some with "
            "`pollensynth review`."
        )
    by_frame = np.argsort(grains.frames, kind="stable")
    rows = np.split(by_frame, np.searchsorted(grains.frames[by_frame], np.arange(1, len(frames))))
    pieces = [(n, *piece) for n, (_, each) in enumerate(frames) for piece in _pieces(each, grains, rows[n])]
    chance = np.random.default_rng(0).random(len(pieces))
    worth = [(grains.verified[own].sum(), np.isin(labels[own], names).any()) for _, _, own in pieces]
    chosen = sorted(range(len(pieces)), key=lambda n: (*worth[n], chance[n]), reverse=True)[:MOST_IMAGES]
    folders = safe_names(sample.name for sample, _ in frames)
    images: list[dict[str, Any]] = []
    annotations = []
    for number, window, own in (pieces[n] for n in sorted(chosen)):
        sample, stored = frames[number]
        if not stored.is_at_hand():
            raise UserError(
                f"{stored.frame.path} is not where it was counted, or has changed. Count the images into "
                f"{grains.stored.folder} again, which keeps the corrections."
            )
        taught = own[np.isin(labels[own], names)]
        plane = np.bincount(grains.planes[taught]).argmax() if len(taught) else len(stored.frame.planes) // 2
        file = _write_image(
            stored.frame, window, int(plane), folder / folders[sample.name] / f"{len(images)}"
        )
        width, height = window_size(window)
        image = {"id": len(images) + 1, "file_name": file.relative_to(folder).as_posix()}
        is_checked = len(taught) and grains.verified[taught].all()
        images.append(image | {"width": width, "height": height, "model_labelled": not is_checked})
        own = own[labels[own] != NOT_POLLEN]
        boxes, visible = crop_boxes(grains.boxes[own], window)
        for label, box, area, share in zip(
            labels[own], boxes.tolist(), box_areas(boxes), visible, strict=True
        ):
            crowd = not label or share < MIN_VISIBLE_SHARE
            annotations.append(
                coco_annotation(len(images), names.index(label or names[0]) + 1, box, area, crowd)
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    write_coco(folder / FILE, {"categories": categories, "images": images}, annotations)
    return folder / FILE


def _pieces(stored: StoredFrame, grains: Grains, rows: np.ndarray) -> Iterator[tuple[Window, np.ndarray]]:
    """A photo whole, or the pieces of a slide that have a box, each with the rows that it shows."""
    frame, boxes = stored.frame, grains.boxes[rows]
    for window in stored.windows():
        own = rows[
            (boxes[:, 2:] > np.add(window[:2], 1)).all(axis=1)
            & (boxes[:, :2] < np.subtract(window[2:], 1)).all(axis=1)
        ]
        if len(own) or not frame.is_slide:
            yield window, own


def _write_image(frame: Frame, window: Window, plane: int, stem: Path) -> Path:
    """A plain photo keeps its bytes, by which `val` knows what a model was trained on."""
    path, page = frame.planes[plane]
    if frame.is_slide or page or frame.white or window != (0, 0, *frame.size):
        with open_frame(frame) as reader:
            content, suffix = encode_jpeg(reader.read(window, window_size(window), plane)), ".jpg"
    else:
        content, suffix = path.read_bytes(), path.suffix
    write_atomically(file := stem.with_suffix(suffix), content)
    return file
