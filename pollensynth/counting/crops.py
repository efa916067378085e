"""The classifier's crops, from a frame that may be too large to hold."""

import numpy as np

from pollensynth.boxes import box_centres, resize_boxes
from pollensynth.counting.frames import Reader
from pollensynth.counting.stored import Columns
from pollensynth.inference.classifier import CROP_GROWTH, CropSource, Framing
from pollensynth.tiling import window_around, window_size

CROP_DETAIL = 1.5  # a grain is read at up to so many pixels for each of its crop's


def crops_from(reader: Reader, size: tuple[int, int], columns: Columns) -> CropSource:
    """Each grain is read again in its own plane, as finely as the classifier can use."""
    boxes, planes = columns["boxes"], columns["planes"]

    def cut(rows: np.ndarray, framing: Framing) -> np.ndarray:
        crops = framing.blank(len(rows))
        for slot in np.argsort(planes[rows], kind="stable"):  # a reader holds one plane at a time
            box = boxes[[row := rows[slot]]]
            extent = (box[:, 2:] - box[:, :2]).max()
            close, reach = (growth * extent / 2 + 2 for growth in (CROP_GROWTH, framing.growths[-1]))
            window = window_around(np.tile(box_centres(box)[0], 2) + reach * np.repeat([-1, 1], 2), size)
            shrunk = window_size(window, min(1, CROP_DETAIL * framing.side / (2 * close)))
            local = resize_boxes(box - window[:2] * 2, window_size(window), shrunk)
            crops[slot] = framing.cut(reader.read(window, shrunk, int(planes[row])), local)
        return crops

    return CropSource(boxes, size, cut)
