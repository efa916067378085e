"""One `train`: the locator, the classifier and its threshold, on a drawn set with debris and markers."""

import shutil
import time
from collections import Counter

import pytest
import yaml

import pollensynth as ps
from pollensynth.inference.classifier import Classifier
from pollensynth.inference.run import open_run
from pollensynth.models.encoder import Encoder
from pollensynth.sources.drawn import drawn_folder
from pollensynth.training import classifier
from pollensynth.training.add_taxon import add_taxon
from pollensynth.training.config import load_config
from pollensynth.training.learner import Learner
from tests.command import cold_start, pollensynth
from tests.counting.discs import counts
from tests.sources.fetch.standins import closed_port

LOCATOR = ["size=96", "grain_px=32", "check_images=12", "steps=20"]
NAMING = "classifier={backbones: [resnet18.a1_in1k], size: 64, crops_per_class: 30}"
TINY = ["any_pollen=false", "size=64", "grain_px=16", "batch=2", "check_images=2", "steps=2"]
RANDOM = "classifier={backbones: [test_resnet], pretrained: false, size: 32, crops_per_class: 20}"


@pytest.fixture(scope="module")
def spiked_set(tmp_path_factory):
    folder, grains = tmp_path_factory.mktemp("spiked"), drawn_folder() / "grains"
    spores, markers, *pollen = sorted(grains.iterdir())
    for each, name in zip(pollen, ("Betula_pendula", "Fungal_tree"), strict=False):
        shutil.copytree(each, folder / "crops" / name)
    recipe = {
        "labels": "genus",
        "sources": [
            {"format": "folders", "path": "crops"},
            {"name": "spores", "format": "debris", "path": str(spores), "label": "fungal spore"},
            {"name": "markers", "format": "markers", "path": str(markers)},
            {"use": "drawn-backgrounds"},
        ],
        "synthesis": {
            "images": 50,
            "size": 256,
            "grain_px": 40,
            "grains": [4, 10],
            "imbalance": 1,
            "variety": 0,
        },
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return ps.build_dataset(folder / "recipe.yaml", folder / "set", workers=1)


@pytest.fixture(scope="module")
def whole(resnet18, spiked_set, tmp_path_factory):
    """Its locator starts from any-pollen, which finds these grains, and has too few steps to name them."""
    config = load_config("cpu", [*LOCATOR, NAMING])
    return ps.train(spiked_set, config, tmp_path_factory.mktemp("whole"))


def test_roles_reach_the_set_the_run_and_the_count(whole, spiked_set):
    roles = {"Betula": "pollen", "Fungal": "pollen", "Lycopodium": "marker", "fungal spore": "debris"}
    assert spiked_set.roles == ps.load(whole.folder).policy.roles == roles
    truth = Counter(grain.label for image in spiked_set.read("val").images for grain in image.grains)
    [sample] = ps.count(whole, spiked_set.root / "images" / "val", grain_px=40)
    found = Counter(counts(sample))
    assert (found & truth).total() > 0.7 * truth.total()
    assert sample.pollen_sum == found.total() - found["Lycopodium"] - found["fungal spore"]
    assert found["Lycopodium"] and found["fungal spore"]


def test_the_classifier_is_kept_where_it_does_better_and_val_gives_the_locators_own_scores(whole, tmp_path):
    assert whole.card.classifier.measured_on == "synthetic"
    result, alone = ps.validate(whole), ps.validate(whole, stages=ps.Stages(classify=False))
    assert result.leading.f1 > alone.leading.f1 and alone.locator is None
    assert result.locator.map == pytest.approx(alone.map, abs=0.02)
    printed = pollensynth("val", whole, "--plots", tmp_path).stdout
    assert f"hieraedgenet-n alone, on the synthetic images: mAP@.5 {result.locator.map50:.3f}" in printed


def test_an_added_taxon_gives_a_whole_run(whole, tmp_path):
    extended = add_taxon(whole, sorted((drawn_folder() / "grains").iterdir())[-1], "Pinus", tmp_path / "more")
    assert ps.load(extended.folder).class_names == [*whole.class_names, "Pinus"]
    assert extended.card.locator == whole.card.locator


def test_a_classifier_that_does_worse_is_left_out(run, small_set, tmp_path, monkeypatch, capsys):
    judge = Classifier.judge

    def first_class_only(*arguments):  # a classifier that is merely unsure does no harm beside the locator
        table = judge(*arguments).clone()
        table[:, 0], table[:, 1:] = 1, 0
        return table

    monkeypatch.setattr(Classifier, "judge", first_class_only)
    useless = "classifier={backbones: [test_resnet], pretrained: false, size: 32, crops_per_class: 2}"
    settings = ["size=96", "grain_px=24", "steps=1", "learning_rate=0.00001", "check_images=12", useless]
    model = ps.train(small_set, load_config("cpu", settings), tmp_path, parent=run)
    assert model.classifier is None and not list(tmp_path.glob("classifier*"))
    assert "so the locator will name the grains" in capsys.readouterr().err


def test_with_no_network_one_line_says_so_and_the_run_is_finished(small_set, tmp_path, monkeypatch):
    with closed_port() as nowhere:
        monkeypatch.setenv("HF_ENDPOINT", nowhere)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
        options = [part for each in TINY for part in ("--set", each)]
        result = cold_start("train", small_set, "--out", tmp_path / "run", *options)
    assert result.returncode == 0, result.stderr
    [line] = [line for line in result.stderr.splitlines() if "resnet18" in line or "classifier" in line]
    assert "no classifier" in line
    assert ps.load(tmp_path / "run").classifier is None


@pytest.fixture
def always_kept(monkeypatch):
    monkeypatch.setattr("pollensynth.training.train.calibrate_classifier", lambda *_: True)


@pytest.mark.parametrize("tuning", [0, 2])
def test_the_classifier_resumes_where_it_stopped(small_set, tmp_path, monkeypatch, always_kept, tuning):
    config = load_config("cpu", [*TINY, RANDOM, f"classifier.finetune_steps={tuning}"])
    monkeypatch.setattr(classifier, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(classifier, "CROPS_AT_ONCE", 100)
    embed, sizes = Encoder.embed, []

    def counted(encoder, crops, *views):
        sizes.append(len(crops))
        if len(sizes) == stop_at:
            raise KeyboardInterrupt
        return embed(encoder, crops, *views)

    monkeypatch.setattr(Encoder, "embed", counted)
    stop_at = None
    ps.train(small_set, config, tmp_path / "whole")
    undisturbed, stop_at = sizes.copy(), 2 * len(sizes)
    with pytest.raises(KeyboardInterrupt):
        ps.train(small_set, config, tmp_path / "stopped")
    sizes.clear()
    monkeypatch.setattr(Learner, "step", None)
    ps.train(out=tmp_path / "stopped", resume=True)
    assert sizes == undisturbed[-1:] and len(undisturbed) > 2
    ours, theirs = (
        (tmp_path / name / "classifier.safetensors").read_bytes() for name in ("stopped", "whole")
    )
    assert ours == theirs
    assert not list((tmp_path / "stopped").glob("*checkpoint*"))


def test_a_time_budget_covers_the_classifier_too(small_set, tmp_path, monkeypatch, always_kept):
    """On a clock that only steps and embeddings move."""
    now, step, embed = [0.0], Learner.step, Encoder.embed

    def slow_step(*arguments):
        now[0] += 10
        return step(*arguments)

    def slow_embed(encoder, crops, *views):
        now[0] += 0.1 * len(crops)
        return embed(encoder, crops, *views)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Learner, "step", slow_step)
    monkeypatch.setattr(Encoder, "embed", slow_embed)
    config = load_config("cpu", [*TINY, RANDOM, "classifier.crops_per_class=80"])
    model = ps.train(small_set, config, tmp_path / "some", minutes=2.5)
    assert 120 < now[0] <= 150 and model.card.locator.training["steps"] >= 9
    assert (
        5 <= max(Counter(each for each in model.classifier.bank.classes.tolist() if each >= 0).values()) < 80
    )
    assert open_run(ps.train(small_set, config, tmp_path / "none", minutes=0.2)).card.classifier is None
