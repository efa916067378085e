"""The second stage of a training: the classifier, on the crops of a built set's grains."""

import math
import statistics
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from pollensynth.console import say, track
from pollensynth.dataset.crops import read_crops
from pollensynth.dataset.folder import Dataset
from pollensynth.errors import UserError
from pollensynth.inference.classifier import (
    CROP_GROWTH,
    Bank,
    Classifier,
    Framing,
    embed_crops,
    encoder_state,
    fit_ridge,
    lead,
)
from pollensynth.inference.run import CLASSIFIER_WEIGHTS, ClassifierCard, damaged, save_tensors
from pollensynth.models.device import autocast, choose_dtype
from pollensynth.models.encoder import QUICK_BACKBONE, Encoder, NoWeights, open_encoder, turned
from pollensynth.training import crops as cropping
from pollensynth.training.config import ClassifierSpec
from pollensynth.training.crops import MOST_CROPS, NO_TAXON, Crops
from pollensynth.training.examples import Examples
from pollensynth.training.loop import Schedule

CLASSIFIER_CHECKPOINT, CHECKPOINT_SECONDS = "classifier-checkpoint.safetensors", 30
OTHERS_SHARE, FEWEST_OTHERS = 0.04, 200
REAL_FACTOR, FEW_CLASSES = 3, 40  # times `crops_per_class` are real, and more in a set of fewer classes
FINETUNE_BATCH, KEPT_FROM_FINETUNING = 32, 0.25
ALL_BACKBONES = "all together"
CROPS_AT_ONCE, TIMED_CROPS = 256, 16
FEWEST_CROPS, FEWEST_VAL_IMAGES = 5, 10  # of a class, and in all: with time for fewer there is no classifier
# In the time of embedding one crop: a crop with its cutting and fitting, a crop in fine-tuning, and a val
# grain with its finding, in the locator's last check and again here.
CROP_COST, TUNING_COST, VAL_GRAIN_COST = 1.4, 3, 3
LEADS = np.arange(30, 2.9, -0.25)  # in logits, that a plain case may have to have; none has the first
MOST_LOST = 0.002  # of the grains that are named rightly, by leaving the plain ones to the quick backbone


