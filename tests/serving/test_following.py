"""Versions come and go while the server runs."""

import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from commands import invoke
from flat_models import convert_model, dense_formula, dense_model, dense_weights
from servers import eventually, serving
from shared_data import ROOT

from cellmill.serving.config import ModelConfig, Settings
from cellmill.serving.metrics import Histogram
from cellmill.serving.models.model import ServedModel

X = [[0.1, 0.2, 0.3, -0.1, -0.2, 0.0]]


def _seed_of(server, path="out"):
    """Which weights gave the answer."""
    answer = server.ask(f"{path}:predict", {"instances": X})["predictions"]
    formulas = {seed: dense_formula(dense_weights(seed), X) for seed in range(1, 6)}
    (seed,) = [n for n, y in formulas.items() if np.allclose(answer, y, atol=1e-5)]
    return seed


def _publish(out, seed):
    convert_model(dense_model(out.parent / f"model{seed}", dense_weights(seed)), out)


def _damage(version):
    path = version / "ArrayVariableStoreData"
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(bytes([data[0] ^ 1]) + data[1:])


def _error_of(server, path):
    return server.ask(path)["model_version_status"][0]["status"]["error_message"]


def test_publishing_and_rollback_drop_no_request(tmp_path, out):
    _publish(out, 1)
    done, seen = threading.Event(), []

    def ask_until_done():
        while not done.wait(0.01):
            seen.append(_seed_of(server))

    flags = ["--file_system_poll_wait_seconds=0.05"]
    with serving(tmp_path, out, *flags) as server, ThreadPoolExecutor() as pool:
        client = pool.submit(ask_until_done)
        try:
            _publish(out, 2)
            eventually(lambda: client.done() or seen[-1:] == [2])
            eventually(lambda: server.states("out") == {2: "AVAILABLE", 1: "END"})
            invoke("rollback", out)
            eventually(lambda: server.states("out") == {1: "AVAILABLE", 2: "END"})
            server.ask("out/versions/2:predict", {"instances": X}, 404)

            _damage(out / "versions" / "2")
            (out / "CURRENT").write_text("2")
            error = eventually(lambda: _error_of(server, "out/versions/2"))
            assert "does not match its checksum" in error
            assert str(tmp_path) not in error
            assert server.metric("cellmill_load_failures_total") == 1

            shutil.rmtree(out)
            eventually(lambda: "waiting for a version" in server.log.read_text())
            assert (_seed_of(server), server.send("/readyz")[0]) == (1, 200)
            _publish(out, 3)  # which is version 1 again
            eventually(lambda: _seed_of(server) == 3)
        finally:
            done.set()
        client.result()


@pytest.fixture
def old_output(tmp_path):
    """It has versions 1 and 2, and 1 is current."""
    return shutil.copytree(ROOT / "tests" / "data" / "version1" / "output", tmp_path / "old")


def _followed(output, **policy):
    model = ServedModel(ModelConfig("m", str(output), **policy), Settings(), Histogram([1]))
    model.refresh()
    return model


@pytest.mark.parametrize(
    ("current", "policy", "default", "available"),
    [
        (1, {}, 1, {1}),
        (1, {"newest": 2}, 1, {1}),
        (2, {"newest": 2}, 2, {1, 2}),
        (1, {"newest": None}, 1, {1, 2}),
        (1, {"specific": (2, 9)}, 2, {2}),
        (1, {"labels": {"canary": 2}}, 1, {1, 2}),
    ],
)
def test_version_policies(old_output, current, policy, default, available):
    (old_output / "CURRENT").write_text(str(current))
    model = _followed(old_output, **policy)
    assert (model.default.number, model.statuses().keys()) == (default, available)


def test_config_keys_for_an_output_get_a_warning(old_output, caplog):
    settings = Settings(changes=("myelin.weights=int8",))
    ServedModel(ModelConfig("m", str(old_output)), settings, Histogram([1])).refresh()
    assert "--set does nothing" in caplog.text


