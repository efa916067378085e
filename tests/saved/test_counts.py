"""Counts of every version must open, and give the same tables, in later releases. The grains are discs."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import pollensynth as ps
from pollensynth.counting.corrections import JOURNAL, Journal, standing
from pollensynth.counting.folder import open_count
from tests.counting.discs import CLASSES, counts

SAVED = Path(__file__).with_name("count-1")
REVIEWED = SAVED.with_name("count-2")


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(SAVED, tmp_path / "counts")


def test_it_is_tallied_to_the_same_tables(saved):
    for _ in range(2):
        ps.tally(saved)
        for name in "summary.csv", "grains.csv":
            before = pd.read_csv(SAVED / name)
            pd.testing.assert_frame_equal(pd.read_csv(saved / name)[before.columns], before)
    assert {path.relative_to(SAVED) for path in SAVED.rglob("*.jpg")} <= {
        path.relative_to(saved) for path in saved.rglob("*.jpg")
    }
    assert [path.name for path in saved.rglob("*-kept*")] == ["report-kept.html"]


def test_it_takes_corrections(saved, tmp_path):
    (tmp_path / "c.csv").write_text("id,class\n1,not-pollen\n8,Alnus\n")
    north, _ = ps.tally(saved, tmp_path / "c.csv")
    assert counts(north) == {CLASSES[0]: 2, CLASSES[1]: 1, "Alnus": 1, "Lycopodium": 2, "bubble": 1}
    assert north.classes[0].concentration == 2 * 1000 / 2 / 2
    assert (saved / "crops" / "Alnus" / "000008.jpg").is_file()


def test_damaged_tables_are_named(saved):
    (saved / "grains.csv").write_text("id;sample\n1;north\n")
    with pytest.raises(ps.UserError, match=r"release 0\.1\.0.*Restore grains\.csv"):
        ps.tally(saved)


@pytest.fixture
def reviewed(tmp_path):
    """Version 2, with a sample sheet and groups, moved together with its photos.

    A table took one grain out. A review then named two, which taught it ten more, undid a name, moved a box,
    confirmed a grain and added another.
    """
    return shutil.copytree(REVIEWED, tmp_path / "core") / "counts"


def test_version_2_gives_the_same_tables_from_its_scan_and_its_corrections(reviewed):
    tables = "summary", "grains", "counts", "percent", "concentration", "metadata"
    for name in tables:
        (reviewed / f"{name}.csv").unlink()
    ps.tally(reviewed)
    for name in tables:
        before = pd.read_csv(REVIEWED / "counts" / f"{name}.csv")
        pd.testing.assert_frame_equal(pd.read_csv(reviewed / f"{name}.csv")[before.columns], before)
    assert (reviewed / JOURNAL).read_bytes() == (REVIEWED / "counts" / JOURNAL).read_bytes()
    assert not list(reviewed.rglob("*-kept*"))
    assert [frame.is_at_hand() for _, frame in open_count(reviewed).frames] == [True, True]


def test_version_2_keeps_every_kind_of_answer_and_takes_more(reviewed, tmp_path):
    actions = standing(Journal(reviewed).actions)
    labels = [answer.label for action in actions for answer in action.answers]
    assert labels == ["not-pollen", "Pinus", "spore", None, CLASSES[0], "Abies"]
    (tmp_path / "c.csv").write_text("id,class\n12,Abies\n")
    _, top = ps.tally(reviewed, tmp_path / "c.csv")
    assert counts(top) == {"Conifers": 5, CLASSES[0]: 2, "spore": 3, "Lycopodium": 2}
    assert top.classes[0].concentration == 5 * 1000 / 2 / 2
