import numpy as np
import pytest

from pollensynth.synthesis.balance import plan_counts


def test_the_tail_follows_the_imbalance_and_every_class_has_its_val_share():
    stock = np.column_stack([np.arange(72) + 20, np.full(72, 5)])
    counts = plan_counts(np.zeros((72, 2)), stock, 20_000, 50, 0.2)
    totals = counts.sum(axis=1)
    assert totals.sum() == pytest.approx(20_000, rel=0.01)
    assert (np.diff(totals) >= 0).all()
    assert totals.max() / totals.min() == pytest.approx(50, rel=0.15)
    assert np.abs(counts[:, 1] / totals - 0.2).max() <= 0.021


def test_pastes_make_up_for_lopsided_photos():
    real = np.array([[183, 10], [20, 60], [500, 100]])
    totals = real + plan_counts(real, np.ones((3, 2)), 2000, 50, 0.2)
    np.testing.assert_allclose(totals[:, 1] / totals.sum(axis=1), 0.2, atol=0.005)


def test_a_side_without_cut_outs_gets_no_pastes():
    counts = plan_counts(np.zeros((3, 2)), np.array([[5, 0], [5, 5], [0, 0]]), 300, 2, 0.2)
    assert (counts > 0).tolist() == [[True, False], [True, True], [False, False]]
