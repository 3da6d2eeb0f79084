import subprocess
from functools import cache

import numpy as np
import pytest
from math_cases import FUNCTIONS, HALVES, case, check, rounding_case
from native_code import LEVELS_HERE, Loops, build_c, loops_ir, needs_aarch64, result_dtype

from cellmill.backends.myelin import objects, targets
from cellmill.backends.myelin.linker.elf import lay_out

DTYPES = ["float32", "float64"]
LANES = [1, 3, 8]


def everything(lanes):
    names = [*FUNCTIONS, *(f"to_{half}" for half in HALVES)]
    widening = [(f"from_{half}", "float32", lanes) for half in HALVES]
    return [(name, dtype, lanes) for name in names for dtype in DTYPES] + widening


@cache
def loops(level, lanes):
    return Loops(level, everything(lanes))


def check_accuracy(run, lanes):
    for dtype in DTYPES:
        for name in FUNCTIONS:
            check(name, dtype, run(name, dtype, lanes, *case(name, dtype)[0]))


def check_conversions(run, lanes):
    bits = np.arange(1 << 16, dtype=np.uint16)
    for half, numpy_type in HALVES.items():
        actual = run(f"from_{half}", "float32", lanes, bits)
        expected = bits.view(numpy_type).astype(np.float32)
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))
        for dtype in DTYPES:
            values, rounded = rounding_case(half, dtype)
            np.testing.assert_array_equal(run(f"to_{half}", dtype, lanes, values), rounded)
            # The second NaN has only its lowest bit set, and the third has every bit.
            nans = np.array([np.nan, np.inf, 0], dtype)
            nans.view(f"i{nans.itemsize}")[1:] += [1, -1]
            narrowed = run(f"to_{half}", dtype, lanes, nans).view(numpy_type)
            assert np.isnan(narrowed.astype(np.float32)).all()


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("level", LEVELS_HERE)
def test_functions_match_numpy(level, lanes):
    check_accuracy(loops(level, lanes), lanes)


@pytest.mark.parametrize("lanes", LANES)
@pytest.mark.parametrize("level", LEVELS_HERE)
def test_16_bit_floats_round_to_nearest_even(level, lanes):
    check_conversions(loops(level, lanes), lanes)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("level", LEVELS_HERE)
def test_exact_results_are_exact(level, dtype):
    run = loops(level, 8)
    powers = [(b, e, b**e) for b in range(-20, 21) for e in range(24) if abs(b) ** e < 2**24]
    bases, exponents, expected = np.array(powers, dtype).T.copy()
    np.testing.assert_array_equal(run("pow", dtype, 8, bases, exponents), expected)
    ends = np.array([-np.inf, -800, 0, 800, np.inf], dtype)
    for name in ("tanh", "erf"):
        assert run(name, dtype, 8, ends).tolist() == [-1, -1, 0, 1, 1]
    assert run("sigmoid", dtype, 8, ends).tolist() == [0, 0, 0.5, 1, 1]
    assert run("exp", dtype, 8, ends).tolist() == [0, 0, 1, np.inf, np.inf]


@pytest.mark.parametrize("name", ["linux-x86-64-v4", "darwin-x86-64-v3", "darwin-aarch64"])
def test_other_targets_need_no_library(name):
    target = targets.resolve(name)
    data = objects.compile_object(loops_ir(target, everything(target.vector_bytes // 4)), target)
    assert b"tanh_float32" in data


# Maps an image as `linker` does, and applies one of its loops to standard input.
RUNNER = """
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static char in[1 << 23], out[1 << 23];

int main(int count, char **words) {
  int file = open(words[count - 4], O_RDONLY);
  char *image = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
  void (*loop)(char *, char *, char *, long) = (void *)(image + atol(words[count - 3]));
  size_t size = fread(in, 1, sizeof in, stdin);
  loop(out, in, in + size / 2, atol(words[count - 2]));
  return fwrite(out, atol(words[count - 1]), 1, stdout) != 1;
}
"""


@needs_aarch64
def test_aarch64_code_laid_out_by_the_linker_is_right(tmp_path):
    target = targets.resolve("linux-aarch64")
    image = lay_out(objects.compile_object(loops_ir(target, everything(4)), target))
    (tmp_path / "image").write_bytes(image.data)
    command = build_c(tmp_path, RUNNER, emulated=True)

    def run(name, dtype, lanes, *operands):
        count, made = len(operands[0]), np.dtype(result_dtype(name, dtype))
        numbers = [image.exports[f"{name}_{dtype}_{lanes}"], count, count * made.itemsize]
        done = subprocess.run(
            [*command, tmp_path / "image", *map(str, numbers)],
            input=b"".join(operand.tobytes() for operand in operands),
            capture_output=True,
            check=True,
        )
        return np.frombuffer(done.stdout, made)

    check_accuracy(run, 4)
    check_conversions(run, 4)
