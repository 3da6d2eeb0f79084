"""tf.nn and tf.quantization against TensorFlow."""

import numpy as np
from tf_compare import applied, compare, floats, integers, tf

raw = tf.raw_ops
EXPLICIT = [[0, 0], [2, 0], [1, 3], [0, 0]]


def images(*shapes):
    return [{"x": floats(*shape)} for shape in shapes]


def test_convolutions_of_any_height_and_width():
    def function(x):
        full, thin = floats(3, 4, 4, 5), floats(2, 3, 4, 2)
        return {
            "same": tf.nn.conv2d(x, full, [2, 3], "SAME"),
            "valid": tf.nn.conv2d(x, full, [1, 2], "VALID"),
            "explicit": tf.nn.conv2d(x, full, 2, EXPLICIT),
            "wide_stride": tf.nn.conv2d(x, floats(1, 3, 4, 2), 4, "SAME"),
            "dilated": tf.nn.conv2d(x, full, 1, "SAME", dilations=[2, 3]),
            "atrous": tf.nn.atrous_conv2d(x, thin, 2, "SAME"),
            "grouped": tf.nn.conv2d(x, floats(3, 3, 2, 6), 1, "SAME"),
            "depthwise": tf.nn.depthwise_conv2d(x, thin, [1, 2, 2, 1], "SAME"),
            "separable": tf.nn.separable_conv2d(
                x, thin, floats(1, 1, 8, 3), [1] * 4, "VALID", dilations=[2, 2]
            ),
            "conv1d": tf.nn.conv1d(x[:, 0], full[0], 2, "SAME"),
            "conv3d": tf.nn.conv3d(x[..., None], floats(2, 3, 2, 1, 3), [1, 2, 1, 2, 1], "SAME"),
            "any_rank": raw.Conv(input=x, filter=full, strides=[1, 2, 1, 1], padding="SAME"),
            "dilation": tf.nn.dilation2d(x, thin[..., 0], [1, 2, 1, 1], "SAME", "NHWC", [1] * 4),
            "erosion": tf.nn.erosion2d(x, thin[..., 0], [1] * 4, "VALID", "NHWC", [1, 2, 2, 1]),
        }

    assert not compare(function, *images((2, 7, 8, 4), (1, 10, 9, 4))).host_work


def test_transposed_convolutions():
    def function(x):
        batch, height, width = tf.unstack(tf.shape(x)[:3])
        kernel = floats(3, 4, 5, 2)

        def transposed(rows, columns, *settings, **more):
            return tf.nn.conv2d_transpose(x, kernel, [batch, rows, columns, 5], *settings, **more)

        return {
            "same": transposed(height * 2, width * 3, [2, 3], "SAME"),
            "same_short": transposed(height * 2 - 1, width * 3 - 2, [2, 3], "SAME"),
            "valid": transposed(height * 2 + 2, width + 3, [2, 1], "VALID"),
            "wide_stride": transposed(height * 5, width * 5, 5, "SAME"),
            "explicit": transposed(height * 2 - 1, width * 2 - 2, 2, EXPLICIT),
            "conv1d": tf.nn.conv1d_transpose(x[:, 0], kernel[0], [batch, width * 2, 5], 2),
            "conv3d": tf.nn.conv3d_transpose(
                x[..., None], floats(2, 3, 3, 2, 1), [batch, height * 2, width, 4, 2], [2, 1, 2]
            ),
        }

    assert not compare(function, *images((2, 3, 4, 2), (1, 5, 3, 2))).host_work


def test_a_dilated_transposed_convolution():
    """TensorFlow has no CPU kernel for it, so the oracle has the gaps written out as zeros."""
    kernel, spread = floats(3, 2, 5, 2), np.zeros((5, 4, 5, 2), "float32")
    spread[::2, ::3] = kernel

    def layer(weights, dilations):
        settings = [2, 7, 7, 5], 1, "VALID", "NHWC", dilations
        return lambda x: {"y": tf.nn.conv2d_transpose(x, weights, *settings)}

    compare(layer(kernel, [2, 3]), *images((2, 3, 4, 2)), oracle=layer(spread, 1))


