"""Finding the image that an annotation means, though its path may be from another machine."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath

from pollensynth.errors import UserError
from pollensynth.formats.splits import SPLIT_WORDS, split_named
from pollensynth.images import IMAGE_SUFFIXES, list_files, list_images

_ANNOTATION_FOLDERS = {"annotations", "annotation", "ann", "labels", "label"}
_PLAIN_FOLDERS = _ANNOTATION_FOLDERS | {"images", "image", "img", "jpegimages", "data"}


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

    def find(self, written: str, file: Path) -> Path | None:
        """The image that the annotations in `file` call `written`."""
        name = PureWindowsPath(written.strip())
        if not name.anchor and name.suffix.lower() in IMAGE_SUFFIXES:
            direct = Path(os.path.normpath(self.root.joinpath(*self._folders(file), *name.parts)))
            if os.path.isfile(direct):  # noqa: PTH113, since Path.is_file raises on an overlong name
                return direct
        candidates = self._candidates(name, file)
        if not candidates:
            return Path(written) if Path(written).is_absolute() and os.path.isfile(written) else None  # noqa: PTH113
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
        return next(filter(None, (self.find(name, file) for name in names if name)), None)

    def _candidates(self, name: PureWindowsPath, file: Path) -> list[Path]:
        """Images of that name, but never train/1.jpg for labels/val/1.txt while there is a val folder."""
        stem = name.stem if name.suffix.lower() in IMAGE_SUFFIXES else name.name
        hints = _keys([*self._folders(file), name.parent.name, split_named([file.stem]) or ""])
        required = (hints & self._image_folders) - _PLAIN_FOLDERS
        namesakes = self._by_stem.get(_key(stem), []) + self._by_stem.get(_key(name.name), [])
        return [image for image in dict.fromkeys(namesakes) if required <= _keys(self._folders(image))]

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
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for image in list_images(self.root):
            by_stem[_key(image.stem)].append(image)
        return by_stem

    @cached_property
    def _image_folders(self) -> set[str]:
        images = (image for namesakes in self._by_stem.values() for image in namesakes)
        return _keys({folder for image in images for folder in self._folders(image)})


def _key(name: str) -> str:
    """Windows ignores case, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


def _keys(folders: Iterable[str]) -> set[str]:
    return {SPLIT_WORDS.get(key, key) for key in map(_key, folders)}
