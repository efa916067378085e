"""Backbones from timm and torchvision, as encoders of a grain's crop."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from pollensynth.errors import UserError, first_line
from pollensynth.models.device import autocast, choose_dtype, padded_batch
from pollensynth.settings import suggest

TORCHVISION = "torchvision/"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Version 1 took the mean of a timm model's last three stages. An exine's texture is lost in the very last,
# and shows in how the earlier ones vary over the crop.
Pooling = Literal["last", "texture", "blocks"]
TEXTURE_STAGES = -3, -2
TRANSFORMER_BLOCKS = 5
QUICK_BACKBONE, QUICK_STAGES = "mobilenetv4_conv_small.e2400_r224_in1k", 3
GRAIN_SPREAD = 0.45  # of the weight that favours a crop's middle, in half of its side
HALVES = (0.5,) * 3, (0.5,) * 3
RESCALED_INSIDE = "googlenet", "inception_v3"  # torchvision turns ImageNet's scaling into HALVES for these
BATCH_PIXELS = 400_000
HUB_FILE, HUB_SECONDS = "model.safetensors", 5


class NoWeights(UserError):
    """Pretrained weights that cannot be downloaded."""

    @property
    def cause(self) -> str:
        return str(self).partition("). ")[0] + ")"


class Encoder(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(
        self, body: nn.Module, mean: tuple[float, ...], spread: tuple[float, ...], pooling: Pooling = "last"
    ) -> None:
        super().__init__()
        self.body, self.pooling = body, pooling
        self.register_buffer("mean", 255 * torch.tensor(mean))
        self.register_buffer("spread", 255 * torch.tensor(spread))

    def forward(self, crops: Tensor) -> Tensor:
        """RGB uint8 (batch, side, side, 3) to float32 (batch, features)."""
        output = self.body(((crops - self.mean) / self.spread).permute(0, 3, 1, 2))
        if isinstance(output, Tensor):
            return output.flatten(1).float()
        # Channels come last in a few families, whose maps are square all the same.
        maps = [each if each.shape[2] == each.shape[3] else each.movedim(3, 1) for each in output[-3:]]
        return torch.cat([self._pooled(each.float()) for each in maps], 1)

    def _pooled(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3)) if self.pooling == "last" else _mean_and_spread(maps)

    @torch.no_grad()
    def embed(self, crops: np.ndarray, views: int = 1) -> Tensor:
        """float32 (crops, features) on the CPU, as the mean over so many orientations."""
        device, most = self.mean.device, max(1, BATCH_PIXELS // crops.shape[1] ** 2)
        parts = []
        with autocast(device, choose_dtype(device)):
            for batch in torch.from_numpy(crops).split(most):
                padded = padded_batch(batch.to(device), most)
                parts.append(
                    torch.stack([self(turned(padded, view)) for view in range(views)]).mean(0)[: len(batch)]
                )
        return torch.cat(parts).cpu()


class _Blocks(nn.Module):
    """A vision transformer's texture, from blocks that are spread over all but its first quarter."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, depth = model, len(model.blocks)
        self.taken = np.unique(np.linspace(depth // 4, depth - 1, TRANSFORMER_BLOCKS).astype(int)).tolist()

    def forward(self, images: Tensor) -> Tensor:
        blocks = self.model.forward_intermediates(
            images, self.taken, return_prefix_tokens=True, intermediates_only=True
        )
        return torch.cat(
            [part for maps, tokens in blocks for part in (_mean_and_spread(maps.float()), tokens[:, 0])], 1
        )


class _EarlyBlocks(nn.Module):
    """A MobileNet's texture after each of its early blocks, over the whole crop and over the grain."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.stem = nn.Sequential(model.conv_stem, model.bn1)
        self.blocks = nn.ModuleList(block for stage in model.blocks[:QUICK_STAGES] for block in stage)

    def forward(self, images: Tensor) -> Tensor:
        maps, parts = self.stem(images), []
        for block in self.blocks:
            cells = (maps := block(maps)).permute(0, 2, 3, 1).flatten(1, 2).float()
            offsets = (torch.arange(side := maps.shape[2], device=maps.device) + 0.5) / side * 2 - 1
            middle = (-(offsets[:, None] ** 2 + offsets**2) / (2 * GRAIN_SPREAD**2)).flatten()
            weights = torch.stack([0 * middle, middle]).softmax(1)
            with torch.autocast(maps.device.type, enabled=False):
                mean, square = weights @ cells, weights @ cells.square()
            parts += [mean.flatten(1), ((square - mean**2).clamp(min=0) + 1e-8).sqrt().flatten(1)]
        return torch.cat(parts, 1)


def _mean_and_spread(maps: Tensor) -> Tensor:
    variance, mean = torch.var_mean(maps, (2, 3), correction=0)
    return torch.cat([mean, (variance + 1e-8).sqrt()], 1)


def turned(crops: Tensor, view: int) -> Tensor:
    """In one of their eight orientations."""
    return (crops.flip(2) if view >= 4 else crops).rot90(view, (1, 2)).contiguous()


def open_encoder(
    name: str, side: int = 224, pretrained: bool = True, pooling: Pooling = "texture"
) -> Encoder:
    """`name` is a timm model, or `torchvision/` and one of that library's."""
    try:
        if name.startswith(TORCHVISION):
            return _from_torchvision(name.removeprefix(TORCHVISION), pretrained)
        return _from_timm(name.removeprefix("timm/"), side, pretrained, pooling)
    except UserError:
        raise
    except Exception as error:  # the hubs' clients share no narrower class
        raise NoWeights(
            f"The backbone '{name}' cannot be had ({first_line(error)}). "
            "Check its name, and the network if its weights have not been downloaded yet."
        ) from None


def _from_timm(name: str, side: int, pretrained: bool, pooling: Pooling) -> Encoder:
    import timm  # slow, and a model with no classifier does not need it

    if not timm.is_model(name):
        raise UserError(f"timm has no model '{name}'. {_nearest(name.partition('.')[0], timm.list_models())}")
    facts = timm.get_pretrained_cfg(name)
    assert facts
    options: dict[str, Any] = {"img_size": side} if facts.fixed_input_size else {}
    cached = {"file": file} if pretrained and (file := _cached_weights(facts.hf_hub_id)) else None
    if pooling == "blocks":
        model = timm.create_model(name, pretrained, pretrained_cfg_overlay=cached)
        return Encoder(_EarlyBlocks(model), facts.mean, facts.std, pooling)
    if pooling == "texture":
        options["out_indices"] = TEXTURE_STAGES
    body = timm.create_model(name, pretrained, pretrained_cfg_overlay=cached, features_only=True, **options)
    inner = getattr(body, "model", None)
    if pooling == "texture" and isinstance(inner, timm.models.VisionTransformer) and inner.num_prefix_tokens:
        body = _Blocks(inner)
    return Encoder(body, facts.mean, facts.std, pooling)


def _cached_weights(repository: str | None) -> str | None:
    """If there are none, the hub is asked once: its own client would retry for a minute with no network."""
    import huggingface_hub as hub

    if not repository:
        return None
    if isinstance(file := hub.try_to_load_from_cache(repository, HUB_FILE), str):
        return file
    with suppress(hub.errors.EntryNotFoundError):  # timm knows other names for the file
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, HUB_FILE), timeout=HUB_SECONDS)
    return None


def _from_torchvision(name: str, pretrained: bool) -> Encoder:
    import torchvision

    if name not in (names := torchvision.models.list_models(torchvision.models)):
        raise UserError(f"torchvision has no classifier '{name}'. {_nearest(name, names)}")
    published = torchvision.models.get_model_weights(name).DEFAULT
    plain = {"aux_logits": False, "init_weights": False} if name in RESCALED_INSIDE else {}
    body = torchvision.models.get_model(name, **plain)
    if pretrained:
        weights = published.get_state_dict(weights_only=True)
        # DenseNet's files name layers `norm.1` that the network names `norm1`.
        known = {key.replace(".", ""): key for key in body.state_dict()}
        plain_weights = {key.replace(".", ""): value for key, value in weights.items()}
        body.load_state_dict({known[key]: plain_weights[key] for key in known.keys() & plain_weights}, False)
    layers = [key for key, layer in body.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    body.set_submodule(layers[-1], nn.Identity())
    preset = published.transforms()
    return Encoder(body, *(HALVES if name in RESCALED_INSIDE else (preset.mean, preset.std)))


def _nearest(name: str, names: list[str]) -> str:
    advice = suggest(name, names)
    return advice if advice.startswith("Did") else "See that library's list of models."
