"""Calls of every built-in layer and function, for either generation of Keras.

Building and saving cost far more than running, so each family is one model with many outputs.
"""

import importlib
from unittest import mock

import numpy as np
from tf_compare import tf

WORDS = ["the", "cat", "sat", "on", "mat", "é", "the cat", "a"]


class Cases:
    """The inputs and outputs of a model under construction."""

    def __init__(self, keras):
        self.keras, self.layers = keras, keras.layers
        self.is_new = keras.__name__ == "keras"
        self.inputs, self.feeds, self.outputs = [], [], []
        self._random = np.random.default_rng(0)

    def given(self, array, free=(0,)):
        array = np.asarray(array)
        shape = [None if axis in free else size for axis, size in enumerate(array.shape)]
        dtype = "string" if array.dtype.kind in "OU" else array.dtype.name
        self.inputs.append(self.keras.Input(shape[1:], shape[0], dtype=dtype))
        self.feeds.append(np.char.encode(array).astype(object) if dtype == "string" else array)
        return self.inputs[-1]

    def floats(self, *shape, free=(0,)):
        return self.given(self._random.normal(size=(3, *shape)).astype("float32"), free)

    def masked(self, width=4, free=(0,)):
        ids = self.given(np.int32([[1, 2, 0, 0, 0], [0, 3, 0, 4, 5], [6, 5, 4, 3, 0]]), free)
        return self.layers.Embedding(7, width, mask_zero=True)(ids)

    def add(self, *results):
        for result in results:
            self.outputs += result if isinstance(result, list | tuple) else [result]

    def each(self, x, *layers):
        self.add(*(layer(x) for layer in layers))

    def with_mask(self, *results):
        """Also what a later layer makes of each result's mask."""
        self.add(*results, *(self.layers.GlobalAveragePooling1D()(y) for y in results))


def core(c):
    L, x, image = c.layers, c.floats(5, 4), c.floats(5, 4, 2)
    names = {*dir(c.keras.activations)} - {"get", "serialize", "deserialize", "threshold"}
    c.each(x, *(L.Activation(name) for name in sorted(names) if not name.startswith("_")))
    c.each(
        x,
        L.Dense(3, "tanh"),
        L.Dense(3, L.LeakyReLU(0.1), use_bias=False),
        L.EinsumDense("abc,cde->abde", (None, 2, 3), "relu", "e"),
        L.EinsumDense("...c,cd->...d", 3, bias_axes="d"),
        L.EinsumDense("ab...,bd->ad...", 3, bias_axes="d"),
        L.ReLU(),
        L.ReLU(0.8, 0.1, 0.3),
        L.LeakyReLU(),
        L.ELU(0.5),
        L.PReLU(shared_axes=[1]),
        L.Softmax(1),
        L.Softmax([1, 2]),
        L.Identity(),
        L.ActivityRegularization(0.1),
        *(kind(0.5) for kind in (L.Dropout, L.AlphaDropout, L.SpatialDropout1D)),
        *(kind(0.5) for kind in (L.GaussianDropout, L.GaussianNoise)),
        L.BatchNormalization(),
        L.BatchNormalization(1, scale=False, trainable=False),
        L.BatchNormalization(center=False, renorm=True),
        L.LayerNormalization(),
        L.LayerNormalization([1, 2], center=False),
        L.GroupNormalization(2),
        L.GroupNormalization(-1, axis=1),
        L.UnitNormalization([1, 2]),
        L.Flatten(),
        L.Flatten("channels_first"),
        L.Reshape([2, -1]),
        L.Permute([2, 1]),
        L.TimeDistributed(L.Dense(2)),
    )
    c.add(L.RepeatVector(2)(c.floats(3)))
    # tf_keras builds this layer with the InputSpec of whichever Keras `tf.keras` is.
    with mock.patch.object(tf.keras.layers, "InputSpec", L.InputSpec):
        c.each(x, L.SpectralNormalization(L.Dense(3)))
    parts = importlib.import_module(f"{c.keras.__name__}.src.applications")
    c.each(x, parts.convnext.LayerScale(0.5, 4), parts.convnext.StochasticDepth(0.5))
    c.add(parts.inception_resnet_v2.CustomScaleLayer(0.2)([x, c.floats(5, 4)]))
    c.add(L.SpatialDropout2D(0.5)(image), L.SpatialDropout3D(0.5)(c.floats(2, 2, 2, 2)))
    c.add(L.Embedding(4, 2)(c.given(np.float32([[0, 1], [2, 3], [3, 1]]))))
    if c.is_new:
        c.each(x, L.RMSNormalization(), L.LayerNormalization(rms_scaling=True))
        c.each(x, L.TernaryDense(3), L.TernaryDense(3, 0.2))
        tied = L.ReversibleEmbedding(7, 4, logit_soft_cap=2.0)
        ids = c.given(np.int32([[1], [-2], [6]]))
        c.add(tied(tied(ids), reverse=True), L.ReversibleEmbedding(7, 4, False)(x, reverse=True))
    else:
        c.each(c.floats(3), L.experimental.RandomFourierFeatures(4))
        c.each(x, L.ThresholdedReLU(0.4), L.BatchNormalization([1, 2]))
        c.add(L.LocallyConnected1D(3, 2, 2)(x), L.LocallyConnected2D(3, (2, 3), (2, 1))(image))


