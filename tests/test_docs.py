"""Each page's commands, recipes and Python, run in order, with the sets and trainings cut short."""

import json
import pkgutil
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from pollensynth.recipe import ConflictSpec, Recipe, SourceSpec, SplitSpec, SynthesisSpec
from pollensynth.settings import read_settings
from pollensynth.sources.drawn import MORPHOLOGIES, draw_grain
from pollensynth.training.config import Augmentation, ClassifierConfig, FilterSpec, TrainConfig
from pollensynth.training.loop import Schedule
from tests.command import pollensynth
from tests.shapes import save
from tests.sources.fetch import miniatures
from tests.sources.fetch.archives import rar4_of, zip_of
from tests.sources.fetch.standins import closed_port, stand_ins
from tests.training.configs import TINY

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for pattern in ("*.md", "docs/*.md", "data/README.md")
    for path in sorted(ROOT.glob(pattern))
}
EXAMPLE = re.compile(r"(?ms)^```(sh|yaml|python|csv) ?(\S*)\n(.*?)^```")  # a table has its file's name
# These have the demo's set and a run of it. The others start from a user's own files alone.
AFTER_DEMO = "docs/recipes-and-datasets.md", "docs/training-and-scoring.md", "docs/python.md"
# These need a server or take a minute, and have tests of their own. Here their options are checked.
ONLY_PARSED = re.compile(r"browse|synth review|--cluster|model (prune|export)")
NOT_OURS = re.compile(r"(pip|make|python|source|dask|export|train/launch\.sh|NODES=\S+) ")
TAXA = dict(zip(("Betula", "Corylus"), MORPHOLOGIES.values(), strict=False))


def small_recipe(path, overrides):
    values = read_settings(path, overrides)
    if values.get("name") == "120class":  # test_120class.py builds all of it
        values = {"name": "120class", "sources": [{"use": "abcpollen-od"}]}
    synthesis = values.get("synthesis", {})
    if synthesis.get("images") != 0:
        values["synthesis"] = synthesis | {"images": 10, "size": 96, "grain_px": 16, "grains": [2, 6]}
    return values


def small_config(path, overrides):
    values = read_settings(path, overrides)
    classifier = {"backbones": ["test_resnet"], "pretrained": False, "size": 32, "crops_per_class": 6}
    if values.get("stage") == "classifier":
        return values | classifier
    return values | TINY | {"precision": "float32", "classifier": values.get("classifier") and classifier}


def run_command(line):
    arguments = shlex.split(line, comments=True)[1:]
    arguments += ["--size", "64"] * ("model compare" in line) + ["--help"] * bool(ONLY_PARSED.search(line))
    result = pollensynth(*arguments)
    assert result.returncode == 0, f"{line}\n{result.stderr}"


