"""Grad-CAM (Selvaraju et al. 2017) at the backbone's output and at the head's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from matplotlib.patches import Rectangle
from torch import Tensor
from torch.nn import functional as F

from pollensynth.boxes import box_centres
from pollensynth.charts import figure
from pollensynth.errors import UserError
from pollensynth.images import read_rgb, resize, scaled_size, size_of
from pollensynth.inference.detections import Detections
from pollensynth.inference.model import load
from pollensynth.inference.progressive import Stages
from pollensynth.inference.run import open_run
from pollensynth.inference.scale import choose_scale
from pollensynth.models.network import Network
from pollensynth.storage import AnyPath


@dataclass(frozen=True)
class Explanation:
    title: str
    window: np.ndarray  # as the network gets it
    found: Detections
    backbone: np.ndarray  # from 0 to 1, over the window
    head: np.ndarray


def grad_cam(network: Network, window: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """For the summed logits of the candidates that pass `threshold`, or else of the best one."""
    images = network.eval().prepare(torch.tensor(window)[None])
    # Cut loose, so that a map's gradient is not also that of the coarser maps that were made from it.
    maps = [each.detach().requires_grad_() for each in network.extract(images)]
    levels = [each.clone() for each in network.fuse(maps)]
    logits = network.predict(levels, images).class_logits[0].amax(dim=1)
    target = logits[logits.sigmoid() >= min(threshold, logits.sigmoid().max().item())].sum()
    return _heat(target, maps, window), _heat(target, levels, window)


def _heat(target: Tensor, maps: Sequence[Tensor], window: np.ndarray) -> np.ndarray:
    """Gradients are summed and not averaged, so that each level weighs by what it contributes."""
    gradients = torch.autograd.grad(target, maps, retain_graph=True, materialize_grads=True)
    levels = [
        (each.detach() * gradient.sum((2, 3), keepdim=True)).sum(1, keepdim=True).relu()
        for each, gradient in zip(maps, gradients, strict=True)
    ]
    heat = torch.cat([F.interpolate(each, window.shape[:2], mode="bilinear") for each in levels]).sum(0)[0]
    return (heat / heat.max().clamp(min=1e-12)).numpy()


def explain(
    runs: Sequence[AnyPath],
    image: str | Path,
    out: str | Path,
    um_per_px: float | None = None,
    grain_px: float | None = None,
    at: tuple[float, float] | None = None,
) -> list[Explanation]:
    """Draw one window of each run's size into the PNG `out`: around `at`, or the first run's best box."""
    image, out = Path(image), Path(out)
    if out.suffix.lower() != ".png" or out.resolve() == image.resolve():
        raise UserError(f"{out}: give --out the name of a PNG file other than the image.")
    photo, rows = read_rgb(image), []
    if at and not all(0 <= each <= side for each, side in zip(at, size_of(photo), strict=True)):
        raise UserError(f"--at is outside {image}, which is {photo.shape[1]} × {photo.shape[0]} px.")
    for run in runs:
        network, model = open_run(run).network(), load(run, Stages(classify=False), "cpu")
        assert model.locator
        card = model.locator.card
        scale_id = card.data.scale_id if image.resolve().is_relative_to(card.data.path) else None
        scale = choose_scale(
            model.card, model.locator, image, lambda: [photo], um_per_px, grain_px, None, scale_id
        )
        pixels = resize(photo, scaled_size(size_of(photo), scale.factor))
        if at is None:
            [(_, found)] = model.detect(np.asarray, [pixels], 1)
            centres = box_centres(found.boxes)[np.argsort(-found.scores)] / scale.factor
            at = tuple(np.vstack([centres, np.divide(size_of(photo), 2)])[0])
        window = _window(pixels, np.multiply(at, scale.factor), card.input_size)
        [(found, _)] = model.detect(np.asarray, [window], 1, skip_blank=False)
        title = f"{Path(run).resolve().name}\n{card.architecture}"
        rows.append(Explanation(title, window, found, *grad_cam(network, window, card.thresholds.grain)))
    _draw(out, rows)
    return rows


def _window(pixels: np.ndarray, centre: np.ndarray, side: int) -> np.ndarray:
    x, y = np.clip(centre - side / 2, 0, np.maximum(np.subtract(size_of(pixels), side), 0)).astype(int)
    part = pixels[y : y + side, x : x + side]
    return cv2.copyMakeBorder(part, 0, side - part.shape[0], 0, side - part.shape[1], cv2.BORDER_CONSTANT)


def _draw(path: Path, models: list[Explanation]) -> None:
    with figure(path, 0.4 + 3 * len(models), 9.4) as drawing:
        grid = drawing.subplots(3, len(models), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
        for (top, *below), model in zip(grid.T, models, strict=True):
            top.imshow(model.window)
            top.set_title(model.title)
            for x0, y0, x1, y1 in model.found.boxes - 0.5:
                top.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, color="lime"))
            for axes, heat in zip(below, (model.backbone, model.head), strict=True):
                axes.imshow(model.window.mean(axis=2), cmap="gray")
                axes.imshow(heat, cmap="turbo", alpha=0.5, vmin=0, vmax=1)
        for axes, name in zip(grid[:, 0], ("Detections", "Backbone's output", "Head's input"), strict=True):
            axes.set_ylabel(name)
