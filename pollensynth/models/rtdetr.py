"""RT-DETR (Zhao et al. 2024) from `transformers`, on a ResNet or on HieraEdgeNet's backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from pollensynth.extras import import_extra
from pollensynth.models.design import Design
from pollensynth.models.hieraedgenet import SCALES, EdgeBackbone
from pollensynth.models.network import Boxed, Network, Target

HYBRID_SCALE = SCALES["hieraedgenet-m"]
# The ResNet's settings, and those of the encoder and decoder.
VARIANTS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "rtdetr-r18": (
        {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]},
        {"hidden_expansion": 0.5, "decoder_layers": 3},
    ),
    "rtdetr-r50": ({}, {}),
    # This ResNet only tells the encoder the widths of the backbone that replaces it.
    "hieraedgenet-rtdetr": (
        {
            "layer_type": "basic",
            "depths": [1] * 4,
            "hidden_sizes": [8, *(HYBRID_SCALE.widths[i] for i in (3, 3, 4))],
        },
        {},
    ),
}
MOST_QUERIES, CELLS_PER_QUERY = 300, 8  # a window of under 400 px has room for fewer grains


class RtDetr(Network):
    loss_names = ("giou", "l1", "classes")

    def __init__(self, classes: int, design: Design) -> None:
        super().__init__()
        transformers = import_extra("transformers", "rtdetr")
        resnet, rest = VARIANTS[design.architecture]
        backbone = transformers.RTDetrResNetConfig(out_indices=[2, 3, 4], **resnet)
        config = transformers.RTDetrConfig(
            backbone_config=backbone,
            encoder_in_channels=backbone.hidden_sizes[1:],
            freeze_backbone_batch_norms=False,
            num_labels=classes,
            initializer_bias_prior_prob=0.01,
            **rest,
        )
        self.detr = transformers.RTDetrForObjectDetection(config)
        if design.architecture == "hieraedgenet-rtdetr":
            self.detr.model.backbone = EdgeBackbone(HYBRID_SCALE, design.edges)
        # From scratch, a deep ResNet learns far sooner if each block starts as the identity.
        for block in self.detr.model.backbone.modules():
            if hasattr(block, "shortcut"):
                nn.init.zeros_(list(block.get_submodule("layer").parameters())[-2])

    def extract(self, images: Tensor) -> Sequence[Tensor]:
        backbone = self.detr.model.backbone
        return (
            backbone(images)[1:]
            if isinstance(backbone, EdgeBackbone)
            else backbone.model(images).feature_maps
        )

    def fuse(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        model = self.detr.model
        projected = [project(each) for project, each in zip(model.encoder_input_proj, maps, strict=True)]
        return model.encoder(projected).last_hidden_state

    def predict(self, levels: Sequence[Tensor], images: Tensor) -> Boxed:
        output = self._decode(levels, None)
        return Boxed(output.logits, box_convert(output.pred_boxes, "cxcywh", "xyxy") * _sides(images))

    def losses(self, levels: Sequence[Tensor], images: Tensor, targets: list[Target]) -> Tensor:
        labels = [
            {"class_labels": classes, "boxes": box_convert(boxes / _sides(images), "xyxy", "cxcywh")}
            for boxes, classes in targets
        ]
        parts = self._decode(levels, labels).loss_dict
        kinds = "loss_giou", "loss_bbox", "loss_vfl"  # each for every decoder layer, and for denoising
        return torch.stack(
            [torch.stack([parts[name] for name in parts if name.startswith(kind)]).sum() for kind in kinds]
        )

    def class_outputs(self) -> list[nn.Module]:
        model = self.detr.model
        return [model.enc_score_head, model.denoising_class_embed, *model.decoder.class_embed]

    def _decode(self, levels: Sequence[Tensor], labels: list[dict[str, Tensor]] | None) -> Any:
        config = self.detr.config
        config.num_queries = min(MOST_QUERIES, levels[0][0, 0].numel() // CELLS_PER_QUERY + 8)
        config.num_denoising = config.num_queries // 3
        # Boxes are shares of the image, which half precision holds to only a few pixels.
        with torch.autocast(levels[0].device.type, enabled=False):
            encoded = [each.float() for each in levels]
            return self.detr(None, encoder_outputs=(encoded,), inputs_embeds=encoded[0], labels=labels)


def _sides(images: Tensor) -> Tensor:
    return torch.tensor(images.shape[:1:-1] * 2, device=images.device)
