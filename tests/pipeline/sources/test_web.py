"""Sources on a real web server."""

import email.utils
import hashlib
import shutil
import time
from pathlib import Path

import pytest
from conversions import export, ran, seed_of
from web_servers import HANG_UP, Reply, serving

from cellmill.base.errors import CellmillError, SourceNotReadyError
from cellmill.pipeline import convert
from cellmill.runtime.remote import RemotePath, path, revisions

pytestmark = pytest.mark.usefixtures("short_pauses")


@pytest.fixture
def web():
    with serving(lambda _: Reply(404)) as server:
        yield server


def dated(seconds):
    return {"Last-Modified": email.utils.formatdate(seconds, usegmt=True)}


def zipped(folder, seed):
    export(folder / "zipped", seed)
    return Path(shutil.make_archive(folder / "zipped", "zip", folder / "zipped")).read_bytes()


@pytest.mark.parametrize(
    ("headers", "is_trusted"),
    [
        (lambda seed: {"ETag": f'"{seed}"'}, True),
        (lambda seed: dated(1e9 + seed), True),
        (lambda seed: {"ETag": 'W/"same"'}, False),
        (lambda seed: {}, False),
    ],
    ids=["ETag", "Last-Modified", "weak ETag", "nothing"],
)
def test_a_replaced_file_is_fetched_again(tmp_path, config, out, web, headers, is_trusted):
    source = {"source": f"{web.url}/latest.zip?signature=a/b"}
    for seed in (1, 2):
        reply = Reply(200, zipped(tmp_path, seed).ljust(20_000, b"\0"), headers(seed))
        web.answer = lambda _, reply=reply: reply
        assert (convert(config, source)["version"], seed_of(out)) == (seed, seed)
    web.reset()
    assert ran(convert(config, source)) == []
    assert any(request.method == "GET" for request in web.requests) != is_trusted
    assert len(list(tmp_path.glob("cache/copies/*/*/files/latest.zip"))) == 2


def test_a_second_write_within_a_second_is_noticed(web):
    remote, seen = RemotePath(f"{web.url}/file"), []
    for body in (b"old", b"new"):
        reply = Reply(200, body, dated(time.time()))
        web.answer = lambda _, reply=reply: reply
        seen.append(remote.revision())
    assert None not in seen and seen[0] != seen[1]
    web.answer = lambda _: Reply(200, b"new", dated(4e9))  # a clock that is ahead proves nothing
    assert remote.revision() is None


def test_a_redirect_that_moves_is_a_change(web):
    def revision(target):
        moved, file = Reply(302, headers={"Location": target}), Reply(200, b"same", dated(1e9))
        web.answer = lambda request: moved if request.path == "/latest" else file
        return RemotePath(f"{web.url}/latest").revision()

    assert revision("/1?signature=a") == revision("/1?signature=b") != revision("/2")


def test_a_query_stays_at_the_end():
    inner = RemotePath("https://127.0.0.1/out?token=a/b") / "CURRENT"
    assert (inner.url, inner.name) == ("https://127.0.0.1/out/CURRENT?token=a/b", "CURRENT")


def test_reading_a_file_is_no_change():
    as_sftp = {"name": "a", "size": 3, "type": "file", "time": 5.0, "mtime": 4.0}
    first = revisions.revision_in(as_sftp)
    assert first == revisions.revision_in(as_sftp | {"time": 9.0, "atime": 9.0})
    assert first != revisions.revision_in(as_sftp | {"mtime": 6.0})


@pytest.mark.parametrize(
    ("reply", "message", "exit_code", "is_retried"),
    [
        (Reply(404), "does not exist", 4, False),
        (Reply(401), r"forbidden \(HTTP 401", 1, False),
        (Reply(403), r"forbidden \(HTTP 403", 1, False),
        (Reply(400), r"cannot be used \(HTTP 400", 1, False),
        (Reply(429), r"unavailable \(HTTP 429", 1, True),
        (Reply(503), r"unavailable \(HTTP 503", 1, True),
        (HANG_UP, "is unavailable", 1, True),
    ],
)
def test_each_kind_of_failure_is_named(config, web, reply, message, exit_code, is_retried):
    web.answer = lambda _: reply
    with pytest.raises(CellmillError, match=f"latest.zip: .*{message}") as caught:
        convert(config, {"source": f"{web.url}/latest.zip"})
    assert (caught.value.exit_code, len(web.requests) > 2) == (exit_code, is_retried)


def test_a_silent_server_is_unavailable(web, monkeypatch):
    monkeypatch.setattr(path, "_SILENCE_SECONDS", 0.02)
    web.answer = lambda _: time.sleep(1) or HANG_UP
    with pytest.raises(OSError, match="is unavailable"):
        RemotePath(f"{web.url}/file").exists()


def test_failures_that_pass_are_waited_out(tmp_path, config, out, web):
    data = zipped(tmp_path, 3)
    whole = Reply(200, data, {"ETag": hashlib.sha256(data).hexdigest()})
    cut_short = [Reply(200, data[:100], {"Content-Length": len(data)})]
    web.answer = lambda r: cut_short.pop() if r.method == "GET" and cut_short else whole
    web.fail(4, lambda _: True, Reply(503))
    convert(config, {"source": f"{web.url}/latest.zip"})
    assert (seed_of(out), web.faults_left, cut_short) == (3, 0, [])


def test_max_age_goes_by_the_servers_date(tmp_path, config, web):
    changes = [f"source={{model: '{web.url}/latest.zip', max_age: 1d}}"]
    reply = Reply(200, zipped(tmp_path, 1), dated(time.time() - 2 * 86400))
    web.answer = lambda _: reply
    with pytest.raises(SourceNotReadyError, match="was written 2 days"):
        convert(config, changes)
    reply.headers.clear()
    with pytest.raises(CellmillError, match="sends no Last-Modified"):
        convert(config, changes)
