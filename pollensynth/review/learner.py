"""Learning from a few answers: which boxes are grains, what they are called, and what to ask next.

Both are Gaussian-process regressions on embeddings, which start from the model's own opinion. They are solved
anew after each answer, in closed form, so that the labels depend on the answers alone and not on their order.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.linalg import solve

from pollensynth.counting.corrections import NOT_POLLEN, Grains
from pollensynth.counting.learnt import relabelled
from pollensynth.taxonomy import POLLEN, UNKNOWN

UNNAMED = POLLEN, UNKNOWN
DIMENSIONS, FIT_ROWS, CHUNK = 64, 1500, 4096
SIZE_WEIGHT, LEAST_SIZE_SPREAD = 0.45, 0.1  # against the embedding's length of 1; in log units
SHARPNESS = 0.6
ANSWERS, KERNEL_CELLS = (300, 1500), 3e7  # the fewest and the most that are used; rows times answers
# The model's surest grains are examples too, but noisy ones. They keep one odd answer from spreading.
NAME_NOISE, GRAIN_NOISE, EXAMPLE_NOISE = 0.05, 0.5, 0.6
EXAMPLES, EXAMPLES_A_CLASS = 150, 25
UNNAMED_PRIOR, NAMED_PRIOR, LEAST_SUPPORT = 0.7, 0.3, 0.25
OBJECTNESS_SLOPE = 2
MOST_CLUSTERS = 60
CANDIDATES, REFERENCES = 300, 800
FIRST_QUESTIONS, EXPLORE_EVERY = 12, 8
DOUBT_SCALE = 0.15


def spread_out(rows: np.ndarray, most: int) -> np.ndarray:
    """A sample of them, the same every time."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


