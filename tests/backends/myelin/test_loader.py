"""Compiling to files, loading them, and calling them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from commands import modules_after
from myelin_cells import Sketch, compiled

from cellmill.backends.interface import CannotCompile, CannotLoad
from cellmill.backends.myelin import compiler, loader, profiling, targets
from cellmill.base.errors import InputError
from cellmill.graph import sizes


def layer():
    b = Sketch()
    y = b.unary("tanh", b.matmul(b.unary("exp", b.x("n", 30)), b.w(30, 70)))
    return b, b.finish([b.reduce("add", y, [1])])


def test_every_target_compiles_to_the_same_bytes_each_time(tmp_path):
    written = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        artifact = compiler.compile_cell(layer()[1], folder, "cell", targets=targets.TARGETS)
        written.append((artifact, [(folder / name).read_bytes() for name in artifact.files]))
    assert written[0] == written[1]
    assert len(set(written[0][1])) == 4  # without integers, a dot product changes no level's code


def test_code_for_another_processor_is_not_loaded(tmp_path):
    other = "x86-64-v2" if targets.default_target() == "aarch64" else "aarch64"
    artifact = compiler.compile_cell(layer()[1], tmp_path, "cell", targets=[other])
    with pytest.raises(CannotLoad, match=other):
        loader.load(artifact, tmp_path, {}.__getitem__)


def test_the_loader_imports_no_compiler():
    modules = modules_after("import cellmill.backends.myelin.loader")
    heavy = {f"cellmill.backends.myelin.{name}" for name in ("compiler", "codegen", "schedule")}
    assert not modules & {"llvmlite", *heavy}


def test_values_of_the_host_are_refused():
    b = Sketch()
    with pytest.raises(CannotCompile, match="string"):
        compiled(b.finish([b.x(2, dtype="string")]), {})


def test_the_first_failed_check_is_reported_even_inside_a_loop():
    b = Sketch()
    x = b.x("n", dtype="int32")

    def body(index, carries, rows):
        b.check(b.lt(rows[0], 5), "too large")
        b.check(b.ne(rows[0], 0), "zero")
        return [], rows

    native = compiled(b.finish(b.scan(x.shape[0], [], [x], body)[1]), {})
    instance = native.bind({"n": 3})
    for values, message in (([1, 0, 9], "zero"), ([1, 9, 0], "too large")):
        instance.inputs[0][:] = values
        with pytest.raises(InputError, match=message):
            instance.compute()
    assert native.run([np.int32([1, 2, 3])], {"n": 3})[0].tolist() == [1, 2, 3]


def test_arrays_in_any_order_are_taken_and_wrong_shapes_are_not():
    b, cell = layer()
    native, x = compiled(cell, b.values), b.array("float32", (30, 8))
    np.testing.assert_array_equal(*(native.run([v], {"n": 8})[0] for v in (x.T, x.T.copy())))
    with pytest.raises(InputError, match="shape"):
        native.run([x.T], {"n": 9})


def test_an_arena_that_would_overflow_is_an_error():
    b = Sketch()
    length = sizes.symbol("n")
    huge = b.cumulate("add", b.broadcast(b.x(), [length] * 4), 0)
    with pytest.raises(InputError, match="memory"):
        compiled(b.finish([b.reduce("max", huge, range(4))]), {}).run(
            [np.float32(1)], {"n": 1 << 16}
        )


def test_threads_share_an_executable():
    b, cell = layer()
    native = compiled(cell, b.values)
    inputs = [b.array("float32", (rows, 30)) for rows in range(1, 400, 3)]

    def call(x):
        return native.run([x], {"n": len(x)})[0]

    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(call, inputs), strict=True):
            np.testing.assert_array_equal(result, call(x))


def test_a_profile_of_host_work_names_each_function():
    b = Sketch()
    text = b.x("n", dtype="string")
    (lengths,) = b.host("strings.length", [text], [("int32", text.shape)], {"characters": True})
    inputs = [np.array([b"word"] * 1000, object)]
    cell = b.finish([b.unary("neg", lengths)])
    result = profiling.profile_host(cell, {}.__getitem__, inputs, {"n": 1000}, 0)
    assert [label for _, label, _ in result.steps] == ["strings.length [n]", "neg [n]"]
    assert sum(share for *_, share in result.steps) == pytest.approx(1)
