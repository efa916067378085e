"""How many grains of each class to paste, so that the set has its imbalance and its val share."""

import numpy as np

SHARE_TOLERANCE = 0.02  # by which a class may miss its val share


def plan_counts(
    real: np.ndarray,
    pasteable: np.ndarray,
    budget: int,
    imbalance: float,
    val_share: float,
    limits: np.ndarray | None = None,
) -> np.ndarray:
    """Pastes of shape (classes, 2), for train and val, that add up to about `budget`.

    `real`, `pasteable` and `limits` have that shape too: the boxes already in the set, the cut-outs at
    hand, and the most pastes. Class totals fall geometrically by `imbalance`, from the class with the most
    material to that with the least. A class is raised above that line only to reach its val share.
    """
    limits = np.where(pasteable > 0, np.inf, 0) if limits is None else limits
    active = np.flatnonzero(pasteable.any(axis=1))
    ranked = active[np.argsort(-(real + pasteable).sum(axis=1)[active], kind="stable")]
    weights = np.zeros(len(real))
    weights[ranked] = np.geomspace(1, 1 / imbalance, len(ranked))
    low, high = 0.0, float(budget + real.sum()) * (1 + 1 / max(val_share, 0.01))
    for _ in range(40):
        head = (low + high) / 2
        fits = _top_up(head * weights, real, limits, val_share).sum() <= budget
        low, high = (head, high) if fits else (low, head)
    return _top_up(low * weights, real, limits, val_share)


def _top_up(totals: np.ndarray, real: np.ndarray, limits: np.ndarray, val_share: float) -> np.ndarray:
    shares, can_paste = np.array([1 - val_share, val_share]), limits > 0
    totals = np.where(can_paste[:, 0], np.minimum(totals, (real + limits)[:, 0] / shares[0]), totals)
    # A side's real boxes set a floor on the total, if the other side can be raised to match.
    floors = np.divide(real, shares, out=np.zeros(real.shape), where=can_paste[:, ::-1] & (shares > 0))
    totals = np.maximum(totals, np.maximum(floors.max(axis=1), 1))
    wanted = np.round(totals[:, None] * shares)
    if val_share:
        # In a small class, rounding alone can miss the share.
        wanted[:, 1] = np.maximum(wanted[:, 1], 1)
        off = np.abs(wanted[:, 1] / wanted.sum(axis=1) - val_share) > SHARE_TOLERANCE
        wanted[off, 0] = np.maximum(np.round(wanted[off, 1] * shares[0] / val_share), 1)
    return np.clip(wanted - real, 0, limits).astype(int)


def apportion(weights: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers in proportion to `weights` that add up to `total`."""
    exact = weights * total / max(weights.sum(), 1e-9)
    counts = np.floor(exact + 1e-9).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts
