"""Updating the weights, and their running average."""

import copy
from collections import defaultdict

import torch
from torch import Tensor, nn

from pollensynth.models.device import has_fast_bfloat16
from pollensynth.models.network import Network
from pollensynth.training.config import TrainConfig

MOMENTUM = 0.9
MAX_GRADIENT_NORM = 10
NEWTON_STEPS = 3
NAMING_HASTE = 30  # times the learning rate


class Optimiser:
    """AdamW, or Muon for the hidden convolutions with AdamW for the rest."""

    def __init__(
        self, network: Network, config: TrainConfig, dtype: torch.dtype, has_objectness: bool = False
    ) -> None:
        # Beside an objectness, all classes start as copies of it, and have far to go before they differ.
        self.naming = [each.get_parameter("weight") for each in network.class_outputs() if has_objectness]
        self.parameters = list(network.parameters())
        hidden = [
            module.weight
            for module in network.modules()
            if isinstance(module, nn.Conv2d) and module.groups == 1 and module.bias is None
        ]
        self.muon = Muon(hidden if config.optimizer == "muon" else [], config.weight_decay)
        taken = {id(weight) for weights in self.muon.by_shape for weight in weights}
        rest = [parameter for parameter in self.parameters if id(parameter) not in taken]
        decayed = {id(each) for each in rest if each.ndim > 1} - set(map(id, self.naming))
        groups = [
            {"params": [each for each in rest if id(each) in decayed], "weight_decay": config.weight_decay},
            {"params": [each for each in rest if id(each) not in decayed], "weight_decay": 0},
        ]
        self.adamw = torch.optim.AdamW(groups, betas=(MOMENTUM, 0.99), fused=True)
        # AdamW makes its state at the first step. A checkpoint needs it sooner.
        for parameter in rest:
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            self.adamw.state[parameter] = {"step": parameter.new_zeros(())} | moments
        self.scaler = torch.amp.GradScaler(rest[0].device.type, enabled=dtype == torch.float16)

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, learning_rate: float) -> None:
        """Apply the gradients."""
        for each in self.adamw, self.muon:
            if each.param_groups[0]["params"]:
                self.scaler.unscale_(each)
        norm = nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        # In float16 an overflow only means that the loss was scaled too far, and the step is skipped.
        if not self.scaler.is_enabled() or norm.isfinite():
            class_rows = [weight.detach()[:-1] for weight in self.naming]
            before = [rows.clone() for rows in class_rows]
            for each in self.adamw, self.muon:
                for group in each.param_groups:
                    group["lr"] = learning_rate
                each.step()
            for rows, old in zip(class_rows, before, strict=True):
                rows.copy_(old.lerp(rows, NAMING_HASTE))
        self.scaler.update()

    def clear_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def state(self) -> list[Tensor]:
        return self.muon.momenta + [tensor for each in self.adamw.state.values() for tensor in each.values()]


class Muon(torch.optim.Optimizer):
    """Momentum whose every update is made nearly orthogonal (Jordan et al. 2024).

    torch.optim.Muon takes only matrices, one at a time. This takes kernels, and batches those of one shape.
    """

    def __init__(self, weights: list[Tensor], weight_decay: float) -> None:
        super().__init__([{"params": weights}], {"lr": 0, "weight_decay": weight_decay})
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        self.by_shape = list(by_shape.values())
        self.momenta = [
            torch.stack([_matrix(weight.detach()) for weight in same]) * 0 for same in self.by_shape
        ]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        learning_rate, weight_decay = (self.param_groups[0][key] for key in ("lr", "weight_decay"))
        for weights, momentum in zip(self.by_shape, self.momenta, strict=True):
            gradients = torch.stack([_matrix(weight.grad) for weight in weights if weight.grad is not None])
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalise(gradients.lerp_(momentum, MOMENTUM))
            # This size is that of a typical AdamW update, so that the two can share a learning rate.
            size = 0.2 * max(momentum.shape[1:]) ** 0.5
            kernels = updates.float().unflatten(2, (*weights[0].shape[2:], -1)).permute(0, 1, 4, 2, 3)
            torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
            torch._foreach_sub_(weights, kernels.unbind(), alpha=learning_rate * size)


def _matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push every singular value towards 1 by Newton–Schulz steps. `matrices` is (n, rows, columns)."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.to(torch.bfloat16 if has_fast_bfloat16(matrices.device) else matrices.dtype)
    x = x.mT if tall else x
    gram = x @ x.mT
    # The Gram matrix bounds the largest singular value more tightly than the norm does, which saves steps.
    bound = gram.float().norm(dim=(1, 2), keepdim=True) + 1e-16
    x, gram = x * bound.rsqrt().to(x.dtype), gram * bound.reciprocal().to(x.dtype)
    for step in range(NEWTON_STEPS):
        gram = x @ x.mT if step else gram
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

    def __init__(self, network: Network) -> None:
        self.network = copy.deepcopy(network)
        self.averaged, self.live = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (self.network, network)
        )
        self.updates = torch.tensor(0)

    def update(self) -> None:
        torch._foreach_lerp_(self.averaged, self.live, max(10 / (10 + int(self.updates)), 1e-4))
        self.updates += 1
