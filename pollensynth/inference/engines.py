"""Running a network on a batch of tiles, through PyTorch."""

import copy
from typing import NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from pollensynth.models.device import Compiler, Precision, autocast, choose_dtype, padded_batch
from pollensynth.models.grid import GridNetwork
from pollensynth.models.hieraedgenet import HieraEdgeNet
from pollensynth.models.network import Found, Network

MIN_SCORE = 0.04
BATCH_PIXELS = {"cpu": 600_000}  # about what the caches hold; other devices take DEVICE_BATCH_PIXELS
DEVICE_BATCH_PIXELS = 12_000_000


class Candidates(NamedTuple):
    """One row for each cell that some class gives at least MIN_SCORE."""

    tile: Tensor
    boxes: Tensor
    class_scores: Tensor


class Engine(Protocol):
    batch: int
    device: torch.device
    threaded: bool  # whether several threads should each give it an image of their own
    takes_wide_tiles: bool  # whether their sides may be longer than the network's input

    def __call__(self, tiles: np.ndarray) -> Candidates:
        """`tiles` is uint8 (tiles, height, width, 3), with at most `batch_size` of them."""


def batch_size(device_type: str, pixels: int) -> int:
    """For tiles of so many pixels."""
    return max(1, BATCH_PIXELS.get(device_type, DEVICE_BATCH_PIXELS) // pixels)


class TorchEngine:
    def __init__(
        self,
        network: Network,
        side: int,
        device: torch.device,
        precision: Precision = "auto",
        compiled: bool = False,
        in_place: bool = False,
    ) -> None:
        """With `in_place` the network is not copied, and is then of no other use."""
        self.device, self.dtype = device, choose_dtype(device, precision)
        self.batch = batch_size(device.type, side**2)
        self.takes_wide_tiles = isinstance(network, HieraEdgeNet)
        network = network if in_place else copy.deepcopy(network)
        network.fold(side)
        # Weights that already have the working precision are not converted again for every batch.
        stored = (
            self.dtype if self.dtype == torch.bfloat16 and isinstance(network, GridNetwork) else torch.float32
        )
        network.requires_grad_(False).to(device, stored, memory_format=torch.channels_last)  # type: ignore[call-overload]
        mode = "reduce-overhead" if device.type == "cuda" else None  # which replays a CUDA graph
        self.compiler = Compiler(network, compiled, mode)
        # Threads cannot share a compiler, and a GPU is filled by larger batches instead.
        self.threaded = device.type == "cpu" and not compiled

    @torch.inference_mode()
    def __call__(self, tiles: np.ndarray) -> Candidates:
        # Another shape would be compiled anew.
        most = batch_size(self.device.type, tiles.shape[1] * tiles.shape[2])
        pixels = padded_batch(torch.from_numpy(tiles).to(self.device), most, self.compiler.active)
        with autocast(self.device, self.dtype):
            found = cast(Found, self.compiler.run(lambda network: network(pixels)))
        logits = found.class_logits[: len(tiles)]
        tile, cell = torch.nonzero(logits.amax(dim=2).float().sigmoid() >= MIN_SCORE, as_tuple=True)
        return Candidates(tile, found.boxes(tile, cell), logits[tile, cell].float().sigmoid())
