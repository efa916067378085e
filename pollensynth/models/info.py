"""The size of a network."""

import copy
from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from pollensynth.models.network import Network


@dataclass(frozen=True)
class ModelInfo:
    parameters: int
    parameters_folded: int  # with batch norm merged into the convolutions
    input_size: int
    flops: int  # of one image; a multiply-add counts as two, and the Fourier transforms are included

    @property
    def gflops(self) -> float:
        return round(self.flops / 1e9, 2)


def model_info(network: Network, input_size: int = 640) -> ModelInfo:
    folded = copy.deepcopy(network)
    folded.fold(input_size)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        folded(torch.zeros(1, input_size, input_size, 3, dtype=torch.uint8))
    counts = [sum(parameter.numel() for parameter in each.parameters()) for each in (network, folded)]
    return ModelInfo(counts[0], counts[1], input_size, counter.get_total_flops())
