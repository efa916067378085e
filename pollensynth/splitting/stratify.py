"""Choosing the groups for val so that every class comes close to its share."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

import numpy as np

SWAPS_PER_STRATUM = 300
ROUNDS = 4


def choose_val(
    contents: Mapping[str, Counter[Hashable]],
    fixed: Mapping[str, bool],
    share: float,
    rng: np.random.Generator,
) -> set[str]:
    """The groups that go to val.

    `contents` counts what each group holds, by stratum. `fixed` says, for groups that are not
    free to move, whether they are in val. A stratum with one group stays in train.
    """
    balance = _Balance(contents, share)
    for group, in_val in fixed.items():
        if in_val:
            balance.move(group)
    free = [group for group in contents if group not in fixed] if share else []
    rivals = defaultdict(list)
    for group in free:
        for stratum in contents[group]:
            rivals[stratum].append(group)
    for _ in range(ROUNDS):
        for index in rng.permutation(len(free)):
            balance.move_if_better(free[index])
        for groups in rivals.values():
            for first, second in rng.integers(
                len(groups), size=(min(SWAPS_PER_STRATUM, len(groups) ** 2), 2)
            ):
                if (groups[first] in balance.val) != (groups[second] in balance.val):
                    balance.move_if_better(groups[first], groups[second])
    return balance.val


class _Balance:
    """A split, with a cost that grows as strata stray from the share."""

    def __init__(self, contents: Mapping[str, Counter[Hashable]], share: float) -> None:
        self.contents, self.share = contents, share
        self.val: set[str] = set()
        self.in_val: Counter[Hashable] = Counter()
        self.totals: Counter[Hashable] = Counter()
        for content in contents.values():
            self.totals.update(content)

    def move(self, group: str) -> float:
        """Move a group to the other side, and return the change in cost."""
        sign = -1 if group in self.val else 1
        self.val ^= {group}
        change = 0.0
        for stratum, count in self.contents[group].items():
            change -= self._cost(stratum)
            self.in_val[stratum] += sign * count
            change += self._cost(stratum)
        return change

    def move_if_better(self, *groups: str) -> None:
        if sum(map(self.move, groups)) > -1e-12:
            for group in groups:
                self.move(group)

    def _cost(self, stratum: Hashable) -> float:
        share = self.in_val[stratum] / self.totals[stratum]
        # Nothing to validate on is worse than any imbalance, and nothing to train on is worse still.
        return (share - self.share) ** 2 + (share == 0) + 1000 * (share == 1)
