"""`as_jax`: values, JAX's transformations, and gradients against JAX's and TensorFlow's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import invoke
from conversions import INPUT, OUTPUT, X, expected, export, weights
from jax_cases import lstm, weight
from jax_compare import specs, write
from shared_data import ZOO, needs_shared, read_case

from cellmill.backends.xla.tracing import check_messages
from cellmill.base.errors import ConfigError, InputError, ModelError
from cellmill.graph.builder import Builder
from cellmill.graph.nn import activations
from cellmill.runtime import as_jax
from cellmill.runtime.jax_function.tracing import trace_cell

# One of each kind of model in the zoo.
DIFFERENTIABLE = [
    *("k2_conv2d_depthwise", "k2_multi_io", "k3_bilstm_tagger", "k3_mlp_v1"),
    *("k3_transformer_block", "mlnet_cifar", "tf1_dynamic_rnn"),
]


def converted(source, folder):
    config = folder / "model.yaml"
    config.write_text(f"source: {source}\nmyelin: none\nxla: none\noutput: out\n")
    invoke("convert", config)
    return folder / "out"


def slope(formula, x):
    """The gradient of the sum of `formula(builder, x)`."""
    b = Builder()
    cell = b.finish([formula(b, b.input("float32", [len(x)]))])
    assert not check_messages(cell)
    return jax.jit(jax.grad(lambda v: trace_cell(cell, [v], {}, {})[0][0].sum()))(np.float32(x))


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    return as_jax(converted(export(folder / "model", 3), folder))


def test_it_works_under_jit_vmap_and_grad(dense):
    (fn, params), (kernel, bias) = dense, weights(3)
    np.testing.assert_allclose(fn(params, {INPUT: X})[OUTPUT], expected(3), atol=1e-5)
    batched = jax.jit(jax.vmap(fn, (None, 0)))(params, {INPUT: X.reshape(4, 4, 5)})
    np.testing.assert_allclose(batched[OUTPUT].reshape(16, 6), expected(3), atol=1e-5)
    gradients = jax.jit(jax.grad(lambda p: fn(p, {INPUT: X})[OUTPUT].sum()))(params)
    found = {name.rpartition("/")[2]: gradient for name, gradient in gradients.items()}
    active = np.float32(X @ kernel + bias > 0)
    np.testing.assert_allclose(found["w"], X.T @ active, atol=1e-5)
    np.testing.assert_allclose(found["b"], active.sum(0))


def test_wrong_arguments_are_named(dense):
    fn, params = dense
    first = next(iter(params))
    with pytest.raises(InputError, match=r"(?s)there is no parameter 'extra'.*has the shape \[1\]"):
        fn({**params, "extra": 1.0, first: np.ones(1)}, {INPUT: X})
    with pytest.raises(InputError, match="there is no input 'x'"):
        fn(params, {"x": X})
    with pytest.raises(InputError, match="axis 1 must have size 5"):
        fn(params, {INPUT: X[:, :4]})


@pytest.mark.exhaustive
def test_a_loop_has_jaxs_own_gradients_and_scopes_name_constants(tmp_path):
    def model(x, head):
        with jax.named_scope("head"):
            return lstm(x, reverse=True)[0][0] @ head

    x, head = weight(2, 3, 4), weight(6, 2)
    path = write(tmp_path / "f.jax", lambda x: model(x, head), *specs("b,t,4"))
    fn, params = as_jax(converted(path, tmp_path))
    assert sorted(params) == ["head/0", "head/1", "head/2", "head/3"]
    found = jax.jit(jax.grad(lambda x, p: fn(p, {"x": x})["output_0"].sum(), (0, 1)))(x, params)
    wanted = jax.jit(jax.grad(lambda *both: model(*both).sum(), (0, 1)))(x, head)
    (name,) = (name for name, array in params.items() if array.shape == head.shape)
    np.testing.assert_allclose(found[0], wanted[0], atol=1e-6)
    np.testing.assert_allclose(found[1][name], wanted[1], atol=1e-6)


def test_slopes_at_corners_and_beside_overflows():
    assert slope(activations.relu6, [-1, 0, 3, 6]).tolist() == [0, 0, 1, 0]
    assert slope(activations.softplus, [0, 200]).tolist() == [0.5, 1]
    assert slope(activations.elu, [200]).tolist() == [1]
    assert slope(lambda b, x: b.select(b.eq(x, 0), 0, b.div(1, x)), [0, 2]).tolist() == [0, -0.25]


def test_a_loop_that_ends_early_is_differentiated_as_far_as_it_ran():
    def cubed(b, x):
        trips = b.constant(2, "int64")
        return b.scan(5, [x], [], lambda _, now, __: ([b.mul(now[0], x)], []), iterations=trips)[0][
            0
        ]

    assert slope(cubed, [2]).tolist() == [12]


def test_bits_that_jax_would_drop_are_refused(tmp_path):
    with jax.enable_x64(True):
        path = write(tmp_path / "f.jax", lambda x: x * (1 << 40), *specs("2", dtype="int64"))
    bundle = converted(path, tmp_path)
    with pytest.raises(ConfigError, match="jax_enable_x64"):
        as_jax(bundle)
    with jax.enable_x64(True):
        fn, params = as_jax(bundle)
        assert fn(params, {"x": [1, 3]})["output_0"].tolist() == [1 << 40, 3 << 40]


@needs_shared
def test_host_work_is_refused_with_the_advice_to_cut_it(tmp_path):
    bundle = converted(ZOO / "half_plus_two_tf2" / "model", tmp_path)
    with pytest.raises(
        ModelError, match=r"only the host can do.*source\.inputs and source\.outputs"
    ):
        as_jax(bundle, "regress_x_to_y")
    with pytest.raises(InputError, match="there is no signature 'other'"):
        as_jax(bundle, "other")


@needs_shared
@pytest.mark.exhaustive
def test_a_failed_check_raises_or_else_gives_nan(tmp_path):
    fn, params = as_jax(converted(ZOO / "k2_multi_io" / "model", tmp_path))
    inputs, _ = read_case(ZOO / "k2_multi_io" / "cases" / "serving_default.0.npz")
    inputs["user"] = inputs["user"] + 10**6
    with pytest.raises(InputError, match="out of range"):
        fn(params, inputs)
    assert np.isnan(jax.jit(fn)(params, inputs)["click"]).all()


@needs_shared
@pytest.mark.exhaustive
def test_state_goes_in_and_out_by_name(tmp_path):
    fn, params = as_jax(converted(ZOO / "dtln_denoiser" / "model", tmp_path))
    state = {}
    for case in sorted((ZOO / "dtln_denoiser" / "cases").iterdir()):
        inputs, wanted = read_case(case)
        state = fn(params, inputs | state)
        np.testing.assert_allclose(state.pop("conv1d_1"), wanted["conv1d_1"], 1e-4, 1e-4)


def tensorflow_gradients(folder, signature, inputs, seeds, monkeypatch):
    """Of the outputs weighted by `seeds`: those by input, and (value, gradient) by variable."""
    from tensorflow.python.ops import control_flow_util
    from tf_compare import tf

    from cellmill.formats.saved_model.reader import read_saved_model

    floats = [name for name, x in inputs.items() if x.dtype.kind == "f"]
    saved = read_saved_model(folder).meta_graph(None)
    if saved.HasField("object_graph_def"):
        root = tf.saved_model.load(folder)
        function, given = root.signatures[signature], {n: tf.constant(x) for n, x in inputs.items()}
        with tf.GradientTape() as tape:
            sources = [*(given[name] for name in floats), *function.variables]
            tape.watch(sources)
            outputs = function(**given)
            total = sum(tf.reduce_sum(outputs[name] * seed) for name, seed in seeds.items())
        gradients = tape.gradient(total, sources, unconnected_gradients="zero")
        values, gradients = (
            [tf.convert_to_tensor(x).numpy() for x in xs] for xs in (sources, gradients)
        )
    else:
        monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            tags = list(saved.meta_info_def.tags)
            names = tf.compat.v1.saved_model.load(session, tags, str(folder)).signature_def[
                signature
            ]
            given = {name: graph.get_tensor_by_name(names.inputs[name].name) for name in inputs}
            outputs = [graph.get_tensor_by_name(names.outputs[name].name) for name in seeds]
            sources = [*(given[name] for name in floats), *tf.compat.v1.trainable_variables()]
            gradients = tf.gradients(
                outputs, sources, list(seeds.values()), unconnected_gradients="zero"
            )
            feeds = {given[name]: x for name, x in inputs.items()}
            values, gradients = session.run(
                [sources, list(map(tf.convert_to_tensor, gradients))], feeds
            )
    pairs = list(zip(values, gradients, strict=True))
    return dict(zip(floats, gradients, strict=False)), pairs[len(floats) :]


@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_are_those_of_tensorflow(tmp_path, monkeypatch, name):
    case = max((ZOO / name / "cases").glob("*.0.npz"))
    signature, (inputs, outputs) = case.name.split(".")[0], read_case(case)
    seeds = {key: weight(*y.shape) for key, y in outputs.items() if y.dtype.kind == "f"}
    by_input, by_value = tensorflow_gradients(
        ZOO / name / "model", signature, inputs, seeds, monkeypatch
    )
    fn, params = as_jax(converted(ZOO / name / "model", tmp_path), signature)

    def total(floats, params):
        results = fn(params, inputs | floats)
        return sum(jnp.sum(results[key] * seed) for key, seed in seeds.items())

    differentiate = jax.jit(
        jax.grad(total, (0, 1)), compiler_options={"xla_backend_optimization_level": 0}
    )
    found = differentiate({key: inputs[key] for key in by_input}, params)

    def is_close(actual, wanted):
        return np.allclose(actual, wanted, 1e-4, 1e-4 * max(np.abs(wanted).max(), 1e-2))

    assert [key for key, wanted in by_input.items() if not is_close(found[0][key], wanted)] == []
    # TensorFlow's variables are found by their values. It gives moving averages no gradient.
    wrong = [
        key
        for key, array in params.items()
        if "moving_" not in key
        and not any(np.array_equal(array, v) and is_close(found[1][key], g) for v, g in by_value)
    ]
    assert params and wrong == []
