"""report.html: a dataset on one self-contained page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pollensynth.dataset.report_charts import KINDS, axis_ticks, box_spreads, count_instances
from pollensynth.dataset.thumbnails import class_gallery, cutout_thumbnail, rejected_sample
from pollensynth.formats.annotations import Annotations
from pollensynth.grains.harvest import Cutout
from pollensynth.pages import write_page


def write_report(
    path: Path,
    title: str,
    splits: Mapping[str, Annotations],
    *,
    manifest: Mapping[str, Any] | None = None,
    rejected: Sequence[Cutout] = (),
    faults: Sequence[str] | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Describe any set. A build's `manifest` adds distinct grains, duplicates, skipped files and credits.

    `faults` is None for a set that was not audited, and empty for one that passed.
    """
    manifest = manifest or {}
    images = [image for annotations in splits.values() for image in annotations.images]
    classes = count_instances(splits)
    image_counts = Counter((split, KINDS[i.synthetic]) for split, part in splits.items() for i in part.images)
    write_page(
        path,
        Path(__file__).with_name("report.html.jinja"),
        title=title,
        manifest=manifest,
        faults=faults,
        notes=[*manifest.get("notes", ()), *notes],
        splits=list(splits),
        series=[(split, kind) for split in splits for kind in KINDS.values() if image_counts[split, kind]],
        image_counts=image_counts,
        instance_counts=sum(classes.values(), Counter()),
        classes=classes,
        grains={name: row["grains"] for name, row in manifest.get("classes", {}).items() if "grains" in row},
        ticks=axis_ticks(max((counts.total() for counts in classes.values()), default=0)),
        spreads=box_spreads(images),
        gallery=class_gallery(images),
        reasons=Counter(entry["reason"] for entry in manifest.get("rejected", ())).most_common(),
        rejected=[(cutout.label, cutout_thumbnail(cutout)) for cutout in rejected_sample(rejected)],
    )
