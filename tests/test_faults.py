"""Builds and counts that are killed, interrupted, short of disk or spread over a cluster."""

import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import psutil
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from pollensynth.build import build
from pollensynth.counting.count import count
from pollensynth.digests import file_digest
from pollensynth.errors import UnreadableImage, UserError
from pollensynth.images import read_rgb
from pollensynth.recipe import Recipe, load_recipe
from pollensynth.sources.drawn import drawn_folder
from pollensynth.staging import drafts_of
from tests.command import cold_start, command_after, wait_for
from tests.counting.discs import write_slide

SCENES = "synthesis={images: 120, size: 192, grain_px: 24, grains: [2, 8]}"
# However late the signal comes, there is a build to stop.
NEVER_ENDS = (
    "import time, pollensynth.build; pollensynth.build.write_report = lambda *_, **__: time.sleep(3600)"
)


def digests(root):
    return {path.relative_to(root): file_digest(path) for path in root.glob("*/**/*.*")}


def completion_records(out):
    return list(drafts_of(out).glob("*/completed/*.json"))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return digests(build(load_recipe("demo", [SCENES]), tmp_path_factory.mktemp("whole") / "set", 1).root)


@pytest.fixture
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        yield local


def kill_a_worker(cluster, folder, once_there_is="*"):
    """The first to start a task once `folder` has such a file dies. Gives the mark that it leaves."""
    mark = folder / "killed"

    class Killer(WorkerPlugin):  # local, so that the workers need not import this file
        def transition(self, key, start, finish, **_):
            if finish == "executing" and any(folder.glob(once_there_is)):
                with suppress(FileExistsError):
                    mark.mkdir()
                    psutil.Process().kill()

    with Client(cluster.scheduler_address, set_as_default=False) as client:
        client.register_plugin(Killer())
    return mark


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize(
    ("stage", "blow"), [("cutting", "SIGKILL"), ("pasting", "SIGKILL"), ("pasting", "SIGINT")]
)
def test_a_stopped_build_goes_on_from_its_finished_work(stage, blow, undisturbed, tmp_path, monkeypatch):
    out, cache = tmp_path / "set", tmp_path / "cache"
    if stage == "cutting":
        monkeypatch.setenv("POLLENSYNTH_CACHE", str(cache))

    def finished():
        return completion_records(out) if stage == "pasting" else list(cache.glob("cutouts/*/*.safetensors"))

    arguments = ["build", "demo", "--out", out, "--set", SCENES, "--workers", "2"]
    process = subprocess.Popen(
        [*command_after(NEVER_ENDS), *arguments],
        start_new_session=True,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: len(finished()) >= 2, lambda: process.poll() is None)
    os.killpg(process.pid, getattr(signal, blow))
    assert process.wait() != 0 and not out.exists()
    kept = finished()
    if stage == "pasting":
        listed = [picture for record in kept for picture, _ in json.loads(record.read_bytes())]
        kept = [next(drafts_of(out).glob(f"*/images/*/{each['file_name']}")) for each in listed]
    # A file that is written again is a new one. Its time would not tell, as the cache marks what it reads.
    files = {path.name: path.stat().st_ino for path in kept}
    assert digests(build(load_recipe("demo", [SCENES]), out, 1).root) == undisturbed
    assert files.items() <= {path.name: path.stat().st_ino for path in tmp_path.rglob("*.*")}.items()
    assert not drafts_of(out).parent.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_write_that_fails_is_one_message_and_loses_no_scene(undisturbed, tmp_path):
    import resource

    result = cold_start(
        *("build", "demo", "--out", tmp_path / "set", "--set", SCENES, "--workers", 1),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (120_000, 120_000)),
    )
    assert result.returncode == 1 and "File too large" in result.stderr and "Traceback" not in result.stderr
    damaged, *others = sorted(drafts_of(tmp_path / "set").glob("*/images/*/*.jpg"))
    assert len(others) == 119
    damaged.write_bytes(b"")  # as after a power cut
    assert digests(build(load_recipe("demo", [SCENES]), tmp_path / "set", 1).root) == undisturbed


