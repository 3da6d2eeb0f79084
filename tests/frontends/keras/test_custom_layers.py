"""The example of `register_layer`, against the classes that it stands for."""

import importlib

import numpy as np
import pytest
from assertions import assert_close
from keras_files import Converted
from shared_data import ROOT


def build(keras):
    import tensorflow as tf

    class Positions(keras.layers.Layer):
        def __init__(self, length, **options):
            super().__init__(**options)
            self.length, self.supports_masking = length, True

        def build(self, shape):
            self.table = self.add_weight(name="table", shape=(self.length, shape[-1]))

        def call(self, x):
            return x + self.table[: x.shape[1]]

        def get_config(self):
            return super().get_config() | {"length": self.length}

    class EncoderBlock(keras.layers.Layer):
        def __init__(self, heads, width, **options):
            super().__init__(**options)
            self.heads, self.width = heads, width
            self.attention = keras.layers.MultiHeadAttention(heads, width)
            self.norm = keras.layers.LayerNormalization(epsilon=1e-6)

        def call(self, x):
            return self.norm(x + self.attention(x, x))

        def get_config(self):
            return super().get_config() | {"heads": self.heads, "width": self.width}

    def snake(x):
        return x + tf.sin(x) ** 2

    layers = [keras.layers.Embedding(9, 4, mask_zero=True), Positions(8), EncoderBlock(2, 3)]
    layers += [keras.layers.Lambda(lambda x: x[:, -1], name="last_step")]
    return keras.Sequential([keras.Input([5]), *layers, keras.layers.Dense(2, snake, name="y")])


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_the_example_matches_the_real_classes(package, name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "custom_layer")
    importlib.import_module("my_layers")
    model, ids = build(importlib.import_module(package)), np.float32([[1, 0, 8, 0, 3]])
    model.save(tmp_path / name)
    assert_close(Converted(tmp_path / name)([ids])["y"], np.asarray(model(ids)), 1e-4, "y")
