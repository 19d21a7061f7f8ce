"""Downloads here go only to a loopback server that each test starts."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from filelock import FileLock

from fixtures.framing.release import COMMIT, download_release, read_framing_data
from mechkit.inputs import release
from tests.inputs.tables import jsonl, refused, triplet_rows

GOT = "/data/d7_got/got_framing_triplets.jsonl"
STYLE = "/data/d1_style_controlled/aot_style_controlled.jsonl"
ANONYMISED = "/data/d2_anonymized/aot_anonymized.jsonl"
LABELS = "/data/annotations/inverted_triplets_n100.json"


class Mirror(BaseHTTPRequestHandler):
    """Serves `server.root`, except for the paths in `server.answers`."""

    def do_GET(self):
        self.server.requests.append(self.path)
        file = self.server.root / self.path.lstrip("/")
        answer = self.server.answers.get(self.path) or (file.read_bytes() if file.exists() else 404)
        if answer == "stall":
            self.server.finished.wait(5)
        elif isinstance(answer, int):
            self.send_error(answer)
        else:
            self.send_response(200)
            self.send_header("Content-Length", len(answer) if isinstance(answer, bytes) else 200)
            self.end_headers()
            if answer == "trickle":
                while not self.server.finished.wait(0.02):
                    self.wfile.write(b" ")
            elif answer != "cut":
                self.wfile.write(answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def authors(shared):
    return shared / "data/decoded-but-unused"


@pytest.fixture
def mirror(authors, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.root, server.requests, server.answers, server.finished = authors, [], {}, threading.Event()
        # A client that hangs up is what several tests are after.
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MECHKIT_RELEASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.finished.set()
        server.shutdown()


def left_in(cache):
    return [path.name for path in (cache / "releases").iterdir() if path.suffix != ".lock"]


def test_a_file_is_named_after_itself(write):
    data = read_framing_data(write(jsonl(triplet_rows()), "mine.jsonl"))
    assert (data.name, len(data.triplets)) == ("mine.jsonl", 8)
    assert (data.style, data.anonymised, data.is_authors) == ((), (), False)


@pytest.mark.parametrize("inside", ["", "data"])
def test_a_copy_of_the_release(authors, inside):
    data = read_framing_data(authors / inside)
    assert (data.name, data.is_authors, len(data.style), data.anonymised) == ("authors", True, 10, ())
    assert [t.subset for t in data.triplets] == ["AoT-40"] * 40 + ["AoT extension"] * 10 + ["GoT"] * 50
    labels = [t.perpetrator for t in data.triplets]
    assert [labels.count(label) for label in (True, False, None)] == [15, 2, 83]


def test_a_changed_or_partial_copy(write, tmp_path):
    rows = triplet_rows(50, "aot")
    write(jsonl(rows[:40]), "data/d0_aot/aot_framing_triplets.jsonl")
    write(jsonl(rows[40:]), "data/d6_aot_extension/aot_framing_extension.jsonl")
    with refused("has no d7_got"):
        read_framing_data(tmp_path)
    write(jsonl(triplet_rows(50, "got")), GOT[1:])
    assert read_framing_data(tmp_path).is_authors
    write(jsonl(triplet_rows(50, "mine")), GOT[1:])
    assert not read_framing_data(tmp_path).is_authors
    write(jsonl(rows[:1]), GOT[1:])
    with refused("got_framing_triplets.jsonl, line 1, field 'id': duplicate", "aot_framing_triplets.jsonl"):
        read_framing_data(tmp_path)


def test_concurrent_and_later_calls_download_once(mirror, authors, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        folders = set(pool.map(download_release, [tmp_path] * 3))
    assert folders == {download_release(tmp_path)} == {tmp_path / "releases" / COMMIT}
    assert len(mirror.requests) == len(set(mirror.requests)) == 6
    assert read_framing_data(folders.pop()) == read_framing_data(authors)
    assert left_in(tmp_path) == [COMMIT]


def test_optional_sets_are_present_or_absent(mirror, tmp_path):
    mirror.answers = {STYLE: 404, LABELS: 404, ANONYMISED: jsonl(triplet_rows(40, "anon")).encode()}
    data = read_framing_data(download_release(tmp_path))
    assert (data.style, len(data.anonymised), {t.perpetrator for t in data.triplets}) == ((), 40, {None})


@pytest.mark.parametrize(
    ("path", "answer", "message"),
    [
        (GOT, 404, "HTTP 404"),
        (LABELS, 500, "HTTP 500"),
        (STYLE, 403, "HTTP 403"),
        (STYLE, "cut", "closed early"),
        (STYLE, b"<html>Sign in</html>", "did not serve the authors' release"),
        pytest.param(GOT, jsonl(triplet_rows(49, "got")).encode(), "the 100 triplets", id="short"),
    ],
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(mirror, tmp_path, path, answer, message):
    mirror.answers = {path: answer}
    with refused("127.0.0.1", message, "--claims-triplets=PATH"):
        download_release(tmp_path)
    assert left_in(tmp_path) == []
    mirror.answers = {}
    assert len(read_framing_data(download_release(tmp_path)).style) == 10


@pytest.mark.parametrize("answer", ["stall", "trickle"])
def test_a_slow_server_times_out(mirror, tmp_path, monkeypatch, answer):
    monkeypatch.setattr(release, "TIMEOUT_SECONDS", 0.2)
    mirror.answers = {GOT: answer}
    start = time.monotonic()
    with refused("timed out"):
        download_release(tmp_path)
    assert time.monotonic() - start < 3.5


def test_an_oversized_download_is_stopped(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr(release, "MAX_TABLE_BYTES", 1000)
    with refused("larger than 1,000 bytes"):
        download_release(tmp_path)


def test_a_damaged_copy_and_a_killed_run_are_replaced(mirror, tmp_path, write):
    shutil.rmtree(download_release(tmp_path) / "data/d7_got")
    write("half a file", f"releases/{COMMIT}.partial{ANONYMISED}")
    assert read_framing_data(download_release(tmp_path)).is_authors
    assert left_in(tmp_path) == [COMMIT]


def test_a_held_lock_or_an_unwritable_cache(mirror, tmp_path, write, monkeypatch):
    monkeypatch.setattr(release, "LOCK_TIMEOUT_SECONDS", 0)
    with FileLock(write("", f"releases/{COMMIT}.lock")), refused("another run"):
        download_release(tmp_path)
    with refused("cannot be written", "--claims-cache"):
        download_release(write("a file, not a folder"))


@pytest.mark.parametrize(
    "form", ["127.0.0.1:{}", "http://me:secret@127.0.0.1:{}", "http://127.0.0.1:{}?secret"]
)
def test_an_unusable_mirror_address_is_not_echoed(mirror, tmp_path, monkeypatch, form):
    monkeypatch.setenv("MECHKIT_RELEASE_URL", form.format(mirror.server_port))
    with refused("MECHKIT_RELEASE_URL: set it to") as caught:
        download_release(tmp_path)
    assert "secret" not in str(caught.value)
