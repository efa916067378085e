"""Structured pruning by LAMP scores (Lee et al. 2021), through torch-pruning."""

import torch
from torch import nn

from pollensynth.errors import UserError
from pollensynth.extras import import_extra
from pollensynth.models.blocks import AttentionBlock
from pollensynth.models.grid import GridNetwork
from pollensynth.models.info import ModelInfo, model_info
from pollensynth.models.network import Network
from pollensynth.models.omni_kernel import CrossStageOmniKernel
from pollensynth.training.config import PruneTarget

ROUNDS = 100
CHANNEL_STEP = 8  # other widths save operations but no time
MOST_OF_A_LAYER = 0.8


def prune_network(network: Network, target: PruneTarget, input_size: int) -> tuple[ModelInfo, ModelInfo]:
    """Remove channels in place until the target is met, and give the size before and after."""
    if not isinstance(network, GridNetwork):
        raise UserError("Only HieraEdgeNet and the YOLO baselines can be pruned.")
    pruning = import_extra("torch_pruning", "prune")
    before = after = model_info(network, input_size)
    pruner = pruning.pruner.BasePruner(
        network.eval(),
        torch.zeros(1, 64, 64, 3, dtype=torch.uint8),
        pruning.importance.LAMPImportance(p=2),
        global_pruning=True,
        pruning_ratio=MOST_OF_A_LAYER,
        max_pruning_ratio=MOST_OF_A_LAYER,
        iterative_steps=ROUNDS,
        round_to=CHANNEL_STEP,
        ignored_layers=_fixed_layers(network),
        unwrapped_parameters=[
            (each, 0) for name, each in network.named_parameters() if name.endswith(("alpha", "beta"))
        ],
        output_transform=lambda prediction: prediction[:2],
    )
    for _ in range(ROUNDS):
        shares = after.parameters / before.parameters, after.flops / before.flops
        if shares[0] <= target.parameters and shares[1] <= target.flops:
            return before, after
        pruner.step()
        after = model_info(network, input_size)
    raise UserError(
        f"Pruning can go no lower than {shares[0]:.0%} of the parameters and {shares[1]:.0%} of the FLOPs."
    )


def _fixed_layers(network: GridNetwork) -> list[nn.Module]:
    """Those whose outputs are the predictions, or are split or folded by position."""
    fixed = [network.backbone.to_p2[-1].get_submodule("merge"), *network.class_outputs()]
    fixed += [list(branch.children())[-1] for branch in network.head.box_branches]
    for module in network.modules():
        if isinstance(module, AttentionBlock):
            fixed += [module.qkv, module.position, module.project]
        if isinstance(module, CrossStageOmniKernel):
            fixed += [module.enter, module.omni_kernel]
    return fixed
