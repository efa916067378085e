"""The progressive pipeline on the drawn demo, through the command line where that costs little."""

import contextlib
import json
import shutil
from collections import Counter

import cv2
import numpy as np
import pytest
import torch
import torchvision

from pollensynth.boxes import as_boxes, box_centres
from pollensynth.counting.count import count
from pollensynth.errors import UserError
from pollensynth.evaluation.validate import calibrate, validate
from pollensynth.images import encode_jpeg, read_rgb, size_of
from pollensynth.inference.classifier import load_classifier
from pollensynth.inference.locator import Locator
from pollensynth.inference.model import load
from pollensynth.inference.progressive import Stages
from pollensynth.inference.run import open_run
from pollensynth.models.encoder import open_encoder
from pollensynth.training.add_taxon import add_taxon
from pollensynth.training.config import load_config
from pollensynth.training.examples import Examples
from pollensynth.training.train import train
from tests.command import pollensynth
from tests.training.configs import QUICK_LEARNING

CPU = torch.device("cpu")
SMALL = ["backbones=[resnet18.a1_in1k]", "size=64", "crops_per_class=40"]


@pytest.fixture(scope="module")
def classifiers(resnet18, run, small_set, tmp_path_factory):
    return train(small_set.root, load_config("classifiers", SMALL), tmp_path_factory.mktemp("run")).folder


@pytest.fixture(scope="module")
def tile_filter(run, small_set, tmp_path_factory):
    config = load_config("filter", ["size=64", "batch=8"])
    return train(small_set.root, config, tmp_path_factory.mktemp("run"), steps=200).folder


@pytest.fixture(scope="module")
def scenes(small_set):
    return [image for image in small_set.read("val").images if image.synthetic]


def counted(run, images, out, **stages):
    paths = [image.path for image in images]
    [sample] = count(run, paths, out, grain_px=40, stages=Stages(**stages), pictures=False)
    return Counter({row.name: row.count for row in sample.classes if row.count})


def classifier_of(folder):
    return load_classifier(open_run(folder), CPU)


def probabilities_on(folder, scenes):
    classifier = classifier_of(folder).classify
    return np.vstack(
        [
            classifier(read_rgb(i.path), as_boxes([r.box_xyxy for r in i.regions])).probabilities
            for i in scenes
        ]
    )


def test_a_localiser_learns_from_pollen_and_pasted_debris(small_set):
    document = json.loads((small_set.root / "annotations" / "instances_train.json").read_text())
    wanted = Counter(pollen=len(document["annotations"]))
    for image in document["images"]:
        wanted.update({kind: len(boxes) for kind, boxes in image.get("debris", {}).items()})
    examples = Examples(small_set, None, ["pollen", "impurity", "bubble"])
    assert Counter(examples.class_names[index] for item in examples.items for index in item.classes) == wanted
    assert wanted["impurity"] > wanted["bubble"] > 0


def test_a_localiser_is_scored_on_its_own_classes_and_debris_is_not_counted(run, scenes, tmp_path):
    config = load_config("localiser", [*QUICK_LEARNING, "check_images=10"])
    parent = json.loads((run / "run.json").read_text())
    localiser = train(
        parent["locator"]["data"]["path"], config, tmp_path / "run", steps=30, parent=run
    ).folder
    scores = validate(localiser).synthetic.per_class
    assert list(scores) == ["pollen", "impurity", "bubble"]
    assert scores["pollen"].map50 > 0.7
    [sample] = count(
        localiser, [each.path for each in scenes], tmp_path / "out", grain_px=40, confidence=0.15
    )
    rows = {row.name: row.count for row in sample.classes}
    assert sample.pollen_sum == rows["pollen"] and rows["impurity"]


def test_the_filter_keeps_the_grains_and_drops_most_else(run, tile_filter, scenes):
    opened, kept, shares = load(run, Stages(tile_filter)).filter, [], []
    for image in scenes:
        pixels = read_rgb(image.path)
        mask = opened.scores(pixels, 40) >= opened.card.threshold
        mask = cv2.resize(mask.view(np.uint8), size_of(pixels), interpolation=cv2.INTER_NEAREST)
        x, y = box_centres(as_boxes([region.box_xyxy for region in image.regions])).astype(int).T
        kept += mask[y, x].tolist()
        shares.append(mask.mean())
    assert np.mean(kept) > 0.97
    assert np.mean(shares) < 0.6