class Projection:
    """From embeddings and sizes to points, whose distances say how unlike two grains are."""

    def __init__(self, embeddings: np.ndarray, sides: np.ndarray) -> None:
        values, logs = embeddings.astype(np.float32), np.log(sides)
        self.mean, spread = values.mean(axis=0), values.std(axis=0)
        self.spread = spread + 0.1 * spread.mean() + 1e-9
        standard = (values - self.mean) / self.spread
        # The principal axes, by a randomised range finder: a full decomposition would take seconds.
        sketch = standard @ np.random.default_rng(0).standard_normal(
            (standard.shape[1], 2 * DIMENSIONS), np.float32
        )
        basis = np.linalg.qr(standard @ (standard.T @ sketch))[0]
        self.axes = np.linalg.svd(basis.T @ standard, full_matrices=False)[2][:DIMENSIONS].T
        self.dimensions = self.axes.shape[1] + 2
        self.size_mean, self.size_spread = logs.mean(axis=0), np.maximum(logs.std(axis=0), LEAST_SIZE_SPREAD)

    def __call__(self, embeddings: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """`sides` are each box's shorter and longer one."""
        looks = ((embeddings - self.mean) / self.spread) @ self.axes
        looks /= np.linalg.norm(looks, axis=1, keepdims=True) + 1e-9
        sizes = ((np.log(sides) - self.size_mean) / self.size_spread).clip(-4, 4) * SIZE_WEIGHT / 2**0.5
        return np.hstack([looks, sizes]).astype(np.float32)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    distances = first @ (-2 * second).T
    distances += np.einsum("ij,ij->i", first, first)[:, None]
    distances += np.einsum("ij,ij->i", second, second)
    return distances


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    distances = squared_distances(first, second)
    distances *= -SHARPNESS
    return np.exp(distances, out=distances)


def _weights(known: np.ndarray, noise: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return solve(_kernel(known, known) + np.diag(noise), targets, assume_a="pos").astype(np.float32)


def _predict(points: np.ndarray, known: np.ndarray, weights: np.ndarray) -> np.ndarray:
    chunks = range(0, max(len(points), 1), CHUNK)
    return np.concatenate([_kernel(points[start : start + CHUNK], known) @ weights for start in chunks])


def _balanced(rows: np.ndarray, kinds: np.ndarray, most: int) -> np.ndarray:
    """So many of them, taken from each kind in turn, in their order."""
    codes = np.unique(kinds, return_inverse=True)[1]
    by_kind = np.argsort(codes, kind="stable")
    ranks = np.arange(len(rows)) - np.searchsorted(codes[by_kind], codes[by_kind])
    return rows[by_kind[np.argsort(ranks, kind="stable")[:most]]]


@dataclass(frozen=True)
class Learner:
    """Of one state of the answers."""

    answered: Grains
    points: np.ndarray  # NaN where a box has no embedding yet

    @cached_property
    def embedded(self) -> np.ndarray:
        return ~np.isnan(self.points[:, 0])

    @cached_property
    def open(self) -> np.ndarray:
        """The rows that the learner may label."""
        grains = self.answered
        return np.flatnonzero(self.embedded & ~grains.verified & grains.inside & (grains.rows >= 0))

    @cached_property
    def known(self) -> np.ndarray:
        """The answers that it learns from. Where there are thousands, the rare kinds of them come first."""
        grains = self.answered
        rows = np.random.default_rng(0).permutation(np.flatnonzero(grains.verified & self.embedded))
        before = np.where(grains.policy.accepts(grains.objectness[rows]), grains.names[rows], "")
        kinds = (grains.labels[rows] + "/" + before).astype(str)
        return _balanced(rows, kinds, int(np.clip(KERNEL_CELLS / len(grains), *ANSWERS)))

    @cached_property
    def grain_margins(self) -> np.ndarray:
        """For each open row: above 0 for a grain, and the farther from 0 the surer.

        Only an answer that contradicts the model moves anything. Those that agree hold it in place.
        """
        grains, known = self.answered, self.known
        margins = OBJECTNESS_SLOPE * (grains.objectness - grains.policy.thresholds.grain)
        margins += np.where(found := grains.policy.accepts(grains.objectness), 1e-3, -1e-3)
        surprises = (grains.labels[known] != NOT_POLLEN) - found[known].astype(float)
        if not surprises.any():
            return margins[self.open]
        sure = [self.open[side * margins[self.open] > 0] for side in (1, -1)]
        sure = [rows[np.abs(margins[rows]) >= np.median(np.abs(margins[rows]))] for rows in sure if len(rows)]
        rows = np.concatenate([known, *(spread_out(each, EXAMPLES // 4) for each in sure)])
        noise = np.where(np.arange(len(rows)) < len(known), GRAIN_NOISE, EXAMPLE_NOISE)
        weights = _weights(self.points[rows], noise, np.pad(surprises, (0, len(rows) - len(known))))
        return margins[self.open] + _predict(self.points[self.open], self.points[rows], weights)

    @cached_property
    def names(self) -> tuple[np.ndarray, np.ndarray]:
        """For each open row: its name if it is a grain, and its lead over the runner-up.

        Answers vote for their names, and whatever they leave of a grain's prior goes to the model's name.
        """
        grains, rows = self.answered, self.open
        own, confidences = grains.names[rows], grains.confidences[rows]
        is_unnamed = (own == POLLEN) | (own == UNKNOWN)
        known = self.known[grains.labels[self.known] != NOT_POLLEN]
        if not len(known) or not len(rows):
            return own, np.where(is_unnamed, 0, confidences)
        given = list(dict.fromkeys(grains.labels[known]))
        names = [*given, *sorted(set(own) - set(given))]
        codes = {name: code for code, name in enumerate(names)}
        basis = np.append(known, self._examples(rows[~is_unnamed]))
        is_answer, own_codes = np.arange(len(basis)) < len(known), np.array([codes[name] for name in own])
        targets = np.eye(len(names))[[codes[label] for label in grains.labels[basis]]]
        targets = np.hstack([targets, targets[:, : len(given)] * is_answer[:, None]])
        weights = _weights(self.points[basis], np.where(is_answer, NAME_NOISE, EXAMPLE_NOISE), targets)
        votes, of_answers = np.hsplit(_predict(self.points[rows], self.points[basis], weights), [len(names)])
        priors = np.select(
            [~is_unnamed, own_codes < len(given)], [1 + NAMED_PRIOR * confidences, 1], UNNAMED_PRIOR
        )
        votes[np.arange(len(rows)), own_codes] += np.maximum(priors - votes.sum(axis=1), 0)
        best, ranked = votes.argmax(axis=1), np.partition(np.pad(votes, ((0, 0), (1, 0))), -2, axis=1)
        # The model's examples alone rename nothing.
        support = of_answers[np.arange(len(rows)), np.minimum(best, len(given) - 1)]
        is_given = (best < len(given)) & (is_unnamed | (support > LEAST_SUPPORT))
        lead = (ranked[:, -1] - ranked[:, -2]).clip(0, 1) * (is_given | (~is_unnamed & (best == own_codes)))
        return np.where(is_given, np.array(names, object)[best], own), lead

    def _examples(self, named: np.ndarray) -> np.ndarray:
        """Some of each class, from the surer half of the grains that the model has named."""
        grains = self.answered
        if not len(named := named[grains.labels[named] != NOT_POLLEN]):
            return named
        sure = named[grains.confidences[named] >= np.median(grains.confidences[named])]
        sure = np.random.default_rng(0).permutation(sure)
        most = min(EXAMPLES, EXAMPLES_A_CLASS * len(set(grains.labels[sure])))
        return _balanced(sure, grains.labels[sure].astype(str), most)

    @cached_property
    def certainty(self) -> np.ndarray:
        """From 0 to 1 for every row, by the more doubtful of the two questions."""
        margins, (labels, lead) = self.grain_margins, self.names
        # A lab that gives no names to the model's plain pollen has only the one question.
        if not self._names_matter:
            lead = np.where(labels == POLLEN, 1, lead)
        certainty = np.where(self.answered.verified, 1, self.answered.confidences).astype(float)
        certainty[self.open] = np.minimum(2 * np.abs(margins), np.where(margins > 0, lead, 1))
        return certainty

    @cached_property
    def _names_matter(self) -> bool:
        return bool(set(self.answered.labels[self.known]) - {POLLEN, NOT_POLLEN})

    @cached_property
    def grains(self) -> Grains:
        """With the labels that it has changed."""
        (names, lead), margins = self.names, self.grain_margins
        labels = np.where(margins > 0, names, NOT_POLLEN)
        changed = labels != self.answered.labels[self.open]
        confidences = 0.5 + np.minimum(2 * np.abs(margins), np.where(margins > 0, lead, 1)).clip(0, 0.98) / 2
        return relabelled(self.answered, self.open[changed], labels[changed], confidences[changed])

    def questions(self, count: int, skipped: np.ndarray | None = None) -> np.ndarray:
        """The rows whose answers would help most: doubtful ones that many unanswered grains are like.

        The first few, and then one in so many, go where nothing has been asked, which finds rare taxa.
        """
        rows = np.setdiff1d(self.open, [] if skipped is None else skipped)
        counted = rows[self.grains.labels[rows] != NOT_POLLEN]
        doubtful = rows[np.argsort(self.certainty[rows], kind="stable")[:CANDIDATES]]
        references = spread_out(counted if len(counted) else rows, REFERENCES)
        candidates = np.union1d(doubtful, spread_out(counted, CANDIDATES))
        ours, theirs, known = (self.points[each] for each in (candidates, references, self.known))
        explained = _weights(known, np.full(len(known), NAME_NOISE), _kernel(known, ours))
        shared = _kernel(theirs, ours) - _kernel(theirs, known) @ explained
        own = _kernel(ours, ours) - _kernel(ours, known) @ explained
        is_counted, chosen = np.isin(candidates, counted), list[int]()
        doubt = np.exp(-self.certainty[candidates] / DOUBT_SCALE)
        for number in range(len(known), len(known) + min(count, len(candidates))):
            gains = np.einsum("ij,ij->j", shared, shared) / (own.diagonal() + NAME_NOISE)
            explores = number < FIRST_QUESTIONS or number % EXPLORE_EVERY == 0
            gains = gains * (is_counted if explores else doubt)
            gains[chosen] = -1
            chosen.append(best := int(gains.argmax()))
            learnt = own[best] / (own[best, best] + NAME_NOISE)
            shared, own = shared - np.outer(shared[:, best], learnt), own - np.outer(own[best], learnt)
        return candidates[chosen]


def clusters(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's cluster, numbered so that like ones adjoin, and its distance from that one's middle."""
    if len(points) < 2:
        return np.zeros(len(points), int), np.zeros(len(points))
    sample = points[spread_out(np.arange(len(points)), FIT_ROWS)]
    members = fcluster(ward(sample), min(MOST_CLUSTERS, max(2, round(len(points) ** 0.5 / 2))), "maxclust")
    distances = squared_distances(
        points, np.array([sample[members == n].mean(axis=0) for n in np.unique(members)])
    )
    return distances.argmin(axis=1), distances.min(axis=1)
