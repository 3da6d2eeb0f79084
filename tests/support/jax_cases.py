"""JAX functions that between them emit the StableHLO that models do.

An input is written as `b,4` for float32, or as `int32:b,t` for integers from -2 to 9. Letters are
symbolic sizes.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special


def weight(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.4, shape).astype("float32")


def with_edges(x):
    """Ties, both zeros, infinities and a NaN, at the end of each row."""
    edges = np.array([1, 0.0, -0.0, np.inf, 1, np.nan, -np.inf, 0.0], "float32")
    return jnp.concatenate([x, jnp.broadcast_to(edges, (*x.shape[:-1], 8))], -1)


def conv(x, shape, strides, padding, layout=("NHWC", "HWIO", "NHWC"), **more):
    return lax.conv_general_dilated(
        x, weight(*shape), strides, padding, dimension_numbers=layout, **more
    )


def window(x, start, function, shape, strides, padding, **more):
    return lax.reduce_window(x, start, function, shape, strides, padding, **more)


def lstm(x, reverse=False, unroll=1):
    def step(state, row):
        gates = row @ weight(4, 24) + state[0] @ weight(6, 24) + weight(24)
        i, f, g, o = jnp.split(gates, 4, -1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    start = jnp.zeros((x.shape[0], 6))
    return lax.scan(step, (start, start), x.swapaxes(0, 1), reverse=reverse, unroll=unroll)


def attention(ids):
    with jax.named_scope("embed"):
        x = jnp.take(weight(12, 8), ids, axis=0) + jnp.sin(jnp.arange(ids.shape[1]))[:, None]
    with jax.named_scope("attend"):
        q, k, v = (jnp.einsum("btd,dhk->bthk", x, weight(8, 2, 4, seed=s)) for s in range(3))
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = jax.nn.standardize(x + jnp.einsum("bthk,hkd->btd", mixed, weight(2, 4, 8)))
    with jax.named_scope("head"):
        return jax.nn.gelu(x @ weight(8, 5) + weight(5), approximate=False).mean(1)


def image_net(x):
    x = conv(x, (3, 3, 3, 8), (2, 2), "SAME")
    x = jax.nn.relu((x - weight(8)) * lax.rsqrt(weight(8, seed=1) ** 2 + 1) + weight(8, seed=2))
    x = window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    x = conv(x, (3, 3, 1, 16), (1, 1), "SAME", feature_group_count=8)
    return jax.nn.softmax(x.mean((1, 2)) @ weight(16, 4))


def decode(x):
    """Greedy decoding, which reads what it has written."""

    def step(i, state):
        tokens, h = state
        h = jnp.tanh(h @ weight(4, 4) + jnp.asarray(weight(4, 4, seed=1))[tokens[:, i - 1]])
        return tokens.at[:, i].set(h.argmax(-1)), h

    return lax.fori_loop(1, 5, step, (jnp.zeros((x.shape[0], 5), "int32"), x))


def applying(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


ACTIVATIONS = "relu relu6 gelu silu elu selu celu softplus soft_sign log_sigmoid leaky_relu mish"
ACTIVATIONS += " hard_sigmoid hard_swish hard_tanh softmax log_softmax glu logsumexp"
UNARY = "exp expm1 exp2 sin cos tan sinh cosh tanh arctan arcsinh cbrt square sign abs floor ceil"
UNARY += " round rint trunc isfinite isnan isinf signbit negative"
BINARY = "add subtract multiply divide maximum minimum arctan2 hypot logaddexp copysign fmod"
BINARY += " remainder floor_divide nextafter equal not_equal less less_equal greater greater_equal"
INTEGER = "floor_divide remainder bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd"

CASES = {
    "attention": (attention, "int32:b,t"),
    "image_net": (image_net, "b,h,w,3"),
    "lstm": (lstm, "b,t,4"),
    "lstm_backwards": (partial(lstm, reverse=True), "b,t,4"),
    "lstm_unrolled": (partial(lstm, reverse=True, unroll=2), "b,5,4"),
    "decode": (decode, "b,4"),
    "activations": (applying(*(getattr(jax.nn, name) for name in ACTIVATIONS.split())), "b,6"),
    "unary": (
        lambda x: [getattr(jnp, name)(with_edges(x * 2)) for name in UNARY.split()],
        "b,6",
    ),
    "inverses": (
        lambda x: (
            [f(jnp.tanh(x) * 0.99) for f in (jnp.arcsin, jnp.arccos, jnp.arctanh, special.erfinv)]
            + [f(x * x + 1.1) for f in (jnp.arccosh, jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt)]
            + [f(x * x + 0.5) for f in (special.gammaln, special.digamma, special.i0e, special.i1e)]
            + [special.erf(x), special.erfc(x), special.ndtr(x), (x * x) ** x, x**-3]
        ),
        "b,6",
    ),
    "binary": (applying(*(getattr(jnp, name) for name in BINARY.split())), "b,6", "b,1"),
    "rounding": (
        lambda i, x: [
            lax.round(i / 2),
            jnp.round(i / 2),
            (with_edges(x) * 100).astype("int8"),
            x.astype("bfloat16").astype("float32"),
            lax.reduce_precision(with_edges(x * 9), 3, 4),
            lax.clamp(-0.5, x, 0.25),
            lax.bitcast_convert_type(x, "int32"),
        ],
        "int32:b,6",
        "b,6",
    ),
    "integers": (
        applying(
            *(getattr(jnp, name) for name in INTEGER.split()),
            lax.div,
            lax.rem,
            lambda i, j: lax.div(i.astype("uint8"), j.astype("uint8")),
            lambda i, j: lax.shift_right_logical(i, j * 5),
            lambda i, j: lax.shift_right_arithmetic(i, j * 5),
            lambda i, j: lax.shift_left(i, j * 5),
            lambda i, j: [lax.population_count(i), lax.clz(i), ~i, i ** abs(j)],
            lambda i, j: [(i > 2) + (j > 2), (i > 2) * (j > 2), (i > 2) < (j > 2), ~(i > j)],
        ),
        "int32:b,12",
        "int32:b,12",
    ),
    "products": (
        lambda x, y: [
            weight(5, 4) @ x[0, 0],
            jnp.einsum("od,btd->obt", weight(5, 4), x),
            jnp.einsum("btd,bsd->bts", x, y),
            jnp.einsum("btd,bsd->d", x, y),
            jnp.einsum("btd,bsd->ts", x, y),
            x @ weight(4),
            jnp.vdot(x, x),
            lax.dot_general(x[0], y[0], (((), ()), ((), ()))),
            jnp.matmul(
                (x * 9).astype("int8"), np.ones((4, 3), "int8"), preferred_element_type="i4"
            ),
            jnp.dot(
                x.astype("bfloat16"), weight(4, 3).astype("bfloat16"), preferred_element_type="f4"
            ),
            jnp.dot(x, weight(4, 3), precision="highest"),
            (x > 0) @ (weight(4, 3) > 0),
        ],
        "b,t,4",
        "b,s,4",
    ),
    "convolutions": (
        lambda x: [
            conv(x, (3, 2, 4, 5), (2, 1), "VALID"),
            conv(x, (3, 3, 4, 5), (1, 1), "SAME", rhs_dilation=(2, 1)),
            conv(x, (2, 2, 2, 6), (1, 3), [(-1, 2), (1, -1)], feature_group_count=2),
            conv(x.transpose(0, 3, 1, 2), (5, 4, 3, 3), (2, 2), "SAME", ("NCHW", "OIHW", "NCHW")),
            conv(x[:, 0], (3, 4, 2), (2,), [(2, 0)], ("NWC", "WIO", "NWC")),
            conv(x[..., None], (2, 2, 2, 1, 3), (1, 1, 2), "SAME", ("NHWDC", "HWDIO", "NHWDC")),
            lax.conv_transpose(x, weight(3, 3, 4, 2), (2, 2), "SAME"),
            lax.conv_transpose(x, weight(2, 4, 2, 4), (3, 2), "VALID", transpose_kernel=True),
        ],
        "b,h+4,w+4,4",
    ),
    "windows": (
        lambda x: [
            window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
            window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 2, 1, 1), "SAME"),
            window(x, np.inf, lax.min, (1, 1, 3, 2), (1, 1, 2, 1), "SAME"),
            window(x, -np.inf, lax.max, (2, 2, 2, 2), (1, 1, 1, 1), "SAME"),
            window(
                x, -np.inf, lax.max, (1, 2, 2, 1), (1,) * 4, "VALID", window_dilation=(1, 2, 3, 1)
            ),
            window(x, 0.0, lax.add, (1, 2, 2, 1), (1,) * 4, "VALID", base_dilation=(1, 2, 1, 1)),
            window(x, 1.0, lax.mul, (1, 2, 1, 1), (1,) * 4, "SAME"),
            window(x, 0.0, lax.add, (1, *x.shape[1:3], 1), (1,) * 4, "VALID"),
            window(x > 0, False, lax.max, (1, 2, 2, 1), (1,) * 4, "SAME"),
        ],
        "b,h+4,w+4,3",
    ),
    "reductions": (
        lambda x: [
            *(f(x, axis=1) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.var, jnp.mean)),
            jnp.any(x > 1, (0, 2)),
            jnp.all(x > -1, 2),
            jnp.max(x, 2, initial=0.5),
            *(f(with_edges(x), 2) for f in (jnp.argmax, jnp.argmin, jnp.nanargmax)),
            *(f(jnp.round(x).astype("int32"), 1) for f in (jnp.argmax, jnp.argmin)),
            jnp.argmax(x > 0),
            lax.reduce(x, -np.inf, jnp.logaddexp, (0, 2)),
            lax.reduce((x * 9).astype("int32"), 0, lax.bitwise_or, (1,)),
            lax.reduce((x, x), (0.0, 1.0), lambda a, b: (a[0] + b[0], a[1] * b[1]), (1,)),
        ],
        "b,t,3",
    ),
    "running": (
        lambda x: [
            f(x, 1, reverse=reverse)
            for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp)
            for reverse in (False, True)
        ],
        "b,t,3",
    ),
    "sorting": (
        lambda x, i: [
            jnp.sort(with_edges(x)),
            jnp.argsort(with_edges(x)),
            jnp.argsort(i, 0, descending=True),
            lax.sort((i // 4, jnp.round(x), x), num_keys=2),
            jnp.lexsort((i % 2, i > 3, i // 5)),
            lax.top_k(with_edges(x), 12),
            lax.top_k(i, 1),
            lax.top_k(x.T, x.shape[0]),
            jnp.median(x, 1),
            jnp.searchsorted(np.sort(weight(9)), with_edges(x)),
        ],
        "b,6",
        "int32:b,6",
    ),
    "gathers": (
        lambda x, i: [
            x[i[:, 0]],
            x[:, i],
            x[i[:, 0], :, i[:, 1]],
            x[:, i[:, 0], i[:, 1]],
            x[:, 1:3, i[0]],
            jnp.take(x, i, axis=2),
            jnp.take(x, i.astype("uint8"), axis=1, mode="clip"),
            jnp.take_along_axis(x, i[:, :, None], 1),
            jax.vmap(lambda a, at: lax.dynamic_slice(a, (at[0], at[1]), (2, 3)))(x, i),
            jax.vmap(lambda at: lax.dynamic_slice_in_dim(x, at, 2, 1))(i[0]),
            jax.nn.one_hot(i, 5),
            jnp.diagonal(x, 1, 1, 2),
        ],
        "b,5,4",
        "int32:b,3",
    ),
    "scatters": (
        lambda x, i: [
            x.at[:, i[0]].add(x[:, :3]),
            x.at[i[:, 0], i[:, 1]].max(0.5),
            x.at[i[:, 0], :, i[:, 1]].min(x[:, :, 0]),
            x.at[:, i[0, 0]].set(7.0),
            x.at[:, 1:3, ::2].multiply(3.0),
            x.at[:, i[0], 1:3].subtract(1.0),
            jax.vmap(lambda a, at: a.at[at].add(1.0))(x, i),
            jax.vmap(lambda a, at: lax.dynamic_update_slice(a, a[:2, :2], (at[0], at[1])))(x, i),
            jax.ops.segment_sum(x, i[:, 0], 4),
            jnp.bincount(i.ravel(), length=6),
        ],
        "b,5,4",
        "int32:b,3",
    ),
    "shapes": (
        lambda x, i: [
            x.reshape(-1, 2),
            x[:, 1:],
            x[:, ::2, ::-1],
            x[:, -1],
            x[:, : x.shape[1] // 2],
            jnp.pad(x, ((0, 0), (0, -x.shape[1] % 4), (1, 2))),
            jnp.pad(x, ((0, 0), (0, 0), (2, 1)), "reflect"),
            lax.pad(x, 0.5, [(0, 0, 0), (-1, 2, 1), (1, -2, 2)]),
            jnp.concatenate([x, x[:, :1]], 1),
            jnp.roll(x, 1, 1),
            jnp.tile(x, (2, 1, 2)),
            jnp.repeat(x, 2, 1),
            jnp.tril(jnp.ones((x.shape[1], x.shape[1]))),
            jnp.stack([x, -x], 2),
            lax.dynamic_slice_in_dim(x, i[0], 2, 1),
            lax.dynamic_update_slice_in_dim(x, x[:, :2] * 2, i[1], 1),
            x.shape[0] * x / x.shape[1],
        ],
        "b,t+2,4",
        "int32:2",
    ),
    "patches": (lambda x: x.reshape(x.shape[0], -1, 2, 3).sum(2), "b,2*t,3"),
    "resizing": (
        lambda x: [
            jax.image.resize(x, (x.shape[0], 7, 3, 2), method)
            for method in ("nearest", "bilinear", "cubic")
        ],
        "b,4,5,2",
    ),
    "branches": (
        lambda x, i: [
            lax.cond(x.sum() > 0, jnp.sin, lambda a: a @ weight(4, 4), x),
            *(lax.switch(i[n] - 2, [jnp.abs, jnp.exp, jnp.cos], x) for n in range(4)),
            lax.while_loop(lambda a: jnp.abs(a).max() < 50, lambda a: a * 2 + 1e-3, x),
            lax.fori_loop(0, i[0], lambda n, a: a + n, x),
            lax.map(lambda row: lax.scan(lambda c, v: (c + v, c), 0.0, row)[1], x),
            jax.checkpoint(jnp.tanh)(lax.optimization_barrier(x)),
        ],
        "b,4",
        "int32:4",
    ),
    "layer_stack": (
        lambda x: lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, weight(3, 4, 4))[0],
        "b,4",
    ),
    "gradient": (jax.grad(lambda x: (lstm(x)[1] ** 2).sum()), "b,3,4"),
    "seeded_noise": (
        lambda x, i: x + jax.random.normal(jax.random.key(i[0]), (4,)),
        "b,4",
        "int32:1",
    ),
    "spectra": (
        lambda x: [
            jnp.abs(jnp.fft.rfft(x)),
            jnp.fft.irfft(jnp.fft.rfft(x)[..., :3] * jnp.exp(1j * weight(3)), 7),
            jnp.fft.fft2(x).real,
            jnp.angle(jnp.fft.ifft(x + 2j).conj() / (x + 1j)),
            jnp.fft.irfft2(jnp.fft.rfft2(x).swapaxes(0, 1)[::-1].swapaxes(0, 1)),
            (jnp.fft.fft(x) @ (weight(8, 2) * 1j + 1)).sum(1).imag,
        ],
        "b,3,8",
    ),
}


def _parse(text):
    dtype, _, shape = text.rpartition(":")
    return dtype or "float32", shape


def inputs_of(name, sizes):
    """Inputs for a case, with the symbolic sizes given by letter."""
    random, arrays = np.random.default_rng(sum(sizes.values())), []
    for dtype, text in map(_parse, CASES[name][1:]):
        shape = [eval(size, dict(sizes)) for size in text.split(",")]
        values = random.normal(size=shape) if dtype == "float32" else random.integers(-2, 10, shape)
        arrays.append(values.astype(dtype))
    return arrays


def exported(name, sizes=None, **options):
    """The case's export: for these sizes alone, or else with symbolic ones."""
    function, *inputs = CASES[name]
    if sizes:
        return jax.export.export(jax.jit(function), **options)(*inputs_of(name, sizes))
    scope = jax.export.SymbolicScope()
    specs = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), dtype)
        for dtype, shape in map(_parse, inputs)
    ]
    return jax.export.export(jax.jit(function), **options)(*specs)
