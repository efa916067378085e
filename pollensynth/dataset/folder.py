"""The layout of a built set, and opening one."""

import itertools
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from pollensynth.digests import file_digest
from pollensynth.errors import UserError
from pollensynth.formats.annotations import Annotations
from pollensynth.formats.coco import read_coco
from pollensynth.storage import InFolder
from pollensynth.taxonomy import ClassRole, label_key, roles_of_version_1

FORMAT = "pollensynth-dataset"
FORMAT_VERSION = 2
DEFAULT_PARENT = Path("data")
CROPS_FILE = "crops.safetensors"
_OWN_IMAGE = re.compile(r"(scene-\d{6}|photo-\d{6,}-\d{2,})\.jpg")


def annotation_file(root: Path, split: str) -> Path:
    return root / "annotations" / f"instances_{split}.json"


def _read_manifest(root: Path) -> dict[str, Any] | None:
    try:
        manifest = orjson.loads((root / "manifest.json").read_bytes())
    except (OSError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format") == FORMAT else None


def is_dataset(root: Path) -> bool:
    return _read_manifest(root) is not None


def own_files(root: Path) -> set[Path]:
    """The files that a build wrote. Anything else in the folder is the user's."""
    if not is_dataset(root):
        return set()
    files = {root / "manifest.json", root / "report.html", root / CROPS_FILE}
    for split in ("train", "val", "test"):
        files.add(annotation_file(root, split))
        images = (root / "images" / split).glob("*.jpg")
        files.update(path for path in images if _OWN_IMAGE.fullmatch(path.name))
    return files


@dataclass(frozen=True)
class Dataset(InFolder):
    root: Path
    manifest: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.root)

    @property
    def um_per_px(self) -> float | None:
        return self.manifest["scale"]["um_per_px"]

    @property
    def scale_id(self) -> str:
        """Equal for two sets whose grains were brought to the same size in the same way."""
        return self.manifest["scale"]["id"]

    @property
    def roles(self) -> dict[str, ClassRole]:
        """Of each class: pollen, debris or marker."""
        return {name: row["role"] for name, row in self.manifest["classes"].items()}

    @property
    def train_digest(self) -> str:
        """Changes when a rebuild changes what train holds."""
        return file_digest(annotation_file(self.root, "train"))

    def read(self, split: str) -> Annotations:
        return read_coco(annotation_file(self.root, split), self.root / "images" / split, outlines=False)


def open_dataset(root: Path) -> Dataset:
    manifest = _read_manifest(root)
    if manifest is None:
        raise UserError(
            f"{root}: not a built dataset, as it has no manifest.json. Make one with `pollensynth build`."
        )
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(f"{root} was built by a newer pollensynth. Upgrade to open it.")
    if manifest["format_version"] == 1:
        _add_roles(manifest)
    return Dataset(root, manifest)


def _add_roles(manifest: dict[str, Any]) -> None:
    """Version 1 had none. Its classes of debris follow from its recipe."""
    labels = [
        {label_key(old): new for old, new in source["rename"].items()}.get(label_key(label), label)
        for source in manifest["recipe"]["sources"]
        if (label := source["label"])
    ]
    for name, role in roles_of_version_1(manifest["classes"], labels).items():
        manifest["classes"][name]["role"] = role


def find_dataset(root: Path, train_digest: str) -> Dataset | None:
    """The set with this content: at `root`, or renamed beside it, or under data/."""
    others = (
        path.parent for parent in (root.parent, DEFAULT_PARENT) for path in parent.glob("*/manifest.json")
    )
    for folder in itertools.chain([root], others):
        with suppress(OSError, UserError):
            if (dataset := open_dataset(folder)).train_digest == train_digest:
                return dataset
    return None


def newest_dataset(parent: Path = DEFAULT_PARENT) -> Dataset:
    manifests = sorted(parent.glob("*/manifest.json"), key=lambda path: path.stat().st_mtime, reverse=True)
    for manifest in manifests:
        if is_dataset(manifest.parent):
            return open_dataset(manifest.parent)
    raise UserError(
        f"There is no dataset under {parent}/. Name its folder, or run `pollensynth build demo` first."
    )
