"""One-vs-rest classifiers on the features of pretrained backbones, by kernel ridge regression.

Far from every known grain a radial kernel gives nothing, so strangers go unclaimed. All classes are solved
at once in closed form, and so is their cross-validation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

SHARPNESS, RIDGE = 0.5, 0.01
PRIOR = 10.0, -4.0  # the slope and offset from a score to a logit, where nothing can be validated


@dataclass(frozen=True)
class Bank:
    """The known crops."""

    features: Sequence[Tensor]  # (crops, features) by each backbone
    classes: Tensor  # -1 for what is no taxon
    groups: Tensor  # crops of one grain or field share a number
    unseen: Tensor  # whether the backbones were kept from it while they were fine-tuned


@dataclass(frozen=True)
class Fit:
    """A class's `choice` is a backbone's number, or one past the last for all of them together."""

    choice: Tensor
    weights: Tensor  # (crops, classes)
    offsets: Tensor


class Kernels:
    """How alike crops are to those of a bank."""

    def __init__(self, known: Sequence[Tensor]) -> None:
        self.moments = [torch.std_mean(each.float(), dim=0) for each in known]
        self.known = [self.unit(number, each) for number, each in enumerate(known)]

    def unit(self, number: int, features: Tensor) -> Tensor:
        spread, mean = self.moments[number]
        return F.normalize((features - mean) / (spread + 0.1 * spread.mean() + 1e-9))

    def needs(self, choice: int) -> Sequence[int]:
        return [choice] if choice < len(self.known) else range(len(self.known))

    def __call__(self, features: Sequence[Tensor] | dict[int, Tensor], choice: int) -> Tensor:
        numbers = self.needs(choice)
        cosines = sum(self.unit(number, features[number]) @ self.known[number].T for number in numbers)
        return torch.as_tensor(cosines).div_(len(numbers)).sub_(1).mul_(SHARPNESS).exp_()

    def probabilities(self, features: Sequence[Tensor] | dict[int, Tensor], fit: Fit) -> Tensor:
        """(crops, classes). Only the backbones that some class has chosen need be among `features`."""
        scores = sum(
            self(features, choice) @ (fit.weights * (fit.choice == choice))
            for choice in fit.choice.unique().tolist()
        )
        return (scores + fit.offsets).sigmoid()


def fit_classifiers(bank: Bank, classes: int, choices: Sequence[int] | None = None) -> tuple[Fit, Tensor]:
    """Each class takes the backbone that does best on groups that are left out in turn.

    Also gives each crop's probabilities from that validation.
    """
    kernels, count = Kernels(bank.features), len(bank.features)
    choices = choices or range(count + (count > 1))
    wanted = (bank.classes[:, None] == torch.arange(classes)).float()
    # A class's only group would be judged by a classifier that knows nothing of it.
    lonely = [k for k in range(classes) if len(bank.groups[bank.classes == k].unique()) < 2]
    judged = bank.unseen & ~torch.isin(bank.classes, torch.tensor(lonely, dtype=torch.long))
    weights, offsets, validated = [], [], []
    for choice in choices:
        own, scores = _ridge(kernels(bank.features, choice), wanted, bank.groups)
        slope, offset = _calibrate(scores[judged], wanted[judged])
        weights.append(own * slope)
        offsets.append(offset)
        validated.append((scores * slope + offset).sigmoid())
    errors = torch.stack([(each - wanted)[judged].square().sum(dim=0) for each in validated])
    # One grain's worth of error more, for all but the best overall: a class has too few to overrule it.
    overall = errors.sum(dim=1).argmin()
    crops_per_grain = len(wanted) / len(bank.groups.unique())
    best = (errors + crops_per_grain * (torch.arange(len(errors)) != overall)[:, None]).argmin(dim=0)
    columns = torch.arange(classes)
    fit = Fit(
        torch.tensor(choices)[best], torch.stack(weights)[best, :, columns].T, torch.stack(offsets)[best]
    )
    return fit, torch.stack(validated)[best, :, columns].T


def _ridge(kernel: Tensor, wanted: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """The weights, and the scores that each group gets from a fit without it."""
    kernel.diagonal().add_(RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    weights, scores = inverse @ wanted, torch.empty_like(wanted)
    for rows in groups.argsort().split(groups.unique(return_counts=True)[1].tolist()):
        scores[rows] = wanted[rows] - torch.linalg.solve(inverse[rows[:, None], rows], weights[rows])
    return weights, scores


def _calibrate(scores: Tensor, wanted: Tensor) -> Tensor:
    """Platt's scaling, by Newton's method. All classes share it, as each has few grains."""
    prior = line = torch.tensor(PRIOR, dtype=torch.float64)
    inputs = torch.stack([scores.flatten(), torch.ones(scores.numel())], 1).double()
    for _ in range(20):
        chances = (inputs @ line).sigmoid()
        gradient = inputs.T @ (chances - wanted.flatten()) + 0.1 * (line - prior)
        curvature = inputs.T @ (inputs * (chances * (1 - chances))[:, None]) + 0.1 * torch.eye(2)
        line = line - torch.linalg.solve(curvature, gradient).clamp(-2, 2)
    return line.float()
