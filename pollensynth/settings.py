"""Validated YAML files: recipes and training configs."""

import copy
import difflib
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from pollensynth.errors import UserError
from pollensynth.storage import shipped_dir

MOST_BYTES, MOST_VALUES = 1_000_000, 500_000


class Settings(BaseModel):
    """A section of a YAML file. An unknown key is an error that suggests the nearest known one."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if values is None:  # a section whose every line is commented out
            return {}
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), list(cls.model_fields))}")
        return values


def suggest(word: str, choices: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def find_settings(name: str | Path, shipped: str) -> Path:
    """The file at `name`, or else the shipped one that `demo` or `recipes/demo.yaml` refers to."""
    path = Path(name)
    if path.is_file():
        return path
    folder = shipped_dir(shipped)
    candidate = folder / path.with_suffix(path.suffix or ".yaml").name if path.name else folder
    if path.parent in (Path(), Path(shipped)) and candidate.is_file():
        return candidate
    names = ", ".join(sorted(file.stem for file in folder.glob("*.yaml")))
    raise UserError(f"{path}: no such file. Give the path of a YAML file, or one of these names: {names}.")


def read_settings(path: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """Read `path`, and apply `key.subkey=value` overrides."""
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path}: larger than {MOST_BYTES // 1000} kB, the most for a recipe or a config.")
    values = _parse(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path}: expected lines of the form `key: value`.")
    return overridden(values, overrides)


def overridden(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    values = copy.deepcopy(values)
    for override in overrides:
        _apply(values, override)
    return values


def validate_settings[S: Settings](model: type[S], values: dict[str, Any], path: Path) -> S:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}".lstrip(": ")
            for fault in error.errors()
        )
        raise UserError(f"{path}: " + "\n  ".join(faults)) from None


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases of aliases can stand for billions of values."""
        pending = [node]
        for _ in range(MOST_VALUES):
            if not pending:
                return super().construct_document(node)
            if isinstance(each := pending.pop(), yaml.CollectionNode):
                pending += each.value if isinstance(each, yaml.SequenceNode) else chain(*each.value)
            if len(pending) > MOST_VALUES:
                break
        raise RecursionError

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML keeps only the last of two equal keys, which would drop a source in silence."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Folders are named 010 or 2024-05-01, which YAML would take for an octal 8 and a date."""
        is_padded = node.tag.endswith(":int") and re.fullmatch(r"0[\d_]+", str(node.value))
        if is_padded or node.tag.endswith(":timestamp"):
            return node.value
        return super().construct_object(node, deep)


def _parse(content: bytes | str, where: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(
            f"{where}{line}: not valid YAML: {error.problem}. "
            "Indent with plain spaces, and put text that has a backslash or a colon in single quotes."
        ) from None
    except RecursionError:
        raise UserError(
            f"{where}: nested too deeply, or its aliases stand for over {MOST_VALUES:,} values."
        ) from None
    except yaml.YAMLError:
        raise UserError(f"{where}: not UTF-8 text. Save the file as UTF-8.") from None


def _apply(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"--set {override}: expected key=value, as in synthesis.images=500.")
    *parents, last = key.strip().split(".")
    value = _parse(text, f"--set {override}")
    section: Any = values
    try:
        for part in parents:
            if isinstance(section, dict) and section.get(part) is None:
                section[part] = {}
            section = section[int(part) if isinstance(section, list) else part]
        section[int(last) if isinstance(section, list) else last] = value
    except (IndexError, TypeError, ValueError):
        raise UserError(
            f"--set {override}: there is no such entry. Lists count from 0, as in sources.0.path=crops."
        ) from None
