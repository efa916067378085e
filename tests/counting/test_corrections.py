"""Correcting a count, and tallying it again."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pollensynth as ps
from pollensynth.counting.corrections import JOURNAL, NOT_POLLEN, Action, Answer, Journal, place_of
from pollensynth.counting.folder import open_count
from pollensynth.counting.outputs import corrected
from tests.counting.discs import CLASSES, counts, discs, table
from tests.shapes import save

RED, BLUE = CLASSES[:2]
COLOURS = "red", "red", "blue", "teal", "grey"


@pytest.fixture
def out(counter, tmp_path):
    """Two samples of the same photo, with the ids 1 to 4 and 5 to 8. 9 and 10 are near misses."""
    for name in "ab":
        save(
            tmp_path / "in" / name / "1.png",
            discs((500, 200), *((50 + 90 * n, 99, c) for n, c in enumerate(COLOURS))),
        )
    counter(tmp_path / "in", um_per_px=0.5, coco=True)
    return tmp_path / "out"


def correct(out, text):
    (file := out.parent / "corrections.csv").write_text(text, "utf-8")
    return ps.tally(out, file)


def classes_by_x(out, sample="a"):
    rows = [row for row in table(out / "grains.csv") if row["sample"] == sample]
    return {round(float(row["x"]), -1): (row["class"].lstrip("'"), row["verified"] == "True") for row in rows}


def contents(out):
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file() and path.name[0] != "."}


def test_tally_alone_changes_nothing_and_needs_neither_images_nor_torch(out, tmp_path):
    before = contents(out)
    shutil.rmtree(tmp_path / "in")
    code = f"import sys, pollensynth; pollensynth.tally({str(out)!r}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
    after = contents(out)
    assert json.loads(before.pop(out / "count.json")) == json.loads(after.pop(out / "count.json"))
    assert after == before


def test_corrections_reach_every_output_and_no_id_changes(out):
    first, second = correct(out, "id,class\n1,Not Pollen\n4,Alnus\n2,bétula\n9,alnus\n")
    assert counts(first) == {RED: 1, BLUE: 1, "Alnus": 2}
    assert counts(second) == {RED: 2, BLUE: 1, "unknown": 1}
    assert (first.verified, first.added, first.removed, second.verified) == (3, 1, 1, 0)
    grains = pd.read_csv(out / "grains.csv", index_col="id")
    assert sorted(grains.index) == [2, 3, 4, 5, 6, 7, 8, 9]
    assert sorted(grains.index[grains["verified"]]) == [2, 4, 9]
    assert pd.read_csv(out / "summary.csv").set_index("class").loc["Alnus", "verified"] == 2
    assert sorted(path.name for path in (out / "crops" / "Alnus").iterdir()) == ["000004.jpg", "000009.jpg"]
    assert len(list(out.glob("crops/*/*.jpg"))) == 8
    assert (out / "qupath" / "a" / "1.geojson").read_text().count('"Alnus"') == 2
    assert "Alnus" in (out / "coco" / "annotations.json").read_text()
    assert (out / "annotated" / "a" / "1.jpg").read_bytes() != (
        out / "annotated" / "b" / "1.jpg"
    ).read_bytes()
    assert counts(correct(out, f"id,class\n1,{RED}\n")[0]) == {RED: 2, BLUE: 1, "Alnus": 2}
    assert not list(out.rglob("*-kept*"))


def test_only_the_changed_rows_of_an_edited_grains_table_are_answers(out):
    edited = (out / "grains.csv").read_text("utf-8-sig").replace("unknown", "Alnus", 1)
    (out / "grains.csv").write_text(edited, "utf-8")
    first, second = ps.tally(out, out / "grains.csv")
    assert (counts(first)["Alnus"], first.verified, second.verified) == (1, 1, 0)
    assert (out / "grains-kept.csv").read_text("utf-8") == edited
    ps.tally(out, out / "grains-kept.csv")
    assert len(Journal(out).actions) == 1
    correct(out, "id,class\n1,Pinus\n")  # the copy is now out of date
    assert counts(ps.tally(out, out / "grains-kept.csv")[0])["Pinus"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,class\n1,Alnus\n99,Alnus\n", "line 3.*no grain has"),
        ("id,class\n1.5,Alnus\n", "no grain has"),
        ("id,class\n-1,Alnus\n", "no grain has"),
        ("id,class\n1e30,Alnus\n", "no grain has"),
        ("id,class\n1,Alnus\n1,Pinus\n", "another class in line 2"),
        ("id,class\n1,Alnus\n,Pinus\n", "no id"),
        ("id,name\n1,Alnus\n", "id and class"),
        ("id,class,x,y\n1,Alnus,400,99\n", "of another count"),
        (f"id,class\n1,{'a' * 500}\n", "1 to 120"),
    ],
)
def test_a_bad_table_is_named_and_changes_nothing(out, text, message):
    with pytest.raises(ps.UserError, match=message):
        correct(out, text)
    assert not (out / JOURNAL).exists()


def test_answers_survive_a_moved_folder_and_another_model(out, perfect, engine, tmp_path, monkeypatch):
    correct(out, "id,class\n1,not-pollen\n3,Pinus\n4,Alnus\n")
    (tmp_path / "elsewhere").mkdir()
    photos, moved = ((tmp_path / name).rename(tmp_path / "elsewhere" / name) for name in ("in", "out"))
    assert all(frame.is_at_hand() for _, frame in open_count(moved).frames)
    (photos / "a" / "1.png").rename(photos / "a" / "renamed.png")
    call = type(engine).__call__

    def other_model(self, tiles):
        found = call(self, tiles)
        seen = found.class_scores[:, 1] != 0.8  # it misses the blue grain, and its boxes are looser
        looser = found.boxes + found.boxes.new_tensor([-3, -1, 2, 3])
        return type(found)(found.tile[seen], looser[seen], found.class_scores[seen])

    monkeypatch.setattr(type(engine), "__call__", other_model)
    for _ in range(2):
        ps.count(replace(perfect, policy=perfect.policy.with_confidence(0.3)), photos, moved, um_per_px=0.5)
        assert classes_by_x(moved) == {140: (RED, False), 230: ("Pinus", True), 320: ("Alnus", True)}
        assert classes_by_x(moved, "b") == {50: (RED, False), 140: (RED, False), 320: ("unknown", False)}
        assert not list(moved.rglob("*-kept*"))


def test_answers_wait_while_their_photo_is_replaced(out, counter, tmp_path):
    shutil.rmtree(tmp_path / "in" / "b")
    correct(out, "id,class\n1,Alnus\n")
    photo = tmp_path / "in" / "a" / "1.png"
    original = photo.read_bytes()
    save(photo, discs((500, 200), (50, 99, "blue")))
    assert counts(counter(tmp_path / "in", um_per_px=0.5)[0]) == {BLUE: 1}
    photo.write_bytes(original)
    assert counts(counter(tmp_path / "in", um_per_px=0.5)[0])["Alnus"] == 1


def test_a_coco_set_stays_whole_while_a_plane_is_missing(counter, tmp_path):
    save(tmp_path / "in" / "a.png", discs((200, 200), (50, 50, "blue")))
    save(tmp_path / "in" / "b_z1.png", discs((200, 200)))
    save(plane := tmp_path / "in" / "b_z2.png", discs((200, 200), (99, 99, "red")))
    counter(tmp_path / "in", um_per_px=0.5, coco=True, merge=False)
    before = contents(coco := tmp_path / "out" / "coco")
    away = plane.rename(tmp_path / plane.name)
    correct(tmp_path / "out", "id,class\n1,Alnus\n")
    assert contents(coco) == before
    away.rename(plane)
    ps.tally(tmp_path / "out")
    document = json.loads((coco / "annotations.json").read_bytes())
    assert len(document["images"]) == 2
    assert "Alnus" in [each["name"] for each in document["categories"]]


def test_drawn_and_moved_boxes_and_undo_keep_every_id(out):
    stored, journal = open_count(out), Journal(out)
    place = place_of(*stored.frames[0])
    drawn = [Action([Answer(*place, (x, 10, x + 30, 40), label="Alnus")]) for x in (10, 60)]
    moved = Action(corrected(stored, out).answers([0], None, (30, 80, 70, 120)))
    for action in *drawn, moved, (undo := Action(undoes=drawn[0].key)):
        journal.append(action)
    rows = {row["id"]: row for row in ps.tally(out).grains}
    assert (11 in rows, rows[12]["x"], rows[1]["width_px"], rows[1]["verified"]) == (False, 75, 40, False)
    journal.append(Action(undoes=undo.key))
    assert {row["id"]: row["x"] for row in ps.tally(out).grains}[11] == 25


def test_an_answer_that_a_kill_cut_short_is_dropped_and_other_damage_is_named(out):
    correct(out, "id,class\n1,Alnus\n")
    whole = (out / JOURNAL).read_bytes()
    (out / JOURNAL).write_bytes(whole + whole[:50])
    assert correct(out, "id,class\n2,Alnus\n")[0].verified == 2
    (out / JOURNAL).write_bytes(whole[:50] + b"\n" + whole)
    with pytest.raises(ps.UserError, match="entry 1 is damaged"):
        ps.tally(out)


def test_a_record_cannot_lead_out_of_its_folder(out, tmp_path):
    record = json.loads((out / "count.json").read_text())
    shutil.copy(out / "summary.csv", tmp_path / "theirs.csv")
    for name in "../theirs.csv", str(tmp_path / "theirs.csv"):
        record["files"][name] = record["files"]["summary.csv"]
    (out / "count.json").write_text(json.dumps(record))
    ps.tally(out)
    assert (tmp_path / "theirs.csv").exists()


def test_near_misses_are_stored_but_not_counted(out):
    grains = corrected(open_count(out), out)
    near = grains.labels == NOT_POLLEN
    assert grains.ids[near].tolist() == [9, 10]
    np.testing.assert_allclose(grains.objectness[near], 0.2, atol=0.01)
