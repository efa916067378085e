"""A run's folder: one card with a section for each stage, and each stage's weights."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, computed_field
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from pollensynth.errors import UserError, first_line
from pollensynth.inference.policy import Confusion, Measured, Thresholds
from pollensynth.models.architectures import make_network
from pollensynth.models.design import Design
from pollensynth.models.encoder import Pooling
from pollensynth.models.network import Network, load_weights
from pollensynth.models.tile_filter import TileFilter
from pollensynth.storage import AnyPath, write_atomically
from pollensynth.taxonomy import DEBRIS, MARKER, POLLEN, ClassRole, label_key, roles_of_version_1

FORMAT_VERSION = 2
CARD = "run.json"
LIKELIER_THAN_NOT = 0.5
ANY_POLLEN = Path(__file__).with_name("any-pollen")
Weights = Literal["model.safetensors", "last.safetensors", "classifier.safetensors"]
BEST_WEIGHTS: Weights = "model.safetensors"
LAST_WEIGHTS: Weights = "last.safetensors"
CLASSIFIER_WEIGHTS: Weights = "classifier.safetensors"


class TrainingData(BaseModel):
    path: Path
    digest: str  # of its train annotations
    scale_id: str
    factor: float  # the stage's pixels per pixel of the set
    files: str = ""  # the checksums of the source files behind its train, and behind any parent's
    roles: dict[str, ClassRole] = {}  # of the set's debris and markers

    @property
    def checksums(self) -> set[str]:
        return set(self.files.split())


class StageCard(BaseModel):
    """What every stage records. Sizes are in the stage's own pixels."""

    weights: Weights = BEST_WEIGHTS
    class_names: list[str]
    roles: dict[str, ClassRole]
    class_images: list[int] = []  # how many training images show each class
    class_sizes_px: list[float] = Field(min_length=1)  # the median grain of each class
    largest_grain_px: float
    input_size: int  # the side of a tile, or of a classifier's crop
    um_per_px: float | None
    data: TrainingData
    families: dict[str, str] = {}  # as labels
    confusion: Confusion = {}  # with this stage as the last one
    training: dict[str, Any] = {}  # a record of the config, seed and length

    @property
    def grain_px(self) -> float:
        """The size of the median class."""
        return statistics.median(self.class_sizes_px)


def outputs_for(class_names: list[str], finds_any_pollen: bool) -> list[str]:
    """An heir of any-pollen keeps its output beside the classes, so finding does not hang on naming."""
    return (
        [*class_names, POLLEN]
        if finds_any_pollen and POLLEN not in map(label_key, class_names)
        else class_names
    )


class LocatorCard(StageCard, Design):
    class_channels: int | None = None
    thresholds: Thresholds = Thresholds()
    finds_any_pollen: bool = False  # it is any-pollen, or was trained from it among drawn scenes

    @property
    def outputs(self) -> list[str]:
        return outputs_for(self.class_names, self.finds_any_pollen)

    @property
    def goes_by_taxa(self) -> bool:
        """Whether it finds only the taxa that it has learnt, and only near their own sizes."""
        return self.names_taxa and not self.finds_any_pollen

    @property
    def names_taxa(self) -> bool:
        return not self.localiser and self.class_names != [POLLEN]


class ClassifierCard(StageCard):
    backbones: list[str]
    views: int
    sees_surroundings: bool = False  # whether each grain gets a wide crop beside its close one
    pooling: Pooling = "last"
    chosen: dict[str, str] = {}  # a record of each class's backbone
    box_margin: float  # of the training set's pasted grains, for those that are added
    threshold: float = 0.5  # the least certainty that gives a grain its class; 0 leaves that to its novelty
    measured_on: Measured = "nothing"
    quick_backbone: str | None = None  # it looks first, and spares the others the plain cases
    quick_lead: float = 0  # how far its best logit must lead the next, for a case to be plain
    locator_weight: float = Field(0, ge=0, lt=1)  # the say that its own locator has in a name


class FilterCard(StageCard):
    threshold: float = 0  # the least score of a tile that stays


