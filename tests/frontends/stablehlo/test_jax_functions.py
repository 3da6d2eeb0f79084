"""JAX functions give JAX's results, in the primitives that the compilers are good at."""

import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax_cases import CASES, exported, inputs_of, weight
from jax_compare import Imported, answer, specs, write

from cellmill.base.errors import InputError, ModelError

SIZES = {"b": 2, "t": 5, "s": 3, "h": 6, "w": 7}
OTHER_SIZES = {"b": 3, "t": 2, "s": 1, "h": 3, "w": 2}
MODELS = ("attention", "image_net", "lstm_backwards")


def imported(folder, name, sizes=None):
    (folder / "f.jaxexport").write_bytes(exported(name, sizes).serialize())
    return Imported(folder / "f.jaxexport")


def call(name, sizes):
    return answer(CASES[name][0], *inputs_of(name, sizes))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_fixed_and_symbolic_exports_agree_with_jax(tmp_path, name):
    calls = [call(name, SIZES)]
    imported(tmp_path, name, SIZES).agrees(calls)
    if name in MODELS:
        calls.append(call(name, OTHER_SIZES))
    backends = ["reference", "myelin", "xla"] if name in MODELS else ["reference"]
    assert imported(tmp_path, name).agrees(calls, backends).plan.is_one_cell


def test_an_image_model_is_convolutions_that_meet_their_biases(tmp_path):
    model = imported(tmp_path, "image_net").agrees([call("image_net", OTHER_SIZES)])
    ops = Counter(node.op for node in model.nodes)
    assert [ops[op] for op in ("conv", "pool", "matmul", "pad", "slice")] == [2, 1, 1, 0, 0]
    first = next(node for node in model.nodes if node.op == "conv")
    assert [node.op for node in model.nodes if first.output in node.inputs] == ["sub"]


def test_a_scan_reads_and_writes_rows_and_its_weights_stay_outside(tmp_path):
    model = imported(tmp_path, "lstm_backwards").agrees([call("lstm_backwards", SIZES)])
    (scan,) = (node for node in model.nodes if node.graphs)
    assert (scan.op, scan.attrs["carries"], len(scan.inputs), len(scan.outputs)) == (
        "scan",
        2,
        3,
        3,
    )
    weights = {node.output for node in model.nodes if node.op == "variable"}
    products = [node for node in scan.attrs["body"].nodes if node.op == "matmul"]
    assert [node.inputs[1] in weights for node in products] == [True, True]


def test_weights_on_the_left_move_to_the_right_and_scopes_name_layers(tmp_path):
    def function(x):
        with jax.named_scope("net"), jax.named_scope("dense"):
            y = jax.nn.relu(jnp.einsum("od,bd->ob", weight(5, 4), x))
        return y.argmax(0), lax.top_k(y.T, 2), jnp.argsort(y[0]), y[y.argmin(0)]

    model = Imported(write(tmp_path / "f.jax", function, *specs("b,4")))
    model.agrees([answer(function, weight(3, 4, seed=1))])
    (product,) = (node for node in model.nodes if node.op == "matmul")
    assert product.inputs[1].shape == (4, 5)
    assert {node.origin for node in model.nodes if node.op in ("matmul", "max")} == {"net/dense"}
    assert Counter(node.op for node in model.nodes if node.op in ("arg", "scan")) == {"arg": 2}


def test_a_transposed_convolution_spreads_a_nan_as_far_as_in_jax(tmp_path):
    def function(x):
        forms = [((3, 3), (2, 2), "SAME"), ((3, 1), (2, 3), "VALID"), ((4, 5), (2, 3), "SAME")]
        return [lax.conv_transpose(x, weight(*k, 2, 3), *rest) for k, *rest in forms]

    x = weight(1, 5, 4, 2)
    x[0, 2, 1, 0] = np.nan
    model = Imported(write(tmp_path / "f.jax", function, *specs("1,h,w,2")))
    model.agrees([answer(function, x)], ["reference", "myelin"])


def test_the_assertions_of_an_export_refuse_other_sizes(tmp_path):
    runner = imported(tmp_path, "patches").runner()
    for shape in [(2, 5, 3), (0, 4, 3)]:
        with pytest.raises(
            InputError, match=r"the JAX export \(args\[0\].shape = \(b, 2\*t, 3\)\)"
        ):
            runner.call([np.zeros(shape, "float32")])


def test_of_several_platforms_only_the_code_for_the_cpu_counts(tmp_path):
    def function(x):
        return lax.platform_dependent(x, cpu=jnp.sin, default=jnp.linalg.cholesky)

    path = write(tmp_path / "f.jax", function, *specs("3,3"), platforms=["tpu", "cpu", "cuda"])
    Imported(path).agrees([([weight(3, 3)], [np.sin(weight(3, 3))])])


def test_shardings_change_nothing(tmp_path):
    rows = NamedSharding(Mesh(jax.devices()[:1], "rows"), PartitionSpec("rows"))
    path = write(tmp_path / "f.jax", lambda x: -lax.with_sharding_constraint(x, rows), weight(2, 3))
    Imported(path).agrees([([weight(2, 3)], [-weight(2, 3)])])


@pytest.mark.parametrize("count", [3, 200])
def test_constants_that_mlir_gives_only_as_text(tmp_path, count):
    halves = np.append(weight(count), [np.nan, -np.inf]).astype("bfloat16")
    waves = np.append(weight(count) * 1j + weight(count, seed=1), [np.inf, 1]).astype("complex64")

    def function(x):
        return (x.astype("bfloat16") + halves).astype("float32"), x + waves

    zeros = np.zeros(count + 2, "float32")
    results = Imported(write(tmp_path / "f.jax", function, zeros)).runner().call([zeros])
    np.testing.assert_array_equal(results[0], halves.astype("float32"))
    np.testing.assert_array_equal(results[1], waves)


def test_all_that_is_unsupported_is_named_in_one_message(tmp_path):
    def function(x):
        with jax.named_scope("solve"):
            x = jnp.linalg.cholesky(x)
        x = lax.fori_loop(0, 2, lambda _, a: a + lax.rng_uniform(0.0, 1.0, (3, 3)), x)
        x = lax.exp(x.astype("float8_e5m2").astype("float32"), accuracy=lax.Tolerance(1e-3, 0, 0))
        return x, jnp.zeros(3).at[jnp.array([0, 0])].apply(jnp.cos)

    with pytest.raises(ModelError) as caught:
        Imported(write(tmp_path / "f.jax", function, *specs("3,3")))
    assert re.sub("= .* is not", "= ... is not", str(caught.value)).splitlines()[1:] == [
        "  - the custom call lapack_spotrf_ffi at solve: matrix decompositions and solvers are "
        "not supported",
        "  - stablehlo.rng at rng_uniform: its random numbers differ from one platform to another",
        "  - stablehlo.convert at convert_element_type: the type f8E5M2 is not supported",
        "  - stablehlo.exponential at exp: the attribute result_accuracy = ... is not supported",
        "  - stablehlo.scatter at scatter: it must set, add, subtract, multiply, or take the "
        "maximum or minimum",
    ]
