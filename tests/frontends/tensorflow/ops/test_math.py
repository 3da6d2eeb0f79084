"""tf.math and tf.bitwise against TensorFlow."""

import numpy as np
from tf_compare import applied, compare, floats, integers, tf

raw = tf.raw_ops
EDGES = np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -7, 30, -89, 1e-6, np.inf, -np.inf, np.nan])

UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor is_finite is_inf "
    "is_nan log log1p log_sigmoid negative reciprocal reciprocal_no_nan rint round rsqrt sigmoid "
    "sign sin sinh softplus softsign sqrt square tan tanh"
)
BINARY = (
    "add subtract multiply divide atan2 pow maximum minimum squared_difference floordiv floormod "
    "divide_no_nan multiply_no_nan xdivy xlogy xlog1py equal not_equal less less_equal greater "
    "greater_equal nextafter"
)
INTEGER_BINARY = "add subtract multiply maximum minimum squared_difference floordiv floormod less"


def test_elementwise_floats_with_zeros_infinities_and_nan():
    def function(x, wide):
        column = x[:, None]
        return {
            **applied(tf.math, UNARY, x),
            **applied(tf.math, UNARY, wide, suffix="_float64"),
            **applied(tf.math, BINARY, column, x),
            **applied(tf.nn, "relu relu6 elu selu leaky_relu gelu silu", x),
            **applied(tf, "truncatemod truncatediv", column, x),
            "approximate_gelu": tf.nn.gelu(x, approximate=True),
            "cube": x**3,
            "clip": raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0),
            "add_n": tf.add_n([x, x * 2, -x]),
            "near": raw.ApproximateEqual(x=x, y=x * 1.01, tolerance=0.02),
            "polyval": tf.math.polyval([2.0, -1.0, 3.0], x),
        }

    x = np.concatenate([EDGES, floats(9) * 3])
    # TensorFlow's float64 erf gives NaN for an infinity, unlike its float32 one.
    model = compare(function, {"x": x.astype("float32"), "wide": np.clip(x, -700, 700)})
    assert not model.host_work


