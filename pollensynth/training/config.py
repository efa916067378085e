"""A training config: the files in train/."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pollensynth.models.design import Design
from pollensynth.models.device import Precision
from pollensynth.settings import Settings, find_settings, read_settings, validate_settings

BACKBONES = "resnet50.a1_in1k", "vit_small_patch14_dinov2.lvd142m"
_STAGES_OF_VERSION_1 = {"one-vs-rest": "classifier", "tile-filter": "filter"}


class Augmentation(Settings):
    mosaic: float = Field(0.5, ge=0, le=1)  # the share of windows made of four images
    mosaic_until: float = Field(0.9, ge=0, le=1)  # as a share of the schedule
    scale: float = Field(0.2, ge=0, le=1)
    colour: float = Field(1, ge=0, le=3)
    blur: float = Field(0.2, ge=0, le=1)
    albumentations: Path | None = None  # a pipeline that `albumentations.save` wrote


class FilterSpec(Settings):
    tile_px: int = Field(16, ge=8, le=2048, multiple_of=8)  # at the scale that `grain_px` sets
    recall: float = Field(0.999, gt=0, le=1)  # the share of val's grains that its threshold keeps


class PruneTarget(Settings):
    """The shares of the parent's to keep, at most."""

    parameters: float = Field(1, ge=0.05, le=1)
    flops: float = Field(1, ge=0.05, le=1)


class ClassifierSpec(Settings):
    backbones: tuple[str, ...] = Field(BACKBONES, min_length=1)
    quick: bool = True  # whether a small backbone looks first, and spares those the plain cases
    size: int = Field(112, ge=32, le=1024)  # of a crop, as the backbones get it
    views: int = Field(1, ge=1, le=8)  # so many of a crop's eight orientations are averaged
    crops_per_class: int = Field(80, ge=2)
    claim: Annotated[float, Field(gt=0, lt=1)] | None = None  # the naming threshold, in place of val's
    finetune_steps: NonNegativeInt = 0
    learning_rate: PositiveFloat = 5e-5
    pretrained: bool = True


class ClassifierConfig(ClassifierSpec):
    """A run of the classifier alone."""

    stage: Literal["classifier"]


class TrainConfig(Settings, Design):
    stage: Literal["locator", "filter"] = "locator"
    pretrained: bool = True  # RetinaNet's backbone
    any_pollen: bool = False  # whether to start from that model, if the network is the same
    replay: float = Field(0.3, ge=0, lt=1)  # the share of windows from drawn scenes, in any-pollen's heirs
    size: int = Field(640, ge=64, le=2048, multiple_of=32)
    grain_px: PositiveFloat | None = None
    batch: int = Field(16, ge=2)
    accumulate: PositiveInt = 1  # batches in a step, in each process
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: PositiveFloat = 0.002
    weight_decay: NonNegativeFloat = 0.05
    class_loss: Literal["focal", "bce"] = "focal"
    class_gain: PositiveFloat = 4
    frozen_norms: float = Field(0.2, ge=0, le=0.9)  # the last share of the schedule; see freeze_norms
    balance: float = Field(0.8, ge=0, le=1)  # 0 draws grains as the set has them; 1 draws all classes alike
    real_weight: PositiveFloat = 8  # how much likelier a real grain is to be drawn than a pasted one
    unaimed: float = Field(0.15, ge=0, le=1)  # the share of views that go anywhere, and not to a grain
    precision: Precision = "auto"
    compile: bool = False  # on a CUDA GPU
    check_every: PositiveInt = 1000  # steps
    check_images: PositiveInt = 100
    patience: PositiveInt | None = 10  # checks with no gain
    checkpoint_seconds: NonNegativeFloat = 60
    augment: Augmentation = Augmentation()
    filter: FilterSpec = FilterSpec()  # for the stage `filter`
    classifier: ClassifierSpec | None = None  # trained after the locator
    prune: PruneTarget | None = None  # for a run that starts from another

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give the length of the schedule as either `steps` or `epochs`")
        if self.classifier and self.stage == "filter":
            raise ValueError("a filter finds no grains to name, so it has no `classifier`")
        return self


Config = TrainConfig | ClassifierConfig


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    path = find_settings(name, "train")
    values = _with_stage(read_settings(path, overrides))
    if values.get("stage") == "classifier":
        return validate_settings(ClassifierConfig, values, path)
    config = validate_settings(TrainConfig, values, path)
    if pipeline := config.augment.albumentations:
        beside = path.parent / pipeline.expanduser()
        place = {"albumentations": (beside if beside.exists() else pipeline.expanduser()).resolve()}
        return config.model_copy(update={"augment": config.augment.model_copy(update=place)})
    return config


def saved_config(values: dict[str, Any]) -> dict[str, Any]:
    """A config that a run of any version recorded, in today's keys."""
    return _with_stage({key: value for key, value in values.items() if key != "repeat_below"})


def _with_stage(values: dict[str, Any]) -> dict[str, Any]:
    """Version 1 named these stages as architectures."""
    if stage := _STAGES_OF_VERSION_1.get(str(values.get("architecture"))):
        return {key: value for key, value in values.items() if key != "architecture"} | {"stage": stage}
    return values