def batch_statistics(c):
    """Apart from the others, since Keras 3 lets training=True spread to the calls after it."""
    c.add(c.layers.BatchNormalization()(c.floats(5, 4), training=True))


def windows(c):
    L = c.layers
    for rank in (1, 2, 3):
        x, fixed = c.floats(*[7, 6, 5][:rank], 4, free=(0, 1)), c.floats(*[7, 6, 5][:rank], 4)
        kinds = {name.replace(f"{rank}D", ""): getattr(L, name) for name in dir(L)}
        c.each(
            x,
            kinds["Conv"](3, 2, activation="relu"),
            kinds["Conv"](3, 3, 2, "same", use_bias=False),
            kinds["Conv"](3, 2, padding="same", dilation_rate=2),
            kinds["ConvTranspose"](3, 3, 2),
            kinds["ConvTranspose"](3, 4, 2, "same"),
            kinds["ConvTranspose"](3, 1, 2),
            kinds["ConvTranspose"](3, 3, 2, "same", output_padding=1),
            kinds["MaxPooling"](),
            kinds["MaxPooling"](3, 2, "same"),
            kinds["AveragePooling"](2),
            kinds["AveragePooling"](3, 2, "same"),
            kinds["GlobalMaxPooling"](keepdims=True),
            kinds["GlobalAveragePooling"](),
            kinds["ZeroPadding"]([(1, 2), ((1, 2), (0, 3)), (1, 2, 3)][rank - 1]),
            kinds["Cropping"]([(1, 2), ((1, 2), (0, 3)), (1, 2, 0)][rank - 1]),
            kinds["UpSampling"]([3, (2, 3), (1, 2, 3)][rank - 1]),
        )
        c.each(fixed, kinds["GlobalAveragePooling"](data_format="channels_first"))
        if rank < 3:
            c.each(x, kinds["DepthwiseConv"](3, 2, "same", 2))
            c.each(x, kinds["SeparableConv"](3, 2, depth_multiplier=2, dilation_rate=2))
        if rank == 1:
            c.each(x, L.Conv1D(3, 3, padding="causal", dilation_rate=2), L.Conv1D(6, 2, groups=2))
        if rank == 2:
            first = {"data_format": "channels_first"}
            c.each(fixed, L.ZeroPadding2D((1, 2), **first), L.UpSampling2D(**first))
            c.each(x, L.UpSampling2D(interpolation="bilinear"))
        if c.is_new:
            c.each(fixed, kinds["AdaptiveAveragePooling"](3), kinds["AdaptiveMaxPooling"](4))


