"""Runs cases.txt under one release of Keras, and saves the models with what they computed.

    python record.py MODULE FOLDER [HEADING ...]

MODULE is keras, tf_keras or tensorflow.keras. This runs under Python 3.6 too, without cellmill.
"""

import functools
import gc
import importlib
import sys
import warnings
from pathlib import Path

import numpy as np
import tensorflow as tf

keras = importlib.import_module(sys.argv[1])
IS_EAGER = not tf.__version__.startswith("1.")
IS_KERAS_3 = hasattr(keras, "ops")


def _normal(seed, *shape):
    return np.random.RandomState(seed).normal(size=(3, *shape)).astype("float32")


def _texts(*rows):
    return np.array([[word.encode() for word in row] for row in rows], object)


# The inputs that a case may name. `m` and `n` are embeddings of `ids` and `others`, with masks.
FEEDS = {
    "x": _normal(0, 5, 4),
    "y": _normal(1, 5, 4),
    "row": _normal(2, 4),
    "tiny": _normal(3, 4) * np.float32([[1], [1e-7], [1e-10]]),
    "number": _normal(4, 1),
    "square": _normal(5, 4, 4),
    "image": _normal(6, 5, 4, 2),
    "colors": np.random.RandomState(14).rand(3, 4, 4, 3).astype("float32"),
    "video": _normal(7, 2, 3, 3, 1),
    "batch": _normal(8, 2, 4),
    "first": _normal(9, 4),
    "steps": np.array([[1, 0, 1, 1, 0], [0, 1, 1, 1, 1], [1, 1, 0, 0, 0]], bool),
    "cells": _normal(10, 5, 4) > 0.5,
    "shares": (_normal(10, 5, 4) > 0.5).astype("float32"),
    "pairs": _normal(11, 5, 5) > 0.5,
    "pixels": np.random.RandomState(12).randint(0, 256, (3, 5, 4, 1)).astype("uint8"),
    "small": np.random.RandomState(13).randint(-128, 128, (3, 3, 4)).astype("int8"),
    "ids": np.int32([[1, 2, 0, 0, 0], [0, 3, 0, 4, 5], [6, 5, 4, 3, 0]]),
    "others": np.int32([[0, 2, 3, 0, 0], [0, 0, 1, 4, 0], [1, 5, 0, 3, 2]]),
    "sentences": np.int32([[[1, 2], [0, 0]], [[0, 3], [4, 0]], [[0, 0], [5, 6]]]),
    "column": np.int64([[0], [7], [2]]),
    "words": _texts(["cat", "a"], ["é", "the"], ["", "cat"]),
    "returns": _texts(["a\r", "a\r"], ["b\r", "a\r"], ["b\r", "c\r"]),
    "blanks": _texts(["a", "a"], ["a", "b"], ["b", ""]),
    "breaks": _texts(["aaa\n\nb"], ["a\n\rb"], ["a\x0cb"]),
    "text": _texts(["The cat, sat!"], [""], ["a  cat\tthe cat"]),
}
FIXED_BATCH = ("batch", "first")
# `fit` and `predict` run a graph, in which Keras 3's preprocessing layers cast their inputs. Other
# layers give the same in an eager call, which is quicker.
AS_GRAPH = ("images", "categories")


# Early forms of layers, which cellmill refuses, and the first release with today's form. They are
# recorded only under [alone], as a refusal would hide the other cases of their heading.
DRAFTS = {"L.Discretization": (2, 6), "L.CategoryEncoding": (2, 5), "L.TextVectorization": (2, 7)}
DRAFTS["L.RNN"] = (2, 1) if sys.argv[1] == "keras" and not IS_EAGER else (0, 0)
VERSION = (keras if sys.argv[1] == "keras" else tf).__version__
RELEASE = tuple(map(int, VERSION.split(".")[:2]))


class Layers:
    """`keras.layers`, with the layers that a release still keeps under `experimental`."""

    def __getattr__(self, name):
        trial = getattr(keras.layers, "experimental", None)
        homes = [keras.layers, trial, getattr(trial, "preprocessing", None)]
        return next(getattr(home, name) for home in homes if hasattr(home, name))