class Card(BaseModel):
    """The stages of a model. Its own sizes are in the pixels of the first stage, which is the scale that
    images are brought to. A classifier cuts its crops from the images as they are."""

    format_version: int = FORMAT_VERSION
    locator: LocatorCard | None = None
    classifier: ClassifierCard | None = None
    filter: FilterCard | None = None

    @property
    def stages(self) -> list[StageCard]:
        return [stage for stage in (self.locator, self.classifier, self.filter) if stage]

    @property
    def located_classes(self) -> list[str]:
        """The debris and markers that only the locator can tell, so that the classifier is not asked."""
        if not (self.locator and self.classifier):
            return []
        known = self.classifier.roles
        return [
            name
            for name, role in self.locator.roles.items()
            if role != POLLEN and name not in known and not (role == MARKER and MARKER in known.values())
        ]

    @property
    def names_together(self) -> bool:
        """Whether the locator learnt the classifier's classes from the same set, and so can help to name."""
        locator, classifier = self.locator, self.classifier
        return bool(
            locator
            and classifier
            and locator.data.digest == classifier.data.digest
            and locator.class_names == classifier.class_names[: len(locator.class_names)]
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def class_names(self) -> list[str]:
        """What grains are counted as."""
        return (self.classifier or self.stages[0]).class_names + self.located_classes

    @property
    def roles(self) -> dict[str, ClassRole]:
        roles = self.stages[0].roles | (self.classifier.roles if self.classifier else {})
        return {name: roles[name] for name in self.class_names}

    @property
    def thresholds(self) -> Thresholds:
        """The locator's for finding grains, and that of the last stage for naming them."""
        if not (classifier := self.classifier):
            return self.locator.thresholds if self.locator else Thresholds()
        grain = self.locator.thresholds.grain if self.locator else classifier.threshold or LIKELIER_THAN_NOT
        finding = self.locator.thresholds if self.locator else Thresholds(measured_on=classifier.measured_on)
        return finding.model_copy(update={"grain": grain, "named": classifier.threshold})

    @property
    def grain_px(self) -> float:
        return self.stages[0].grain_px

    @property
    def largest_grain_px(self) -> float:
        return self.stages[0].largest_grain_px

    @property
    def um_per_px(self) -> float | None:
        return self.stages[0].um_per_px

    @property
    def data(self) -> TrainingData:
        """The set that the first stage was trained on."""
        return self.stages[0].data

    @property
    def trained_files(self) -> set[str]:
        return {checksum for stage in self.stages for checksum in stage.data.checksums}


def parse_card(text: str | bytes, where: Path) -> Card:
    try:
        values = json.loads(text)
        if (version := values.get("format_version", 1)) > FORMAT_VERSION:
            raise UserError(f"{where} was trained by a newer pollensynth. Upgrade to open it.")
        card = Card.model_validate(_from_version_1(values) if version == 1 else values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise damaged(where, f"{'.'.join(map(str, fault['loc']))} {fault['msg']}".strip()) from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(where, f"its card cannot be read: {error}") from None
    if not card.stages or any(list(stage.roles) != stage.class_names for stage in card.stages):
        raise damaged(where, "its card has no stage, or `roles` and `class_names` differ")
    return card


def _from_version_1(values: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held one stage, whose kind stood under `architecture`."""
    debris = values.get("debris_classes", [])
    stage = values | {"roles": roles_of_version_1(values["class_names"], debris)}
    stage["data"] = values["data"] | {"roles": dict.fromkeys(debris, DEBRIS)}
    thresholds = Thresholds.model_validate(values.get("thresholds", {}))
    match values.get("architecture"):
        case "one-vs-rest":
            return {"classifier": stage | {"threshold": thresholds.named}}
        case "tile-filter":
            return {"filter": stage | {"threshold": thresholds.grain}}
    return {"locator": stage}


def damaged(where: Path, cause: object) -> UserError:
    return UserError(f"{where}: the run is damaged ({first_line(cause)}). Copy it again, or train anew.")


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, save(plain, metadata), durable=True)


def save_card(folder: Path, card: Card) -> None:
    write_atomically(folder / CARD, card.model_dump_json(indent=2).encode(), durable=True)


@dataclass(frozen=True)
class Run:
    folder: Path
    card: Card
    named_weights: Path | None = None  # a file that stands in for the first stage's own

    def weights(self, stage: StageCard) -> Path:
        is_first = stage is self.card.stages[0]
        return self.named_weights if self.named_weights and is_first else self.folder / stage.weights

    def tensors(self, stage: StageCard) -> dict[str, Tensor]:
        try:
            return load_file(self.weights(stage))
        except (FileNotFoundError, SafetensorError) as error:
            raise damaged(self.folder, error) from None

    @property
    def locator(self) -> LocatorCard:
        """For work that needs one."""
        if not self.card.locator:
            raise lacks_locator(self.folder, self.card)
        return self.card.locator

    def network(self, stage: LocatorCard | FilterCard | None = None) -> Network:
        """By default the locator's, or in a filter's run the filter's."""
        stage = stage or (self.card.filter if not self.card.locator else None) or self.locator
        network = (
            make_network(len(stage.outputs), stage, stage.class_channels)
            if isinstance(stage, LocatorCard)
            else TileFilter()
        )
        try:
            load_weights(network, self.tensors(stage))
        except RuntimeError as error:
            raise damaged(self.folder, error) from None
        return network.eval()


def lacks_locator(where: Path, card: Card) -> UserError:
    if card.classifier:
        return UserError(
            f"{where} holds classifiers, which name the grains that another network finds. Give that "
            "network as the run, and these with --classifiers."
        )
    return UserError(f"{where} is a tile filter. Give a detector as the run, and this with --filter.")


def run_path(run: AnyPath) -> Path:
    """The name of the model in the package stands for it, unless the user has a run of that name."""
    path = Path(run)
    return ANY_POLLEN if path == Path(ANY_POLLEN.name) and not (path / CARD).exists() else path


def is_shipped(run: AnyPath) -> bool:
    """Nothing is ever written into the package."""
    return run_path(run).resolve().is_relative_to(ANY_POLLEN.resolve())


def open_run(run: AnyPath) -> Run:
    """`run` is a run's folder, or a weights file in it."""
    path = run_path(run)
    folder, weights = (path.parent, path) if path.suffix == ".safetensors" else (path, None)
    if not (folder / CARD).is_file():
        raise UserError(
            f"{folder}: not a trained run, as it has no {CARD}. Give the folder that `train` printed, or "
            "finish an interrupted training with --resume."
        )
    named = None if weights and weights.name == CLASSIFIER_WEIGHTS else weights
    return Run(folder, parse_card((folder / CARD).read_bytes(), folder), named)
