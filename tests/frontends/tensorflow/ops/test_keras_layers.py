"""The inference graph of the standard Keras layers, as Keras 3 and tf-keras export it."""

import numpy as np
import pytest
from tf_compare import Converted, floats, integers, specs_of, strings, tf

ACTIVATIONS = (
    "elu exponential gelu hard_sigmoid linear mish relu selu sigmoid softmax softplus softsign "
    "swish tanh"
)
NEWER_ACTIVATIONS = (
    "celu glu hard_shrink hard_silu hard_tanh leaky_relu log_sigmoid log_softmax relu6 "
    "soft_shrink sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"
)


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    module = __import__(request.param)
    module.utils.set_random_seed(0)
    return module


def is_keras_3(keras):
    return keras.__name__ == "keras"


@pytest.fixture
def compare_layers(keras, tmp_path):
    """Builds one functional model with every result as an output, and exports it as users do."""

    def compare(build, *calls):
        inputs = {
            name: keras.Input(spec.shape[1:], spec.shape[0], name=name, dtype=spec.dtype.name)
            for name, spec in specs_of(calls).items()
        }
        results = {name: tf.nest.flatten(y) for name, y in build(keras.layers, **inputs).items()}
        outputs = {f"{name}_{i}": y for name, ys in results.items() for i, y in enumerate(ys)}
        model = keras.Model(inputs, outputs)
        # Fresh biases, scales and statistics are zeros and ones, which would hide mistakes.
        for seed, weight in enumerate(model.weights):
            if "float" in str(getattr(weight, "dtype", "")) and None not in tuple(weight.shape):
                values = floats(*weight.shape, seed=seed) / 2
                weight.assign(values**2 + 0.1 if "variance" in weight.name else values)
        archive = keras.export.ExportArchive()
        archive.track(model)
        serve = archive.add_endpoint("serve", lambda x: model(x, training=False), [specs_of(calls)])
        archive.write_out(str(tmp_path))
        converted = Converted(tmp_path)
        converted.oracle = lambda **tensors: (serve or archive.serve)(tensors)
        # XLA compiles anew for each shape, and the op tests show that it takes any.
        return converted.agrees(calls[0]).agrees(*calls[1:], without="xla")

    return compare


def named(layers, names, x, *arguments, suffix="", **options):
    return {n + suffix: getattr(layers, n)(*arguments, **options)(x) for n in names.split()}


def test_dense_activation_merging_and_shape_layers(keras, compare_layers):
    activations = ACTIVATIONS + (f" {NEWER_ACTIVATIONS}" if is_keras_3(keras) else "")

    def build(layers, x, y):
        row = layers.GlobalAveragePooling1D()(x)
        return {
            **{name: layers.Activation(name)(x) for name in activations.split()},
            **named(layers, "ELU LeakyReLU Softmax Identity ActivityRegularization", x),
            **named(layers, "Dropout SpatialDropout1D GaussianDropout GaussianNoise", x, 0.5),
            **named(layers, "Add Subtract Multiply Average Maximum Minimum Concatenate", [x, y]),
            **named(layers, "Cropping1D ZeroPadding1D", x, (1, 2)),
            "alpha_dropout": layers.AlphaDropout(0.5)(x),
            "dense": layers.Dense(5, "relu")(x),
            "no_bias": layers.Dense(3, use_bias=False)(row),
            "einsum": layers.EinsumDense("abc,cde->abde", (None, 2, 3), "gelu", "de")(x),
            "capped_relu": layers.ReLU(1.0, 0.1, 0.3)(x),
            "prelu": layers.PReLU(shared_axes=[1])(x),
            "softmax_over_time": layers.Softmax(1)(x),
            "broadcast_add": layers.Add()([x, row]),
            "dot": layers.Dot(2, normalize=True)([x, y]),
            "dot_rows": layers.Dot(1)([row, row]),
            "concatenate_time": layers.Concatenate(1)([x, y]),
            "permute": layers.Permute((2, 1))(x),
            "reshape": layers.Reshape((-1, 2))(x),
            "flatten": layers.Flatten()(layers.RepeatVector(3)(row)),
            "up": layers.UpSampling1D(3)(x),
            "lambda": layers.Lambda(lambda v: v[:, -1] ** 2)(x),
            "rescale": layers.Rescaling(0.5, -1.0)(x),
            "distributed": layers.TimeDistributed(layers.Dense(2))(x),
        }

    calls = [{"x": floats(*shape), "y": floats(*shape, seed=1)} for shape in ((2, 5, 4), (3, 7, 4))]
    assert not compare_layers(build, *calls).host_work