def merging(c):
    L, x, y, row = c.layers, c.floats(5, 4), c.floats(5, 4), c.floats(4)
    first = c.masked()
    second = L.Masking()(L.ReLU(threshold=1.0)(c.floats(5, 4)))
    for kind in (L.Add, L.Subtract, L.Multiply, L.Average, L.Maximum, L.Minimum, L.Concatenate):
        c.add(kind()([x, y]))
        c.with_mask(kind()([first, second]), kind()([first, x]))
    c.add(L.Add()([x, y, row]), L.Concatenate(1)([x, y]), L.Dot(1)([row, row]))
    c.add(L.Dot(2)([x, y]), L.Dot((2, 1), normalize=True)([x, row]))
    passing = [L.Dense(2), L.ReLU(), L.Dropout(0.1), L.LayerNormalization(), L.Identity()]
    passing += [L.Conv1D(2, 1), L.Reshape([5, 4]), L.Rescaling(2.0), L.TimeDistributed(L.Dense(2))]
    passing += [L.BatchNormalization(), L.Activation("tanh"), L.UnitNormalization(), L.PReLU()]
    c.with_mask(*(layer(first) for layer in passing))


def recurrent(c):
    L, x, masked = c.layers, c.floats(5, 3, free=(0, 1)), c.masked(free=(0, 1))
    both = {"return_sequences": True, "return_state": True}
    c.each(
        x,
        L.SimpleRNN(2, "relu", go_backwards=True, **both),
        L.LSTM(2, recurrent_activation="hard_sigmoid", use_bias=False),
        L.GRU(2, reset_after=False),
        L.RNN([L.LSTMCell(2), L.GRUCell(3), L.SimpleRNNCell(2)]),
        L.Bidirectional(L.GRU(2), "ave", backward_layer=L.LSTM(2, go_backwards=True)),
    )
    c.each(masked, L.LSTM(2, **both), L.GRU(2, go_backwards=True, **both))
    c.each(masked, L.Bidirectional(L.SimpleRNN(2), "mul"))
    c.add(L.GRU(2)(L.Bidirectional(L.LSTM(2, return_sequences=True))(masked)))
    c.add(L.LSTM(2)(masked, initial_state=[c.floats(2), c.floats(2)]))
    c.add(L.Bidirectional(L.GRU(2), "sum")(x, initial_state=[c.floats(2), c.floats(2)]))
    c.add(L.ConvLSTM1D(2, 2, **both)(c.floats(3, 4, 2)))
    c.add(L.ConvLSTM2D(2, 3, 2, "same")(c.floats(3, 4, 5, 2)))
    c.add(L.ConvLSTM3D(2, 2, go_backwards=True)(c.floats(2, 3, 3, 3, 1)))
    if not c.is_new:
        c.each(x, L.LSTM(2, time_major=True, return_sequences=True))
        c.each(masked, L.Bidirectional(L.GRU(2, **both), None))


def attention(c):
    L, x, y, masked = c.layers, c.floats(5, 4), c.floats(6, 4), c.masked()
    apart, encoded = c.masked(), c.masked()
    allowed = c.given(np.random.default_rng(1).random((3, 5, 6)) < 0.6)
    for kind in (L.Attention(True), L.Attention(True, "concat"), L.AdditiveAttention()):
        c.add(kind([x, y], return_attention_scores=True))
        c.with_mask(kind([apart, apart, x], use_causal_mask=True))
    heads = L.MultiHeadAttention
    c.add(heads(2, 3, 5, output_shape=(2, 3))(x, y, c.floats(6, 2)))
    c.add(heads(2, 3, use_bias=False)(x, y, attention_mask=allowed, return_attention_scores=True))
    c.with_mask(heads(2, 3)(masked, masked, use_causal_mask=True))
    c.with_mask(heads(2, 3, dropout=0.1)(query=masked, value=masked))
    c.with_mask(L.Add()([encoded, heads(2, 3)(encoded, encoded)]))
    grid = c.floats(3, 2, 4)
    c.add(heads(2, 3)(grid, grid), heads(2, 3, attention_axes=2)(grid, grid))
    c.add(L.Softmax()(c.floats(5, 6), mask=allowed))
    if c.is_new:
        c.add(heads(2, 3, use_gate=True, sliding_window=2)(x, x))
        c.add(L.GroupQueryAttention(3, 4, 2)(x, y), L.GroupQueryAttention(3, 2, 1)(apart, apart))


