"""Build pollen detection datasets from single-grain crops, train detectors on them, and count pollen.

Example:
    >>> import pollensynth as ps
    >>> model = ps.train(ps.build_dataset("demo"))
    >>> found = model.predict("survey/1.jpg")
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pollensynth.errors import UserError

if TYPE_CHECKING:
    from pollensynth.build import build as build_dataset
    from pollensynth.counting.count import count
    from pollensynth.counting.outputs import tally
    from pollensynth.counting.quantities import Sampling
    from pollensynth.evaluation.validate import validate
    from pollensynth.inference.detections import Detections
    from pollensynth.inference.model import Model, load
    from pollensynth.inference.progressive import Stages
    from pollensynth.training.train import train

__version__ = "0.2.0"
__all__ = [
    "Detections",
    "Model",
    "Sampling",
    "Stages",
    "UserError",
    "build_dataset",
    "count",
    "load",
    "tally",
    "train",
    "validate",
]

# Imported on first use, as torch takes seconds.
_EXPORTS = {
    "Detections": "inference.detections.Detections",
    "Model": "inference.model.Model",
    "Sampling": "counting.quantities.Sampling",
    "Stages": "inference.progressive.Stages",
    "build_dataset": "build.build",
    "count": "counting.count.count",
    "load": "inference.model.load",
    "tally": "counting.outputs.tally",
    "train": "training.train.train",
    "validate": "evaluation.validate.validate",
}


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'pollensynth' has no attribute '{name}'")
    module, _, attribute = _EXPORTS[name].rpartition(".")
    return getattr(import_module(f"pollensynth.{module}"), attribute)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
