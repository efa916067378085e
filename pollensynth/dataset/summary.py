"""A built set in a few lines of text."""

from pollensynth.dataset.folder import Dataset

NAMED_SKIPS = 10


def summarise(dataset: Dataset) -> str:
    manifest = dataset.manifest
    classes = manifest["classes"].values()
    filled = sum(any(sum(row[split].values()) for split in manifest["images"]) for row in classes)
    count = f"{filled}" if filled == len(classes) else f"{filled} of {len(classes)}"
    lines = [f"Built {dataset.root}: {count} class{'es' * (len(classes) != 1)}"]
    for split, images in manifest["images"].items():
        instances = sum(sum(row[split].values()) for row in classes)
        lines.append(
            f"  {split}: {instances:,} instances in {images['synthetic']:,} scenes "
            f"and {images['real']:,} real images"
        )
    kept = sum(row["cutouts"] for row in classes)
    if not manifest["recipe"]["synthesis"].get("drawn"):
        lines.append(f"  cut-outs: {kept:,} kept, {len(manifest['rejected']):,} rejected")
    if skipped := manifest["skipped"]:
        lines.append(f"Skipped {len(skipped):,}:")
        lines += [f"  {entry['origin']}: {entry['reason']}" for entry in skipped[:NAMED_SKIPS]]
        if len(skipped) > NAMED_SKIPS:
            lines.append(f"  and {len(skipped) - NAMED_SKIPS:,} more, all named in manifest.json")
    return "\n".join([*lines, *manifest["notes"]])
