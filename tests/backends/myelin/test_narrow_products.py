"""Products of small integers: which kernel each gets, and that it gives NumPy's exact sums."""

import subprocess

import numpy as np
import pytest
from myelin_cells import Sketch, compiled
from native_code import LEVELS_HERE, build_c, needs_aarch64

from cellmill.backends.myelin import compiler, objects, targets
from cellmill.backends.myelin.recipes import evaluate, has_headroom
from cellmill.graph import kernels
from cellmill.graph.ir import Node, Value

# The left operand's type, the weights' type and limit, and the kernel.
FORMS = {
    "bytes": ("uint8", "int8", 64, "8-bit"),
    "signed bytes": ("int8", "int8", 64, "8-bit"),
    "full bytes": ("uint8", "int8", 127, "8-bit"),
    "any bytes": ("uint8", "int8", 128, "16-bit"),
    "pairs": ("int16", "int16", 2000, "16-bit"),
}


class Extremes(Sketch):
    """Half of its integers are at the ends of their type, where an instruction would saturate."""

    def array(self, dtype, shape):
        if dtype == "float32":
            return super().array(dtype, shape)
        limits = np.iinfo(dtype)
        wide = self.random.integers(2 * limits.min - 128, 2 * limits.max, shape)
        return np.asarray(np.clip(wide, limits.min, limits.max), dtype)

    def weights(self, *shape, dtype, limit):
        stored = self.cast(self.w(*shape, dtype=dtype), "int32")
        return self.maximum(self.minimum(stored, limit), -limit)


def product(form, depth, columns):
    left, dtype, limit, _ = FORMS[form]
    b = Extremes()
    x = b.cast(b.x("rows", depth, dtype=left), "int32")
    return b, b.matmul(x, b.weights(depth, columns, dtype=dtype, limit=limit)), limit


def exact(b, x, limit):
    return (x.astype(np.int64) @ np.clip(b.values["w0"].astype(np.int64), -limit, limit)).astype(
        np.int32
    )


@pytest.mark.parametrize("level", LEVELS_HERE)
@pytest.mark.parametrize(("depth", "columns"), [(3, 8), (130, 83), (2052, 2048)])
@pytest.mark.parametrize("form", FORMS)
def test_sums_are_exact(form, depth, columns, level):
    b, y, limit = product(form, depth, columns)
    assert any(step.startswith(FORMS[form][-1]) for step in b.steps(y))
    native = compiled(b.finish([y]), b.values, targets=[level], threads=2)
    for rows in (0, 1, 7) if depth > 2000 else (0, 1, 7, 150):
        x = b.array(FORMS[form][0], (rows, depth))
        np.testing.assert_array_equal(native.run([x], {"rows": rows})[0], exact(b, x, limit))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("channels", "stride"), [(3, 2), (32, 1)])
def test_a_convolution_pads_with_its_zero_point(form, channels, stride):
    left, dtype, limit, kernel = FORMS[form]
    b = Extremes()
    x = b.cast(b.x(2, "height", 9, channels, dtype=left), "int32")
    x = x if left == "int16" else b.sub(x, b.cast(b.x(dtype=left), "int32"))
    filters = b.weights(3, 3, channels, 24, dtype=dtype, limit=limit)
    y = b.conv(x, filters, [stride] * 2, [1, 1], [(1, 1), (1, 2)])
    assert any(step.startswith(kernel) for step in b.steps(y))
    b.agrees([y], {"height": 1}, {"height": 12}, tolerance=0)


@pytest.mark.parametrize("quantised_input", [False, True])
def test_dequantised_operands_stay_integers(quantised_input):
    b = Extremes()
    x = b.x("rows", 96, dtype="uint8" if quantised_input else "float32")
    if quantised_input:
        centred = b.sub(b.cast(x, "int32"), b.cast(b.w(dtype="uint8"), "int32"))
        x = b.mul(b.cast(centred, "float32"), b.div(b.w(), 1e4))
    levels = b.cast(b.weights(40, 96, dtype="int8", limit=64), "float32")
    y = b.matmul(x, b.transpose(b.mul(levels, b.div(b.w(40, 1), 100)), [1, 0]))
    assert any(step.startswith("8-bit") for step in b.steps(y)) == quantised_input
    sizes = [np.prod(r.shape) * np.dtype(r.dtype).itemsize for r in b.lowered([y]).packed_weights]
    assert max(sizes) < 97 * 48 + 64
    b.agrees([y], {"rows": 1}, {"rows": 9})


