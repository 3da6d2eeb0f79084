"""Versions come and go while the server runs."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from commands import invoke
from flat_models import FlatModel, convert_model, dense_formula, dense_model, dense_weights
from servers import eventually, serving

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


@pytest.mark.exhaustive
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


@pytest.mark.exhaustive
def test_the_config_file_is_read_again(tmp_path, old_output):
    config = tmp_path / "models.config"

    def write(*entries):
        lines = [f"config {{ base_path: 'old' {entry} }}" for entry in entries]
        config.write_text(f"model_config_list {{ {' '.join(lines)} }}")

    write()
    flags = [f"--model_config_file={config}", "--model_config_file_poll_wait_seconds=0.05"]
    with serving(tmp_path, *flags) as server:
        write("name: 'a'", "name: 'b'")
        eventually(lambda: server.send("/v1/models/b/metadata")[0] == 200)
        write("name: 'a' colour: 1")
        eventually(lambda: "colour" in server.log.read_text())
        assert server.states("b") == {1: "AVAILABLE"}
        write("name: 'a' version_labels { key: 'canary' value: 2 }", "name: 'c'")
        eventually(lambda: server.send("/v1/models/a/labels/canary/metadata")[0] == 200)
        eventually(lambda: server.send("/v1/models/b")[0] == 404)
        eventually(
            lambda: server.send("/readyz")[0] == 200 and server.states("c") == {1: "AVAILABLE"}
        )
        config.write_text("")  # as for a moment while it is being rewritten
        eventually(lambda: "is blank" in server.log.read_text())
        assert server.states("c") == {1: "AVAILABLE"}
        write()
        eventually(lambda: server.send("/v1/models/a")[0] == server.send("/v1/models/c")[0] == 404)


@pytest.mark.exhaustive
def test_numbered_exports_are_served_once_they_pass(tmp_path):
    exports = tmp_path / "exports"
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


@pytest.mark.exhaustive
def test_a_folder_in_tritons_layout_is_served(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        square (float[n, 2] x) => (float[n, 2] y) { y = Mul(x, x) }""")
    (tmp_path / "square" / "3").mkdir(parents=True)
    (tmp_path / "square" / "config.pbtxt").write_text('backend: "onnxruntime"')
    onnx.save(model, tmp_path / "square" / "3" / "model.onnx")
    with serving(tmp_path, tmp_path / "square") as server:
        answer = server.ask("square/versions/3:predict", {"instances": [[2, 3]]})
        assert answer == {"predictions": [[4, 9]]}


@pytest.mark.exhaustive
def test_a_margin_keeps_out_a_worse_export_with_or_without_the_cache(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32)
    labels = dense_formula(dense_weights(1), x).argmax(1)
    np.savez(tmp_path / "holdout.npz", **{"in/x": x, "labels": labels})
    metric = {"name": "accuracy", "data": str(tmp_path / "holdout.npz"), "margin": 0.05}
    exports = tmp_path / "exports"
    flags = ["--model_name=out", f"--model_base_path={exports}", f"--set=gate.metrics={[metric]}"]
    dense_model(exports / "1", dense_weights(1))
    with serving(tmp_path, *flags) as server:
        dense_model(exports / "2", dense_weights(2))
        eventually(lambda: 2 in server.states("out"))
        eventually(lambda: "worse than the current" in _error_of(server, "out/versions/2"))
        assert _seed_of(server) == 1
    dense_model(exports / "3", dense_weights(3))  # no worse than the second
    for _ in ("warm", "cold"):
        with serving(tmp_path, *flags) as server:
            assert server.states("out") == {1: "AVAILABLE", 2: "END", 3: "END"}
        shutil.rmtree(tmp_path / "cache")
    dense_model(exports / "4", dense_weights(1), y="renamed")
    with serving(tmp_path, *flags) as server:
        assert next(iter(server.states("out").items())) == (4, "AVAILABLE")


@pytest.mark.exhaustive
def test_one_bad_model_does_not_stop_the_others(tmp_path, old_output):
    _damage(shutil.copytree(old_output / "versions" / "1", tmp_path / "damaged"))
    odd = dense_model(tmp_path / "odd" / "1", dense_weights(1)) / "assets.extra"
    odd.mkdir()
    (odd / "tf_serving_warmup_requests").write_bytes(b"no records")
    dense_model(tmp_path / "misfit" / "1", dense_weights(1))
    model = FlatModel()
    model.signature([model.input("x", [None])], {"y": model.math("Softmax", "x")})
    model.meta.signature_def["serving_default"].inputs["x"].tensor_shape.Clear()
    model.meta.signature_def["serving_default"].inputs["x"].tensor_shape.unknown_rank = True
    model.meta.graph_def.node[0].attr["shape"].shape.Clear()
    model.meta.graph_def.node[0].attr["shape"].shape.unknown_rank = True
    model.variable("unused", np.float32([1]))
    model.save(tmp_path / "unranked" / "1")
    settings = {
        **dict.fromkeys(["old", "damaged", "odd", "absent"], ""),
        "misfit": "set: 'source.shapes={tokens: [1, 2]}'",
        "unranked": "set: 'source.shapes={x: [null, null, 2]}'",
    }
    lines = [f"config {{ name: '{n}' base_path: '{n}' {more} }}" for n, more in settings.items()]
    (tmp_path / "config").write_text(f"model_config_list {{ {' '.join(lines)} }}")
    with serving(tmp_path, f"--model_config_file={(tmp_path / 'config').as_uri()}") as server:
        assert server.states("old") == {1: "AVAILABLE"}
        answer = server.ask("unranked:predict", {"inputs": [[[0, 0]]]})
        assert answer == {"outputs": [[[0.5, 0.5]]]}
        assert "checksum" in _error_of(server, "damaged")
        assert "tokens" in _error_of(server, "misfit")
        assert "warmup" in _error_of(server, "odd")
        status, answer = server.send("/readyz")
        assert (status, "absent" in json.loads(answer)["error"]) == (503, True)
        assert server.metric("cellmill_model_stale", model="absent") == 1
