"""Updating the weights, and their running average."""

import copy
from collections import defaultdict

import torch
from torch import Tensor, nn

from pollensynth.models.device import has_fast_bfloat16
from pollensynth.training.config import TrainConfig

MOMENTUM = 0.9
MAX_GRADIENT_NORM = 10


class Optimiser:
    """AdamW, or Muon for the hidden convolutions with AdamW for the rest."""

    def __init__(self, network: nn.Module, config: TrainConfig) -> None:
        self.config = config
        self.parameters = list(network.parameters())
        hidden = [
            module.weight
            for module in network.modules()
            if isinstance(module, nn.Conv2d) and module.groups == 1 and module.bias is None
        ]
        self.muon = Muon(hidden if config.optimizer == "muon" else [])
        taken = {id(weight) for weights in self.muon.by_shape for weight in weights}
        rest = [parameter for parameter in self.parameters if id(parameter) not in taken]
        groups = [
            {"params": [each for each in rest if each.ndim > 1], "weight_decay": config.weight_decay},
            {"params": [each for each in rest if each.ndim <= 1], "weight_decay": 0},
        ]
        self.adamw = torch.optim.AdamW(groups, betas=(MOMENTUM, 0.99), fused=True)

    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them."""
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM, foreach=True)
        for group in self.adamw.param_groups:
            group["lr"] = learning_rate
        self.adamw.step()
        self.muon.step(learning_rate, self.config.weight_decay)
        for parameter in self.parameters:
            parameter.grad = None


class Muon:
    """Momentum whose every update is made nearly orthogonal (Jordan et al. 2024).

    torch.optim.Muon takes only matrices, one at a time. This takes kernels, and batches those of one shape.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        self.by_shape = list(by_shape.values())
        self.momenta = [
            torch.stack([_matrix(weight.detach()) for weight in same]) * 0 for same in self.by_shape
        ]

    @torch.no_grad()
    def step(self, learning_rate: float, weight_decay: float) -> None:
        for weights, momentum in zip(self.by_shape, self.momenta, strict=True):
            gradients = torch.stack([_matrix(weight.grad) for weight in weights if weight.grad is not None])
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalise(gradients.lerp_(momentum, MOMENTUM))
            # This size is that of a typical AdamW update, so that the two can share a learning rate.
            size = 0.2 * max(momentum.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                kernel = update.unflatten(1, (*weight.shape[2:], -1)).permute(0, 3, 1, 2)
                weight.mul_(1 - learning_rate * weight_decay).sub_(kernel, alpha=learning_rate * size)


def _matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1 by Newton–Schulz steps. `matrices` is (n, rows, columns)."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = (x.mT if tall else x).to(torch.bfloat16 if has_fast_bfloat16(x.device) else x.dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


def freeze_norms(network: nn.Module) -> None:
    """Normalise from now on as inference does.

    In a small batch an odd window, such as one that is mostly black, sets the very statistics that
    tame it. With stored statistics it grows from layer to layer into sure, false boxes. Only by
    training on those statistics does the network meet that fault and unlearn it.
    """
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()


class WeightAverage:
    """An exponential moving average whose memory grows with the training, to about its last tenth."""

    def __init__(self, network: nn.Module) -> None:
        self.network = copy.deepcopy(network)
        self.averaged, self.live = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (self.network, network)
        )
        self.updates = 0

    def update(self) -> None:
        torch._foreach_lerp_(self.averaged, self.live, max(10 / (10 + self.updates), 1e-4))
        self.updates += 1
