"""The last stage of a training: how the classifier and the locator share the naming."""

from collections.abc import Sequence

import numpy as np

from pollensynth.console import say
from pollensynth.evaluation import curves
from pollensynth.evaluation.scoring import Evaluated, detect_photos, evaluate, of_kind, real_confusion
from pollensynth.formats.annotations import AnnotatedImage
from pollensynth.inference.model import Model
from pollensynth.inference.policy import Measured

LOCATOR_WEIGHTS = 0, 0.3, 0.5, 0.7
CLEARLY = 0.01  # of F1
_KINDS: tuple[Measured, Measured] = "real", "synthetic"


def calibrate_classifier(model: Model, val: Sequence[AnnotatedImage], claim: float | None) -> bool:
    """Set the locator's say in a name and the confusions from `val`, and tell whether to keep the classifier.

    It alone can tell a new taxon, so it is left out only where it names clearly worse. `claim` is a
    naming threshold that the user has fixed.
    """
    assert model.locator and model.classifier
    if not val:
        return True
    found, located = detect_photos(model, val, model.card.data.factor)
    card, least = model.classifier.card, model.policy.thresholds.grain
    options = {}
    for weight in LOCATOR_WEIGHTS if model.card.names_together else [0]:
        pairs = zip(found, map(model.worth_naming, located), strict=True)
        options[weight] = evaluate(model.policy, val, [model.blend(*each, weight) for each in pairs])
    f1 = {weight: _best_f1(_by_kind(evaluated, least)) for weight, evaluated in options.items()}
    # The locator knows its own lab's slides alone, so it gets no more say than clearly pays.
    card.locator_weight = min(weight for weight in f1 if f1[weight] >= max(f1.values()) - CLEARLY)
    card.confusion, ours = real_confusion(options[card.locator_weight], model.policy), f1[card.locator_weight]
    card.measured_on = "nothing" if claim else next(iter(_by_kind(options[0], least)))
    if not model.locator.card.names_taxa:  # there is nothing to compare with
        return True
    theirs = _best_f1(_by_kind(evaluate(model.with_classifier(None).policy, val, located), least))
    is_kept = ours > theirs - 2 * CLEARLY
    verdict = "so it is kept" if is_kept else "so the locator will name the grains"
    say(f"On a sample of val, F1 is {ours:.3f} with the classifier and {theirs:.3f} without, {verdict}.")
    return is_kept


def _by_kind(evaluated: Sequence[Evaluated], least_objectness: float) -> dict[Measured, curves.Pairs]:
    """The real images first, and then the scenes, where they have any grain."""
    kinds = {kind: of_kind(evaluated, kind == "synthetic") for kind in _KINDS}
    return {
        kind: curves.accepted(curves.join_pairs([each.pairs for each in own]), least_objectness)
        for kind, own in kinds.items()
        if any(each.image.grains for each in own)
    }


def _best_f1(kinds: dict[Measured, curves.Pairs]) -> float:
    """The classes' mean F1 at its best threshold. Those with real grains weigh half, however few they are."""
    real, pasted = (curves.class_f1(kinds[kind]) if kind in kinds else {} for kind in _KINDS)
    groups = list(real.values()), [f1 for index, f1 in pasted.items() if index not in real]
    return float(np.mean([np.mean(group, axis=0) for group in groups if group], axis=0).max())