def test_all_stages_together_score_through_the_command(run, tile_filter, classifiers, tmp_path):
    stages = "--filter", tile_filter, "--classifiers", classifiers
    result = pollensynth("val", run, *stages, "--json", "--plots", tmp_path)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["synthetic"]["map50"] > 0.8


def test_calibrating_stores_each_threshold_with_its_own_stage(run, classifiers, tmp_path, monkeypatch):
    # Alone, a locator gets other tiles, which moves its scores.
    monkeypatch.setattr(Locator, "tiled", lambda *given, tiled=Locator.tiled: tiled(*given[:3]))
    locator, naming = (
        shutil.copytree(each, tmp_path / name) for each, name in ((run, "l"), (classifiers, "c"))
    )
    for folder, stage, changes in (
        (locator, "locator", {"thresholds": {}}),
        (naming, "classifier", {"threshold": 0.99}),
    ):
        card = json.loads((folder / "run.json").read_text())
        (folder / "run.json").write_text(json.dumps(card | {stage: card[stage] | changes}))
    result = validate(locator, stages=Stages(classifiers=naming))
    alone = validate(locator).synthetic
    assert result.locator.synthetic.map == pytest.approx(alone.map, abs=0.002)
    calibrate(locator, result)
    own = open_run(locator).card
    assert own.classifier is None and own.thresholds.measured_on == "synthetic"
    assert own.thresholds.named == result.locator.synthetic.confidence
    assert own.thresholds.grain == result.locator.synthetic.grain_confidence
    assert open_run(naming).card.classifier.threshold == result.synthetic.confidence


def test_taxa_out_of_season_become_unknown_and_no_grain_is_lost(run, classifiers, scenes, tmp_path):
    everything = counted("any-pollen", scenes, tmp_path, classifiers=classifiers)
    truth = Counter(region.label for image in scenes for region in image.regions)
    assert (everything & truth).total() > 0.75 * truth.total()
    first, second = (name for name, _ in truth.most_common(2))
    limited = counted(
        "any-pollen", scenes, tmp_path, classifiers=classifiers, taxa=[f"{first.upper()}, {second}"]
    )
    assert set(limited) == {first, second, "unknown"}
    assert limited.total() == everything.total()
    assert limited[first] == pytest.approx(everything[first], abs=2)


def test_the_classifiers_alone_find_grains_in_windows(tile_filter, classifiers, scenes, tmp_path):
    images = [image for image in scenes if image.regions][:4]
    found = counted(classifiers, images, tmp_path, filter=tile_filter, localiser=False)
    truth = Counter(region.label for image in images for region in image.regions)
    assert (found & truth).total() > 0.3 * truth.total()
    assert found.total() < 1.3 * truth.total()