def test_numbered_bundles_are_served_as_they_are(old_output):
    assert _followed(old_output / "versions").default.number == 2


def test_an_output_at_a_url(old_output, monkeypatch):
    monkeypatch.setenv("CELLMILL_CACHE", str(old_output.parent / "cache"))
    model = _followed(old_output.as_uri())
    assert model.default.number == 1
    (old_output / "CURRENT").write_text("2")
    model.refresh()
    assert (
        model.default.number == _followed(f"{old_output.as_uri()}/versions/2").default.number == 2
    )


def test_a_replaced_version_is_freed(old_output):
    model = _followed(old_output)
    lane = weakref.ref(model.default.endpoint("").lane)
    (old_output / "CURRENT").write_text("2")
    gc.freeze()  # as the server does; a full collection of the tests' objects is slow
    try:
        model.refresh()
    finally:
        gc.unfreeze()
    assert (model.default.number, lane()) == (2, None)


@pytest.mark.exhaustive
def test_the_config_file_is_read_again(tmp_path, old_output):
    config = tmp_path / "models.config"

    def write(*entries):
        lines = [f"config {{ base_path: 'old' {entry} }}" for entry in entries]
        config.write_text(f"model_config_list {{ {' '.join(lines)} }}")

    write("name: 'a'", "name: 'b'")
    flags = [f"--model_config_file={config}", "--model_config_file_poll_wait_seconds=0.05"]
    with serving(tmp_path, *flags) as server:
        write("name: 'a' colour: 1")
        eventually(lambda: "colour" in server.log.read_text())
        assert server.states("b") == {1: "AVAILABLE"}
        write("name: 'a' version_labels { key: 'canary' value: 2 }", "name: 'c'")
        eventually(lambda: server.send("/v1/models/a/labels/canary/metadata")[0] == 200)
        eventually(lambda: server.send("/v1/models/b")[0] == 404)
        assert server.states("c") == {1: "AVAILABLE"}


@pytest.mark.exhaustive
def test_numbered_exports_are_served_once_they_pass(tmp_path):
    exports = tmp_path / "exports"
    exports.mkdir()
    flags = ["--model_name=out", f"--model_base_path={exports}"]
    with serving(tmp_path, *flags) as server:
        assert (server.send("/healthz")[0], server.send("/readyz")[0]) == (200, 503)
        dense_model(exports / "00000123", dense_weights(1))
        eventually(lambda: server.send("/readyz")[0] == 200)
        assert _seed_of(server, "out/versions/123") == 1

        whole = dense_model(tmp_path / "whole", dense_weights(2))
        shutil.copytree(whole, exports / "124", ignore=shutil.ignore_patterns("*.data-*"))
        eventually(lambda: server.states("out").get(124) == "END")
        assert _seed_of(server) == 1
        shutil.copytree(whole, exports / "124", dirs_exist_ok=True)
        eventually(lambda: server.states("out") == {124: "AVAILABLE", 123: "END"})
        assert _seed_of(server) == 2

        dense_model(exports / "125", {**dense_weights(3), "bias": np.full(20, np.nan, "f")})
        eventually(lambda: 125 in server.states("out"))
        eventually(lambda: "finite" in _error_of(server, "out/versions/125"))
        assert _seed_of(server) == 2

    with serving(tmp_path, *flags) as server:
        assert server.states("out") == {124: "AVAILABLE", 125: "END"}
        for number in (4, 5):
            dense_model(exports / f"20{number}", dense_weights(number))
            eventually(lambda number=number: _seed_of(server) == number)
        eventually(lambda: len(list(tmp_path.glob("cache/served/*/versions/*"))) == 3)
        for name in ("205", "204", "125", "124"):
            shutil.rmtree(exports / name)
        eventually(lambda: _seed_of(server) == 1)
    assert [path.name for path in exports.iterdir()] == ["00000123"]
