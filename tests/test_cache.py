"""The cache's limit and its command: what goes, in which order, and what must never."""

import os
import shutil
import subprocess
import sys
import time
import zipfile

import pytest

from pollensynth.build import build
from pollensynth.cache import cache_contents, clear_cache, total_size, using_cache
from pollensynth.dataset.audit import check
from pollensynth.errors import UserError
from pollensynth.recipe import Recipe
from pollensynth.sources.drawn import drawn_folder
from pollensynth.sources.fetch import open_local
from tests.command import pollensynth

DAY = 24 * 3600
HOLDER = """
from pollensynth.cache import using_cache
with using_cache():
    print("holding", flush=True)
    input()
"""


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    """Two folders, each with its own eight crops."""
    root = tmp_path_factory.mktemp("crops")
    for name, kind in zip("ab", sorted((drawn_folder() / "grains").iterdir()), strict=False):
        (root / name / kind.name).mkdir(parents=True)
        for file in sorted(kind.iterdir())[:8]:
            shutil.copy(file, root / name / kind.name)
    return root


@pytest.fixture
def cache(crops, tmp_path, monkeypatch):
    monkeypatch.setenv("POLLENSYNTH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def build_from(source, out):
    synthesis = {"images": 4, "size": 128, "grain_px": 24, "grains": [1, 3], "variety": 0, "debris": 0}
    return build(Recipe(sources=[{"format": "folders", "path": source}], synthesis=synthesis), out, 1)


def put(path, size=1000, days_old=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    for each in path, path.parent:
        os.utime(each, (time.time() - days_old * DAY,) * 2)
    return path


def cutout(cache, digit, **options):
    return put(cache / "cutouts" / (digit * 2) / f"{digit * 64}.safetensors", **options)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def set_limit(monkeypatch, size):
    monkeypatch.setenv("POLLENSYNTH_CACHE_GB", str(size / 1e9))


def test_the_limit_is_ten_gigabytes_by_default(cache):
    old, new = cutout(cache, "a", days_old=2), cutout(cache, "b", days_old=1)
    os.truncate(new, 6 * 10**9)  # sparse, so it takes no room
    with using_cache():
        pass
    assert old.exists()
    os.truncate(old, 5 * 10**9)
    os.utime(old, (0, 0))
    with using_cache():
        pass
    assert new.exists() and not old.exists()


def test_a_build_removes_what_has_gone_unused_the_longest(cache, crops, tmp_path, monkeypatch):
    build_from(crops / "a", tmp_path / "set")
    first, size = set(cache.glob("cutouts/*/*")), total_size(cache_contents().working)
    build_from(crops / "b", tmp_path / "set")
    second = set(cache.glob("cutouts/*/*")) - first
    for age, files in (2, first), (1, second):
        for file in files:
            os.utime(file, (time.time() - age * DAY,) * 2)
    limit = total_size(cache_contents().working) - 1
    set_limit(monkeypatch, limit)
    build_from(crops / "a", tmp_path / "set")
    left = set(cache.glob("cutouts/*/*"))
    assert len(first) == len(second) == 8 and first <= left and not second <= left
    assert size <= sum(map(len, files_in(cache).values())) <= limit


def test_a_build_larger_than_the_limit_is_whole_and_needs_no_cache(cache, crops, tmp_path, monkeypatch):
    expected = list(files_in(build_from(crops / "a", tmp_path / "set").root / "images").items())
    clear_cache()
    set_limit(monkeypatch, 0)
    dataset = build_from(crops / "a", tmp_path / "set")
    assert files_in(dataset.root / "images") == dict(expected)
    assert not any(files_in(cache).values())
    assert check(dataset, workers=1).ok
    assert not any(files_in(cache).values())


def test_only_our_own_working_files_are_removed(cache, tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := tmp_path / "crops.zip", "w") as packed:
        packed.writestr("Betula/1.jpg", "pixels")
    unpacked = open_local(archive).root
    for name in (
        "thesis.docx",
        "cutouts/mine.png",
        "cutouts/ab/mine.safetensors",
        "counts/2024/grains.csv",
        "duplicates/list.json",
        "sources/survey-202401011200/a.jpg",
        "drawn/figure.svg",
        "counting/tally.xlsx",
        "by-hand/cretan/crops.rar",
    ):
        put(cache / name, days_old=900)
    put(cache / "counting" / ("c" * 64) / "block", days_old=29)
    linked = put(tmp_path / "elsewhere" / "photo.jpg", days_old=900)
    (cache / "counts" / ("d" * 16)).symlink_to(linked.parent)
    kept = files_in(tmp_path)

    def put_ours():
        put(cache / "counting" / ("e" * 64) / "block", days_old=31)
        put(cache / "counts" / ("f" * 16) / "annotations.json")
        put(cache / "cutouts" / "ab" / f".{'0' * 32}.partial")
        cutout(cache, "a")

    def left():
        return {path: content for path, content in files_in(tmp_path).items() if path.name != "gate"}

    put_ours()
    set_limit(monkeypatch, 0)
    with using_cache():
        pass
    assert left() == kept
    put_ours()
    assert pollensynth("cache", "clear").returncode == 0
    assert left() == kept
    assert pollensynth("cache", "clear", "--downloads").returncode == 0
    assert left() == {path: each for path, each in kept.items() if unpacked.parent not in path.parents}
    assert (open_local(archive).root / "Betula" / "1.jpg").read_text() == "pixels"


def test_nothing_is_removed_until_another_process_ends_or_is_killed(cache, monkeypatch):
    file = cutout(cache, "a")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        assert holder.stdout.readline().strip() == b"holding"
        set_limit(monkeypatch, 0)
        with using_cache():
            pass
        refused = pollensynth("cache", "clear")
        assert refused.returncode == 1 and "Try again when it ends" in refused.stderr
        assert file.exists()
        holder.kill()
    with using_cache():
        pass
    assert not file.exists()


def test_the_command_shows_each_part_and_what_it_freed(cache):
    assert pollensynth("cache").returncode == 0 and not cache.exists()
    cutout(cache, "a", size=3_000_000)
    put(cache / "by-hand" / "cretan" / "crops.rar", 5_000_000)
    folder, working, _, by_hand, _ = pollensynth("cache").stdout.splitlines()
    assert folder == str(cache)
    assert "3.0 MB" in working and "limit 10.0 GB" in working and "5.0 MB" in by_hand
    assert pollensynth("cache", "clear").stdout.startswith("Removed 3.0 MB")


@pytest.mark.parametrize("limit", ["ten", "-1", "nan", "5GB"])
def test_a_bad_limit_is_refused_before_any_work(cache, crops, tmp_path, monkeypatch, limit):
    monkeypatch.setenv("POLLENSYNTH_CACHE_GB", limit)
    with pytest.raises(UserError, match="POLLENSYNTH_CACHE_GB"):
        build_from(crops / "a", tmp_path / "set")
    assert not cache.exists()
