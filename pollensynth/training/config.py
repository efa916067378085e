"""A training config: the files in train/."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from pollensynth.settings import Settings, find_settings, load_settings


class Augmentation(Settings):
    mosaic: float = Field(0.5, ge=0, le=1)  # the share of windows made of four images
    mosaic_until: float = Field(0.9, ge=0, le=1)  # as a share of the schedule
    scale: float = Field(0.2, ge=0, le=1)
    colour: float = Field(1, ge=0, le=3)
    blur: float = Field(0.2, ge=0, le=1)


class TrainConfig(Settings):
    size: int = Field(640, ge=64, multiple_of=32)
    grain_px: PositiveFloat | None = None
    batch: int = Field(16, ge=2)
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: PositiveFloat = 0.002
    weight_decay: NonNegativeFloat = 0.05
    class_loss: Literal["focal", "bce"] = "focal"
    class_gain: PositiveFloat = 4
    frozen_norms: float = Field(0.2, ge=0, le=0.9)  # the last share of the schedule; see freeze_norms
    balance: float = Field(0.5, ge=0, le=1)  # 0 draws grains as the set has them; 1 draws all classes alike
    augment: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give the length of the schedule as either `steps` or `epochs`")
        return self


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> TrainConfig:
    return load_settings(TrainConfig, find_settings(name, "train"), overrides)
