"""MaxPool's second output, against ONNX Runtime."""

from onnx_models import agrees, floats, model


def test_indices_of_partial_windows():
    text = """g (float[n, 2, 7, 8] x) => (float[n, 2, h, w] y, int64[n, 2, h, w] indices) {
        y, indices = MaxPool<kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 0, 1],
                             ceil_mode = 1>(x)
    }"""
    agrees(model(text, 22), {"x": floats(2, 2, 7, 8)})