def write_own_files(folder):
    rng = np.random.default_rng(0)
    for name, kind in TAXA.items():
        for number in range(6):
            save(folder / "crops" / name / f"{number}.jpg", draw_grain(kind, rng))
        for number in range(2):
            save(folder / "slides" / name / f"{number}.jpg", miniatures.photo(rng)[0])
    for name, kind in zip(("lycopodium", "spores/Alternaria"), list(MORPHOLOGIES.values())[2:], strict=False):
        for number in range(4):
            save(folder / name / f"{number}.jpg", draw_grain(kind, np.random.default_rng(number)))
    shutil.copytree(folder / "crops", folder / "my-lab")
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "Betula"}]}
    for number in 1, 2:
        pixels, boxes = miniatures.photo(rng)
        save(folder / "boxed" / f"{number}.jpg", pixels)
        save(folder / "survey" / f"{number}.jpg", miniatures.photo(rng)[0])
        save(folder / "core" / f"S{number:02}" / "1.jpg", miniatures.photo(rng)[0])
        coco["images"].append({"id": number, "file_name": f"{number}.jpg"})
        coco["annotations"] += [
            {"image_id": number, "category_id": 1, "bbox": list(map(int, b))} for b in boxes
        ]
    (folder / "boxed" / "annotations.json").write_text(json.dumps(coco))


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with `own` files and the `demo`'s results, while every host is a stand-in."""
    folder = tmp_path_factory.mktemp("desk")
    with pytest.MonkeyPatch.context() as patch, stand_ins(patch, folder) as hosts, closed_port() as nowhere:
        write_own_files(folder / "own")
        boxed = zip_of({path.name: path.read_bytes() for path in (folder / "own" / "boxed").iterdir()})
        crops = {
            f"{path.parent.name}/{path.name}": path.read_bytes() for path in folder.glob("own/crops/*/*")
        }
        hosts.figshare(12536573, {"POLLEN73S.zip": zip_of(crops)}, 23307950)
        hosts.zenodo(4756361, {"Cropped.rar": rar4_of(crops)})
        miniatures.publish_merged(hosts, [*miniatures.ONLY_IN_OPTIONAL_SOURCES, "Betula", "Zea"])
        patch.setenv("POLLENSYNTH_ABCPOLLEN_OD_URL", miniatures.publish_abcpollen(hosts))
        patch.setenv("POLLENSYNTH_SURVEY_URL", hosts.url("survey.zip", boxed).url)
        for variable in "http_proxy", "https_proxy":  # so that a new example cannot reach a live host
            patch.setenv(variable, nowhere)
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        patch.setattr("pollensynth.recipe.read_settings", small_recipe)
        patch.setattr("pollensynth.training.config.read_settings", small_config)
        patch.setattr("pollensynth.training.locator.Schedule", lambda *_: Schedule(1))
        # One step finds no grain to go by.
        patch.setattr("pollensynth.inference.scale.estimate_factor", lambda *_: 0.3)
        patch.setattr("pollensynth.training.locator.REPLAY_SCENES", (2, 2))
        patch.setattr("pollensynth.training.train.calibrate_classifier", lambda *_: True)
        (folder / "demo").mkdir()
        patch.chdir(folder / "demo")
        run_command("pollensynth build demo")
        run_command("pollensynth train")
        yield folder


def build_example(text):
    """One that starts with its file's name is built by the page. Any other is a list of sources to add."""
    if named := re.match(r"# (\S+\.yaml)\n", text):
        Path(named[1]).write_text(text, "utf-8")
    else:
        sources = [{"use": "drawn-grains"}, {"use": "drawn-backgrounds"}, *yaml.safe_load(text)["sources"]]
        Path("example.yaml").write_text(yaml.safe_dump({"sources": sources}))
        run_command("pollensynth build example.yaml")


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if EXAMPLE.search(text)])
def test_the_examples_run(page, desk, tmp_path, monkeypatch):
    for part in ["own", "demo"] if page in AFTER_DEMO else ["own"]:
        shutil.copytree(desk / part, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for language, file, text in EXAMPLE.findall(PAGES[page]):
        if language == "python":
            exec(text, {})
        elif language == "csv":
            Path(file).write_text(text, "utf-8")
        elif language == "yaml":
            build_example(text)
        else:
            for line in filter(None, text.replace("\\\n", "").splitlines()):
                if not NOT_OURS.match(line):
                    assert line.startswith("pollensynth ")
                    run_command(line)


def test_the_command_reference_is_current():
    script = runpy.run_path(ROOT / "docs" / "make_commands.py")
    assert PAGES["docs/commands.md"] == script["reference"](), "run `make docs`"
    for _, name in script["GUIDES"].values():
        module, function = name.rsplit(".", 1)
        assert callable(pkgutil.resolve_name(f"pollensynth.{module}:{function}"))


@pytest.mark.parametrize(
    ("page", "sections"),
    [
        ("docs/recipes-and-datasets.md", [Recipe, SourceSpec, SynthesisSpec, SplitSpec, ConflictSpec]),
        ("docs/training-and-scoring.md", [TrainConfig, Augmentation, ClassifierConfig, FilterSpec]),
    ],
)
def test_every_key_is_documented(page, sections):
    words = set(re.findall(r"\w+", " ".join(re.findall("`([^`\n]+)`", PAGES[page]))))
    assert {key for section in sections for key in section.model_fields} - words == set()


def test_links_and_named_code_exist():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (ROOT / page).parent / file if file else ROOT / page
            assert target.exists(), f"{page}: {file}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
                assert anchor in {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}, page
    deviations = PAGES["docs/reproduce-the-papers.md"].split("`pollensynth/`")[1]
    for name in re.findall(r"`(\w+/[\w.]*)`", deviations):
        assert (ROOT / "pollensynth" / name).exists()
    for name in re.findall(r"benchmarks/[\w.-]+\.\w+", " ".join(PAGES.values())):
        assert (ROOT / name).exists()
