"""Files that ONNX Runtime's tools quantised: they verify by default, and stay in integers."""

import json

import numpy as np
import pytest
import quantized_models as models
from commands import invoke
from onnx_models import floats, model, save
from onnxruntime import quantization as q
from quantized_models import answers, error, rows

from cellmill.backends.myelin.codegen import dots
from cellmill.backends.myelin.compiler import schedule
from cellmill.backends.myelin.schedule.steps import Product, walk
from cellmill.bundle.reader import Bundle
from cellmill.frontends.onnx.ops import quantised
from cellmill.runtime import load


class Reader(q.CalibrationDataReader):
    def __init__(self, x):
        self.left = iter([{"x": x}])

    def get_next(self):
        return next(self.left, None)


def quantised_file(folder, kind, how, **options):
    x = rows(64, 1) if kind == "dense" else models.images(16, 1)
    source, path = getattr(models, kind)(folder / "float.onnx"), folder / "model.onnx"
    if how == "dynamic":
        q.quantize_dynamic(source, path, **options)
    else:
        q.quantize_static(source, path, Reader(x), getattr(q.QuantFormat, how), **options)
    return source, path, x


def operand_types(out):
    steps = walk(schedule(Bundle(out).cell("cell0")))
    return {step.left.dtype for step in steps if isinstance(step, Product)}


REDUCED = {"per_channel": True, "reduce_range": True}
UNSIGNED = {"activation_type": q.QuantType.QUInt8}


@pytest.mark.parametrize(
    ("kind", "how", "options", "operands"),
    [
        ("dense", "dynamic", REDUCED, "uint8"),
        ("dense", "dynamic", {}, "int16"),
        ("dense", "dynamic", {"weight_type": q.QuantType.QUInt8}, "int16"),
        ("dense", "QOperator", UNSIGNED, "int16"),
        ("dense", "QDQ", REDUCED, "uint8"),
        ("convolutions", "QDQ", {}, "int16"),
        ("convolutions", "QDQ", REDUCED | UNSIGNED, "uint8"),
        ("convolutions", "QOperator", {}, "int16"),
        ("convolutions", "QOperator", REDUCED | UNSIGNED, "uint8"),
    ],
)
@pytest.mark.exhaustive
def test_a_file_verifies_by_default(tmp_path, out, kind, how, options, operands):
    source, path, x = quantised_file(tmp_path, kind, how, **options)
    result = json.loads(invoke("convert", path, "-o", out, "--json").stdout)
    assert result["verified"]["original"].startswith("matches ONNX Runtime")
    assert result["verified"]["exercised"] > 0.99
    assert operand_types(out) == {operands}
    exact = answers(source, x=x)[0]
    assert error(load(out).run({"x": x})["y"], exact) <= 1.1 * error(answers(path, x=x)[0], exact)


def test_a_misread_zero_point_is_not_taken_for_a_tie(tmp_path, out, monkeypatch):
    _, path, _ = quantised_file(tmp_path, "dense", "dynamic", **REDUCED)
    right = quantised._quantised_by_range

    def wrong(b, x):
        levels, scale, zero = right(b, x)
        return levels, scale, b.add(zero, 1)

    monkeypatch.setattr(quantised, "_quantised_by_range", wrong)
    assert "ONNX Runtime" in invoke("convert", path, "-o", out, "--xla", "none", code=5).output


@pytest.mark.exhaustive
def test_a_kernel_that_is_slightly_off_is_not_taken_for_a_tie(tmp_path, out, monkeypatch):
    """Each sum is off by some tens in ten thousands, which is less than one tie does."""
    _, path, _ = quantised_file(tmp_path, "dense", "dynamic", **REDUCED)
    monkeypatch.setattr("cellmill.stages.verification.ties._SAFETY", 1e6)
    for nudges in ("NUDGES", "_FINE_NUDGES"):
        monkeypatch.setattr(f"cellmill.stages.verification.ties.{nudges}", (1e-3, -1e-3))
    right = dots._intrinsic

    def wrong(code, name, result, *operands):
        found = right(code, name, result, *operands)
        return code.instruction("add", found, code.number(1, found))

    monkeypatch.setattr(dots, "_intrinsic", wrong)
    said = invoke("convert", path, "-o", out, "--xla", "none", code=5).output
    assert "the unrounded values in cell0 on myelin" in said


def test_weights_of_4_bits_stay_so(tmp_path, out):
    packed = np.random.default_rng(0).integers(0, 256, (256, 8, 16), np.uint8)
    text = """g (float[n, 256] x) => (float[n, 256] y) {
        y = com.microsoft.MatMulNBits<K=256, N=256, bits=4, block_size=32>(x, w, scales) }"""
    path = save(model(text, w=packed, scales=floats(256 * 8) / 50), tmp_path / "model.onnx")
    invoke("convert", path, "-o", out, "--set", "myelin.slim=true")
    assert sum(x.size for x in Bundle(out).manifest.variables.values()) <= 256 * 256 * 0.75
    x = floats(3, 256)
    np.testing.assert_allclose(load(out).run({"x": x})["y"], answers(path, x=x)[0], atol=1e-4)


def test_floats_that_cancel_before_a_rounding_are_not_taken_for_a_fault(tmp_path, out):
    """Two large sums differ little, so float32's error in them is a good part of a level."""
    text = """g (float[n, 64] x) => (float[n, 64] y) {
        big = Add(x, offset)
        sums = MatMul(big, w)
        base = MatMul(offset, w)
        h = Sub(sums, base)
        levels, scale, zero = DynamicQuantizeLinear(h)
        products = MatMulInteger(levels, kernel, zero)
        numbers = Cast<to=1>(products)
        y = Mul(numbers, scale) }"""
    kernel = np.random.default_rng(0).integers(-60, 60, (64, 64), np.int8)
    weights = {"offset": floats(1, 64) * 1000, "w": floats(64, 64), "kernel": kernel}
    path = save(model(text, **weights), tmp_path / "model.onnx")
    said = invoke("convert", path, "-o", out, "--xla=none", "--set=verify.tensorflow=false").output
    assert "published version 1" in said
    assert "magnifies rounding" not in said
