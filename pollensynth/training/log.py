"""The record of a training: a table, TensorBoard events, curves, and a picture of what the network sees."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from tensorboardX import SummaryWriter

from pollensynth.charts import class_colour, figure
from pollensynth.images import encode_jpeg
from pollensynth.spreadsheets import write_table
from pollensynth.storage import write_atomically
from pollensynth.training.windows import Batch

Row = dict[str, float]

SCORES = ("fitness", "real_map50", "real_map", "synthetic_map50", "synthetic_map")
PICTURE_COLUMNS, PICTURE_ROWS = 6, 3


class Log:
    def __init__(self, folder: Path, step: int, losses: Sequence[str]) -> None:
        """What an interrupted training logged after `step` is discarded."""
        self.folder, self.losses = folder, losses
        self.columns = ("step", "seconds", "learning_rate", *losses, *SCORES)
        self.events = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1, flush_secs=10)

    def add(self, row: Row) -> None:
        for name in self.columns[2:]:
            if name in row:
                self.events.add_scalar(
                    f"{'val' if name in SCORES else 'train'}/{name}", row[name], row["step"]
                )

    def write(self, rows: Sequence[Row]) -> None:
        self.events.flush()
        cells = ([f"{row[name]:.7g}" if name in row else "" for name in self.columns] for row in rows)
        write_table(self.folder / "metrics.csv", self.columns, cells)

    def draw_curves(self, rows: Sequence[Row]) -> None:
        panels = {
            "Losses": self.losses,
            "Scores on a sample of val": SCORES,
            "Learning rate": self.columns[2:3],
        }
        panels = {title: names for title, names in panels.items() if any(names[0] in row for row in rows)}
        with figure(self.folder / "curves.png", 4.5 * len(panels), 3.6) as drawing:
            for axes, (title, names) in zip(drawing.subplots(1, len(panels)), panels.items(), strict=True):
                for name in (name for name in names if any(name in row for row in rows)):
                    points = np.array([(row["step"], row[name]) for row in rows if name in row])
                    axes.plot(*points.T, "o-" if name in SCORES else "-", label=name, markersize=3)
                axes.set(title=title, xlabel="Step", xlim=(0, None), ylim=(0, None))
                axes.legend(frameon=False)

    def close(self) -> None:
        self.events.close()


def draw_batches(path: Path, batches: Sequence[Batch]) -> None:
    """Windows as the network gets them, with a colour for each class."""
    windows = []
    for batch in batches:
        for pixels, boxes, classes in zip(*(part.numpy() for part in batch), strict=True):
            window = pixels.copy()
            for box, index in zip(
                boxes[classes >= 0].round().astype(int), classes[classes >= 0], strict=True
            ):
                cv2.rectangle(window, box[:2], box[2:] - 1, class_colour(index))
            windows.append(np.pad(window, ((2, 2), (2, 2), (0, 0)), constant_values=255))
    rows = [np.hstack(windows[row * PICTURE_COLUMNS :][:PICTURE_COLUMNS]) for row in range(PICTURE_ROWS)]
    write_atomically(path, encode_jpeg(np.vstack(rows)))
