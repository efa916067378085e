"""Backbones from timm and torchvision, as describers of a grain's crop."""

import torch
import torchvision
from torch import Tensor, nn

from pollensynth.errors import UserError
from pollensynth.extras import import_extra
from pollensynth.settings import suggest

TORCHVISION = "torchvision/"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
STAGES = 3  # the last so many of a timm model are pooled: texture is lost in the very last


class Describer(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, body: nn.Module, mean: tuple[float, ...], spread: tuple[float, ...]) -> None:
        super().__init__()
        self.body = body
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("spread", 255 * torch.tensor(spread), persistent=False)

    def forward(self, crops: Tensor) -> Tensor:
        """RGB uint8 (batch, side, side, 3) to float32 (batch, features)."""
        output = self.body(((crops - self.mean) / self.spread).permute(0, 3, 1, 2))
        if isinstance(output, Tensor):
            return output.flatten(1).float()
        # Channels come last in a few families, whose maps are square all the same.
        maps = [each if each.shape[2] == each.shape[3] else each.movedim(3, 1) for each in output[-STAGES:]]
        return torch.cat([each.float().mean((2, 3)) for each in maps], 1)


def open_backbone(name: str, side: int = 224, pretrained: bool = True) -> Describer:
    """`name` is a timm model, or `torchvision/` and one of that library's."""
    try:
        if name.startswith(TORCHVISION):
            return _from_torchvision(name.removeprefix(TORCHVISION), pretrained)
        return _from_timm(name.removeprefix("timm/"), side, pretrained)
    except UserError:
        raise
    except Exception as error:  # the hubs' clients share no narrower class
        raise UserError(
            f"The backbone '{name}' cannot be had: {str(error).strip().splitlines()[0].rstrip('.')}. "
            "Check its name, and the network if its weights have not been downloaded yet."
        ) from None


def _from_timm(name: str, side: int, pretrained: bool) -> Describer:
    timm = import_extra("timm", "progressive")
    if not timm.is_model(name):
        raise UserError(f"timm has no model '{name}'. {_nearest(name.partition('.')[0], timm.list_models())}")
    facts = timm.get_pretrained_cfg(name)
    sizing = {"img_size": side} if facts.fixed_input_size else {}
    body = timm.create_model(name, pretrained, features_only=True, **sizing)
    return Describer(body, facts.mean, facts.std)


def _from_torchvision(name: str, pretrained: bool) -> Describer:
    if name not in (names := torchvision.models.list_models(torchvision.models)):
        raise UserError(f"torchvision has no classifier '{name}'. {_nearest(name, names)}")
    body = torchvision.models.get_model(name)
    if pretrained:
        weights = torchvision.models.get_model_weights(name).DEFAULT.get_state_dict(weights_only=True)
        # DenseNet's files name layers `norm.1` that the network names `norm1`.
        known = {key.replace(".", ""): key for key in body.state_dict()}
        body.load_state_dict({known[key.replace(".", "")]: value for key, value in weights.items()}, False)
    layers = [key for key, layer in body.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    body.set_submodule(layers[-1], nn.Identity())
    return Describer(body, *IMAGENET)


def _nearest(name: str, names: list[str]) -> str:
    advice = suggest(name, names)
    return advice if advice.startswith("Did") else "See that library's list of models."
