"""The network with all that changes it: one step of learning, and the state that a checkpoint holds."""

import itertools
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from pollensynth.models.device import Compiler, autocast, choose_dtype
from pollensynth.models.grid import GridNetwork
from pollensynth.models.network import Network
from pollensynth.training.config import TrainConfig
from pollensynth.training.loss import losses_of
from pollensynth.training.optimize import Optimiser, WeightAverage
from pollensynth.training.processes import Processes
from pollensynth.training.windows import Batch


class Learner:
    def __init__(
        self, network: Network, config: TrainConfig, processes: Processes, has_objectness: bool = False
    ) -> None:
        """`has_objectness` says that the last output is for every grain, whatever its class."""
        self.config, self.device, self.has_objectness = config, processes.device, has_objectness
        self.dtype = choose_dtype(self.device, config.precision)
        self.network = network.to(self.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.optimiser = Optimiser(network, config, self.dtype, has_objectness)
        self.average = WeightAverage(network)
        # The other libraries' losses branch on the boxes, and leave some layers out of a step that has none.
        steady = isinstance(network, GridNetwork)
        self.shared = (
            DistributedDataParallel(network, find_unused_parameters=not steady)
            if processes.count > 1
            else None
        )
        wanted = config.compile and steady and self.device.type == "cuda"
        self.compiler = Compiler(self.shared or network, wanted)

    def step(self, batches: Iterable[Batch], learning_rate: float) -> Tensor:
        """Learn from `accumulate` batches, and return their mean losses."""
        taken = list(itertools.islice(batches, self.config.accumulate))
        losses = self.compiler.run(partial(self._backward, taken))
        self.optimiser.step(learning_rate)
        self.average.update()
        return losses

    def _backward(self, batches: list[Batch], forward: Callable[..., Any]) -> Tensor:
        self.optimiser.clear_gradients()
        parts: list[Tensor] = []
        for batch in batches:
            with self.shared.no_sync() if self.shared and len(parts) + 1 < len(batches) else nullcontext():
                with autocast(self.device, self.dtype):
                    losses = losses_of(forward, self.network, batch, self.config, self.has_objectness) / len(
                        batches
                    )
                self.optimiser.backward(losses.sum())
            parts.append(losses.detach())
        return torch.stack(parts).sum(dim=0)

    def state(self) -> dict[str, Tensor]:
        """The live tensors, so that copying into them restores a checkpoint."""
        return (
            self.network.state_dict(prefix="network.")
            | self.average.network.state_dict(prefix="average.")
            | {"updates": self.average.updates}
            | {f"optimiser.{index}": tensor for index, tensor in enumerate(self.optimiser.state())}
        )