L = Layers()


def flat(nest):
    if isinstance(nest, (list, tuple)):
        return [leaf for item in nest for leaf in flat(item)]
    return [nest]


class Case(dict):
    """The names that a line of cases.txt can use. Inputs are made when they are first named."""

    def __init__(self):
        super().__init__(L=L, keras=keras, tf=tf, ops=keras.ops if IS_KERAS_3 else tf)
        self.inputs, self.feeds, self.after_weights = [], [], []

    def __missing__(self, name):
        if name in ("m", "n"):
            ids = self["ids" if name == "m" else "others"]
            self[name] = L.Embedding(7, 4, mask_zero=True)(ids)
        elif name in FEEDS:
            feed = FEEDS[name]
            shape = (3 if name in FIXED_BATCH else None, *feed.shape[1:])
            dtype = "string" if feed.dtype == object else feed.dtype.name
            self[name] = L.Input(batch_shape=shape, dtype=dtype)
            self.inputs.append(self[name])
            self.feeds.append(feed)
        elif hasattr(self, name):
            return getattr(self, name)
        else:
            raise KeyError(name)
        return self[name]

    def probe(self, *results):
        """Each result, and what later layers make of its mask.

        Keras 3 passes a mask both in the call and on the tensor. `Multiply` sees only the second.
        """
        takes_mask = L.GlobalAveragePooling1D().supports_masking
        reader = L.GlobalAveragePooling1D if takes_mask else functools.partial(L.SimpleRNN, 2)
        squares = [L.Multiply()([y, y]) for y in results] if IS_KERAS_3 else []
        return [*results, *(reader()(y) for y in results), *squares]

    def each(self, x, kind, names):
        return [kind(name)(x) for name in names.split()]

    def nested(self, layer, count=1):
        x = L.Input((5, 4))
        return keras.models.Model(x, layer(*[x] * count))

    def adapted(self, layer, x):
        data = next(feed for known, feed in zip(self.inputs, self.feeds) if known is x)  # noqa: B905
        layer.adapt(tf.constant(data))
        return layer(x)

    def quantized(self, layer, x):
        self.after_weights.append(lambda: layer.quantize("int8"))
        return layer(x)

    def pruned(self, layer):
        tfmot = importlib.import_module("tensorflow_model_optimization")
        return tfmot.sparsity.keras.prune_low_magnitude(layer)

    def quantization_aware(self, x, *layers):
        tfmot = importlib.import_module("tensorflow_model_optimization")
        model = keras.Sequential([L.Input(x.shape[1:]), *layers])
        return tfmot.quantization.keras.quantize_model(model)(x)

    def frozen_inside(self, x):
        layers = [L.Dense(4, input_shape=(4,), trainable=False), L.BatchNormalization(), L.Dense(4)]
        return keras.models.Sequential(layers)(x)

    def frozen_alike(self, x):
        """Freezing moves weights of one shape past each other."""
        inner = keras.models.Sequential([L.Dense(4, input_shape=(4,)), L.Dense(4)])
        inner.layers[0].trainable = False
        return inner(x)

    def shared_inside(self, x):
        shared, inner = L.Dense(4), L.Input((4,))
        return shared(keras.models.Model(inner, L.Dense(4)(shared(inner)))(shared(x)))

    def build(self, line):
        self.line, self.outputs = line, flat(eval(line, {}, self))
        self.model = keras.models.Model(self.inputs, self.outputs)
        if len(self.model.get_config()["input_layers"]) < len(self.inputs):
            raise ValueError("this release does not save a tensor that is given by name")

    def new_weights(self):
        random = np.random.RandomState(0)
        for weight in self.model.weights if "adapted" not in self.line else ():
            dtype = str(getattr(weight.dtype, "name", weight.dtype)).replace("_ref", "")
            if "float" in dtype:
                value = random.randint(-12, 13, tuple(map(int, weight.shape))) / 16
                name = weight.name.rpartition("/")[2]
                value = abs(value) + 0.5 if "variance" in name or "_max" in name else value
                value = -abs(value) - 0.5 if "_min" in name else value
                value = value > 0 if name.startswith("mask") else value
                yield weight, np.asarray(value, dtype)


