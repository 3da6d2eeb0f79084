"""An S3 server behind a proxy that refuses, fails, and loses replies."""

import threading
import time

import pytest
from conversions import export, seed_of
from web_servers import HANG_UP, s3_error

from cellmill.base.errors import CellmillError, ConfigError, FormatError
from cellmill.pipeline import convert
from cellmill.pipeline.publish import lease
from cellmill.pipeline.publish.prune import prune
from cellmill.pipeline.publish.storage import open_store
from cellmill.pipeline.publish.versions import Versions
from cellmill.runtime import load
from cellmill.runtime.remote import RemotePath
from cellmill.serving.models.sources import look, stamp_of

DENIED, ALWAYS = s3_error(403, "AccessDenied"), 10**9


def is_create(request):
    return "If-None-Match" in request.headers


@pytest.mark.parametrize(
    ("reply", "message"),
    [(DENIED, "forbidden"), (s3_error(503, "ServiceUnavailable"), "unavailable")],
)
def test_a_failure_is_not_taken_for_absence(config, proxy, bucket, reply, message):
    proxy.fail(ALWAYS, lambda _: True, reply)
    for key in ("source", "output"):
        with pytest.raises(CellmillError, match=message):
            convert(config, {key: f"{bucket}/place"})
    with pytest.raises(FormatError, match=message):
        load(f"{bucket}/place")
    with pytest.raises(OSError, match=message):
        RemotePath(f"{bucket}/place").sizes()


@pytest.mark.parametrize(
    "reply", [s3_error(409, "ConditionalRequestConflict"), s3_error(500, "InternalError")]
)
def test_a_create_that_fails_for_now_is_tried_again(proxy, bucket, reply):
    proxy.fail(2, is_create, reply)
    assert RemotePath(f"{bucket}/claim").create(b"mine")
    assert (proxy.faults_left, RemotePath(f"{bucket}/claim").read_bytes()) == (0, b"mine")


def test_a_bare_412_means_taken(proxy, bucket):
    claim = RemotePath(f"{bucket}/claim")
    claim.write_bytes(b"theirs")
    proxy.fail(1, is_create, s3_error(412, "PreconditionFailed"))
    assert not claim.create(b"mine") and proxy.faults_left == 0


def test_a_create_whose_reply_is_lost_knows_its_own_object(config, proxy, bucket):
    lost = set()

    def lose(request):
        lost.add(request.path)
        proxy.answer(request)
        return HANG_UP

    proxy.fail(ALWAYS, lambda request: is_create(request) and request.path not in lost, lose)
    assert convert(config, {"output": bucket})["version"] == 1
    assert (Versions(bucket).taken(), seed_of(bucket)) == ([1], 1)
    assert {"1", "provenance.json", "manifest.json"} <= {path.split("/")[-1] for path in lost}


def test_equal_claims_are_told_apart(tmp_path, bucket):
    (tmp_path / "manifest.json").write_text("{}")
    store = open_store(bucket)
    assert [store.add(tmp_path, {}, lambda: 1, lambda: None) for _ in range(2)] == [1, 2]


def test_a_store_that_ignores_the_condition_is_refused(config, proxy, bucket):
    proxy.fault = lambda request: request.headers.pop("If-None-Match", None) and None
    with pytest.raises(ConfigError, match="only if absent"):
        convert(config, {"output": bucket})
    assert Versions(bucket).taken() == []


@pytest.mark.exhaustive
def test_publishing_needs_no_delete_and_prune_says_that_it_does(config, model, proxy, bucket):
    proxy.fail(ALWAYS, lambda r: r.method == "DELETE" or r.path.endswith("?delete"), DENIED)
    for seed in (1, 2):
        export(model, seed)
        assert convert(config, {"output": bucket})["version"] == seed
    with pytest.raises(PermissionError, match="versions/1"):
        prune(bucket, keep=1)


def test_loading_and_serving_need_only_to_get_objects(config, proxy, bucket):
    bundle = convert(config, {"output": f"{bucket}/out"})["bundle"]

    def as_s3_would(request):
        if request.method not in ("GET", "HEAD") or "?" in request.path:
            return DENIED
        reply = proxy.answer(request)
        return DENIED if reply.status == 404 else reply

    proxy.fault = as_s3_would
    assert (seed_of(f"{bucket}/out"), load(bundle).version) == (1, 1)
    for location in (f"{bucket}/out", bundle):
        assert look(RemotePath(location), only_current=True).places == {1: RemotePath(bundle)}


def test_the_server_sees_an_export_change_at_the_same_size(s3, bucket):
    def stamp(weights):
        s3.pipe(f"{bucket}/exports/1/variables/data", weights)
        return stamp_of(RemotePath(f"{bucket}/exports/1"), whole=True)

    assert stamp(b"damaged") != stamp(b"mended!")


@pytest.mark.exhaustive
def test_a_slow_holder_keeps_the_lock(bucket, monkeypatch):
    monkeypatch.setattr(lease, "_ABANDONED_SECONDS", 2.0)
    store, order = open_store(bucket), []

    def rival():
        with store.locked():
            order.append("rival")

    waiting = threading.Thread(target=rival)
    with store.locked():
        waiting.start()
        time.sleep(4)
        store.write("file", b"")
        order.append("holder")
    waiting.join()
    assert order == ["holder", "rival"]
    assert [each.name for each in RemotePath(f"{bucket}/.cellmill/locks").iterdir()] == ["2"]


def test_a_holder_that_cannot_renew_loses_the_lock_and_writes_nothing(proxy, bucket, monkeypatch):
    monkeypatch.setattr(lease, "_ABANDONED_SECONDS", 0.3)
    store = open_store(bucket)
    with store.locked():
        proxy.fail(ALWAYS, lambda r: r.method == "PUT" and r.path.endswith("locks/1"), DENIED)
        with lease.Lease(RemotePath(f"{bucket}/.cellmill/locks")):
            pass
        with pytest.raises(CellmillError, match="could not be renewed"):
            store.write("CURRENT", b"1")
    assert Versions(bucket).current() is None
