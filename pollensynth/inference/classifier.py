"""The classifier: one-vs-rest kernel ridge regression on the embeddings of pretrained encoders.

All classes are solved at once in closed form, and so is their cross-validation. training/classifier.py
chooses the crops that it learns from.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pollensynth.images import resize, size_of, square_around
from pollensynth.inference.detections import Detections
from pollensynth.inference.merge import EDGE_PX
from pollensynth.inference.novelty import (
    ClassSpans,
    Novelty,
    fit_logistic,
    fit_novelty,
    held_out_scores,
    regularised_inverse,
)
from pollensynth.inference.run import ClassifierCard, Run, damaged, save_tensors
from pollensynth.models.encoder import IMAGENET, TORCHVISION, Encoder, open_encoder
from pollensynth.models.network import EVERY

CROP_GROWTH, WIDE_GROWTH = 1.15, 3.5  # a crop's side, in its box's longer one
CROPS_AT_ONCE = 512
FLATTENED = 0.9
PLAIN_NOVELTY, QUICK = 0.4, "quick."
SHARPNESS, SHARPNESS_OF_VERSION_1 = 1.0, 0.5
MOST_COMPONENTS, CROPS_A_COMPONENT, SAMPLED_CROPS = 512, 4, 4000
REST_WEIGHT = 0.3
PRIOR = 10.0, -4.0  # the slope and offset from a score to a logit, where nothing can be validated


class Framing(NamedTuple):
    """How grains are cropped: closely, and then widely if a class may show around them, as a tube does."""

    side: int
    with_surroundings: bool = False

    @staticmethod
    def of(card: ClassifierCard) -> "Framing":
        return Framing(card.input_size, card.sees_surroundings)

    @property
    def growths(self) -> tuple[float, ...]:
        return (CROP_GROWTH, WIDE_GROWTH) if self.with_surroundings else (CROP_GROWTH,)

    def blank(self, grains: int) -> np.ndarray:
        return np.zeros((grains, len(self.growths), self.side, self.side, 3), np.uint8)

    def cut(self, pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """uint8 (boxes, growths, side, side, 3), with each box in the middle and in its true proportions."""
        crops, size = self.blank(len(boxes)), (self.side, self.side)
        for own, box in zip(crops, boxes.tolist(), strict=True):
            for crop, growth in zip(own, self.growths, strict=True):
                crop[:] = resize(square_around(pixels, box, growth), size)
        return crops


def embed_crops(encoders: Sequence[Encoder], crops: np.ndarray, views: int) -> list[Tensor]:
    """The close crops by each encoder, and then any wide ones. The bank takes each for a backbone."""
    return [encoder.embed(framed, views) for framed in crops.swapaxes(0, 1) for encoder in encoders]


class CropSource(NamedTuple):
    """Boxes in an image, which may be too large to hold."""

    boxes: np.ndarray
    size: tuple[int, int]
    cut: Callable[[np.ndarray, Framing], np.ndarray]  # gives the crops of some rows


def crops_in(pixels: np.ndarray, boxes: np.ndarray) -> CropSource:
    return CropSource(boxes, size_of(pixels), lambda rows, framing: framing.cut(pixels, boxes[rows]))


class Projection(NamedTuple):
    """From a backbone's embeddings to vectors whose products are cosines."""

    mean: Tensor
    factors: Tensor  # that standardise each feature
    axes: Tensor  # (features, components); version 1 has no components, and keeps every feature
    gains: Tensor  # of each component

    def __call__(self, embeddings: Tensor) -> Tensor:
        units = F.normalize((embeddings - self.mean) * self.factors)
        if not len(self.gains):
            return units
        parts = units @ self.axes
        # What the components miss is like no known crop, so it shortens the vector.
        rest = (1 - parts.square().sum(dim=1)).clamp(min=0) * REST_WEIGHT * self.gains[-1] ** 2
        parts *= self.gains
        return parts / (parts.square().sum(dim=1) + rest + 1e-12).sqrt()[:, None]


def standardising(embeddings: Tensor) -> Projection:
    spread, mean = torch.std_mean(embeddings.float(), dim=0)
    return Projection(mean, 1 / (spread + 0.1 * spread.mean() + 1e-9), torch.empty(0), torch.empty(0))


