"""Reading one source, once its files are on this machine."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import cast

from pollensynth.digests import text_digest
from pollensynth.errors import Skipped, UserError, for_one
from pollensynth.formats.finder import image_root
from pollensynth.recipe import SourceSpec, Split
from pollensynth.sources.boxed import NOT_ANNOTATED, clip_regions
from pollensynth.sources.catalogue import CatalogueEntry
from pollensynth.sources.crops import matched_text
from pollensynth.sources.file_metadata import read_metadata
from pollensynth.sources.labels import Labeller
from pollensynth.sources.layouts import Listed, list_parts
from pollensynth.sources.source import SourceImage

_ROBOFLOW_COPY = re.compile(r"^(.+)\.rf\.\w+\.")  # augmented copies of one photo share this stem
_SPARE_CROPS = 2  # times the cap, since some crops will fail to be cut out


class SourceReader:
    def __init__(self, spec: SourceSpec, entry: CatalogueEntry, root: Path) -> None:
        self._spec, self._entry, self._root = spec, entry, root.absolute()
        self._folder = image_root(root)
        self.skipped: list[Skipped] = []
        self.notes: list[str] = []

    def read(self, labeller: Labeller, seed: int, workers: int | None) -> list[SourceImage]:
        listing = list_parts(self._root, self._entry.parts, self._spec.label_pattern, self._spec.own_class)
        for skipped in listing.skipped:
            self._skip(Path(skipped.origin), skipped.reason)
        listed = self._sample(labeller.label(listing.images), seed)
        paths = [item.path for item in listed]
        images = []
        for metadata, item in zip(
            read_metadata(paths, self._root, workers, self._spec.name), listed, strict=True
        ):
            if isinstance(metadata, str):
                self._skip(item.path, metadata)
            elif image := self._clip_boxes(self._describe(item, *metadata)):
                images.append(image)
        if not images:
            raise UserError(self._why_empty())
        self.notes = [f"{self._spec.name}: {note}" for note in listing.notes + self._group_notes(paths)]
        return sorted(images, key=lambda image: image.origin)

    def _why_empty(self) -> str:
        if not self.skipped:
            return f"{self._root}: nothing in it is used. Check the source's `format`, `only` and `ignore`."
        example = next((each for each in self.skipped[::-1] if each.reason != NOT_ANNOTATED), self.skipped[0])
        return (
            f"{self._root}: none of its images can be used.{for_one([example])} "
            "Check the source's `path` and `format`."
        )

    def _inside(self, path: Path) -> str:
        inside = os.fsencode(Path(os.path.relpath(path, self._folder)).as_posix())
        return inside.decode(errors="backslashreplace")  # old archives hold names that are not UTF-8

    def _origin(self, path: Path) -> str:
        return f"{self._spec.name}/{self._inside(path)}"

    def _skip(self, path: Path, reason: str) -> None:
        self.skipped.append(Skipped(self._origin(path), reason))

    def _sample(self, listed: list[Listed], seed: int) -> list[Listed]:
        """Spare hashing and cutting most of a huge set of crops."""
        if self._spec.max_grains_per_class is None:
            return listed
        crops = defaultdict(list)
        for item in sorted(listed, key=lambda item: text_digest(seed, self._inside(item.path))):
            if item.kind == "crop":
                crops[item.label].append(item)
        limit = _SPARE_CROPS * self._spec.max_grains_per_class
        others = [item for item in listed if item.kind != "crop"]
        return others + [item for items in crops.values() for item in items[:limit]]

    def _describe(self, item: Listed, digest: str, size: tuple[int, int]) -> SourceImage:
        only_backgrounds = all(part.format == "backgrounds" for part in self._entry.parts)
        return SourceImage(
            item.path,
            self._spec.name,
            self._origin(item.path),
            item.kind,
            digest,
            size,
            item.label,
            item.regions,
            self._group_keys(item.path),
            self._split(item),
            ("backgrounds",) if only_backgrounds else self._spec.roles,
            self._spec.um_per_px or self._entry.um_per_px,
            item.model_labelled,
        )

    def _group_keys(self, path: Path) -> tuple[str, ...]:
        patterns = filter(None, (self._spec.group, self._entry.group, _ROBOFLOW_COPY))
        texts = (matched_text(pattern, self._inside(path)) for pattern in patterns)
        return tuple(f"{self._spec.name}/{text}" for text in texts if text)

    def _group_notes(self, paths: list[Path]) -> list[str]:
        pattern = self._spec.group
        if pattern is None or any(matched_text(pattern, self._inside(path)) for path in paths):
            return []
        return ["`group` matches no file's name or path, so it joins nothing."]

    def _split(self, item: Listed) -> Split | None:
        if self._spec.split != "keep":
            return self._spec.split
        if item.split is None:
            raise UserError(
                f"{item.path}: `split: keep` needs the source's own split, but this file is in no train, val "
                "or test part. Move it into one, or take `split: keep` out of the recipe."
            )
        return cast(Split, item.split)

    def _clip_boxes(self, image: SourceImage) -> SourceImage | None:
        regions, loss = clip_regions(image.regions, image.size)
        if loss:
            self._skip(image.path, loss)
        return replace(image, regions=regions) if regions or not loss else None
