"""The classifier's crops, from a frame that may be too large to hold."""

import numpy as np

from pollensynth.boxes import box_centres, resize_boxes
from pollensynth.counting.frames import Reader
from pollensynth.counting.stored import Columns
from pollensynth.inference.classifier import CROP_GROWTH, CropSource, cut_crops
from pollensynth.tiling import window_around, window_size

CROP_DETAIL = 1.5  # a grain is read at up to so many pixels for each of its crop's


def crops_from(reader: Reader, size: tuple[int, int], columns: Columns) -> CropSource:
    """Each grain is read again in its own plane, as finely as the classifier can use."""
    boxes, planes = columns["boxes"], columns["planes"]

    def cut(rows: np.ndarray, side: int) -> np.ndarray:
        crops = np.empty((len(rows), side, side, 3), np.uint8)
        for slot in np.argsort(planes[rows], kind="stable"):  # a reader holds one plane at a time
            box = boxes[[row := rows[slot]]]
            reach = CROP_GROWTH * (box[:, 2:] - box[:, :2]).max() / 2 + 2
            window = window_around(np.tile(box_centres(box)[0], 2) + reach * np.repeat([-1, 1], 2), size)
            shrunk = window_size(window, min(1, CROP_DETAIL * side / (2 * reach)))
            local = resize_boxes(box - window[:2] * 2, window_size(window), shrunk)
            crops[slot] = cut_crops(reader.read(window, shrunk, int(planes[row])), local, side)
        return crops

    return CropSource(boxes, size, cut)
