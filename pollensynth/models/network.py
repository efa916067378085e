"""What every network offers to training, inference and Grad-CAM."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from pollensynth.models.blocks import Conv

Rows = Tensor | slice
EVERY = slice(None)


class Found(Protocol):
    @property
    def class_logits(self) -> Tensor:
        """(batch, candidates, classes)"""

    def boxes(self, image: Rows = EVERY, candidate: Rows = EVERY) -> Tensor:
        """As x0, y0, x1, y1 in pixels."""


class Boxed(NamedTuple):
    class_logits: Tensor
    all_boxes: Tensor

    def boxes(self, image: Rows = EVERY, candidate: Rows = EVERY) -> Tensor:
        return self.all_boxes[image, candidate]


class Target(NamedTuple):
    """The objects in one image."""

    boxes: Tensor
    classes: Tensor


class Network(nn.Module):
    """A backbone (`extract`), a neck (`fuse`) and a head (`predict`)."""

    loss_names: tuple[str, ...]
    class_channels: int | None = None
    anchors = 1  # how many times over the class outputs list the classes

    def forward(self, pixels: Tensor, targets: list[Target] | None = None) -> Any:
        """`pixels` is RGB uint8 of shape (batch, height, width, 3), each side a multiple of 32.

        The result is a `Found`, or with `targets` the losses, if the network has a loss of its own.
        """
        images = self.prepare(pixels)
        levels = self.fuse(self.extract(images))
        return self.predict(levels, images) if targets is None else self.losses(levels, images, targets)

    def prepare(self, pixels: Tensor) -> Tensor:
        return (pixels / 127.5 - 1).to(next(self.parameters()).dtype).permute(0, 3, 1, 2)

    def extract(self, images: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def fuse(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        return maps

    def predict(self, levels: Sequence[Tensor], images: Tensor) -> Found:
        raise NotImplementedError

    def losses(self, levels: Sequence[Tensor], images: Tensor, targets: list[Target]) -> Tensor:
        """One for each of `loss_names`."""
        raise NotImplementedError

    def class_outputs(self) -> list[nn.Module]:
        """The layers that have one row for each class."""
        raise NotImplementedError

    def fold(self, input_size: int | None = None) -> None:
        """Merge the batch norms of our own blocks into their convolutions, for inference only."""
        self.eval()
        for module in list(self.modules()):
            if isinstance(module, Conv):
                module.fold_norm()


def load_weights(network: nn.Module, weights: dict[str, Tensor]) -> None:
    """Layers that were pruned are narrowed to the stored width."""
    for name, layer in network.named_modules():
        stored = weights.get(f"{name}.weight")
        if not isinstance(layer, nn.Conv2d | nn.BatchNorm2d) or stored is None:
            continue
        if stored.shape == layer.weight.shape:
            continue
        if isinstance(layer, nn.Conv2d):
            layer.groups = len(stored) if layer.groups > 1 else 1
            layer.out_channels, layer.in_channels = len(stored), stored.shape[1] * layer.groups
        else:
            layer.num_features = len(stored)
        for part, tensor in layer.state_dict(keep_vars=True).items():
            tensor.data = weights.get(f"{name}.{part}", tensor).to(tensor).clone()
    network.load_state_dict(weights)