def images(c):
    L, x, free = c.layers, c.floats(9, 6, 3), c.floats(9, 6, 3, free=(0, 1, 2))
    methods = ["bilinear", "nearest", "bicubic", "lanczos3", "lanczos5"]
    methods += [] if c.is_new else ["area", "gaussian", "mitchellcubic"]
    c.each(x, *(L.Resizing(4, 8, method) for method in methods))
    c.each(free, L.Resizing(4, 5, crop_to_aspect_ratio=True), L.CenterCrop(4, 3))
    c.each(x, L.CenterCrop(10, 4), L.RandomCrop(4, 4), L.Rescaling([1.0, 2.0, 3.0], -1.0))
    pixels = c.given(np.random.default_rng(2).integers(0, 256, (3, 5, 5, 3), "uint8"))
    c.each(pixels, L.Resizing(2, 2), L.Rescaling(1 / 255), L.RandomFlip())
    settings = {"Translation": (0.2, 0.2), "Flip": (), "Shear": (0.2,), "Posterization": (4,)}
    settings |= {"ColorJitter": ((0, 255), 0.2), "Grayscale": (0.5,)}
    for name in dir(L):
        if name.startswith("Random") and name != "RandomCrop":
            c.each(x, getattr(L, name)(*settings.get(name.removeprefix("Random"), (0.2,))))
    if c.is_new:
        c.each(x, L.Resizing(4, 4, antialias=True), L.AutoContrast((-1, 1)))
        c.each(x, L.Resizing(4, 8, pad_to_aspect_ratio=True, fill_value=2.0))
        equalise = L.ContrastLimitedAdaptiveHistogramEqualization
        c.each(x, equalise((-2, 2), 40.0, (2, 4)), equalise(clip_limit=0, tile_grid_size=(3, 2)))
        c.each(x, L.AugMix(), L.CutMix(), L.MixUp(), L.Mosaic(), L.RandAugment())
        c.each(x, L.Solarization(0.1), L.Pipeline([L.Dense(3), L.Equalization(), L.Dense(3)]))


def audio(c):
    if not c.is_new:
        return c.add(c.layers.Identity()(c.floats(2)))  # Keras 2 has no such layers
    L, sound, channels = c.layers, c.floats(100, free=(0, 1)), c.floats(50, 2)
    c.each(sound, L.MelSpectrogram(32, 8, num_mel_bins=5, top_db=20.0))
    c.each(sound, L.MelSpectrogram(32, 7, 21, "hamming", 800, 4, power_to_db=False, mag_exp=1.0))
    c.each(channels, *(L.STFTSpectrogram(mode, 12) for mode in ("log", "psd", "imag", "stft")))
    c.each(channels, L.STFTSpectrogram("angle", 8, 3, 16, padding="same", expand_dims=True))


def _adapted(layer, data):
    layer.adapt(np.asarray(data))
    return layer


