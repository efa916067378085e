import gc
import os
import shutil
from pathlib import Path

import pytest

import pollensynth as ps
from pollensynth.build import build
from pollensynth.cli.tuning import tune_process
from pollensynth.recipe import load_recipe
from tests.command import pollensynth
from tests.training.configs import QUICK_LEARNING

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
# These groups start first, so that the workers end together.
SLOWEST = (
    "run",
    "test_build",
    "test_architectures",
    "test_docs",
    "test_any_pollen",
    "test_devices",
    "test_loop",
)

gc.set_threshold(100_000)  # as the command does


def pytest_configure(config):
    """Each worker has one core. It must know that before it loads torch."""
    if config.getoption("numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a trained model go to one worker, as do those of one file."""

    def group(item):
        return "run" if "run" in item.fixturenames else item.path.stem

    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
    items.sort(key=lambda item: [*SLOWEST, group(item)].index(group(item)))


@pytest.fixture(scope="session", autouse=True)
def tuned_process():
    """As the command's, whichever test comes first."""
    tune_process()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's own cache."""
    os.environ["POLLENSYNTH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real images in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def resnet18():
    from pollensynth.models.encoder import (  # late, as it loads torch
        NoWeights,
        open_encoder,
    )

    try:
        open_encoder("resnet18.a1_in1k")
    except NoWeights:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs ResNet-18's weights from Hugging Face")


@pytest.fixture(scope="session")
def small_set(private_cache, tmp_path_factory):
    """A small build of the demo, plain enough to be learnt in a minute. Tests must not change it."""
    recipe = load_recipe(
        "demo",
        ["synthesis={images: 100, size: 256, grain_px: 40, grains: [0, 12], imbalance: 3, variety: 0}"],
    )
    return build(recipe, tmp_path_factory.mktemp("sets") / "small", workers=1)


@pytest.fixture(scope="session")
def run(small_set, tmp_path_factory):
    """A locator of `small_set`, trained by the command. Tests must not change its weights or card."""
    folder = tmp_path_factory.mktemp("work")
    shutil.copytree(small_set.root, folder / "data" / "small")
    result = pollensynth("train", "--steps", 175, *(f"--set={each}" for each in QUICK_LEARNING), cwd=folder)
    assert result.returncode == 0, result.stderr
    assert "This will take about" in result.stderr
    return folder / result.stdout.strip()


@pytest.fixture(scope="session")
def run_scores(run):
    """What `val` gives for `run`. Tests must not change it."""
    return ps.validate(run)


@pytest.fixture
def brief_trials(monkeypatch):
    """An estimate of the scale gets less to go by, which is quicker, and no easier."""
    monkeypatch.setattr("pollensynth.inference.trials.PIXELS_PER_TRIAL", 300_000)


@pytest.fixture(scope="session")
def exported(run, tmp_path_factory):
    """`run` as an ONNX file, away from its folder."""
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    result = pollensynth("model", "export", run, "--out", path)
    assert (result.returncode, result.stdout.strip()) == (0, str(path)), result.stderr
    return path
