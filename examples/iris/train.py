"""Trains iris.keras, the README's example, on Fisher's iris measurements (1936, public domain)."""

from pathlib import Path

import keras
from sklearn.datasets import load_iris

keras.utils.set_random_seed(0)
sizes, species = load_iris(return_X_y=True)
scale = keras.layers.Normalization(name="scale")
scale.adapt(sizes)
model = keras.Sequential(
    [
        keras.Input([4], name="sizes"),
        scale,
        keras.layers.Dense(16, "relu", name="hidden"),
        keras.layers.Dense(3, "softmax", name="species"),
    ]
)
model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
model.fit(sizes, species, batch_size=150, epochs=60, verbose=0)
model.save(Path(__file__).with_name("iris.keras"))
