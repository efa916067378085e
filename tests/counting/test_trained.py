"""Counting with a trained model."""

from collections import Counter

import numpy as np
import pytest

from pollensynth.counting.count import count
from pollensynth.images import read_rgb, resize
from tests.command import pollensynth
from tests.counting.discs import counts, table
from tests.shapes import save


@pytest.fixture(scope="module")
def survey(small_set, tmp_path_factory):
    """The val scenes at twice their size, and how many grains of each class are mostly in them."""
    folder, truth = tmp_path_factory.mktemp("survey"), Counter()
    for image in small_set.read("val").images:
        save(folder / f"{image.path.stem}.png", resize(read_rgb(image.path), (512, 512)))
        truth.update(region.label for region in image.regions)
    return folder, truth


def test_the_command_counts_photos_of_unknown_scale(run, survey, brief_trials, tmp_path):
    folder, truth = survey
    result = pollensynth("count", run, folder, "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    found = Counter(row["class"] for row in table(tmp_path / "out" / "grains.csv"))
    assert found.total() == pytest.approx(truth.total(), rel=0.1)
    assert (found & truth).total() > 0.6 * truth.total()
    assert f"{found.total()} pollen grains (scale from an estimate: grains of " in result.stdout


def test_an_exported_model_counts_alike(run, exported, survey, small_set, tmp_path):
    ours, theirs = (
        Counter(counts(count(model, survey[0], tmp_path / name, small_set.um_per_px / 2, pictures=False)[0]))
        for name, model in (("torch", run), ("onnx", exported))
    )
    assert (ours & theirs).total() >= 0.95 * max(ours.total(), theirs.total())


def test_a_failed_sample_sets_the_exit_status(run, tmp_path):
    save(tmp_path / "in" / "blank.png", np.full((300, 300, 3), 200, np.uint8))
    (tmp_path / "in" / "broken.ndpi").touch()
    result = pollensynth("count", run, tmp_path / "in", "--out", tmp_path / "out", "--grain-px", 40)
    assert (result.returncode, "broken.ndpi" in result.stderr, "Traceback" in result.stderr) == (
        1,
        True,
        False,
    )
    assert [row["sample"] for row in table(tmp_path / "out" / "summary.csv")] == ["in"]


def test_real_slides_open_and_run(run, shared_data, tmp_path):
    svs, ndpi = count(run, shared_data / "slides", tmp_path / "out")
    assert [each.frames[0].scale.um_per_px for each in (svs, ndpi)] == pytest.approx(
        [0.499, 0.22818], abs=1e-4
    )
    assert svs.area_mm2 == pytest.approx(2220 * 2967 * 0.499e-3**2, rel=0.01)
    assert (svs.fault, ndpi.fault) == (None, None)


def test_a_high_confidence_does_not_move_the_scale_estimate(run, survey, brief_trials, tmp_path):
    photos = sorted(survey[0].iterdir())[:4]
    usual, strict = (
        count(run, photos, tmp_path / str(least), confidence=least, pictures=False)[0] for least in (None, 1)
    )
    assert strict.frames[0].scale == usual.frames[0].scale
    assert strict.pollen_sum < usual.pollen_sum