def categories(c):
    L, x = c.layers, c.floats(4)
    ids, column = c.given(np.int64([[0, 1, 1], [4, 2, 3], [3, 3, 3]])), c.given([[0], [7], [2]])
    words = c.given([["cat", "", "dog"], ["é", "the", "the"], ["x", "y", "mat"]])
    word = c.given([["cat"], ["dog"], [""]])
    c.each(x, _adapted(L.Normalization(), np.arange(12.0).reshape(3, 4) ** 2))
    c.each(
        x, L.Normalization(None, 1.0, 4.0), L.Normalization(-1, [1, 2, 3, 4], [4, 3, 2, 1], True)
    )
    c.each(x, _adapted(L.Discretization(num_bins=4), np.linspace(-1, 1, 30) ** 3))
    for mode in ("int", "one_hot", "multi_hot", "count"):
        many, texts = (column, word) if mode == "one_hot" else (ids, words)
        numbers = c.floats(1) if mode == "one_hot" else x
        c.each(numbers, L.Discretization([-0.5, 0.0, 1.0], output_mode=mode))
        c.each(
            many,
            L.Hashing(5, output_mode=mode),
            L.IntegerLookup(vocabulary=[3, 7, 1], output_mode=mode),
        )
        c.each(texts, L.StringLookup(vocabulary=WORDS, mask_token="", output_mode=mode))
        if mode != "int":
            c.each(many, L.CategoryEncoding(8, mode))
    c.add(L.CategoryEncoding(5, "count")(ids, count_weights=c.floats(3)))
    c.each(words, L.Hashing(7, "", salt=3), L.StringLookup(vocabulary=WORDS, num_oov_indices=3))
    c.each(words, _adapted(L.StringLookup(), WORDS))
    c.each(words, _adapted(L.StringLookup(output_mode="tf_idf"), [WORDS[:3], WORDS[2:5]]))
    c.each(ids, _adapted(L.IntegerLookup(num_oov_indices=2, mask_token=0), [3, 3, 9]))
    c.each(ids, L.StringLookup(vocabulary=WORDS[:2], invert=True, mask_token=""))
    c.each(ids, L.IntegerLookup(9, vocabulary=[3], output_mode="count", pad_to_max_tokens=True))
    c.add(L.HashedCrossing(11)([column, word]), L.HashedCrossing(5, "one_hot")([word, word]))
    lines = ["The cat, sat on the MAT!", "", "a  é\tdog's cat"]
    text, vectorise = c.given([[line] for line in lines]), L.TextVectorization
    c.each(
        text,
        vectorise(vocabulary=WORDS),
        vectorise(vocabulary=WORDS, standardize="lower", ngrams=2, output_sequence_length=9),
        vectorise(vocabulary=WORDS, split="character", output_sequence_length=6),
        vectorise(vocabulary=WORDS, output_mode="multi_hot", standardize=None),
        _adapted(vectorise(6, output_mode="count"), lines),
        _adapted(vectorise(output_mode="tf_idf", ngrams=(1, 3)), lines),
    )
    c.each(words, vectorise(vocabulary=WORDS, split=None, output_sequence_length=5))


def nesting(c):
    """Nested and frozen layers change where a file keeps its weights."""
    L, keras, x, y = c.layers, c.keras, c.floats(4), c.floats(4)
    frozen = [L.Dense(4, trainable=False), L.BatchNormalization(), L.Dense(4)]
    tower = keras.Sequential([keras.Input([4]), *frozen, L.BatchNormalization(trainable=False)])
    a, b = keras.Input([4]), keras.Input([4])
    pair = keras.Model([a, b], [L.Dense(4)(a), tower(b)])
    inner = keras.Input([4])
    base = keras.Model(inner, L.Dense(4)(L.BatchNormalization()(L.Dense(4)(inner))))
    base.trainable = False
    c.add(pair([x, y]), pair([y, tower(x)] if c.is_new else [y, x]), L.Dense(2)(base(base(y))))
    steps = keras.Sequential([keras.Input([4]), L.Dense(3), L.BatchNormalization()])
    c.add(L.TimeDistributed(steps)(c.floats(2, 4)))
    tokens = keras.Input([5, 4])
    c.add(keras.Model(tokens, L.GlobalAveragePooling1D()(tokens))(c.masked()))


def sharing(c):
    """A file holds the weights of a layer once, though several models use it."""
    L, shared, inner = c.layers, c.layers.Dense(4), c.keras.Input([4])
    model = c.keras.Model(inner, L.Dense(4)(shared(L.Dense(4)(inner))))
    c.add(L.Dense(2)(shared(model(shared(c.floats(4))))))


