"""Finding the image that an annotation means, though its path may be from another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath

from pollensynth.errors import UserError
from pollensynth.formats.parsing import image_stem
from pollensynth.formats.splits import SPLIT_WORDS, split_named
from pollensynth.listing import IMAGE_SUFFIXES, list_files, list_images

_ANNOTATION_FOLDERS = {"annotations", "annotation", "ann", "labels", "label", "qupath", "geojson", "rois"}
_PLAIN_FOLDERS = _ANNOTATION_FOLDERS | {"images", "image", "img", "jpegimages", "data"}
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)")  # Label Studio's
NO_PARTNER = "no photo here has its name. Put it beside its photo, and name it after that"


def annotation_files(path: Path, *suffixes: str) -> list[Path]:
    """`path` itself if it is a file, else the files below it."""
    files = list_files(path, suffixes) if path.is_dir() else [path]
    if not files:
        raise UserError(f"{path}: holds no {suffixes[0]} file. Check the source's `path` and `format`.")
    return files


def image_root(path: Path) -> Path:
    """The folder that holds the images for the annotations at `path`: theirs, or the one above."""
    folder = Path(os.path.abspath(path if path.is_dir() else path.parent))  # noqa: PTH100, keeps links
    beside_images = folder.name.lower() in _ANNOTATION_FOLDERS or (folder.parent / "images").is_dir()
    return folder.parent if beside_images and not list_images(folder) else folder


class ImageFinder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def locate(self, written: str, file: Path) -> Path:
        """The image that the annotations in `file` call `written`, or else where it ought to be."""
        return self.find(written, file) or self._beside(PureWindowsPath(written.strip()), file)

    def _beside(self, name: PureWindowsPath, file: Path) -> Path:
        if Path(name.as_posix()).is_absolute():
            return Path(name.as_posix())
        return Path(
            os.path.normpath(self.root.joinpath(*self._folders(file), *name.parts[bool(name.anchor) :]))
        )

    def find(self, written: str, file: Path) -> Path | None:
        name = PureWindowsPath(written.strip())
        direct = self._beside(name, file)
        # An absolute path comes last, since it may lead to the original of a set that was copied and edited.
        if name.suffix.lower() in IMAGE_SUFFIXES and not name.anchor and direct.is_file():
            return direct
        candidates = self._candidates(name, file)
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        fits = [self._fit(image, name, file) for image in candidates]
        best = [image for image, fit in zip(candidates, fits, strict=True) if fit == max(fits)]
        if len(best) > 1:
            raise UserError(
                f"{file}: '{written}' could be {best[0]} or {best[1]}. "
                "Name the image with its folder and extension, or rename one of the two."
            )
        return best[0]

    def find_partner(self, file: Path, written: str | None = None) -> Path | None:
        """The image of a file that annotates just one. The name inside goes stale when both are renamed."""
        written = (written or "").strip()
        names = [written, file.stem] if PureWindowsPath(written).stem == file.stem else [file.stem, written]
        return self.find_first(names, file)

    def find_first(self, names: Iterable[str], file: Path) -> Path | None:
        return next(filter(None, (self.find(name, file) for name in names if name)), None)

    def _candidates(self, name: PureWindowsPath, file: Path) -> list[Path]:
        """Images of that name, but never train/1.jpg for labels/val/1.txt while there is a val folder."""
        hints = _keys([*self._folders(file), name.parent.name, split_named([file.stem]) or ""])
        required = (hints & self._image_folders) - _PLAIN_FOLDERS
        namesakes = self._by_stem.get(_key(image_stem(name)), []) + self._by_stem.get(_key(name.name), [])
        if not namesakes and (prefix := _UPLOAD_PREFIX.match(name.name)):
            namesakes = self._by_upload_name.get(_key(image_stem(name)[prefix.end() :]), [])
        return list(dict.fromkeys(image for image, folders in namesakes if required <= folders))

    def _fit(self, image: Path, name: PureWindowsPath, file: Path) -> tuple[int, ...]:
        folders = _keys(self._folders(image))
        return (
            len(folders & _keys(name.parent.parts)),
            _key(image.parent.name) == _key(name.parent.name),
            len(folders & _keys([*self._folders(file), file.stem.removeprefix("instances_")])),
            _key(image.name) == _key(name.name),
            name.name in (image.name, image.stem),
            len(folders & _PLAIN_FOLDERS),  # images/1.jpg, not masks/1.png
        )

    def _folders(self, path: Path) -> tuple[str, ...]:
        folders = path.absolute().parent.parts
        depth = len(self.root.parts)
        return folders[depth:] if folders[:depth] == self.root.parts else ()

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[Path, set[str]]]]:
        """Each image, with the keys of its folders."""
        by_stem = defaultdict(list)
        for image in _photos(self.root):
            by_stem[_key(image.stem)].append((image, _keys(self._folders(image))))
        return by_stem

    @cached_property
    def _by_upload_name(self) -> dict[str, list[tuple[Path, set[str]]]]:
        """An upload turns spaces into underscores, and drops brackets and the like."""
        by_name: dict[str, list[tuple[Path, set[str]]]] = defaultdict(list)
        for stem, namesakes in self._by_stem.items():
            for name in {stem, re.sub(r"[^-\w.]", "", stem.strip().replace(" ", "_"))}:
                by_name[name] += namesakes
        return by_name

    @cached_property
    def _image_folders(self) -> set[str]:
        return {key for namesakes in self._by_stem.values() for _, folders in namesakes for key in folders}


def _photos(root: Path) -> list[Path]:
    """A count's marked pictures and crops may have the photos' names, but not their pixels."""
    pictures = {root / "annotated", root / "crops"} if (root / "count.json").exists() else set()
    return [image for image in list_images(root) if not pictures or pictures.isdisjoint(image.parents)]


def _key(name: str) -> str:
    """Windows ignores case, and macOS decomposes accents."""
    return unicodedata.normalize("NFKC", name).casefold()


def _keys(folders: Iterable[str]) -> set[str]:
    return {SPLIT_WORDS.get(key, key) for key in map(_key, folders)}
