"""The review's server, over real HTTP on this machine."""

import io
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
import tifffile
from PIL import Image

import pollensynth as ps
from pollensynth.counting.corrections import JOURNAL, Journal
from pollensynth.counting.folder import open_count
from pollensynth.counting.outputs import corrected
from pollensynth.review.embeddings import CACHE
from pollensynth.review.relink import relink
from pollensynth.review.server import open_review
from tests.command import wait_for
from tests.counting.discs import discs, write_slide
from tests.review.rows import BLUE, LARGE, NAMED, SMALL, ids_in, tallied
from tests.saved.test_counts import SAVED

http = requests.Session()
http.trust_env = False


def call(address, method, status=200, **body):
    response = http.post(f"{address}api/{method}", json=body, timeout=60)
    assert response.status_code == status, response.text
    return response.json()


def learnt(address):
    while (state := call(address, "state"))["progress"]:
        time.sleep(0.05)
    assert state["learns"], state["fault"]
    return state


def picture(address):
    return np.asarray(Image.open(io.BytesIO(http.get(address).content)))


def test_two_answers_name_the_rest_and_the_tables_show_it(out, serving, perfect, tmp_path):
    earlier = shutil.copy(out / "grains.csv", tmp_path)
    large, small = ids_in(out, LARGE), ids_in(out, SMALL)
    with serving(out) as address:
        assert learnt(address)["offline"]
        groups = call(address, "gallery", order="likeness", sample=1)["groups"]
        assert all(set(large).isdisjoint(each["ids"]) or set(large) >= set(each["ids"]) for each in groups)
        call(address, "name", ids=large[:1], label="Pinus")
        call(address, "name", ids=small[:1], label="spore", role="debris")
    assert tallied(out) == {NAMED: 12, "Pinus": 12, "spore": 12}
    assert [(sample.pollen_sum, sample.verified) for sample in ps.tally(out)] == [(12, 0), (12, 2)]
    ps.tally(out, earlier)
    assert tallied(out)["Pinus"] == 12
    ps.count(perfect, tmp_path / "in", shutil.copytree(out, again := tmp_path / "again"), grain_px=28)
    assert (tallied(again)["Pinus"], corrected(open_count(again), again).unlearnt) == (1, 22)
    (out / JOURNAL).unlink()
    ps.tally(out)
    assert tallied(out) == {NAMED: 12, "unknown": 24}


def test_a_look_changes_no_table_and_a_table_of_answers_reaches_an_open_review(out, serving, tmp_path):
    (tmp_path / "c.csv").write_text(f"id,class\n{ids_in(out, LARGE)[0]},Pinus\n")
    with serving(out) as address:
        learnt(address)
        ps.tally(out, tmp_path / "c.csv")
        assert call(address, "state")["given"] == ["Pinus"]
    ps.tally(out)
    assert tallied(out)["Pinus"] == 1


def test_an_answer_outlives_a_kill_and_a_stop_writes_the_tables(out, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    first, second = ids_in(out, BLUE)[:2]
    command = [sys.executable, "-m", "pollensynth", "review", out, "--no-open"]
    for number, stop in (first, signal.SIGKILL), (second, signal.SIGTERM):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                call(process.stdout.readline().strip(), "name", ids=[number], label="not-pollen")
            finally:
                process.send_signal(stop)
        assert len(Journal(out).actions) == 1 + (stop == signal.SIGTERM)
    assert process.returncode == 0
    assert {first, second}.isdisjoint(ids_in(out, BLUE))


def test_answers_from_many_tabs_at_once_are_all_kept(out, serving):
    with serving(out) as address, ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: call(address, "name", ids=[number], label=f"T{number}"), range(1, 25)))
    assert {row["id"]: row["class"] for row in ps.tally(out).grains if row["verified"]} == {
        number: f"T{number}" for number in range(1, 25)
    }