def functions(c):
    x, y, image = c.floats(5, 4), c.floats(5, 4), c.floats(4, 4, 4)
    ids, positive = c.given(np.int32([[0, 2], [1, 1], [3, 0]])), abs(x) + 1.1
    c.add(x + y, 2 - x, x * 0.5, x / y, -x, x**2, x > y, x[:, 1], x[:, :, ::-2], x[:, None, 1:3])
    c.add(ids + 1, ids // 2, ids % 2, ids / 2, (x > 0) & (y < 0))
    unary = "abs ceil cos cosh erf exp expm1 floor sign sin sinh square tanh round negative"
    positives = "log log1p sqrt rsqrt reciprocal"
    binary = "maximum minimum subtract less_equal not_equal divide_no_nan"
    nn = "relu relu6 elu selu gelu silu softsign softplus sigmoid leaky_relu softmax log_softmax"
    if c.is_new:
        ops = math = c.keras.ops
        nn += " celu glu hard_sigmoid hard_silu hard_tanh log_sigmoid sparsemax squareplus"
        reductions, neural = "sum mean max min prod var std logsumexp argmax", ops
        c.add(ops.concatenate([x, y], 1), ops.reshape(x, (-1, 20)), ops.clip(x, -0.5, 0.5))
        c.add(ops.split(x, [1, 3], 1), ops.take(x, np.int32([-1, 0]), 2), ops.normalize(x))
        c.add(ops.swapaxes(x, 1, 2), ops.moveaxis(x, 1, -1), ops.flip(x, 1), ops.log10(positive))
        c.add(ops.einsum("abc,adc->abd", x, y), ops.top_k(x, 2), ops.argmin(x, 1, keepdims=True))
        c.add(
            ops.image.resize(image, (3, 5)), c.keras.activations.relu(x, 0.1), ids * 0.5, x[..., 1]
        )
        c.add(ops.pad(x, [(0, 0), (1, 2), (0, 1)], constant_values=2.0), ops.norm(x, axis=1))
    else:
        ops, math, neural = tf, tf.math, tf.nn
        reductions = " ".join(
            f"reduce_{name}" for name in ["sum", "mean", "max", "min", "prod", "std"]
        )
        c.add(ops.concat([x, y], 1), ops.reshape(x, [ops.shape(x)[0], -1]), ops.argmax(x, 1))
        c.add(ops.clip_by_value(x, -0.5, 0.5), ops.split(x, [1, -1], 1), ops.gather(x, [1], axis=2))
        c.add(math.l2_normalize(x, -1), ops.matmul(x, y, transpose_b=True), ops.norm(x, axis=1))
        c.add(ops.image.resize(image, (3, 5)), ops.nn.depth_to_space(image, 2), math.add_n([x, y]))
        c.add(ops.pad(x, [(0, 0), (1, 2), (0, 1)], constant_values=2.0), ops.reverse(x, [1]))
        node = c.keras.src.engine.base_layer.TensorFlowOpLayer
        mean = ops.compat.v1.NodeDef(name="mean", op="Mean", input=["x", "axes"])
        mean.attr["keep_dims"].b, mean.attr["T"].type = True, ops.float32.as_datatype_enum
        c.add(node(mean.SerializeToString(), "mean", {1: np.int32([1])})([x]))
        c.add(ops.range(ops.shape(x)[0]), x * np.arange(4, dtype="float32"))
    c.each(x, *(getattr(math, name) for name in unary.split()))
    c.each(positive, *(getattr(math, name) for name in positives.split()))
    c.each(x, *(getattr(neural, name) for name in nn.split()))
    c.add(*(getattr(math, name)(x, y) for name in binary.split()))
    c.add(*(getattr(math, name)(x, axis=1) for name in reductions.split()))
    c.add(ops.expand_dims(x, -1), ops.squeeze(x[:, :1], 1), ops.transpose(x, [0, 2, 1]))
    c.add(ops.stack([x, y], 1), ops.unstack(x, axis=2), ops.split(x, 2, 2), ops.tile(x, [1, 2, 1]))
    c.add(ops.cast(x, "int32"), ops.where(x > 0, x, y), ops.zeros_like(x), ops.one_hot(ids, 4))
    c.add(ops.repeat(x, 2, 1), ops.roll(x, 1, 1), ops.cumsum(x, 1), ops.stop_gradient(x))
    c.add(ops.pad(x, [(0, 0), (1, 2), (0, 1)], "reflect"), ops.matmul(x, image[:, 0]))


FAMILIES = [core, windows, merging, recurrent, attention, images, audio, categories]
FAMILIES += [nesting, sharing, functions, batch_statistics]
