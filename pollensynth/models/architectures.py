"""Every locator's network, by name."""

from pollensynth.models.design import Design
from pollensynth.models.hieraedgenet import HieraEdgeNet
from pollensynth.models.network import Network
from pollensynth.models.yolo import yolo11n, yolo12n


def make_network(
    classes: int, design: Design, class_channels: int | None = None, pretrained: bool = False
) -> Network:
    """Only RetinaNet has a pretrained backbone. It and RT-DETR import torchvision, which takes seconds."""
    match design.architecture:
        case "yolo11n":
            return yolo11n(classes, class_channels)
        case "yolo12n":
            return yolo12n(classes, class_channels)
        case "retinanet":
            from pollensynth.models.retinanet import RetinaNet

            return RetinaNet(classes, pretrained)
        case name if "rtdetr" in name:
            from pollensynth.models.rtdetr import RtDetr

            return RtDetr(classes, design)
    return HieraEdgeNet(classes, design, class_channels)