def test_normalisation_and_attention(keras, compare_layers):
    def build(layers, x, ids, grid):
        masked = layers.Embedding(9, 4, mask_zero=True)(ids)
        heads = layers.MultiHeadAttention
        outputs = {
            **named(layers, "BatchNormalization LayerNormalization UnitNormalization", x),
            **named(layers, "BatchNormalization LayerNormalization", grid, 1, suffix="_axis"),
            **named(layers, "Attention AdditiveAttention", [x, masked], use_scale=True),
            "batch_norm_4d": layers.BatchNormalization(center=False, scale=False)(grid),
            "layer_norm_axes": layers.LayerNormalization([2, 3], epsilon=1e-6)(grid),
            "group_norm": layers.GroupNormalization(2)(grid),
            "instance_norm": layers.GroupNormalization(-1)(x),
            "statistics": layers.Normalization(mean=floats(4), variance=floats(4) ** 2)(x),
            "inverted": layers.Normalization(None, 1.0, 4.0, invert=True)(x),
            "masked_mean": layers.GlobalAveragePooling1D()(masked),
            "concat_scores": layers.Attention(score_mode="concat")([x, x], use_causal_mask=True),
            "causal": heads(2, 3)(x, x, use_causal_mask=True),
            "cross": heads(2, 3, 5, output_shape=6)(x, masked, return_attention_scores=True),
            "two_axes": heads(2, 2, attention_axes=(1, 2), use_bias=False)(grid, grid),
        }
        if is_keras_3(keras):
            outputs["rms"] = layers.RMSNormalization()(x)
            outputs["grouped_query"] = layers.GroupQueryAttention(3, 4, 2)(x, masked)
        return outputs

    def call(batch, length, other):
        ids = integers(1, 9, batch, other)
        ids[0, 2:] = 0
        return {"x": floats(batch, length, 4), "ids": ids, "grid": floats(batch, 3, 2, 4)}

    assert not compare_layers(build, call(2, 5, 4), call(3, 2, 6)).host_work


@pytest.mark.parametrize(
    ("keras", "rank"),
    [("keras", 1), ("keras", 2), ("keras", 3), ("tf_keras", 2)],
    indirect=["keras"],
)
def test_convolution_and_pooling(keras, compare_layers, rank):
    def build(layers, x):
        def of(names, *arguments, suffix="", **options):
            names = " ".join(name.replace("#", f"{rank}D") for name in names.split())
            return named(layers, names, x, *arguments, suffix=suffix, **options)

        strided = {"strides": 2, "padding": "same", "suffix": "_strided"}
        outputs = {
            **of("Conv# Conv#Transpose", 3, 2, activation="relu"),
            **of("Conv# Conv#Transpose", 3, 3, **strided),
            **of("Conv#", 3, 2, dilation_rate=2, padding="same", suffix="_dilated"),
            **of("Conv#", 6, 2, groups=2, suffix="_grouped"),
            **of("MaxPooling# AveragePooling# UpSampling# ZeroPadding# Cropping#", 2),
            **of("MaxPooling# AveragePooling#", 3, **strided),
            **of("GlobalMaxPooling# GlobalAveragePooling#", keepdims=True),
        }
        if rank < 3:
            outputs |= of("SeparableConv#", 3, 2, depth_multiplier=2, **strided)
            outputs |= of("DepthwiseConv#", 3, depth_multiplier=2, **strided)
            outputs |= of("DepthwiseConv#", 2, dilation_rate=2)
        if rank == 1:
            outputs |= of("Conv#", 3, 3, padding="causal", dilation_rate=4, suffix="_causal")
        return outputs

    calls = [{"x": floats(2, *[5, 6, 7][:rank], 4)}, {"x": floats(1, *[8, 5, 6][:rank], 4)}]
    assert not compare_layers(build, *calls).host_work


def test_resizing_and_augmentation(keras, compare_layers):
    methods = "bilinear nearest bicubic lanczos3 lanczos5" + " area gaussian" * (
        not is_keras_3(keras)
    )

    def build(layers, x):
        return {
            **{name: layers.Resizing(4, 9, name)(x) for name in methods.split()},
            **named(layers, "RandomRotation RandomZoom RandomContrast RandomBrightness", x, 0.2),
            "to_aspect": layers.Resizing(4, 4, crop_to_aspect_ratio=True)(x),
            "up_bilinear": layers.UpSampling2D((2, 3), interpolation="bilinear")(x),
            "centre": layers.CenterCrop(4, 3)(x),
            "centre_larger": layers.CenterCrop(12, 12)(x),
            "random_crop": layers.RandomCrop(4, 4)(x),
            "flip": layers.RandomFlip()(x),
            "translation": layers.RandomTranslation(0.1, 0.1)(x),
        }

    compare_layers(build, {"x": floats(2, 6, 7, 3)}, {"x": floats(1, 6, 7, 3)})