def test_a_taxon_is_added_by_its_grains_and_not_by_their_slide(classifiers, scenes, tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "Tetrad a"
    folder.mkdir()

    def draw(pixels, middle, radius):
        pattern = np.ones(pixels.shape)
        cv2.circle(pattern, middle, radius, (0.75, 0.55, 0.7), cv2.FILLED)
        for angle in rng.uniform(0, 7) + np.arange(3) * 2 * np.pi / 3:
            end = np.add(middle, radius * np.array([np.cos(angle), np.sin(angle)])).astype(int)
            cv2.line(pattern, middle, end, (0.2, 0.15, 0.2), max(1, radius // 6))
        return (pixels * pattern).astype(np.uint8)

    for number in range(8):
        slide = rng.normal((150, 220, 240), 2, (120, 120, 3)).clip(0, 255)
        (folder / f"{number}.jpg").write_bytes(encode_jpeg(draw(slide, (60, 60), int(rng.integers(36, 46)))))
    before = (classifiers / "classifier.safetensors").read_bytes()
    extended = add_taxon(classifiers, folder, out=tmp_path / "more").folder
    assert (classifiers / "classifier.safetensors").read_bytes() == before
    classifier = classifier_of(extended)
    bare = classifier.backgrounds[0].numpy()
    [probabilities] = classifier.classify(draw(bare, (60, 60), 20), as_boxes([40, 40, 80, 80])).probabilities
    assert (classifier.card.class_names[probabilities.argmax()], probabilities.max() > 0.5) == (
        "Tetrad a",
        True,
    )
    old, new = (probabilities_on(each, scenes) for each in (classifiers, extended))
    accepted = old.max(axis=1) > 0.5
    assert accepted.mean() > 0.7 and np.array_equal(
        old[accepted].argmax(axis=1), new[accepted].argmax(axis=1)
    )
    assert new[:, -1].max() < 0.5


def test_fine_tuning_changes_the_backbone_and_validates_on_other_grains(
    classifiers, small_set, scenes, tmp_path
):
    config = load_config("classifiers", [*SMALL, "finetune_steps=8", "size=32"])
    tuned, frozen = train(small_set.root, config, tmp_path).classifier, classifier_of(classifiers)
    assert not torch.equal(next(tuned.encoders[0].parameters()), next(frozen.encoders[0].parameters()))
    bank = tuned.bank
    assert set(bank.groups[bank.unseen].tolist()).isdisjoint(bank.groups[~bank.unseen].tolist())
    assert 0.05 < bank.unseen.float().mean() < 0.6
    named = np.take(tuned.card.class_names, probabilities_on(tmp_path, scenes).argmax(axis=1))
    assert np.mean(named == [region.label for image in scenes for region in image.regions]) > 0.5


@pytest.mark.parametrize(
    ("name", "features"), [("alexnet", 4096), ("densenet121", 1024), ("googlenet", 1024)]
)
@pytest.mark.filterwarnings("ignore:The default weight init")
def test_torchvision_backbones_take_their_published_weights(name, features, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    weights = torchvision.models.get_model(name).state_dict()
    file = (
        tmp_path
        / "hub"
        / "checkpoints"
        / torchvision.models.get_model_weights(name).DEFAULT.url.split("/")[-1]
    )
    file.parent.mkdir(parents=True)
    torch.save({key.replace(".norm1.", ".norm.1."): each for key, each in weights.items()}, file)
    backbone = open_encoder(f"torchvision/{name}").eval()
    assert all(torch.equal(each, weights[key]) for key, each in backbone.body.state_dict().items())
    assert backbone(torch.zeros(2, 64, 64, 3, dtype=torch.uint8)).shape == (2, features)
    published = torchvision.models.get_model_weights(name).DEFAULT
    crop = torch.randint(0, 256, (1, 64, 64, 3), dtype=torch.uint8)
    preset = published.transforms()
    wanted = torchvision.transforms.Normalize(preset.mean, preset.std)(crop.permute(0, 3, 1, 2) / 255)
    if name == "googlenet":
        wanted = torchvision.models.GoogLeNet(transform_input=True, init_weights=False)._transform_input(
            wanted
        )
    backbone.body = torch.nn.Identity()
    torch.testing.assert_close(backbone(crop), wanted.flatten(1))


def test_stages_in_the_wrong_place_are_named(run, tile_filter, classifiers, small_set, tmp_path):
    for first, stages, message in [
        (classifiers, Stages(), "holds classifiers"),
        (tile_filter, Stages(), "is a tile filter"),
        (run, Stages(filter=run), "not a tile filter"),
        (run, Stages(classifiers=run), "holds no classifiers"),
        (run, Stages(localiser=False), "holds no classifiers"),
        (run, Stages(classifiers=classifiers, taxa=["Pinus"]), "no class 'Pinus'"),
    ]:
        with pytest.raises(UserError, match=message):
            load(first, stages)
    with pytest.raises(UserError, match="Did you mean 'resnet18'"):
        train(small_set.root, load_config("classifiers", ["backbones=[resnett18]"]), tmp_path / "typo")
    assert not (tmp_path / "typo" / "unfinished.json").exists()
    with contextlib.chdir(tmp_path), pytest.raises(UserError):
        train(small_set.root, load_config("classifiers", ["backbones=[resnett18]"]))
    assert not list(tmp_path.glob("runs/*"))
    other = shutil.copytree(tile_filter, tmp_path / "other")
    card = json.loads((other / "run.json").read_text())
    card["filter"]["data"]["digest"] = "0"
    (other / "run.json").write_text(json.dumps(card))
    with pytest.raises(UserError, match="trained on another set"):
        validate(run, stages=Stages(filter=other))
