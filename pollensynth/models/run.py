"""A run folder: trained weights, and all that is needed to use them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from pollensynth.errors import UserError
from pollensynth.models.hieraedgenet import HieraEdgeNet
from pollensynth.storage import write_atomically

FORMAT_VERSION = 1
CARD, WEIGHTS = "run.json", "model.safetensors"


class TrainingData(BaseModel):
    path: Path
    digest: str  # of its train annotations
    scale_id: str
    factor: float  # the network's pixels per pixel of the set


class RunCard(BaseModel):
    """Sizes are in the network's pixels."""

    format_version: int = FORMAT_VERSION
    architecture: Literal["hieraedgenet-n"] = "hieraedgenet-n"
    class_names: list[str]
    input_size: int
    um_per_px: float | None
    class_sizes_px: list[float]  # the median grain of each class
    largest_grain_px: float
    data: TrainingData
    training: dict[str, Any] = {}  # a record of the config, seed and length; nothing reads it


@dataclass(frozen=True)
class Run:
    folder: Path
    card: RunCard
    network: HieraEdgeNet


def save_run(run: Run) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in run.network.state_dict().items()}
    write_atomically(run.folder / WEIGHTS, save(weights))
    write_atomically(run.folder / CARD, run.card.model_dump_json(indent=2).encode())


def load_run(folder: str | Path) -> Run:
    folder = Path(folder)
    if not (folder / CARD).is_file():
        raise UserError(
            f"{folder}: not a finished run, as it has no {CARD}. Give the folder that `train` printed."
        )
    try:
        card = RunCard.model_validate_json((folder / CARD).read_bytes())
        if card.format_version > FORMAT_VERSION:
            raise UserError(f"{folder} was trained by a newer pollensynth. Upgrade to open it.")
        network = HieraEdgeNet(len(card.class_names))
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (FileNotFoundError, RuntimeError, SafetensorError, ValidationError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{folder}: the run is damaged ({cause}). Copy it again, or train anew.") from None
    return Run(folder, card, network.eval())
