"""The smallest of each family in `keras.applications`, from its `.keras` file, against Keras."""

import numpy as np
import pytest
from keras_files import Converted

pytestmark = [pytest.mark.exhaustive, pytest.mark.filterwarnings("ignore")]
FAMILIES = [
    *("ConvNeXtTiny", "DenseNet121", "EfficientNetV2B0", "InceptionResNetV2", "MobileNetV3Small"),
    *("NASNetMobile", "ResNet50V2", "Xception"),
]


def with_every_layer_at_work(model, images):
    """New weights give branches that are scaled to nothing, and signals that fade with depth."""
    for layer in model.layers:
        if type(layer).__name__ == "BatchNormalization":
            layer.momentum = 0.0
            # With half of all units off, a deep model of random weights magnifies any rounding.
            layer.beta.assign(np.ones(layer.beta.shape))
        elif type(layer).__name__ == "LayerScale":
            layer.gamma.assign(np.full(layer.gamma.shape, 0.3))
    model(images, training=True)
    return model


@pytest.mark.parametrize("name", FAMILIES)
def test_an_application_matches_keras(name, tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    images = np.random.default_rng(0).uniform(0, 255, (8, 96, 96, 3)).astype("float32")
    build = getattr(keras.applications, name)
    model = build(weights=None, input_shape=images.shape[1:], classifier_activation=None)
    with_every_layer_at_work(model, images).save(tmp_path / "model.keras")
    expected = np.asarray(model(images[:2], training=False))
    assert np.abs(expected[0] - expected[1]).max() > 0.01

    (actual,) = Converted(tmp_path / "model.keras", "myelin")([images[:2]]).values()
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
