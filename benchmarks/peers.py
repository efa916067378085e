"""Ultralytics, kept off the network. It is no dependency: install it in an environment of its own."""

import os

import torch


def new_yolo(weights: str = "yolo11n.yaml"):
    """Untrained, unless `weights` names a file of weights."""
    os.environ["YOLO_OFFLINE"] = "true"
    os.environ["YOLO_AUTOINSTALL"] = "false"
    from ultralytics import YOLO, settings
    from ultralytics.data import utils
    from ultralytics.utils import torch_utils

    settings.update(sync=False)
    utils.check_font = lambda *_: None  # it would download one
    torch_utils.NUM_THREADS = torch.get_num_threads()  # it would leave one core idle
    return YOLO(weights)
