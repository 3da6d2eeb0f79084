"""Models that the benchmarks generate. TensorFlow builds them, in a process of its own."""

from __future__ import annotations

import functools
import itertools
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .harness import Bench, progress


def generated(bench: Bench, *names: str) -> list[Path]:
    """The folders of models named as `kind-number-number...`. They are kept between runs."""
    folders = [bench.cache / "models" / name for name in names]
    if missing := [folder for folder in folders if not folder.exists()]:
        progress(f"generating {', '.join(folder.name for folder in missing)}")
        bench.cost([sys.executable, "-m", "benchmarks.models", *missing], installed=False)
    return folders


def lstm_weights(width: int, hidden: int) -> list[Any]:
    """The input kernel, the recurrent kernel and the bias, with Keras's order of gates."""
    generator = np.random.default_rng(0)
    shapes = [(width, 4 * hidden), (hidden, 4 * hidden), (4 * hidden,)]
    return [generator.normal(0, hidden**-0.5, shape).astype(np.float32) for shape in shapes]


def _step(path: str, width: int, hidden: int) -> None:
    import keras

    sizes = {"x": width, "h": hidden, "c": hidden}
    inputs = {name: keras.Input((size,), name=name) for name, size in sizes.items()}
    cell = keras.layers.LSTMCell(hidden)
    _, (h, c) = cell(inputs["x"], [inputs["h"], inputs["c"]])
    cell.set_weights(lstm_weights(width, hidden))
    keras.Model(inputs, {"h_next": h, "c_next": c}).export(path)


def _sequence(path: str, width: int, hidden: int) -> None:
    import keras

    x, layer = (
        keras.Input((None, width), name="x"),
        keras.layers.LSTM(hidden, return_sequences=True),
    )
    model = keras.Model(x, {"y": layer(x)})
    layer.set_weights(lstm_weights(width, hidden))
    model.export(path)


def _save(path: str, variables: list[Any], function: Any, *inputs: Any) -> None:
    import tensorflow as tf

    module = tf.Module()
    module.weights = variables
    traced = tf.function(function, autograph=False).get_concrete_function(*inputs)
    tf.saved_model.save(module, path, signatures=traced)


def _chain(path: str, layers: int, width: int) -> None:
    """Residual layers of five nodes each, which share four kernels among them."""
    import tensorflow as tf

    kernels = [tf.Variable(tf.random.normal((width, width), stddev=1 / width)) for _ in range(4)]

    def serve(x: Any) -> Any:
        for layer in range(layers):
            x = x * 0.5 + tf.tanh(tf.matmul(x, kernels[layer % 4]) + 0.5)
        return {"y": x}

    _save(path, kernels, serve, tf.TensorSpec((None, width), name="x"))


def mlp_weights(*widths: int) -> list[Any]:
    generator = np.random.default_rng(0)
    shapes = itertools.pairwise(widths)
    return [generator.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes]


def _mlp(path: str, *widths: int) -> None:
    import tensorflow as tf

    kernels = [tf.Variable(kernel) for kernel in mlp_weights(*widths)]

    def serve(x: Any) -> Any:
        for kernel in kernels[:-1]:
            x = tf.nn.relu(x @ kernel)
        return {"y": tf.sigmoid(x @ kernels[-1])}

    _save(path, kernels, serve, tf.TensorSpec((None, widths[0]), name="x"))


def _heavy(path: str, mebibytes: int) -> None:
    """An embedding with three quarters of the weights, and dense layers with the rest."""
    import tensorflow as tf

    width = 1024  # so a kernel has 4 MiB
    table = tf.Variable(tf.random.uniform((mebibytes * 3 // 4 * 256, width)))
    kernels = [
        tf.Variable(tf.random.uniform((width, width), -0.03, 0.03)) for _ in range(mebibytes // 16)
    ]

    def serve(ids: Any) -> Any:
        x = tf.gather(table, ids)
        for kernel in kernels:
            x = x * 0.5 + tf.tanh(tf.matmul(x, kernel)) * 0.5
        return {"y": x}

    _save(path, [table, *kernels], serve, tf.TensorSpec((None,), tf.int32, name="ids"))


def sentences(count: int, words: int) -> list[str]:
    """About 20 words each, with capitals and punctuation, drawn by Zipf's law."""
    generator = np.random.default_rng(count)
    forms = ["word{}"] * 7 + ["Word{}", "word{},", "word{}."]
    return [
        " ".join(forms[generator.integers(10)].format(n % words) for n in generator.zipf(1.2, size))
        for size in generator.integers(10, 30, count)
    ]


def _text(path: str, words: int, *, recurrent: bool) -> None:
    """`TextVectorization` to ids and a GRU, or to tf-idf and a dense layer."""
    import keras
    import tensorflow as tf

    options = {"output_sequence_length": 32} if recurrent else {"output_mode": "tf_idf"}
    layers = [keras.layers.TextVectorization(words, **options)]
    layers[0].adapt(tf.constant(sentences(3000, words)), batch_size=3000)
    if recurrent:
        layers += [keras.layers.Embedding(words, 32), keras.layers.GRU(32)]
    model = keras.Sequential([*layers, keras.layers.Dense(8)])
    model(tf.constant(["word1"]))
    spec = tf.TensorSpec((None,), tf.string, name="text")
    _save(
        path,
        [model, *(each.value for each in model.variables)],
        lambda text: {"y": model(text)},
        spec,
    )


def main() -> None:
    import keras

    builders: dict[str, Any] = {
        "step": _step,
        "sequence": _sequence,
        "chain": _chain,
        "mlp": _mlp,
        "heavy": _heavy,
        "tfidf": functools.partial(_text, recurrent=False),
        "gru": functools.partial(_text, recurrent=True),
    }
    for folder in map(Path, sys.argv[1:]):
        keras.utils.set_random_seed(0)
        kind, *numbers = folder.name.split("-")
        partial = folder.with_name(f".{folder.name}")
        shutil.rmtree(partial, ignore_errors=True)
        builders[kind](str(partial), *map(int, numbers))
        partial.rename(folder)


if __name__ == "__main__":
    main()
