"""The `onnx` package's own tests of single ops. A case may be refused, but none may be wrong."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import Converted

from cellmill.base.errors import InputError, ModelError
from cellmill.graph import dtypes

pytestmark = pytest.mark.exhaustive

LEAST_PASSED = 1900
# A rounding of a 16-bit float is larger than the tolerance that most cases state.
ROUNDING = {"float16": 2**-9, "bfloat16": 2**-6}


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    return [case for case in found if is_plain(case.model.graph)]


def is_plain(graph):
    numbers = [each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)]
    types = [number and onnx.helper.tensor_dtype_to_np_dtype(number) for number in numbers]
    return all(each != 0 and dtypes.name_of(each) in dtypes.TENSORS for each in types)


def array(x):
    x = numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
    if x.dtype.kind not in "OU":
        return x
    items = [item.encode() if isinstance(item, str) else item for item in x.flat]
    return np.array(items, object).reshape(x.shape)


def forms(case):
    """The model as it is, and with its vectors of integers, which may set shapes, as constants."""
    names = [each.name for each in case.model.graph.input]
    inputs = dict(zip(names, map(array, case.data_sets[0][0]), strict=True))
    yield case.model, inputs
    short = [n for n, x in inputs.items() if x.dtype in ("int32", "int64") and x.ndim < 2]
    if short:
        fixed = onnx.ModelProto.FromString(case.model.SerializeToString())
        fixed.graph.initializer.extend(numpy_helper.from_array(inputs[n], n) for n in short)
        yield fixed, inputs


def expected(case):
    inputs, outputs = case.data_sets[0]
    if case.name in ("test_dft_inverse", "test_dft_inverse_opset19"):
        # Where the result is 0, the stored one has float32's noise, which is above its tolerance.
        z = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
        return [np.stack([z.real, z.imag], -1).astype(np.float32)]
    return map(array, outputs)


def fault(case, actual):
    for (name, found), wanted in zip(actual.items(), expected(case), strict=True):
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}"
        if wanted.dtype.name in dtypes.FLOATS:
            relative = max(case.rtol, ROUNDING.get(wanted.dtype.name, 0))
            wide = found.astype(np.float64), wanted.astype(np.float64)
            right = np.isclose(*wide, relative, case.atol, equal_nan=True)
        else:
            right = np.asarray(found == wanted)
        if not right.all():
            return f"{name} has {found[~right][:3]}, not {wanted[~right][:3]}"
    return None


def outcomes(cases, backend):
    passed, wrong, refused = set(), {}, {}
    for case in cases:
        for model, inputs in forms(case):
            try:
                converted = Converted(model)
                if converted.plan.draws:
                    raise ModelError("it draws random numbers")
                problem = fault(case, converted.run(inputs, backend))
            except (ModelError, InputError) as refusal:
                refused[case.name] = str(refusal)
                continue
            if problem:
                wrong[case.name] = problem
            else:
                passed.add(case.name)
    return passed, wrong, {name: why for name, why in refused.items() if name not in passed}


def test_most_pass_and_none_is_wrong(cases):
    passed, wrong, refused = outcomes(cases, "reference")
    assert not wrong
    assert len(passed) >= LEAST_PASSED, refused


@pytest.mark.parametrize(("backend", "step"), [("myelin", 9), ("xla", 23)])
def test_a_sample_compiles(cases, backend, step):
    sample = [case for case in cases if "expanded" not in case.name][::step]
    passed, wrong, _ = outcomes(sample, backend)
    assert not wrong
    assert passed == outcomes(sample, "reference")[0]
