import os
from pathlib import Path

import pytest

from pollensynth.build import build
from pollensynth.recipe import load_recipe

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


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
def small_set(private_cache, tmp_path_factory):
    """A small build of the demo. Tests must not change it."""
    recipe = load_recipe(
        "demo", ["synthesis={images: 100, size: 256, grain_px: 40, grains: [0, 12], imbalance: 3}"]
    )
    return build(recipe, tmp_path_factory.mktemp("sets") / "small", workers=1)
