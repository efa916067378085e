"""The labels that a review has learnt from its answers, kept so that a tally needs no learner."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pollensynth.counting.corrections import NOT_POLLEN, Action, Grains
from pollensynth.counting.folder import REVIEW
from pollensynth.storage import write_atomically
from pollensynth.taxonomy import UNKNOWN

LEARNT = f"{REVIEW}/labels.safetensors"


def save_learnt(root: Path, grains: Grains, actions: Sequence[Action]) -> None:
    """Keep the learner's labels, so that the tables show what the review did."""
    rows = np.flatnonzero(grains.learnt & (grains.rows >= 0))
    names = [NOT_POLLEN, UNKNOWN, *grains.policy.roles]
    codes = {name: code for code, name in enumerate(names)}
    tensors = {name: getattr(grains, name)[rows] for name in ("samples", "rows", "confidences")}
    tensors["labels"] = np.array([codes[label] for label in grains.labels[rows]], np.int32)
    scans = [sample.digest for sample in grains.stored.samples]
    facts = {"names": names, "scans": scans, "after": actions[-1].key if actions else None}
    write_atomically(root / LEARNT, save(tensors, {"facts": json.dumps(facts)}))


def with_learnt(root: Path, grains: Grains, actions: Sequence[Action]) -> Grains:
    """With the labels of the last review, in the samples that have not been scanned anew since."""
    try:
        with safe_open(root / LEARNT, "np") as file:
            facts = json.loads(file.metadata()["facts"])
            samples, rows, labels, confidences = map(
                file.get_tensor, ("samples", "rows", "labels", "confidences")
            )
    except (FileNotFoundError, SafetensorError):
        return grains
    if all(action.key != facts["after"] for action in actions):
        return grains
    scanned = grains.samples[grains.rows >= 0]
    starts = {each.digest: np.searchsorted(scanned, n) for n, each in enumerate(grains.stored.samples)}
    offsets = np.array([starts.get(scan, -1) for scan in facts["scans"]])[samples]
    known = np.isin(facts["names"], [NOT_POLLEN, UNKNOWN, *grains.policy.roles])
    valid = (offsets >= 0) & known[labels]
    names = np.array(facts["names"], object)
    grains = replace(grains, unlearnt=int((offsets < 0).sum()))
    return relabelled(grains, (offsets + rows)[valid], names[labels[valid]], confidences[valid])


def relabelled(grains: Grains, rows: np.ndarray, labels: np.ndarray, confidences: np.ndarray) -> Grains:
    """With the learner's labels, where no person has given one."""
    free = ~grains.verified[rows]
    changed = {"labels": labels, "best_guesses": labels, "confidences": confidences, "learnt": free}
    columns: dict[str, Any] = {name: getattr(grains, name).copy() for name in changed}
    for name, values in changed.items():
        columns[name][rows[free]] = values[free]
    return replace(grains, **columns)
