"""Each box's picture and embedding. They are made once, and kept in the count's folder."""

import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import cv2
import numpy as np

from pollensynth.console import progress_bar
from pollensynth.counting.corrections import NOT_POLLEN, Grains
from pollensynth.counting.folder import REVIEW
from pollensynth.counting.frames import Reader, open_frame
from pollensynth.counting.stored import StoredCount
from pollensynth.errors import UnreadableImage, UserError
from pollensynth.images import decode_jpeg, encode_jpeg, read_rgb, resize, size_of
from pollensynth.review.learner import FIT_ROWS, Projection, spread_out
from pollensynth.tiling import window_around, window_size

CACHE = f"{REVIEW}/cache.sqlite"
ENCODER = "vit_small_patch14_dinov2.lvd142m"
DETECTOR = "the detector's own features"
PICTURE_PX, DETECTOR_PX, GROWTH, QUALITY = 112, 96, 1.15, 90
FEW_BOXES = 3000  # up to so many, each is embedded in two orientations
BATCH = 128

Embed = Callable[[np.ndarray], np.ndarray]


class Cache:
    """Bytes by kind and key, for several threads. It can always be made again, so damage only empties it."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        self.lock = Lock()
        try:
            self._open(path)
        except sqlite3.OperationalError as error:
            raise UserError(f"{path}: {error}. Check that the folder can be written to.") from None
        except sqlite3.DatabaseError:
            self.close()
            path.unlink()
            self._open(path)

    def _open(self, path: Path) -> None:
        self.db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        self.db.execute("CREATE TABLE IF NOT EXISTS parts (kind, key, content, PRIMARY KEY (kind, key))")

    def close(self) -> None:
        with self.lock:
            self.db.close()

    def keys(self, kind: str) -> np.ndarray:
        with self.lock:
            return np.array(
                self.db.execute("SELECT key FROM parts WHERE kind = ?", [kind]).fetchall(), np.int64
            )

    def get(self, kind: str, keys: Sequence[int]) -> list[bytes | None]:
        query = "SELECT content FROM parts WHERE kind = ? AND key = ?"
        with self.lock:
            return [(self.db.execute(query, (kind, int(key))).fetchone() or [None])[0] for key in keys]

    def put(self, kind: str, keys: Sequence[int], contents: Sequence[bytes]) -> None:
        with self.lock, self.db:
            parts = ((kind, int(key), content) for key, content in zip(keys, contents, strict=True))
            self.db.executemany("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", parts)

    def keep_only(self, keys: np.ndarray) -> None:
        stale = np.setdiff1d(self.keys("picture"), keys)
        with self.lock, self.db:
            for (kind,) in self.db.execute("SELECT DISTINCT kind FROM parts").fetchall():
                self.db.executemany(
                    "DELETE FROM parts WHERE kind = ? AND key = ?", ((kind, int(n)) for n in stale)
                )


def keys_of(grains: Grains, rows: np.ndarray) -> np.ndarray:
    """Equal for the same box in the same image, in any count."""
    frames = grains.stored.frames
    images = {
        n: frames[n][1].digest or (frames[n][0].name, frames[n][1].frame.name)
        for n in set(grains.frames[rows].tolist())
    }
    parts = zip(grains.frames[rows].tolist(), grains.planes[rows].tolist(), grains.boxes[rows], strict=True)
    digests = (
        hashlib.blake2b(ascii((images[n], z)).encode() + box.tobytes(), digest_size=8) for n, z, box in parts
    )
    return np.frombuffer(b"".join(each.digest() for each in digests), "<i8").copy()


def cut_square(reader: Reader, box: np.ndarray, size: tuple[int, int], plane: int) -> np.ndarray:
    """The box in the middle, in its true proportions. A frame's edge is drawn out to fill it."""
    middle, side = (box[:2] + box[2:]) / 2, max(2, GROWTH * (box[2:] - box[:2]).max())
    window = window_around(np.append(middle - side / 2, middle + side / 2), size)
    shrink = min(1, 4 * PICTURE_PX / side)
    pixels = reader.read(window, window_size(window, shrink), plane)
    return _squared(pixels, ((middle - window[:2]) * shrink).tolist(), side * shrink)


