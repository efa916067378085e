import shutil
from pathlib import Path

from pollensynth.dataset.folder import own_files
from pollensynth.staging import staged

SAVED = Path(__file__).parents[1] / "saved"


def test_replacing_a_set_of_the_first_release_keeps_copies_that_the_user_named(tmp_path):
    """Such a set lists no checksums, so only the names tell its files from the user's."""
    root = shutil.copytree(SAVED / "dataset-1", tmp_path / "set")
    mine = {"scene-000001 - Copy.jpg", "scene-000001-marked.jpg", "photo-000002-01-marked.jpg"}
    for name in mine:
        (root / "images" / "train" / name).write_text("mine")
    with staged(root, own_files, "a dataset"):
        pass
    assert {path.name for path in root.rglob("*.jpg")} == mine
