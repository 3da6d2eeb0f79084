"""The smallest of each family in `keras.applications`, with free sizes, against Keras."""

import numpy as np
import pytest
from keras_files import Converted

pytestmark = [pytest.mark.exhaustive, pytest.mark.filterwarnings("ignore")]
FAMILIES = [
    *("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2"),
    *("InceptionV3", "MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50"),
    *("ResNet50V2", "VGG16", "Xception"),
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
    images = np.random.default_rng(0).uniform(0, 255, (8, 96, 110, 3)).astype("float32")
    build = getattr(keras.applications, name)
    is_free = name != "NASNetMobile"  # with free sizes, Keras itself cannot run it
    shape = (None, None, 3) if is_free else images.shape[1:]
    model = build(weights=None, include_top=False, input_shape=shape)
    with_every_layer_at_work(model, images).save(tmp_path / "model.keras")
    converted = Converted(tmp_path / "model.keras", "myelin")
    for given in (images[:2, :, :96], images[2:4, :77]) if is_free else (images[:2],):
        expected = np.asarray(model(given, training=False))
        assert np.abs(expected[0] - expected[1]).max() > 0.01
        (actual,) = converted([given]).values()
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