@pytest.mark.parametrize("block", [32, 64])
def test_weights_of_4_bits_stay_so(block):
    b = Extremes()
    packed = b.w(72, 2, block // 2, 1, dtype="uint8")
    nibbles = b.binary("and", b.binary("shr", packed, b.constant([0, 4], "uint8")), 15)
    levels = b.cast(b.reshape(nibbles, [72, 2, block]), "float32")
    zero = b.cast(b.binary("and", b.w(72, 2, 1, dtype="uint8"), 15), "float32")
    weights = b.reshape(b.mul(b.sub(levels, zero), b.w(72, 2, 1)), [72, 2 * block])
    y = b.matmul(b.x("rows", 2 * block), b.transpose(weights, [1, 0]))
    (packed,) = b.lowered([y]).packed_weights
    assert 4 * np.prod(packed.shape) == 80 * 2 * block * 6 // 8
    b.agrees([y], {"rows": 1}, {"rows": 11}, tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_casts_to_small_integers_saturate(dtype):
    b = Sketch()
    cell = b.finish([b.cast(b.x(9), dtype)])
    x = np.float32([np.nan, np.inf, -np.inf, 1e9, -1e9, 127.9, -1.9, 0.5, 255.5])
    limits = np.iinfo(dtype)
    wanted = np.clip(np.trunc(np.nan_to_num(x)), limits.min, limits.max)
    np.testing.assert_array_equal(compiled(cell, {}).run([x], {})[0], wanted)


@pytest.mark.parametrize("limit", [100, 30_000, 2**31 - 1])
def test_the_references_sums_wrap_as_int32_does(limit):
    a, b = np.random.default_rng(0).integers(-limit, limit, (2, 50, 50), np.int32)
    node = Node("matmul", (Value("int32", (50, 50)),) * 2, (Value("int32", (50, 50)),))
    np.testing.assert_array_equal(kernels.compute(node, [a, b], {})[0], a @ b)


@pytest.mark.parametrize(
    ("level", "opcode"),
    [("x86-64-v3-vnni", "vpdpbusd"), ("x86-64-v4-vnni", "vpdpbusd"), ("aarch64-dotprod", "sdot")],
)
def test_a_level_also_gets_code_for_its_dot_product(level, opcode, tmp_path):
    b, y, _ = product("bytes", 64, 64)
    target = targets.resolve(level)
    artifact = compiler.compile_cell(b.finish([y]), tmp_path, "cell", targets=[target.base])
    assert target.name in artifact.info["objects"]
    assert opcode in b.lowered([y], level).ir


@needs_aarch64
@pytest.mark.parametrize("level", ["linux-aarch64", "linux-aarch64-dotprod"])
@pytest.mark.parametrize("form", ["bytes", "full bytes", "any bytes", "pairs"])
def test_arm_gives_the_same_sums(form, level, tmp_path):
    b, y, limit = product(form, 132, 40)
    lowered = b.lowered([y], level)
    (tmp_path / "cell.o").write_bytes(objects.compile_object(lowered.ir, targets.resolve(level)))
    (weight,) = lowered.packed_weights
    packed = np.concatenate([*evaluate(weight, b.values.__getitem__)])
    for rows in (1, 11):
        x = b.array(FORMS[form][0], (rows, 132))
        source = f"""#include <stdint.h>
        #include <stdio.h>
        int32_t cell_run(const void *);
        static _Alignas(64) char arena[1 << 20], x[{x.nbytes}], w[{packed.nbytes}], y[{rows * 160}];
        int main(void) {{
          if (!fread(x, sizeof x, 1, stdin) || !fread(w, sizeof w, 1, stdin)) return 1;
          const void *frame[] = {{arena, 0, 0, (void *){rows}, x, y, w}};
          return cell_run(frame) || !fwrite(y, sizeof y, 1, stdout);
        }}"""
        command = build_c(tmp_path, source, "cell.o", emulated=True)
        given = x.tobytes() + packed.tobytes()
        done = subprocess.run(command, input=given, capture_output=True, check=True)
        assert done.stdout == exact(b, x, limit).tobytes()


@pytest.mark.parametrize("level", LEVELS_HERE)
@pytest.mark.parametrize("weight", [16, -16, 17, -17])
def test_chains_are_used_only_where_no_sum_can_overflow(weight, level):
    b, y, limit = product("bytes", 512, 80)
    b.values["w0"][...] = b.random.integers(-16, 17, (512, 80))
    b.values["w0"][496:, 70] = weight
    assert has_headroom(b.values["w0"]) == (abs(weight) == 16)
    native = compiled(b.finish([y]), b.values, targets=[level])
    for rows in (1, 2, 50):
        x = b.array("uint8", (rows, 512))
        x[0] = 255
        np.testing.assert_array_equal(native.run([x], {"rows": rows})[0], exact(b, x, limit))
