"""Everything about a build that is settled before its images are drawn."""

from dataclasses import dataclass

from pollensynth.grains.harvest import Harvest
from pollensynth.sources.source import Collection
from pollensynth.splitting.assign import Assignment
from pollensynth.splitting.groups import Duplicate
from pollensynth.synthesis.plan import ScenePlan
from pollensynth.synthesis.scale import OutputScale
from pollensynth.synthesis.tiles import TiledPhoto


@dataclass(frozen=True)
class BuildPlan:
    collection: Collection
    found: Harvest
    duplicates: list[Duplicate]
    assignment: Assignment
    scale: OutputScale
    photos: list[TiledPhoto]
    scenes: list[ScenePlan]