def whitening(embeddings: Tensor) -> Projection:
    """Onto the principal components, which are evened out halfway: the weak ones show what is new."""
    standard = standardising(embeddings)
    sample = standard(embeddings[:: math.ceil(len(embeddings) / SAMPLED_CROPS)])
    count = min(max(len(sample) // CROPS_A_COMPONENT, 16), MOST_COMPONENTS, *sample.shape)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        _, spreads, axes = torch.svd_lowrank(sample, count, niter=1)
    return standard._replace(axes=axes, gains=(spreads + 1e-3 * spreads[0] + 1e-9).rsqrt())


def _gave_components(groups: Tensor) -> Tensor:
    """Every other group. The rest fit the components no better than new crops will, and calibrate novelty."""
    return groups % 2 == 0


@dataclass(frozen=True)
class Bank:
    """The known crops."""

    projections: Sequence[Projection]  # of each backbone
    features: Sequence[Tensor]  # (crops, components), as those give them
    classes: Tensor  # -1 for what is no taxon
    groups: Tensor  # crops of one grain or field share a number
    unseen: Tensor  # whether the backbones were kept from it while they were fine-tuned
    pasted: Tensor  # whether it is from a scene
    sharpness: float = SHARPNESS

    @staticmethod
    def of(
        embeddings: Sequence[Tensor], classes: Tensor, groups: Tensor, unseen: Tensor, pasted: Tensor
    ) -> "Bank":
        projections = [whitening(each[_gave_components(groups)]) for each in embeddings]
        features = [project(each) for project, each in zip(projections, embeddings, strict=True)]
        return Bank(projections, features, classes, groups, unseen, pasted)

    def project(self, embeddings: Sequence[Tensor]) -> list[Tensor]:
        return [project(each) for project, each in zip(self.projections, embeddings, strict=True)]

    def kernel(self, features: Sequence[Tensor], choice: int, rows: Tensor | slice = EVERY) -> Tensor:
        """How alike crops are to these rows of the bank, by one backbone or by all."""
        numbers = [choice] if choice < len(features) else range(len(features))
        cosines = sum(features[number] @ self.features[number][rows].T for number in numbers)
        return torch.as_tensor(cosines).div_(len(numbers)).sub_(1).mul_(self.sharpness).exp_()

    def probabilities(self, features: Sequence[Tensor], ridge: "Ridge") -> Tensor:
        """(crops, classes)."""
        scores = sum(
            self.kernel(features, choice) @ (ridge.weights * (ridge.choice == choice))
            for choice in ridge.choice.unique().tolist()
        )
        return (scores + ridge.offsets).sigmoid()

    def spans(self, classes: int) -> ClassSpans:
        kernels = [
            self.kernel([each[own] for each in self.features], len(self.features), own)
            for own in (self.classes == index for index in range(classes))
        ]
        return ClassSpans(self.classes, kernels)


@dataclass(frozen=True)
class Ridge:
    """A class's `choice` is a backbone's number, or one past the last for all of them together."""

    choice: Tensor
    weights: Tensor  # (crops, classes)
    offsets: Tensor


@dataclass(frozen=True)
class Classifier:
    card: ClassifierCard
    encoders: list[Encoder]
    bank: Bank
    ridge: Ridge
    novelty: Novelty | None  # version 1 has none
    backgrounds: Tensor  # bare patches of the training set, for added grains to be pasted on
    quick: "Classifier | None" = None  # of the same crops, by the card's `quick_backbone`

    @cached_property
    def _spans(self) -> ClassSpans:
        return self.bank.spans(len(self.card.class_names))

    def classify(self, pixels: np.ndarray, boxes: np.ndarray) -> Detections:
        return self.name(crops_in(pixels, boxes), np.arange(len(boxes)))

    def name(self, source: CropSource, asked: np.ndarray, counted: np.ndarray | None = None) -> Detections:
        """The probabilities, novelty and unfamiliarity of the boxes in these rows.

        Those of them that are not `counted` get only the quick look.
        """
        boxes = source.boxes[asked]
        table = np.zeros((len(boxes), len(self.card.class_names) + 2), np.float32)
        for start in range(0, len(boxes), CROPS_AT_ONCE):
            rows = slice(start, start + CROPS_AT_ONCE)
            crops = source.cut(asked[rows], Framing.of(self.card))
            table[rows] = self.judge(crops, None if counted is None else counted[rows]).numpy()
        probabilities, novelty, unfamiliarity = table[:, :-2], table[:, -2], table[:, -1]
        # Half a grain is like no taxon, which is no sign of a new one.
        np.minimum(novelty, 0.5, out=novelty, where=_are_flattened(boxes, source.size))
        return Detections(
            boxes, probabilities, probabilities.max(axis=1), novelty=novelty, unfamiliarity=unfamiliarity
        )

    def judge(self, crops: np.ndarray, counted: np.ndarray | None = None) -> Tensor:
        """A row for each crop: every class's probability, and then its novelty and its unfamiliarity."""
        if not self.quick:
            return self._judge(crops)
        table = self.quick.judge(crops)
        unsure = (lead(table[:, :-2]) < self.card.quick_lead) | (table[:, -2] > PLAIN_NOVELTY)
        if counted is not None:
            unsure &= torch.from_numpy(counted)
        if unsure.any():
            table[unsure] = self._judge(crops[unsure.numpy()])
        return table

    def _judge(self, crops: np.ndarray) -> Tensor:
        features = self.bank.project(embed_crops(self.encoders, crops, self.card.views))
        probabilities = self.bank.probabilities(features, self.ridge)
        if not self.novelty:
            return F.pad(probabilities, (0, 2))
        kernel = self.bank.kernel(features, len(features))
        return torch.column_stack([probabilities, *self.novelty(kernel, self._spans(kernel))])

    def save(self, folder: Path) -> None:
        """Its weights. Its card is a section of the run's."""
        quick = self.quick._tensors() if self.quick else {}
        # Two names cannot share their memory in the file.
        quick = {QUICK + name: each.clone() for name, each in quick.items()}
        save_tensors(folder / self.card.weights, self._tensors() | quick | {"backgrounds": self.backgrounds})

    def _tensors(self) -> dict[str, Tensor]:
        bank, tensors = self.bank, encoder_state(self.encoders) | vars(self.ridge)
        tensors |= {name: torch.as_tensor(getattr(bank, name)) for name in (*_BANK_COLUMNS, "sharpness")}
        for number, (features, projection) in enumerate(zip(bank.features, bank.projections, strict=True)):
            tensors |= _numbered(features, projection, number)
        if self.novelty:
            tensors |= {f"novelty.{name}": each for name, each in vars(self.novelty).items()}
        return tensors


def lead(probabilities: Tensor) -> Tensor:
    """Of each row's best over its second best, in logits."""
    first, second = F.pad(probabilities, (0, 1)).topk(2).values.logit(1e-6).T
    return first - second


_BANK_COLUMNS = "classes", "groups", "unseen", "pasted"


def _are_flattened(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Those that one edge of the image flattens. A grain that fills a tight crop touches opposite ones."""
    extents = boxes[:, 2:] - boxes[:, :2]
    at_one_edge = (boxes[:, :2] < EDGE_PX) != (boxes[:, 2:] > np.subtract(size, EDGE_PX))
    return (at_one_edge & (extents < FLATTENED * extents[:, ::-1])).any(axis=1)


def _numbered(features: Tensor, projection: Projection, number: int) -> dict[str, Tensor]:
    return {
        f"{name}.{number}": each for name, each in (projection._asdict() | {"features": features}).items()
    }


def encoder_state(encoders: Sequence[Encoder]) -> dict[str, Tensor]:
    """The live tensors, under the names that they are saved by."""
    return nn.ModuleList(encoders).state_dict(prefix="backbones.")


def load_classifier(run: Run, device: torch.device) -> Classifier:
    card = run.card.classifier
    assert card
    encoders = [open_encoder(name, card.input_size, False, card.pooling) for name in card.backbones]
    saved = run.tensors(card)
    try:
        if "sharpness" not in saved:
            saved = _from_version_1(saved, card, encoders)
        classifier = _from_tensors(card, encoders, saved, device)
        if not card.quick_backbone:
            return classifier
        own = saved | {name.removeprefix(QUICK): each for name, each in saved.items() if QUICK in name}
        encoder = open_encoder(card.quick_backbone, card.input_size, False, "blocks")
        return replace(classifier, quick=_from_tensors(card, [encoder], own, device))
    except (KeyError, RuntimeError) as error:
        raise damaged(run.folder, error) from None


def _from_tensors(
    card: ClassifierCard, encoders: list[Encoder], saved: dict[str, Tensor], device: torch.device
) -> Classifier:
    for name, tensor in encoder_state([each.to(device).eval() for each in encoders]).items():
        tensor.copy_(saved[name])
    numbers = range(len(encoders) * len(Framing.of(card).growths))
    bank = Bank(
        [Projection(*(saved[f"{name}.{number}"] for name in Projection._fields)) for number in numbers],
        [saved[f"features.{number}"] for number in numbers],
        **{name: saved[name] for name in _BANK_COLUMNS},
        sharpness=float(saved["sharpness"]),
    )
    ridge = Ridge(saved["choice"], saved["weights"], saved["offsets"])
    novelty = Novelty(saved["novelty.weights"], saved["novelty.lines"]) if "novelty.lines" in saved else None
    return Classifier(card, encoders, bank, ridge, novelty, saved["backgrounds"])


def _from_version_1(
    saved: dict[str, Tensor], card: ClassifierCard, encoders: list[Encoder]
) -> dict[str, Tensor]:
    """It saved whole embeddings, and no scaling of pixels: every torchvision backbone had ImageNet's."""
    added = {"sharpness": torch.tensor(SHARPNESS_OF_VERSION_1), "pasted": torch.zeros_like(saved["unseen"])}
    for number, (name, encoder) in enumerate(zip(card.backbones, encoders, strict=True)):
        project = standardising(embeddings := saved.pop(f"features.{number}"))
        added |= _numbered(project(embeddings), project, number)
        for part, own, imagenet in zip(
            ("mean", "spread"), (encoder.mean, encoder.spread), IMAGENET, strict=True
        ):
            added[f"backbones.{number}.{part}"] = (
                255 * torch.tensor(imagenet) if name.startswith(TORCHVISION) else own
            )
    return added | saved


def fit_ridge(
    bank: Bank, classes: int, choices: Sequence[int] | None = None
) -> tuple[Ridge, Novelty | None, Tensor]:
    """Each class takes the backbone that does best on groups that are left out in turn.

    Also gives the novelty, if all backbones together are a choice, and each crop's probabilities from that
    validation.
    """
    count, novelty = len(bank.features), None
    choices = choices or range(count + (count > 1))
    wanted = (bank.classes[:, None] == torch.arange(classes)).float()
    # A class's only group would be scored by a classifier that knows nothing of it.
    lonely = [k for k in range(classes) if len(bank.groups[bank.classes == k].unique()) < 2]
    scored = bank.unseen & ~torch.isin(bank.classes, torch.tensor(lonely, dtype=torch.long))
    weights, offsets, validated = [], [], []
    for choice in choices:
        inverse = regularised_inverse(kernel := bank.kernel(bank.features, choice))
        scores = held_out_scores(inverse, wanted, bank.groups)
        if choice == count - (count == 1):
            fresh = scored & ~_gave_components(bank.groups)
            novelty = fit_novelty(kernel, inverse, wanted, bank.groups, bank.pasted, fresh)
        # Platt's scaling. All classes share it, as each has few grains.
        inputs = F.pad(scores[scored].view(-1, 1), (0, 1), value=1)
        slope, offset = fit_logistic(inputs, wanted[scored].flatten(), PRIOR, 0.1)
        weights.append(inverse @ wanted * slope)
        offsets.append(offset)
        validated.append((scores * slope + offset).sigmoid())
    errors = torch.stack([(each - wanted)[scored].square().sum(dim=0) for each in validated])
    # One grain's worth of error more, for all but the best overall: a class has too few to overrule it.
    overall = errors.sum(dim=1).argmin()
    crops_per_grain = len(wanted) / len(bank.groups.unique())
    best = (errors + crops_per_grain * (torch.arange(len(errors)) != overall)[:, None]).argmin(dim=0)
    columns = torch.arange(classes)
    ridge = Ridge(
        torch.tensor(choices)[best], torch.stack(weights)[best, :, columns].T, torch.stack(offsets)[best]
    )
    return ridge, novelty, torch.stack(validated)[best, :, columns].T
