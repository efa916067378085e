"""The shipped recipes for the public sets, built through the command line against stand-ins for the hosts."""

import json
import re
from collections import Counter, defaultdict

import pytest
from typer.testing import CliRunner

from pollensynth.cli.app import app
from pollensynth.dataset.folder import annotation_file, open_dataset
from pollensynth.errors import UserError
from pollensynth.recipe import load_recipe
from pollensynth.storage import shipped_dir
from tests.sources.fetch import miniatures
from tests.sources.fetch.miniatures import ONLY_IN_OPTIONAL_SOURCES
from tests.sources.fetch.standins import HOSTS, closed_port, stand_ins

RECIPE = shipped_dir("recipes") / "120class.yaml"
CLASSES = [entry.name for entry in load_recipe(RECIPE).classes]
QUICK = ("--set", "synthesis.images=150", "--set", "synthesis.size=416")
ABC_ADDRESS = "POLLENSYNTH_ABCPOLLEN_OD_URL"


@pytest.fixture(scope="module")
def required(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, stand_ins(patch, tmp_path_factory.mktemp("home")) as hosts:
        patch.setenv(ABC_ADDRESS, f"{hosts.storage.url}/missing.zip")
        miniatures.publish_required(hosts)
        yield hosts


@pytest.fixture
def optional(required, monkeypatch, tmp_path):
    """The optional sources too, in a cache of this test's own."""
    monkeypatch.setenv("POLLENSYNTH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(required.api, "routes", dict(required.api.routes))
    monkeypatch.setenv(ABC_ADDRESS, miniatures.publish_abcpollen(required))
    miniatures.publish_merged(required, CLASSES)
    return required


def build(recipe, out, *options):
    arguments = ["build", str(recipe), "--out", str(out), "--workers", "1", *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def read_coco(root, split):
    return json.loads(annotation_file(root, split).read_bytes())


def classes_by_origin(root):
    classes = defaultdict(set)
    for split in "train", "val":
        for annotation in read_coco(root, split)["annotations"]:
            if not annotation["iscrowd"]:
                classes[annotation["origin"]].add(CLASSES[annotation["category_id"] - 1])
    return classes


def classes_from(classes, prefix=""):
    return {name for origin, names in classes.items() if origin.startswith(prefix) for name in names}


def test_all_120_classes_are_built(optional, tmp_path):
    out = tmp_path / "set"
    summary = build(RECIPE, out, *QUICK).stdout
    assert ": 120 classes" in summary
    categories = read_coco(out, "train")["categories"]
    assert [(entry["id"], entry["name"]) for entry in categories] == list(enumerate(CLASSES, 1))
    assert all(entry["supercategory"].endswith("aceae") for entry in categories)

    classes = classes_by_origin(out)
    assert len(classes_from(classes)) == 120
    assert classes_from(classes, "hieraedgenet/") == set(ONLY_IN_OPTIONAL_SOURCES)
    assert classes_from(classes, "polen23e/urochloa") == {"Urochloa"}
    assert not [origin for origin in classes if "mixed" in origin or "poaceae_sp" in origin]
    abc = {origin: names for origin, names in classes.items() if origin.startswith("abcpollen-od/")}
    assert len(abc) == 6 and all(name in origin for origin, names in abc.items() for name in names)

    sources = open_dataset(out).manifest["sources"]
    assert len(sources) == 7 and all(len(source["downloads"][0]["sha256"]) == 64 for source in sources)
    assert Counter(source["licence"] for source in sources) == {"Stand-in licence": 6, None: 1}
    assert not [request for request in optional.storage.requests if "videos.zip" in request.path]


def test_without_the_optional_sources_116_are_built_and_it_says_so(required, tmp_path):
    summary = build(RECIPE, tmp_path / "set", *QUICK).stdout
    assert "116 of 120 classes" in summary
    assert f"empty: {', '.join(ONLY_IN_OPTIONAL_SOURCES)}" in summary
    assert all(f"{name} was left out" in summary for name in ("abcpollen-od", "monospecific", "hieraedgenet"))
    assert set(CLASSES) - classes_from(classes_by_origin(tmp_path / "set")) == set(ONLY_IN_OPTIONAL_SOURCES)

    splits_of_cretan_photos = defaultdict(set)
    for split in "train", "val":
        coco = read_coco(tmp_path / "set", split)
        for entry in coco["images"] + coco["annotations"]:
            if entry["origin"].startswith("cretan/"):
                splits_of_cretan_photos[entry["origin"].rpartition("/")[2].partition(")")[0]].add(split)
    assert len(splits_of_cretan_photos) == 2 * len(miniatures.CRETAN)  # so not the unannotated one
    assert all(len(splits) == 1 for splits in splits_of_cretan_photos.values())


def test_the_monospecific_set_fills_the_other_four(required, tmp_path):
    address = required.url("mono.zip", miniatures.monospecific_archive()).url + "?signature=SECRET"
    out = tmp_path / "set"
    result = build(RECIPE, out, "--set", "synthesis.images=0", "--set", f"sources.6.url={address}")
    assert classes_from(classes_by_origin(out), "monospecific/") > {
        *ONLY_IN_OPTIONAL_SOURCES,
        "Arecaceae_fam",
    }
    assert "SECRET" not in result.output + (out / "manifest.json").read_text()


@pytest.mark.parametrize(("given", "missing"), [(False, "monospecific"), (True, "abcpollen-od")])
def test_strict_fails_without_an_optional_source(required, tmp_path, given, missing):
    options = ["--set", f"sources.6.path={tmp_path / 'mono'}"] * given
    (tmp_path / "mono").mkdir()
    with pytest.raises(UserError, match=f"^{missing}: "):
        build(RECIPE, tmp_path / "set", "--strict", *QUICK, *options)
    assert not (tmp_path / "set").exists()


def test_an_unexpected_label_is_left_out_and_named_unless_strict(required, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("{labels: genus, sources: [{use: pollen20l}], classes: [Betula, Alnus]}")
    summary = build(recipe, tmp_path / "set", "--set", "synthesis={images: 4, size: 416}").stdout
    assert ": 2 classes" in summary and re.search("pollen20l: .* left out.* buckwheat", summary)
    annotations = [
        each for split in ("train", "val") for each in read_coco(tmp_path / "set", split)["annotations"]
    ]
    real = Counter(each["iscrowd"] for each in annotations if not each["segmentation"])
    assert real[1] >= 4 * (len(miniatures.POLLEN20L) - 2) and real[0] == 8
    with pytest.raises(UserError, match=r"^pollen20l: .*buckwheat"):
        build(recipe, tmp_path / "strict", "--strict")


def test_with_no_network_it_points_to_the_demo(optional, monkeypatch, tmp_path):
    with closed_port() as address:
        for variable in ABC_ADDRESS, *(f"POLLENSYNTH_{host.upper()}_URL" for host in HOSTS):
            monkeypatch.setenv(variable, address)
        with pytest.raises(UserError, match="pollensynth build demo"):
            build(RECIPE, tmp_path / "set")


def test_the_papers_set_keeps_its_own_split(optional, tmp_path):
    build(RECIPE.with_name("paper.yaml"), tmp_path / "set")
    for split in "train", "val":
        coco = read_coco(tmp_path / "set", split)
        assert [entry["origin"].split("/")[-2] for entry in coco["images"]] == [split] * 5
        assert len(coco["annotations"]) == 10
        assert not any(entry["synthetic"] for entry in coco["images"])