def test_pooling_and_patches():
    def function(x):
        pools, volume = "max_pool avg_pool", x[..., None]
        return {
            **applied(tf.nn, pools, x, [3, 2], [2, 1], "SAME", suffix="_same"),
            **applied(tf.nn, pools, x, [3, 2], [2, 3], "VALID", suffix="_valid"),
            **applied(tf.nn, pools, x[:, 0], 4, 3, "SAME", suffix="_1d"),
            **applied(tf.nn, pools, volume, [2, 3, 2], 2, "SAME", suffix="_3d"),
            "explicit": tf.nn.max_pool2d(x, 4, 2, EXPLICIT),
            "integers": tf.nn.max_pool2d(tf.cast(x * 9 - 20, tf.int32), 3, 2, "SAME"),
            "channels": tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
            "dilated": tf.nn.pool(x, [2, 2], "MAX", dilations=[2, 2]),
            "v2": raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1] * 4, padding="VALID"),
            "argmax": tf.nn.max_pool_with_argmax(tf.round(x), 3, 2, "SAME"),
            "argmax_in_batch": tf.nn.max_pool_with_argmax(
                x, 2, 2, "VALID", include_batch_in_index=True
            ),
            "patches": tf.image.extract_patches(
                x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 2, 1, 1], "SAME"
            ),
            "tiles": tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 3, 1], [1] * 4, "VALID"),
            "cubes": tf.extract_volume_patches(volume, [1, 2, 2, 2, 1], [1, 2, 2, 2, 1], "VALID"),
            "lrn": tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.75),
        }

    assert not compare(function, *images((2, 7, 8, 4), (1, 10, 9, 4))).host_work


def test_channels_first_matches_channels_last():
    """TensorFlow has few channels-first kernels for the CPU, so its other layout is the oracle."""

    def layers(x, layout):
        def spatial(rows, columns, fill=1):
            return [fill, fill, rows, columns] if layout == "NCHW" else [fill, rows, columns, fill]

        volume = tf.expand_dims(x, 2 if layout == "NCHW" else 1)
        deep = layout.replace("H", "DH")
        shape = [2, 3, 12, 7] if layout == "NCHW" else [2, 12, 7, 3]
        moments = [floats(4, seed=seed) ** 2 for seed in range(4)]
        return {
            "conv": tf.nn.conv2d(
                x, floats(3, 2, 4, 5), [2, 1], spatial([1, 0], [2, 1], [0, 0]), layout
            ),
            "dilated": tf.nn.conv2d(x, floats(3, 2, 4, 5), 1, "SAME", layout, [1, 2]),
            "depthwise": tf.nn.depthwise_conv2d(
                x, floats(3, 2, 4, 2), spatial(2, 2), "SAME", layout
            ),
            "transposed": tf.nn.conv2d_transpose(
                x, floats(3, 3, 3, 4), shape, [2, 1], "SAME", layout
            ),
            "conv3d": tf.nn.conv3d(volume, floats(1, 2, 3, 4, 2), [1] * 5, "SAME", deep),
            **applied(tf.nn, "max_pool2d avg_pool2d", x, [3, 2], [1, 2], "SAME", layout),
            **applied(tf.nn, "max_pool3d avg_pool3d", volume, [1, 2, 3], 1, "VALID", deep),
            "bias": tf.nn.bias_add(x, floats(4), layout),
            "norm": tf.compat.v1.nn.fused_batch_norm(x, *moments, 0.01, layout, False)[0],
        }

    def oracle(x):
        outputs = layers(tf.transpose(x, [0, 2, 3, 1]), "NHWC")
        return {name: tf.experimental.numpy.moveaxis(y, -1, 1) for name, y in outputs.items()}

    compare(lambda x: layers(x, "NCHW"), *images((2, 4, 6, 7)), oracle=oracle)


