"""Native code flushes denormals on every thread, and leaves its caller's mode alone."""

import subprocess

import numpy as np
import pytest
from myelin_cells import Sketch, compiled
from native_code import LEVELS_HERE, build_c, needs_aarch64

from cellmill.backends.myelin import objects, targets
from cellmill.base.errors import InputError

TINY = np.float32(1e-20)


@pytest.mark.parametrize("rows", ["n", 2000], ids=["by samples", "by steps"])
def test_results_and_operands_are_flushed_on_all_threads(rows):
    b = Sketch()
    x, y = b.x(rows, 1000), b.x(rows, 1000)
    native = compiled(b.finish([b.mul(x, x), b.mul(y, 1e30)]), {}, threads=3)
    inputs = [np.full((2000, 1000), value) for value in (TINY, TINY * TINY)]
    for _ in range(10):
        assert not any(result.any() for result in native.run(inputs, {"n": 2000}))
    assert TINY * TINY > 0


def test_a_failed_call_restores_the_mode():
    b = Sketch()
    x = b.x(1)
    b.check(b.lt(x, 0), "not negative")
    with pytest.raises(InputError, match="not negative"):
        compiled(b.finish([x]), {}).run([np.ones(1, np.float32)], {})
    assert TINY * TINY > 0


@pytest.mark.parametrize("level", LEVELS_HERE)
def test_float16_keeps_its_own_denormals(level):
    b = Sketch()
    wide = b.cast(b.x(1024, dtype="float16"), "float32")
    native = compiled(b.finish([wide, b.cast(wide, "float16")]), {}, targets=[level])
    halves = np.arange(1024, dtype=np.uint16).view(np.float16)
    for result in native.run([halves], {}):
        np.testing.assert_array_equal(result, halves)


CALLER = """
int cell_run(void **frame);

int main(void) {
  static _Alignas(64) char arena[256];
  volatile float x = 1e-20f, square = 1;
  void *frame[] = {arena, 0, 0, (void *)&x, (void *)&square};
  return cell_run(frame) || square != 0 || x * x == 0;
}
"""


@needs_aarch64
def test_aarch64_flushes_and_restores(tmp_path):
    b = Sketch()
    x = b.x(1)
    ir = b.lowered([b.mul(x, x)], "linux-aarch64").ir
    (tmp_path / "cell.o").write_bytes(objects.compile_object(ir, targets.resolve("linux-aarch64")))
    assert subprocess.run(build_c(tmp_path, CALLER, "cell.o", emulated=True)).returncode == 0
