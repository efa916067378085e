"""The network with all that changes it: one step of learning, and the state that a checkpoint holds."""

import importlib.util
from collections.abc import Iterable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pollensynth.models.device import autocast, choose_dtype, tune_for_repeats
from pollensynth.models.grid import GridNetwork
from pollensynth.models.network import Network
from pollensynth.training.config import TrainConfig
from pollensynth.training.loss import losses_of
from pollensynth.training.optimize import Optimiser, WeightAverage
from pollensynth.training.processes import Processes
from pollensynth.training.windows import Batch


class Learner:
    def __init__(self, network: Network, config: TrainConfig, processes: Processes) -> None:
        self.config, self.device = config, processes.device
        self.dtype = choose_dtype(self.device, config.precision)
        tune_for_repeats(self.device)
        self.network = network.to(self.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.optimiser = Optimiser(network, config, self.dtype)
        self.average = WeightAverage(network)
        # The other libraries' losses branch on the boxes, and leave some layers out of a step that has none.
        steady = isinstance(network, GridNetwork)
        self.shared = (
            DistributedDataParallel(network, find_unused_parameters=not steady)
            if processes.count > 1
            else None
        )
        self.forward: nn.Module = self.shared or network
        if config.compile and steady and self.device.type == "cuda" and importlib.util.find_spec("triton"):
            self.forward = torch.compile(self.forward, dynamic=False)  # type: ignore[assignment]

    def step(self, batches: Iterable[Batch], learning_rate: float) -> Tensor:
        """Learn from `accumulate` batches, and return their mean losses."""
        count, parts = self.config.accumulate, []
        for number, batch in zip(range(1, count + 1), batches, strict=False):
            with self.shared.no_sync() if self.shared and number < count else nullcontext():
                with autocast(self.device, self.dtype):
                    losses = losses_of(self.forward, self.network, batch, self.config) / count
                self.optimiser.backward(losses.sum())
            parts.append(losses.detach())
        self.optimiser.step(learning_rate)
        self.average.update()
        return torch.stack(parts).sum(dim=0)

    def state(self) -> dict[str, Tensor]:
        """The live tensors, so that copying into them restores a checkpoint."""
        return (
            self.network.state_dict(prefix="network.")
            | self.average.network.state_dict(prefix="average.")
            | {"updates": self.average.updates}
            | {f"optimiser.{index}": tensor for index, tensor in enumerate(self.optimiser.state())}
        )