def _squared(pixels: np.ndarray, middle: Sequence[float], side: float) -> np.ndarray:
    square = cv2.getRectSubPix(pixels, (round(side), round(side)), (middle[0] - 0.5, middle[1] - 0.5))
    return resize(square, (PICTURE_PX, PICTURE_PX))


class Pictures:
    def __init__(self, root: Path, cache: Cache) -> None:
        self.root, self.cache = root, cache
        self.cutting: dict[int, Lock] = defaultdict(Lock)  # by frame

    def of(self, grains: Grains, rows: np.ndarray) -> list[bytes | None]:
        """JPEGs, and None where neither the image nor a crop is at hand."""
        keys = keys_of(grains, rows).tolist()
        found = self.cache.get("picture", keys)
        missing = rows[[each is None for each in found]]
        for frame in np.unique(grains.frames[missing]).tolist():
            own = missing[grains.frames[missing] == frame]
            if grains.stored.frames[frame][1].frame.is_slide:
                self._make(grains, frame, own)
                continue
            with self.cutting[frame]:  # a photo is decoded once for all of its boxes
                self._make(grains, frame, np.flatnonzero(grains.frames == frame))
        return self.cache.get("picture", keys) if len(missing) else found

    def _make(self, grains: Grains, frame: int, rows: np.ndarray) -> None:
        rows = rows[[each is None for each in self.cache.get("picture", keys_of(grains, rows).tolist())]]
        if len(rows := rows[np.argsort(grains.planes[rows], kind="stable")]):
            cut = zip(keys_of(grains, rows).tolist(), self._cut(grains, frame, rows), strict=False)
            made = {key: encode_jpeg(pixels, QUALITY) for key, pixels in cut if pixels is not None}
            self.cache.put("picture", list(made), list(made.values()))

    def _cut(self, grains: Grains, frame: int, rows: np.ndarray) -> Iterator[np.ndarray | None]:
        stored = grains.stored.frames[frame][1]
        with suppress(UnreadableImage):
            if stored.is_at_hand():
                with open_frame(stored.frame) as reader:
                    for row in rows:
                        yield cut_square(reader, grains.boxes[row], stored.frame.size, grains.planes[row])
                return
            for number in grains.ids[rows]:
                pixels = read_rgb(file) if (file := self._crop_file(number)) else None
                yield (
                    pixels
                    if pixels is None
                    else _squared(pixels, np.divide(size_of(pixels), 2).tolist(), max(size_of(pixels)))
                )

    def _crop_file(self, number: int) -> Path | None:
        files = (folder / f"{number:06}.jpg" for folder in self.root.glob("crops/*"))
        return next((file for file in files if file.is_file()), None)


class Progress(NamedTuple):
    done: int
    total: int