def test_integers_and_bits():
    def function(x, y, small, big, power):
        return {
            **applied(tf.math, INTEGER_BINARY, x, y),
            **applied(tf.math, INTEGER_BINARY, big, tf.cast(y, tf.int64), suffix="_int64"),
            **applied(tf.math, "add multiply floordiv floormod", small, 7, suffix="_uint8"),
            **applied(tf.math, "abs negative sign square round", x),
            **applied(tf, "truncatediv truncatemod", x, y),
            **applied(tf.bitwise, "bitwise_and bitwise_or bitwise_xor", x, y),
            **applied(tf.bitwise, "left_shift right_shift", x, y * 7),
            **applied(tf.math, "logical_and logical_or logical_xor", x > 0, y > 0),
            **applied(tf.math, "reduce_mean reduce_sum reduce_max argmax", small, 0),
            "mean_of_negatives": tf.reduce_mean(x, 1),
            "divide": x / y,
            "unlike_shapes": [x == y[:2], x != y[:2]],
            "invert": tf.bitwise.invert(small),
            "logical_not": ~(x > 0),
            "bits": raw.PopulationCount(x=big),
            "pow": x**power,
            "constant_pow": x**7,
            "relu": tf.nn.relu(x),
            "of_sizes": tf.zeros([-(-tf.shape(x)[0] // 2), (tf.shape(x)[0] - 9) % 4]),
        }

    def call(rows):
        return {
            "x": integers(-50, 50, rows, 6),
            "y": np.array([1, -1, 3, -3, 7, -8], "int32"),
            "small": integers(0, 256, rows, 6, dtype="uint8"),
            "big": integers(-(2**62), 2**62, rows, 6, dtype="int64"),
            "power": np.array([0, 1, 2, 5, 9, 31], "int32"),
        }

    model = compare(function, call(3), call(6))
    assert not model.host_work
    model.rejects(call(3) | {"y": np.zeros(6, "int32")}, "divided by zero")
    model.rejects(call(3) | {"power": np.full(6, -1, "int32")}, "negative power")


def test_16_bit_floats():
    def function(x):
        outputs = {}
        for dtype in (tf.float16, tf.bfloat16):
            h, suffix = tf.cast(x, dtype), f"_{dtype.name}"
            outputs |= applied(tf.math, "rsqrt tanh softplus erf sigmoid", h, suffix=suffix)
            outputs |= applied(tf.nn, "softmax relu elu", h, suffix=suffix)
            outputs |= applied(tf.math, "reduce_mean reduce_max", h, 1, suffix=suffix)
            outputs["matmul" + suffix] = tf.matmul(h, h, transpose_b=True)
        return outputs

    compare(function, {"x": floats(3, 5)})


def test_special_functions():
    bessel = " ".join(f"bessel_{kind}{order}" for kind in "ijky" for order in "01")
    special = f"dawsn expint fresnel_cos fresnel_sin spence {bessel} bessel_i0e bessel_k1e"

    def function(x):
        positive = tf.abs(x) + 0.25
        unit = tf.sigmoid(x)
        return {
            **applied(tf.math, "lgamma digamma erfinv ndtri erfcinv", x),
            **applied(tf.math.special, special, x),
            **applied(tf.math, "igamma igammac", x[:, None], x),
            "zeta": tf.math.zeta(positive + 1, positive[:, None]),
            "polygamma": tf.math.polygamma(tf.constant([[0.0], [1.0], [3.0], [0.5]]), positive),
            "betainc": tf.math.betainc(positive, positive[::-1], unit),
            "lbeta": tf.math.lbeta(positive),
        }

    compare(function, {"x": np.array([0, 0.3, -0.4, 1, -1, 2.5, -3.5, 9], "float32")})


def test_reductions_and_running_totals():
    names = "reduce_sum reduce_prod reduce_max reduce_min reduce_mean reduce_euclidean_norm"

    def function(x):
        outputs = {
            **applied(tf.math, names, x, suffix="_all"),
            **applied(tf.math, names, x, [0, -1], keepdims=True, suffix="_kept"),
            **applied(tf.math, "reduce_logsumexp reduce_std reduce_variance count_nonzero", x, 1),
            **applied(tf.math, "reduce_any reduce_all", x > 0, 0),
            **applied(tf.math, "argmax argmin", x, 1, output_type=tf.int32),
            **applied(tf.math, "softmax log_softmax l2_normalize", x, 1),
            "no_axes": tf.reduce_mean(x, []),
            "argmax_of_bools": tf.argmax(x > 0, -1),
            "l2_loss": tf.nn.l2_loss(x),
            "zero_fraction": tf.math.zero_fraction(tf.nn.relu(x)),
            "norm": tf.norm(x, 1, axis=-1),
        }
        for flags in ((False, False), (True, False), (False, True), (True, True)):
            outputs |= applied(
                tf.math, "cumsum cumprod", x, 0, *flags, suffix="_{}_{}".format(*flags)
            )
        clean = tf.where(tf.math.is_finite(x), x, -np.inf)
        outputs["logsumexp"] = tf.math.cumulative_logsumexp(clean, 1, exclusive=True, reverse=True)
        return outputs

    odd = floats(3, 4, 5)
    odd[0, 1, :2], odd[1, 0, 0], odd[2, :, 3], odd[2, 2:, 4] = np.nan, np.nan, -np.inf, 9
    model = compare(function, {"x": odd}, {"x": floats(0, 4, 5)})
    assert not model.host_work


def test_top_k_and_search():
    def function(x, ordered, targets):
        rows = tf.broadcast_to(ordered, [tf.shape(x)[0], tf.size(ordered)])
        top, best = tf.math.top_k(x, 3), tf.math.top_k(x, index_type=tf.int64)
        return {
            **{"top": top[0], "top_at": top[1], "best": best[0], "best_at": best[1]},
            "sort": tf.sort(x, 0),
            "argsort": tf.argsort(x, direction="DESCENDING", stable=True),
            "approximate": tf.math.approx_max_k(x, 2)[0],
            "nth": raw.NthElement(input=x, n=2, reverse=True),
            "in_top_k": tf.math.in_top_k(targets, x, 2),
            "left": tf.searchsorted(rows, x),
            "right": tf.searchsorted(rows, x, "right", tf.int64),
            "short": tf.searchsorted(tf.constant([-1.0, 0, 0, 2]), tf.reshape(x, [-1])),
            "buckets": raw.Bucketize(input=x, boundaries=[-1.0, 0.0, 1.5]),
            "many_buckets": raw.Bucketize(input=targets, boundaries=list(np.arange(-9, 9, 0.25))),
            "histogram": tf.histogram_fixed_width(x, [-2.0, 2.0], 8),
            "unravel": tf.unravel_index(targets + 1, [2, 2, 3]),
        }

    def call(rows, columns):
        return {
            "x": np.round(floats(rows, columns) * 4) / 2,
            "ordered": np.sort(np.round(floats(rows * 9) * 2)),
            "targets": integers(-1, columns + 1, rows),
        }

    model = compare(function, call(4, 6), call(7, 9))
    assert not model.host_work
    model.rejects(call(4, 2), "top k|out of range")


def test_segments_and_counts():
    kinds = ("sum", "mean", "prod", "max", "min")

    def function(x, ids, loose, picks):
        weights, grid = x[:, 0], tf.stack([ids, picks])
        sparse = " ".join(f"segment_{kind}" for kind in ("sum", "mean", "sqrt_n"))
        unsorted = " ".join(f"unsorted_segment_{kind}" for kind in (*kinds, "sqrt_n"))
        return {
            **applied(tf.math, " ".join(f"segment_{kind}" for kind in kinds), x, ids),
            **applied(tf.math, unsorted, x, loose, 5),
            **applied(tf.sparse, sparse, x, picks, ids, suffix="_sparse"),
            **applied(tf.sparse, sparse, x, picks, ids, 7, suffix="_counted"),
            "integer_max": tf.math.unsorted_segment_max(picks, loose, 5),
            "bincount": tf.math.bincount(picks),
            "weighted": tf.math.bincount(picks, weights, minlength=2, maxlength=3),
            "by_row": tf.math.bincount(grid, maxlength=3, axis=-1),
            "present": tf.math.bincount(grid, minlength=9, axis=-1, binary_output=True),
            "confusion": tf.math.confusion_matrix(ids, picks, 6),
        }

    def call(*ids):
        return {
            "x": floats(len(ids), 3),
            "ids": np.array(ids, "int32"),
            "loose": integers(-1, 4, len(ids)),
            "picks": integers(0, len(ids), len(ids)),
        }

    good = call(0, 0, 2, 2, 2, 5)
    model = compare(function, good, call(1, 1, 3))
    model.rejects(call(0, 2, 1), "sorted")
    model.rejects(good | {"loose": good["loose"] + 5}, "segment id")
    model.rejects(good | {"picks": good["picks"] - 6}, "negative|out of range")


def test_selections_whose_size_depends_on_the_data():
    def function(x, ids):
        parts = tf.dynamic_partition(x, ids % 3, 3)
        places = tf.dynamic_partition(tf.range(tf.size(ids)), ids % 3, 3)
        return {
            "where": tf.where(x > 0),
            "masked": tf.boolean_mask(x, ids > 1) * 2,
            "unique": tf.unique_with_counts(ids, tf.int64),
            "unique_floats": tf.unique(tf.sqrt(tf.round(x[:, 0]))),
            "unique_rows": raw.UniqueV2(x=tf.cast(x > 0, tf.int32), axis=[0]),
            "difference": raw.ListDiff(x=ids, y=[1, 3]),
            "parts": parts,
            "stitched": tf.dynamic_stitch(places, [part + 1 for part in parts]),
            "stitched_sizes": tf.zeros(tf.dynamic_stitch([[1], [0]], [tf.shape(ids), [2]])),
            "increasing": tf.math.is_non_decreasing(ids),
            "repeated": tf.repeat(x, ids, axis=0),
        }

    compare(function, *({"x": floats(n, 2), "ids": integers(0, 5, n)} for n in (9, 0)))


def test_complex_numbers_and_fourier_transforms():
    def function(x, y):
        z, w = tf.complex(x, y), tf.complex(y[::-1], x[0])
        results = {
            **applied(tf.math, "abs angle conj exp log sqrt rsqrt square sign reciprocal", z),
            **applied(tf.math, "add subtract multiply divide pow squared_difference equal", z, w),
            **applied(tf.math, "reduce_sum reduce_mean reduce_euclidean_norm cumsum", z, 1),
            **applied(tf.signal, "fft ifft fft2d ifft2d fft3d ifft3d irfft irfft2d irfft3d", z),
            **applied(tf.signal, "rfft rfft2d rfft3d dct idct fftshift", x),
            "matmul": tf.matmul(z, w, adjoint_b=True),
            "einsum": tf.einsum("abc,abd->acd", z, w),
            "padded": tf.signal.rfft(x, [9]),
            "cropped": tf.signal.irfft(z, [7]),
            "stft": tf.signal.stft(tf.reshape(x, [-1]), 8, 3, pad_end=True),
            "istft": tf.signal.inverse_stft(z, 10, 5, 10),
            "mfcc": tf.signal.mfccs_from_log_mel_spectrograms(x),
        }
        parts = {n: (tf.math.real(v), tf.math.imag(v)) for n, v in results.items() if n != "equal"}
        return {**parts, "equal": results["equal"]}

    compare(function, *({"x": floats(n, 4, 6), "y": floats(n, 4, 6, seed=1)} for n in (2, 3)))
