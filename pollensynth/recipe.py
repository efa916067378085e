"""The recipe: what goes into a dataset, and how."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from pollensynth.settings import Settings, find_settings, read_settings, validate_settings
from pollensynth.taxonomy import DEBRIS, DEFAULT_MARKER, MARKER, ClassRole, label_key

Split = Literal["train", "val", "test"]
Role = Literal["photos", "grains", "backgrounds"]
Light = Literal["bright-field", "dark-field", "reflected"]
Format = Literal[
    "folders",
    "filenames",
    "coco",
    "yolo",
    "voc",
    "csv",
    "labelme",
    "cvat",
    "labelstudio",
    "qupath",
    "imagej",
    "counts",
    "fields",
    "backgrounds",
    "debris",
    "markers",
]


def _folder_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\\x00]", name):
        raise ValueError(f"'{name}' is used as a folder name, so it needs a letter and no slash")
    return name


FolderName = Annotated[str, AfterValidator(_folder_name)]


class ClassSpec(Settings):
    name: str
    family: str | None = None


class SourceSpec(Settings):
    use: str | None = None
    name: FolderName
    format: Format | None = None
    path: Path | None = None
    url: SecretStr | None = None  # it may hold a login or a signature, and recipes go into the manifest
    download: dict[str, int | str | tuple[int | str, ...]] | None = None  # the keys of a fetch.Remote
    optional: bool = False
    citation: str | None = None
    licence: str | None = None
    um_per_px: PositiveFloat | None = None
    light: Light | None = None  # by default, told from the images
    partly_marked: bool = False  # some grains in its photos have no box
    label: str | None = None  # the class of a `debris`, `markers` or `fields` source
    label_pattern: re.Pattern[str] | None = None  # finds the label in a crop's name or path
    rename: dict[str, str] = Field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    only: tuple[str, ...] = ()  # take just the images that hold nothing but these labels
    group: re.Pattern[str] | None = None
    max_grains_per_class: PositiveInt | None = None
    split: Split | Literal["keep"] | None = None
    roles: tuple[Role, ...] = Field(("photos", "grains", "backgrounds"), min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _default_name(cls, values: Any) -> Any:
        if isinstance(values, dict) and not values.get("name"):
            stem = Path(str(values.get("path") or "")).stem.strip(".")
            return values | {"name": values.get("use") or stem or "source"}
        return values

    @model_validator(mode="after")
    def _check_location(self) -> Self:
        if self.use is None and not (self.format and (self.path or self.url or self.download)):
            raise ValueError("a source needs either `use`, or `format` with `path`, `url` or `download`")
        if "url" in (self.download or ()) or re.match(r"https?:", str(self.path)):
            raise ValueError("a web address goes under the source's own `url` key")
        if self.url and self.download:
            raise ValueError("give `url` or `download`, not both")
        if self.label and self.format not in ("debris", "markers", "fields"):
            raise ValueError(
                "`label` is for `format: debris`, `markers` and `fields`. Others take theirs from the files"
            )
        return self

    @property
    def own_class(self) -> str | None:
        """Of all its images. Debris needs none."""
        return self.label or (DEFAULT_MARKER if self.format == "markers" else None)


class ConflictSpec(Settings):
    prefer: tuple[str, ...] = ()


class SynthesisSpec(Settings):
    images: int = Field(2000, ge=0, le=999_999)
    size: int = Field(640, ge=64, le=4096)
    grains: tuple[NonNegativeInt, Annotated[int, Field(gt=0, le=2000)]] = (0, 30)
    imbalance: float = Field(50, ge=1)
    grain_px: Annotated[float, Field(ge=8)] | None = 64
    um_per_px: PositiveFloat | None = None
    clustering: float = Field(0.85, ge=0, le=1)
    debris: float = Field(3, ge=0, le=100)
    box_margin: Annotated[float, Field(ge=0, le=1)] | None = None
    max_pastes: PositiveInt | None = None  # of one grain; by default, fewer where its photo is in the set
    patches: bool | None = (
        None  # whether boxed grains keep their surroundings; by default, where they need to
    )
    variety: float = Field(
        0.5, ge=0, le=1
    )  # the share of scenes with a drawn slide, heavy dirt and any camera
    drawn: bool = False  # the grains are drawn too, so every scene is varied and there is no source

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.grains[0] > self.grains[1]:
            raise ValueError("`grains` is [fewest, most], so the first number cannot be the larger")
        if self.grain_px and self.grain_px > self.size / 2 and not self.um_per_px:
            raise ValueError("`grain_px` is more than half of `size`. Lower the one or raise the other")
        if self.drawn and (self.um_per_px or not self.grain_px or not self.images):
            raise ValueError("`drawn` needs `images` and `grain_px`, and drawn grains have no `um_per_px`")
        return self


class SplitSpec(Settings):
    val: float = Field(0.2, ge=0, lt=1)
    reshots: bool = True  # without it, only copies are sought


class Recipe(Settings):
    name: FolderName = "dataset"
    seed: NonNegativeInt = 0
    labels: Literal["as-labelled", "genus"] = "as-labelled"
    classes: tuple[ClassSpec, ...] = ()
    class_roles: dict[str, ClassRole] = Field(default_factory=dict)
    sources: tuple[SourceSpec, ...] = ()
    conflicts: ConflictSpec = ConflictSpec()
    synthesis: SynthesisSpec = SynthesisSpec()
    split: SplitSpec = SplitSpec()

    @property
    def local_paths(self) -> list[Path]:
        return [source.path for source in self.sources if source.path]

    @property
    def debris_is_class(self) -> bool:
        """If it is, a piece without a box would be a wrong label."""
        return any(source.label and source.format == "debris" for source in self.sources)

    @property
    def stated_roles(self) -> dict[str, ClassRole]:
        """By `label_key`: those of the sources of debris and markers, unless `class_roles` says otherwise."""
        of_sources: dict[str, ClassRole] = {
            name: MARKER if source.format == "markers" else DEBRIS
            for source in self.sources
            if (name := source.own_class) and source.format != "fields"
        }
        return {label_key(name): role for name, role in (of_sources | self.class_roles).items()}

    @field_validator("classes", mode="before")
    @classmethod
    def _allow_bare_names(cls, classes: Any) -> Any:
        if not isinstance(classes, list):
            return classes
        return [{"name": entry} if isinstance(entry, str) else entry for entry in classes]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        sources = [source.name for source in self.sources]
        if self.synthesis.drawn and (sources or self.classes or self.class_roles):
            raise ValueError(
                "`synthesis.drawn` makes the one class `pollen` from nothing, so it takes no sources or "
                "classes. To vary the scenes of your own grains, use `synthesis.variety`"
            )
        if not sources and not self.synthesis.drawn:
            raise ValueError("`sources` is empty. List at least one")
        for kind, names in ("source", sources), ("class", [label_key(entry.name) for entry in self.classes]):
            if repeated := next((name for name in names if names.count(name) > 1), None):
                raise ValueError(f"the {kind} '{repeated}' is listed twice. Give each its own name")
        if unknown := [name for name in self.conflicts.prefer if name not in sources]:
            raise ValueError(f"conflicts.prefer names '{unknown[0]}', which is not among the sources")
        return self


def load_recipe(name: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Read a recipe file or a shipped recipe. Source paths come back absolute."""
    path = find_settings(name, "recipes")
    recipe = validate_settings(Recipe, {"name": path.stem} | read_settings(path, overrides), path)
    sources = tuple(
        source.model_copy(update={"path": (path.parent / source.path.expanduser()).resolve()})
        if source.path
        else source
        for source in recipe.sources
    )
    return recipe.model_copy(update={"sources": sources})