def run(cases, as_graph):
    """Gives the cases their weights, and keeps their values: with state, those of a second call."""
    weights = [pair for case in cases for pair in case.new_weights()]
    if IS_EAGER:
        for weight, value in weights:
            weight.assign(value)
        for change in cases[0].after_weights:
            change()
        given = [tf.constant(feed) for feed in cases[0].feeds]
        call = functools.partial(cases[0].model, given if given[1:] else given[0], training=False)
        call = tf.function(call) if as_graph else call
    else:
        keras.backend.batch_set_value(weights)
        feeds = [feed for case in cases for feed in case.feeds]
        call = functools.partial(joined(cases).predict_on_batch, feeds)
    if "stateful" in cases[0].line:
        call()
    values = iter(flat(call()))
    for weight, value in weights if "pruned" in cases[0].line else ():
        weight.assign(value)  # the call has applied the masks, which a saved file may not have
    for case in cases:
        case.values = [np.asarray(next(values)) for _ in case.outputs]


def joined(cases):
    inputs = [x for case in cases for x in case.inputs]
    return keras.models.Model(inputs, [y for case in cases for y in case.outputs])


def succeeds(what, action, *args):
    try:
        action(*args)
    except Exception as error:
        print("left out:", what, type(error).__name__, repr(str(error))[:200])
        return False
    return True


def groups():
    """The lines under each heading."""
    found = {}
    for line in Path(__file__).with_name("cases.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            lines = found[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            lines.append(line)
    return found


def record(lines, folder):
    """Writes the model of all the lines that run, in each format that the release can save."""
    keras.backend.clear_session()
    cases = [case for line in lines for case in [Case()] if succeeds(line, case.build, line)]
    if RELEASE < (2, 2) and cases[1:]:  # one case that cannot be saved would lose them all
        trial = str(folder.with_name("trial.h5"))
        folder.parent.mkdir(parents=True, exist_ok=True)
        cases = [case for case in cases if succeeds(case.line, case.model.save, trial)]
        Path(trial).unlink()
    as_graph = IS_KERAS_3 and (folder.name in AS_GRAPH or folder.name.startswith("alone"))
    # TensorFlow 1 is slow to start each run, so its cases first try one together.
    if IS_EAGER or not (cases and succeeds("one run of all", run, cases, True)):
        cases = [case for case in cases if succeeds(case.line, run, [case], as_graph)]
    if not cases:
        return
    feeds = [feed for case in cases for feed in case.feeds]
    arrays = {f"in/{n}": x.astype("S") if x.dtype == object else x for n, x in enumerate(feeds)}
    for case in cases:
        arrays.update({f"{case.line} #{n}": y for n, y in enumerate(case.values)})
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(str(folder / "values.npz"), **arrays)
    model = joined(cases)
    has_archives = IS_KERAS_3 or tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 13)
    for path in [folder / "model.h5"] + [folder / "model.keras"] * has_archives:
        if not succeeds(path, model.save, str(path)) and path.exists():
            path.unlink()


def main(folder, *headings):
    warnings.simplefilter("ignore")
    gc.disable()
    gc.collect = lambda: 0  # Keras calls it after every model, which takes half of the time
    # Keras 2 traces a second LSTM or GRU for GPUs, with its gradients, which takes long too.
    for name, module in list(sys.modules.items()):
        for key in ("function_register", "_function_register", "register"):
            if name.endswith(("gru_lstm_utils", "recurrent_v2", "eager.function")):
                setattr(module, key, lambda *args, **kwargs: None)
    for heading, lines in groups().items():
        if headings and heading not in headings:
            continue
        if heading != "alone":
            drafts = [name for name, first in DRAFTS.items() if first > RELEASE]
            record([x for x in lines if not any(d in x for d in drafts)], Path(folder, heading))
        for number, line in enumerate(lines if heading == "alone" else ()):
            record([line], Path(folder, f"alone {number}"))


if __name__ == "__main__":
    main(*sys.argv[2:])