class Embedder:
    """The pretrained encoder's embeddings, or the detector's where it cannot be downloaded."""

    def __init__(self, stored: StoredCount, pictures: Pictures) -> None:
        self.stored, self.pictures, self.cache = stored, pictures, pictures.cache
        self.views = 2 if sum(len(each.columns.get("ids", ())) for each in stored.samples) <= FEW_BOXES else 1
        self.name = ENCODER

    @property
    def kind(self) -> str:
        return f"{self.name}, {self.views} view(s)" + (
            f", {self.stored.run}" if self.name == DETECTOR else ""
        )

    def fill(self, grains: Grains, rows: np.ndarray) -> Iterator[Progress]:
        """Embed those that lack it. The answered ones come first, and near misses last."""
        keys = keys_of(grains, rows)
        lacking = ~np.isin(keys, self.cache.keys(self.kind))
        # A folder that was embedded elsewhere needs no encoder here, unless much of it is new.
        if (
            lacking.any()
            and not self._encoder
            and lacking.mean() > 0.5
            and self.name == ENCODER
            and len(rows) == len(grains)
        ):
            self.name = DETECTOR
            lacking = ~np.isin(keys, self.cache.keys(self.kind))
        if not lacking.any() or not (embed := self._detector if self.name == DETECTOR else self._encoder):
            return
        turns = 2 * ~grains.verified[rows] + (grains.labels[rows] == NOT_POLLEN)
        places = np.flatnonzero(lacking)[np.argsort(turns[lacking], kind="stable")]
        for start in range(0, len(places), BATCH):
            yield Progress(len(rows) - len(places) + start, len(rows))
            batch = places[start : start + BATCH]
            pictures = dict(zip(keys[batch].tolist(), self.pictures.of(grains, rows[batch]), strict=True))
            if crops := {
                key: decode_jpeg(np.frombuffer(each, np.uint8)) for key, each in pictures.items() if each
            }:
                embeddings = embed(np.array(list(crops.values()))).astype(np.float16)
                self.cache.put(self.kind, list(crops), [each.tobytes() for each in embeddings])

    @cached_property
    def _encoder(self) -> Embed | None:
        from pollensynth.models.device import choose_device  # late, so that the page opens at once
        from pollensynth.models.encoder import TRANSFORMER_BLOCKS, NoWeights, open_encoder

        try:
            encoder = open_encoder(ENCODER, PICTURE_PX).to(choose_device()).eval()
        except NoWeights:
            return None
        # The blocks' mean names grains as well as all of them do, in a fifth of the room.
        return lambda crops: (
            encoder.embed(crops, self.views).unflatten(1, (TRANSFORMER_BLOCKS, -1)).mean(1).numpy()
        )

    @cached_property
    def _detector(self) -> Embed:
        import torch

        from pollensynth.inference.run import ANY_POLLEN, open_run
        from pollensynth.models.encoder import turned

        try:
            network = open_run(self.stored.run).network()
        except UserError:  # it has moved, or is an ONNX file
            network = open_run(ANY_POLLEN).network()

        @torch.no_grad()
        def embed(crops: np.ndarray) -> np.ndarray:
            small = torch.from_numpy(np.array([resize(each, (DETECTOR_PX, DETECTOR_PX)) for each in crops]))
            # The deeper maps have learnt to ignore what tells one taxon from another.
            views = (network.extract(network.prepare(turned(small, view)))[:2] for view in range(self.views))
            pooled = [
                torch.cat([p for each in maps for p in torch.std_mean(each, (2, 3))], 1) for maps in views
            ]
            return torch.stack(pooled).mean(0).numpy()

        return embed

    def projection(self, grains: Grains) -> Projection | None:
        """Fitted to the grains that the model found, so that near misses and answers do not bend it."""
        rows = np.flatnonzero(grains.rows >= 0)
        rows = rows[np.isin(keys_of(grains, rows), self.cache.keys(self.kind))]
        found = rows[grains.policy.accepts(grains.objectness[rows])]
        rows, embeddings = self._stored(grains, spread_out(found if len(found) > 10 else rows, FIT_ROWS))
        return Projection(embeddings, _sides(grains, rows)) if len(rows) else None

    def points(self, grains: Grains, rows: np.ndarray, projection: Projection) -> np.ndarray:
        """NaN for those that have no embedding."""
        points = np.full((len(grains), projection.dimensions), np.nan, np.float32)
        for part in np.array_split(rows, len(rows) // 4096 + 1):
            present, embeddings = self._stored(grains, part)
            if len(present):
                points[present] = projection(embeddings, _sides(grains, present))
        return points[rows]

    def _stored(self, grains: Grains, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        contents = self.cache.get(self.kind, keys_of(grains, rows).tolist())
        present = np.array([each is not None for each in contents], bool)
        return rows[present], np.array([np.frombuffer(each, np.float16) for each in contents if each])


def _sides(grains: Grains, rows: np.ndarray) -> np.ndarray:
    """In µm if every image has a scale."""
    scales = [each.scale.um_per_px or 0 for _, each in grains.stored.frames]
    sides = np.sort(grains.boxes[rows, 2:] - grains.boxes[rows, :2], axis=1).clip(1)
    return sides * np.array(scales)[grains.frames[rows], None] if all(scales) else sides


def embedded_points(root: Path, grains: Grains) -> np.ndarray | None:
    """All at once, with a progress bar. None if no box has a picture."""
    with closing(Cache(root / CACHE)) as cache, progress_bar() as bar:
        embedder, rows = Embedder(grains.stored, Pictures(root, cache)), np.arange(len(grains))
        task = bar.add_task("Embedding", total=len(rows))
        for progress in embedder.fill(grains, rows):
            bar.update(task, completed=progress.done)
        projection = embedder.projection(grains)
        return embedder.points(grains, rows, projection) if projection else None
