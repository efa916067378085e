"""The audit from end to end, and its page."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from pollensynth.boxes import crop_boxes
from pollensynth.console import say
from pollensynth.dataset.audit.files import Files, examine_files, file_faults
from pollensynth.dataset.audit.findings import Audit
from pollensynth.dataset.audit.inventory import UNSPLIT, Inventory, take_inventory
from pollensynth.dataset.audit.labels import balance_notes, label_findings
from pollensynth.dataset.audit.leaks import leak_findings
from pollensynth.dataset.report import write_report
from pollensynth.errors import UserError
from pollensynth.formats.annotations import AnnotatedImage, Annotations, boxes_of
from pollensynth.storage import AnyPath

_TITLE = "Check of"
_OWN_MARKS = (b'<meta name="generator" content="pollensynth">', f"<title>{_TITLE} ".encode())


def check(
    data: AnyPath, report: str | Path | None = None, reshots: bool = False, workers: int | None = None
) -> Audit:
    """Audit the set in the folder `data`, and write a page to `report`, by default its report.html.

    Only a page that an earlier check wrote is replaced. With `reshots`, keypoints are compared too.
    """
    if report and not _replaceable(Path(report)):
        raise UserError(f"{report} exists, and no check wrote it. Name another file with --report.")
    inventory = take_inventory(Path(data))
    files = examine_files(inventory, reshots, workers)
    findings = dict.fromkeys(
        [
            *file_faults(inventory, files),
            *label_findings(inventory, files),
            *leak_findings(inventory, files),
            *balance_notes(inventory),
        ]
    )
    ranked = sorted(findings, key=lambda finding: finding.kind)
    faults, notes = ([each for each in ranked if each.is_fault == wanted] for wanted in (True, False))
    page = Path(report) if report else _default_page(inventory.root)
    if page:
        write_report(
            page,
            f"{_TITLE} {inventory.root.name}",
            _showable(inventory, files),
            manifest=inventory.manifest,
            faults=list(map(str, faults)),
            notes=list(map(str, notes)),
        )
    images = Counter(split for splits in inventory.splits.values() for split in sorted(splits))
    return Audit(inventory.format, images, faults, notes, page)


def _replaceable(page: Path) -> bool:
    if not page.is_file():
        return not page.exists()
    with page.open("rb") as file:
        head = file.read(4096)
    return all(mark in head for mark in _OWN_MARKS)


def _default_page(root: Path) -> Path | None:
    """A build's own report stays: it shows rejected crops, which the set no longer has."""
    page = root / "report.html"
    if _replaceable(page) and os.access(root, os.W_OK):
        return page
    cause = f"{root} is read-only" if _replaceable(page) else f"{page} is kept as it is"
    say(f"{cause}. For a page with these findings, use --report FILE.")
    return None


def _showable(inventory: Inventory, files: Files) -> dict[str, Annotations]:
    """The images that can be read, with the boxes that lie in them."""
    images = defaultdict(list)
    for path, subject in files.readable.items():
        regions = inventory.upright.get(path, ())
        boxes, shares = crop_boxes(boxes_of(regions), (0, 0, *subject.size))
        inside = tuple(
            replace(region, box_xyxy=tuple(box))
            for region, box, share in zip(regions, boxes.tolist(), shares, strict=True)
            if share > 0
        )
        records = inventory.records.get(path, [])
        synthetic = any(record.synthetic for record in records)
        by_model = any(record.model_labelled for record in records)
        for split in inventory.splits[path]:
            images[split].append(
                AnnotatedImage(path, subject.size, inside, split, synthetic, model_labelled=by_model)
            )
    order = sorted(images, key=["train", "val", "test", UNSPLIT].index)
    return {split: Annotations(images[split], inventory.class_names) for split in order}