class ClassifierTraining:
    """It goes on from its checkpoint, which holds the embeddings so far and any fine-tuned encoders."""

    def __init__(
        self,
        dataset: Dataset,
        spec: ClassifierSpec,
        seed: int,
        folder: Path,
        device: torch.device,
        val_images: int = 0,
    ) -> None:
        """`val_images` is how many it will be calibrated on."""
        self.dataset, self.spec, self.seed, self.folder = dataset, spec, seed, folder
        self.val_images = val_images
        torch.manual_seed(seed)
        self.encoders = [
            open_encoder(name, spec.size, spec.pretrained).to(device).eval() for name in spec.backbones
        ]
        self.quick: Encoder | None = None
        if spec.quick and spec.pretrained:
            try:
                self.quick = open_encoder(QUICK_BACKBONE, spec.size, pooling="blocks").to(device).eval()
            except NoWeights as error:
                say(f"{error.cause}, so this run will name grains more slowly.")
        self.examples, self.real = Examples(dataset, None), read_crops(dataset.root)
        self.framing = Framing(spec.size, any(crop.has_surroundings for crop, _ in self.real))
        # A set of release 0.1.0 has its real grains only in its own images.
        self.images = [image for image in self.examples.images if image.synthetic or not self.real]
        self.grains = Counter(grain.label for image in self.images for grain in image.grains)
        self.real_grains = Counter(crop.label for crop, _ in self.real)
        try:
            path = folder / CLASSIFIER_CHECKPOINT
            self.saved = (
                {name: each.clone() for name, each in load_file(path).items()} if path.exists() else {}
            )
        except SafetensorError as error:
            raise damaged(folder, error) from None
        # A set of many classes gets fewer crops of each, rather than no classifier.
        room = int((MOST_CROPS - FEWEST_OTHERS) / (1 + OTHERS_SHARE))
        self.per_class = spec.crops_per_class
        while self.per_class > 1 and self._grain_crops() > room:
            self.per_class -= 1
        self.per_class = int(self.saved.get("per_class", self.per_class))

    @property
    def _limits(self) -> tuple[int, int, int]:
        """The most crops of a class: real ones, varied copies of those, and ones from the set's images."""
        real = self.per_class * max(REAL_FACTOR, FEW_CLASSES // len(self.dataset.roles))
        return real, self.per_class, math.ceil(self.per_class / 2) if self.real else self.per_class

    def _grain_crops(self) -> int:
        pools = self.real_grains, self.real_grains, self.grains
        return sum(
            min(count, most)
            for pool, most in zip(pools, self._limits, strict=True)
            for count in pool.values()
        )

    @cached_property
    def _seconds_a_crop(self) -> float:
        crops = self.framing.blank(TIMED_CROPS)
        for _ in range(2):  # the first pass chooses the kernels
            started = time.monotonic()
            embed_crops(self.encoders, crops, self.spec.views)
        return (time.monotonic() - started) / TIMED_CROPS

    def seconds_needed(self) -> float:
        """An estimate for this stage and its calibration, from the encoders' speed here."""
        val_grains = self.val_images * np.mean([len(each.boxes) for each in self.examples.items]).item()
        return self._seconds_a_crop * (
            CROP_COST * ((1 + OTHERS_SHARE) * self._grain_crops() + FEWEST_OTHERS)
            + TUNING_COST * FINETUNE_BATCH * self.spec.finetune_steps
            + VAL_GRAIN_COST * val_grains
        )

    def fit_into(self, seconds: float | None) -> bool:
        """Take fewer crops and val images if that time asks for it, and tell whether enough are left."""
        if seconds is None or self.saved or (share := seconds / self.seconds_needed()) >= 1:
            return True
        self.val_images = max(math.ceil(self.val_images * share), min(self.val_images, FEWEST_VAL_IMAGES))
        while self.seconds_needed() > seconds:
            if self.per_class <= (1 if self.real else FEWEST_CROPS):  # real crops come several to one
                return False
            self.per_class -= 1
        return True

    def train(self) -> Classifier:
        spec, rng, images = self.spec, np.random.default_rng(self.seed), self.examples.images
        card = ClassifierCard(
            **dict(Examples(self.dataset, self._grain_px()).card(spec.size))
            | {"weights": CLASSIFIER_WEIGHTS},
            backbones=list(spec.backbones),
            views=spec.views,
            sees_surroundings=self.framing.with_surroundings,
            pooling="texture",
            threshold=spec.claim or 0,
            box_margin=self.dataset.manifest.get("box_margin", 0),
        )
        card.training = {"config": spec.model_dump(mode="json"), "seed": self.seed}
        crops = self.crops(card.class_names, rng)
        say(f"{'Resuming' if self.saved else 'Training'} the classifier, on {len(crops.pixels):,} crops.")
        backgrounds = torch.from_numpy(cropping.bare_patches(images, card.grain_px / card.data.factor, rng))
        groups, unseen = np.unique(crops.groups, return_inverse=True)[1], np.ones(len(crops.pixels), bool)
        if spec.finetune_steps:
            # An encoder cannot be scored on the grains that it was tuned to.
            unseen = (rng.random(groups.max() + 1) < KEPT_FROM_FINETUNING)[groups]
            self._tune(crops, ~unseen, len(card.class_names))
        columns = [torch.from_numpy(each) for each in (crops.classes, groups, unseen, crops.pasted)]
        stages = [(self.encoders, Bank.of(self._embed(crops.pixels), *columns))]
        if self.quick:
            card.quick_backbone = QUICK_BACKBONE
            embeddings = embed_crops([self.quick], crops.pixels, spec.views)
            stages.append(([self.quick], Bank.of(embeddings, *columns)))
        return fit_classifier(card, stages, backgrounds)

    def _grain_px(self) -> float | None:
        """Images are read finely enough to fill a crop, where the sources were."""
        sizes = defaultdict(list)
        for crop, _ in self.real:
            sizes[crop.label].append(crop.size_px)
        sharp = statistics.median(map(statistics.median, sizes.values())) if sizes else 0
        wanted = min(sharp, self.spec.size / CROP_GROWTH)
        return wanted if wanted > statistics.median(self.examples.class_sizes) else None

    def crops(self, names: list[str], rng: np.random.Generator) -> Crops:
        (real, varied, pasted), images, framing = self._limits, self.examples.images, self.framing
        others = FEWEST_OTHERS + int(OTHERS_SHARE * self._grain_crops())
        refuse_too_many(self._grain_crops() + others)
        grains = cropping.pick_grains(self.images, pasted, rng)
        rest = cropping.pick_others(images, others, statistics.median(self.examples.class_sizes), rng)
        return cropping.join_crops(
            cropping.cut_real(self.real, real, varied, names, framing, rng),
            cropping.cut_picks(self.images, grains, names, framing, rng),
            cropping.cut_picks(images, rest, names, framing, rng),
        )

    def _tune(self, crops: Crops, allowed: np.ndarray, classes: int) -> None:
        for number, encoder in enumerate(self.encoders):
            state = {
                name: each
                for name, each in encoder_state(self.encoders).items()
                if name.startswith(f"backbones.{number}.")
            }
            if state.keys() <= self.saved.keys():
                for name, tensor in state.items():
                    tensor.copy_(self.saved[name])
            else:
                torch.manual_seed(self.seed)
                _finetune(
                    encoder, crops, allowed, classes, self.spec, np.random.default_rng([self.seed, number])
                )
                self.saved |= state
                self._save()

    def _embed(self, crops: np.ndarray) -> list[Tensor]:
        parts, embedded = np.array_split(crops, len(crops) // CROPS_AT_ONCE + 1), []
        numbers, saved_at = range(len(self.encoders) * crops.shape[1]), time.monotonic()
        for place, part in track(enumerate(parts), "Embedding", len(parts)):
            names = [f"features.{number}.{place}" for number in numbers]
            if not self.saved.keys() >= set(names):
                self.saved.update(zip(names, embed_crops(self.encoders, part, self.spec.views), strict=True))
                if time.monotonic() - saved_at >= CHECKPOINT_SECONDS or part is parts[-1]:
                    self._save()
                    saved_at = time.monotonic()
            embedded.append([self.saved[name] for name in names])
        return list(map(torch.cat, zip(*embedded, strict=True)))

    def _save(self) -> None:
        save_tensors(
            self.folder / CLASSIFIER_CHECKPOINT, self.saved | {"per_class": torch.tensor(self.per_class)}
        )


def refuse_too_many(crops: int) -> None:
    if crops > MOST_CROPS:
        raise UserError(
            f"That makes {crops:,} crops, and the most is {MOST_CROPS:,}. Lower `crops_per_class`."
        )


def fit_classifier(
    card: ClassifierCard, stages: list[tuple[list[Encoder], Bank]], backgrounds: Tensor
) -> Classifier:
    """From the main encoders and their bank, and then any quick ones. `card` is told what was chosen."""
    (encoders, bank), count = stages[0], len(card.class_names)
    ridge, novelty, probabilities = fit_ridge(bank, count)
    wide = [f"{name}, wide" for name in card.backbones if card.sees_surroundings]
    names = [*card.backbones, *wide, ALL_BACKBONES]
    card.chosen = {name: names[choice] for name, choice in zip(card.class_names, ridge.choice, strict=True)}
    right, grains = probabilities.argmax(dim=1) == bank.classes, bank.unseen & (bank.classes != NO_TAXON)
    kinds = {"real": grains & ~bank.pasted, "pasted": grains & bank.pasted}
    kinds = {kind: own for kind, own in kinds.items() if own.any()}
    shares = [f"{right[own].float().mean():.1%} of the {kind} crops" for kind, own in kinds.items()]
    say(f"With each group left out in turn, {' and '.join(shares) or 'no crops'} rank their class first.")
    classifier = Classifier(card, encoders, bank, ridge, novelty, backgrounds)
    for encoders, bank in stages[1:]:
        ridge, novelty, probabilities = fit_ridge(bank, count)
        lost = right.float() - (probabilities.argmax(dim=1) == bank.classes).float()
        card.quick_lead = _least_safe_lead(lead(probabilities), lost, list(kinds.values()))
        classifier = replace(classifier, quick=Classifier(card, encoders, bank, ridge, novelty, backgrounds))
    return classifier


def _least_safe_lead(leads: Tensor, lost: Tensor, kinds: list[Tensor]) -> float:
    """`lost` is 1 for a crop that only the main backbones name rightly, and -1 for the reverse."""
    safe = float(LEADS[0])
    for least in LEADS.tolist():
        if not kinds or any((lost * (leads >= least))[own].mean() > MOST_LOST for own in kinds):
            break
        safe = least
    return safe


def _finetune(
    encoder: Encoder,
    crops: Crops,
    allowed: np.ndarray,
    classes: int,
    spec: ClassifierSpec,
    rng: np.random.Generator,
) -> None:
    """Under one sigmoid for each class, which is then thrown away. Batch norm keeps its statistics."""
    device, width = (
        next(encoder.parameters()).device,
        encoder.eval().embed(crops.pixels[:1, 0]).shape[1],
    )
    head = nn.Sequential(nn.BatchNorm1d(width, affine=False), nn.Linear(width, classes)).to(device)
    nn.init.constant_(head.get_parameter("1.bias"), -np.log(classes))
    rates = spec.learning_rate, 1e-3
    optimiser = torch.optim.AdamW([{"params": each.parameters()} for each in (encoder, head)], fused=True)
    dtype = choose_dtype(device)
    for step in track(range(spec.finetune_steps), "Fine-tuning", spec.finetune_steps):
        rows = rng.choice(np.flatnonzero(allowed) if allowed.any() else len(allowed), FINETUNE_BATCH)
        wanted = torch.from_numpy(crops.classes[rows, None] == np.arange(classes)).float().to(device)
        # float16 would need its loss scaled.
        with autocast(device, dtype if dtype == torch.bfloat16 else torch.float32):
            features = encoder(turned(torch.from_numpy(crops.pixels[rows, 0]).to(device), step % 8))
        (F.binary_cross_entropy_with_logits(head(features), wanted) * classes).backward()
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * Schedule(spec.finetune_steps, step=step).rate
        optimiser.step()
        optimiser.zero_grad()