def test_drafts_of_another_recipe_are_not_used(undisturbed, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pollensynth.build.write_report", lambda *_, **__: 1 / 0)
        build(load_recipe("demo", [SCENES, "synthesis.clustering=0"]), tmp_path / "set", 1)
    assert completion_records(tmp_path / "set")
    assert digests(build(load_recipe("demo", [SCENES]), tmp_path / "set", 1).root) == undisturbed


def test_a_set_too_large_for_the_disk_is_refused_before_anything_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("pollensynth.build.room_in", lambda _: 10**9)
    monkeypatch.setattr("pollensynth.build.plan_build", None)
    with pytest.raises(UserError, match=r"50,000 scenes .* would fill the disk"):
        build(load_recipe("demo", ["synthesis.images=50000"]), tmp_path / "set")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# padding\n" * 200_000, "larger than 1000 kB"),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(40)),
            "aliases",
        ),
        ("sources: &loop [*loop]", "aliases"),
        ("sources: " + "[" * 5000, "nested too deeply"),
        ("sources: [{use: drawn-grains}]\nsynthesis: {images: 10000000}", "999999"),
    ],
    ids=["large", "doubling", "loop", "deep", "scenes"],
)
def test_a_recipe_past_a_limit_is_refused(text, message, tmp_path):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(tmp_path / "recipe.yaml")


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 14_000, 13_000, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(UnreadableImage, match="larger than 179 megapixels"):
        read_rgb(tmp_path / "huge.png")


def test_a_cluster_that_loses_a_worker_builds_the_same_bytes(cluster, undisturbed, tmp_path, monkeypatch):
    monkeypatch.setenv("POLLENSYNTH_CACHE", str(tmp_path / "cache"))  # which the workers have not heard of
    out = tmp_path / "set"
    records = f"{drafts_of(out).relative_to(tmp_path)}/*/completed/*.json"
    killed = kill_a_worker(cluster, tmp_path, records)
    result = cold_start(
        "build", "demo", "--out", out, "--set", SCENES, "--cluster", cluster.scheduler_address
    )
    assert result.returncode == 0, result.stderr
    assert killed.exists() and digests(out) == undisturbed


def test_a_cluster_that_loses_a_worker_counts_the_same(cluster, run, small_set, tmp_path, monkeypatch):
    for number, image in enumerate(small_set.read("val").images[:8]):
        write_slide(tmp_path / "slides" / f"{number}.tif", read_rgb(image.path).repeat(2, 0).repeat(2, 1))
    (tmp_path / "slides" / "broken.svs").write_text("no slide")
    monkeypatch.chdir(tmp_path)
    count(run, "slides", "here", grain_px=80)
    monkeypatch.setattr("pollensynth.inference.locator.Locator.locate", None)  # only the workers can
    killed = kill_a_worker(cluster, tmp_path)
    count(run, "slides", "there", grain_px=80, cluster=cluster.scheduler_address)
    assert killed.exists() and len((tmp_path / "here" / "grains.csv").read_bytes().splitlines()) > 20
    for name in "grains.csv", "summary.csv", "problems.csv":
        assert (tmp_path / "here" / name).read_bytes() == (tmp_path / "there" / name).read_bytes()


def test_a_worker_with_other_code_is_refused(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("pollensynth.cluster.code_digest", lambda: "newer")
    with pytest.raises(UserError, match="another pollensynth"):
        build(load_recipe("demo", [SCENES]), tmp_path / "set", cluster=cluster.scheduler_address)


def test_a_rebuild_cuts_and_hashes_nothing_but_sees_a_file_that_changed(tmp_path, monkeypatch):
    crops = shutil.copytree(drawn_folder() / "grains" / "drawn-spiny", tmp_path / "crops" / "spiny")
    monkeypatch.setattr("pollensynth.sources.file_metadata.SETTLED_NS", 0)

    def checksum(scenes):
        sources = [{"format": "folders", "path": crops.parent}, {"use": "drawn-backgrounds"}]
        recipe = Recipe(sources=sources, synthesis={"images": scenes, "size": 192})
        return build(recipe, tmp_path / "set", 1).manifest["sources"][0]["checksum"]

    first = checksum(2)
    with monkeypatch.context() as patch:
        for step in (
            "sources.file_metadata._read",
            "grains.extraction.extract_image",
            "splitting.duplicates.extract",
        ):
            patch.setattr(f"pollensynth.{step}", None)
        assert checksum(3) == first
    stat, content = (crops / "00.jpg").stat(), bytearray((crops / "00.jpg").read_bytes())
    content[-10] ^= 1
    (crops / "00.jpg").write_bytes(content)
    os.utime(crops / "00.jpg", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert checksum(3) != first