@pytest.mark.parametrize("keras", ["keras"], indirect=True)
def test_audio_adaptive_and_quantised_layers(compare_layers):
    def build(layers, x, grid):
        quantised = layers.Dense(4)
        quantised.build(grid.shape)
        quantised.quantize("int8")
        return {
            **named(layers, "AdaptiveAveragePooling2D AdaptiveMaxPooling2D", grid, (3, 2)),
            "mel": layers.MelSpectrogram(32, 16, num_mel_bins=4)(x),
            "stft": layers.STFTSpectrogram("magnitude", 16, 8, 16)(layers.Reshape((-1, 1))(x)),
            "spectral": layers.SpectralNormalization(layers.Dense(2))(grid),
            "int8": quantised(grid),
        }

    assert not compare_layers(build, {"x": floats(2, 80), "grid": floats(2, 7, 5, 3)}).host_work


def test_recurrent_layers(compare_layers):
    def build(layers, x, ids, frames):
        masked, every = layers.Embedding(9, 3, mask_zero=True)(ids), {"return_sequences": True}
        encoded = layers.LSTM(4, return_state=True, go_backwards=True)(x)
        cells = [layers.GRUCell(3), layers.SimpleRNNCell(2), layers.LSTMCell(2)]
        return {
            "lstm": encoded,
            "decoder": layers.LSTM(4, "relu", "hard_sigmoid", **every)(masked, encoded[1:]),
            "gru": layers.GRU(3, reset_after=False)(layers.Masking()(x)),
            "both_ways": layers.Bidirectional(layers.GRU(2, **every), "sum")(masked),
            "stacked": layers.RNN(cells, **every)(x),
            "unrolled": layers.SimpleRNN(2, unroll=True)(layers.Reshape((2, -1))(frames)),
            "convolutional": layers.ConvLSTM2D(2, 2, padding="same", **every)(frames),
        }

    def call(batch, length):
        ids, x = integers(1, 9, batch, length), floats(batch, length, 3)
        ids[0, 2:] = x[0, 2:] = 0
        return {"x": x, "ids": ids, "frames": floats(batch, 2, 3, 3, 2)}

    assert not compare_layers(build, call(2, 5), call(3, 3)).host_work


def test_preprocessing_layers(compare_layers):
    words = ["the", "cat", "sat", "the cat"]

    def build(layers, text, word, number, x):
        def vectorised(**options):
            return layers.TextVectorization(vocabulary=words, **options)(text)

        lookup, numbers = layers.StringLookup, {"vocabulary": [12, -5, 3]}
        ids = lookup(vocabulary=words, num_oov_indices=3, mask_token="")(word)
        return {
            "ids": ids,
            "words": lookup(vocabulary=words, invert=True)(ids),
            "multi_hot": lookup(vocabulary=words, output_mode="multi_hot")(word),
            "numbers": layers.IntegerLookup(num_oov_indices=2, **numbers)(number),
            "one_hot": layers.IntegerLookup(output_mode="one_hot", **numbers)(number),
            "tokens": vectorised(),
            "fixed": vectorised(output_sequence_length=3, standardize="lower", split="character"),
            "counts": vectorised(output_mode="count", ngrams=2),
            "tf_idf": vectorised(output_mode="tf_idf", idf_weights=[0.1, 0.2, 0.3, 0.4]),
            "hashed": layers.Hashing(7, mask_value="")(word),
            "salted": layers.Hashing(7, salt=[1, 2], output_mode="one_hot")(number),
            "crossed": layers.HashedCrossing(11)((text, number)),
            "bins": layers.Discretization([-1.0, 0.0, 0.5])(x),
            "bin_counts": layers.Discretization([0.0], output_mode="count")(x),
            "categories": layers.CategoryEncoding(8, "count")(ids),
        }

    texts = strings([["The cat, sat!"], [""], ["a dog sat on the cat"]])
    items = strings([["cat", ""], ["dog", "the"], ["é", "cat"]])
    call = {"text": texts, "word": items, "number": np.array([[3], [-7], [12]]), "x": floats(3, 4)}
    compare_layers(build, call, {name: value[1:2] for name, value in call.items()})