def test_normalisation_and_losses():
    def function(x, labels):
        logits, moments = x[:, 0, 0], [floats(4, seed=seed) ** 2 for seed in range(4)]
        fused = tf.compat.v1.nn.fused_batch_norm
        soft = tf.nn.softmax(x[:, 1, 0])
        return {
            "inference": fused(x, *moments, is_training=False),
            "training": fused(x, *moments[:2]),
            "averaged": fused(x, *moments, exponential_avg_factor=0.3),
            "moments": tf.nn.moments(x, [1, 2]),
            "weighted_moments": tf.nn.weighted_moments(x, [1], tf.abs(x)),
            "batch_normalization": tf.nn.batch_normalization(x, *moments, 1e-3),
            "dense_loss": raw.SoftmaxCrossEntropyWithLogits(features=logits, labels=soft),
            "sparse_loss": raw.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels),
            "sigmoid_loss": tf.nn.sigmoid_cross_entropy_with_logits(soft, logits),
            "poisson_loss": tf.nn.log_poisson_loss(soft, logits, True),
            "masked_softmax": tf.nn.softmax(tf.where(logits > 0.5, logits, -np.inf)),
            "crelu": tf.nn.crelu(x),
            "lookup": tf.nn.embedding_lookup(floats(4, 3), labels, max_norm=1.0),
            "sharded": tf.nn.embedding_lookup([floats(2, 3), floats(2, 3, seed=1)], labels),
        }

    calls = [{"x": floats(n, 3, 2, 4), "labels": integers(0, 4, n)} for n in (3, 6)]
    compare(function, *calls).rejects(calls[0] | {"labels": np.full(3, 4, "int32")}, "out of range")


def test_fake_quantisation():
    def function(x, low, high):
        quantise = tf.quantization
        both_ways = quantise.quantize_and_dequantize_v2
        return {
            "args": quantise.fake_quant_with_min_max_args(x, -1.3, 2.0, 4, True),
            "vars": quantise.fake_quant_with_min_max_vars(x, low[0], high[0]),
            "unset": quantise.fake_quant_with_min_max_vars(x, low[0] * 0, high[0] * 0),
            "channels": quantise.fake_quant_with_min_max_vars_per_channel(x, low, high, 3),
            "measured": both_ways(x, 0.0, 0.0, num_bits=4),
            "given": both_ways(x, -1.0, 0.5, False, 5, True, "HALF_UP"),
            "by_axis": raw.QuantizeAndDequantizeV2(
                input=x, input_min=low, input_max=high, narrow_range=True, axis=1
            ),
        }

    low, high = np.array([[-1, 0.2, -3], [1, 1.5, -0.5]], "float32")
    compare(function, {"x": floats(20, 3) * 2, "low": low, "high": high})


def test_fused_recurrent_cells_and_ctc():
    def function(x, state, lengths):
        peepholes = {name: floats(3, seed=i) for i, name in enumerate(("wci", "wcf", "wco"))}
        lstm = {
            "cs_prev": state,
            "h_prev": -state,
            "w": floats(7, 12),
            "b": floats(12),
            **peepholes,
        }
        steps = tf.cast(tf.shape(x)[0], tf.int64)
        gru = {"w_ru": floats(7, 6), "w_c": floats(7, 3), "b_ru": floats(6), "b_c": floats(3)}
        return {
            "cell": raw.LSTMBlockCell(x=x[0], use_peephole=True, cell_clip=0.5, **lstm),
            "block": raw.BlockLSTM(seq_len_max=steps, x=x, **lstm),
            "block_v2": raw.BlockLSTMV2(seq_len_max=steps, x=x, use_peephole=True, **lstm),
            "cut_short": raw.BlockLSTM(seq_len_max=steps - 1, x=x, **lstm).h,
            "gru": raw.GRUBlockCell(x=x[0], h_prev=state, **gru),
            "ctc": tf.nn.ctc_greedy_decoder(x, lengths),
            "ctc_repeats": tf.nn.ctc_greedy_decoder(x, lengths, False, blank_index=0),
        }

    def call(steps, batch):
        lengths = integers(2, steps + 1, batch)
        return {"x": floats(steps, batch, 4), "state": floats(batch, 3), "lengths": lengths}

    compare(function, call(9, 2), call(4, 3))