def test_an_answer_that_cannot_be_written_is_not_acknowledged(out, serving, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with serving(out) as address:
        monkeypatch.setattr(Journal, "append", full)
        assert "No space" in call(address, "name", 500, ids=[1], label="Pinus")["error"]
        assert call(address, "state")["given"] == []


def test_only_its_own_page_is_answered_and_only_with_the_count(out, serving, tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    with serving(out) as address:
        parts, body = urlsplit(address), {"ids": [1], "label": "Pinus"}
        bare = f"http://{parts.netloc}"
        assert parts.hostname == "127.0.0.1"
        assert "default-src 'self'" in http.get(address).headers["Content-Security-Policy"]
        assert "sandbox" in http.get(f"{address}report.html").headers["Content-Security-Policy"]
        for base in f"{bare}/", f"{address[:-2]}/", f"{bare}/é/":
            assert http.get(f"{base}grains/1").status_code == 403
            assert http.post(f"{base}api/name", json=body).status_code == 403
        strangers = "http://example.invalid", "null", f"http://127.0.0.1:{parts.port + 1}"
        for headers in {"Host": "example.invalid"}, *({"Origin": each} for each in strangers):
            assert http.post(f"{address}api/name", json=body, headers=headers).status_code == 403
        for path in (
            "..%2Fserver.py",
            "..%2F..%2Fsecret.txt",
            "count.json",
            "scan/samples.json",
            "grains/..%2F1",
        ):
            assert http.get(address + path).status_code == 404
        assert http.get(f"{address}api/name").status_code in (404, 405)
    assert not (out / JOURNAL).exists()


def test_bad_requests_are_refused_and_leave_no_answer(out, serving):
    box = [10, 10, 40, 40]
    with serving(out) as address:
        for method, body in [
            ("name", {"ids": [1, 10**30], "label": "Pinus"}),
            ("name", {"ids": [], "label": "Pinus"}),
            ("name", {"ids": [1], "label": " "}),
            ("name", {"ids": [1], "label": "a\0b"}),
            ("confirm", {"ids": [1, 2], "labels": ["Pinus"]}),
            ("add", {"frame": 2, "box": box, "label": "Pinus"}),
            ("add", {"frame": 0, "box": [900, 900, 950, 950], "label": "Pinus"}),
            ("move", {"id": 1, "box": box[::-1]}),
            ("undo", {"key": "none"}),
        ]:
            assert call(address, method, 400, **body)["error"]
        for path in "grains/999", "tiles/0/1/0/0/0", "tiles/0/0/0/5/0", "tiles/0/0/99/0/0":
            assert http.get(address + path).status_code in (400, 404)
    assert not (out / JOURNAL).exists()


def test_a_busy_folder_or_port_is_named(out, serving, perfect, tmp_path):
    with serving(out):
        with pytest.raises(ps.UserError, match="open in `pollensynth review`"):
            ps.count(perfect, tmp_path / "in", out, um_per_px=0.5)
        with pytest.raises(ps.UserError, match="open in `pollensynth review`"), open_review(out):
            pass
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(ps.UserError, match="cannot be used"),
        open_review(out, taken.getsockname()[1]),
    ):
        pass
    with pytest.raises(ps.UserError, match="not a count"), open_review(tmp_path / "in"):
        pass


def test_an_audit_holds_its_grain_and_counts_the_labels_that_were_wrong(out, serving):
    with serving(out) as address:
        learnt(address)
        call(address, "name", ids=ids_in(out, SMALL), label="Alnus", audit=True)  # these were not drawn
        for number in range(4):
            [drawn] = call(address, "audit")["ids"]
            assert call(address, "audit")["ids"] == [drawn]
            groups = call(address, "gallery")["groups"]
            label = next(each["title"] for each in groups if drawn in each["ids"]) if number else "Ulmus"
            state = call(address, "name", ids=[drawn], label=label, audit=True)["state"]
        assert (state["audit"]["checked"], state["audit"]["wrong"]) == (4, 1)
    assert ps.tally(out).audit == (4, 1, 0)


def test_tiles_show_each_plane_and_each_level(perfect, serving, tmp_path):
    (tmp_path / "stack").mkdir()
    planes = [discs((400, 300), (100, 100, colour)) for colour in ("red", "blue")]
    tifffile.imwrite(tmp_path / "stack" / "a.tif", np.array(planes), photometric="rgb")
    slide = write_slide(tmp_path / "z.tif", discs((9000, 600), (8600, 300, "red")))
    ps.count(perfect, [tmp_path / "stack", slide], tmp_path / "out", um_per_px=0.5, merge=False)
    with serving(tmp_path / "out") as address:
        assert [picture(f"{address}tiles/0/{z}/0/0/0")[100, 100].argmax() for z in (0, 1)] == [0, 2]
        for level in 0, 1, 5:  # the last is coarser than any that the slide has
            column, x = divmod(8600 >> level, 512)
            assert picture(f"{address}tiles/1/0/{level}/{column}/0")[300 >> level, x, 1] < 160
        assert picture(f"{address}grains/2")[56, 56].tolist() == pytest.approx([180, 20, 20], abs=8)


def test_moved_images_are_found_again_and_a_damaged_cache_is_made_anew(out, serving, tmp_path):
    moved = (tmp_path / "in").rename(tmp_path / "archive")
    (out / CACHE).parent.mkdir()
    (out / CACHE).write_bytes(b"damaged" * 999)
    with serving(out) as address:
        learnt(address)  # from the crops
        assert call(address, "frame", id=1)["missing"]
    relink(out, moved)
    with serving(out) as address:
        assert picture(f"{address}tiles/0/0/0/0/0").shape == (400, 480, 3)


def test_a_count_of_the_first_release_is_reviewed_from_its_crops(serving, tmp_path):
    with serving(root := shutil.copytree(SAVED, tmp_path / "counts")) as address:
        learnt(address)
        assert picture(f"{address}grains/4")[56, 56].argmax() == 2
        call(address, "name", ids=[8], label="Alnus")
    assert tallied(root)["Alnus"] == 1


def test_an_undone_move_gives_the_grain_its_own_likeness_again(out, serving):
    def likest():
        [group] = call(address, "gallery", shown="counted", order="likeness", like=1)["groups"]
        return group["ids"]

    with serving(out) as address:
        learnt(address)
        before = likest()
        key = call(address, "move", id=1, box=[25, 115, 55, 145])["key"]
        wait_for(lambda: likest() != before)
        call(address, "undo", key=key)
        wait_for(lambda: likest() == before)
