"""Image preprocessing, and augmentation, which mostly does nothing in inference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.sizes import Dim
from ...entries import OneOf
from ...tf_ops import tf_op
from ..formulas import DATA_FORMAT, as_configured, channels_last, floats, require_rank
from ..layer import Layer
from ..registry import register_layer
from .noise import refuse_random

_RESIZE_OPS = {
    "nearest": "ResizeNearestNeighbor",
    "bilinear": "ResizeBilinear",
    "bicubic": "ResizeBicubic",
    "area": "ResizeArea",
}
_SMOOTHING = {"bilinear": "triangle", "bicubic": "keyscubic"}
_KERNELS = ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")
INTERPOLATION = OneOf(*_RESIZE_OPS, *_KERNELS)


def resize(
    b: Builder, x: Value, size: Sequence[Dim], method: str, antialias: bool = False
) -> Value:
    """As `tf.image.resize`, of a batch."""
    if method in _RESIZE_OPS and not (antialias and method in _SMOOTHING):
        centres = {} if method == "area" else {"half_pixel_centers": True}
        return cast(Value, tf_op(b, _RESIZE_OPS[method], x, list(size), **centres))
    scale = b.div(b.size_vector(size, "float32"), b.size_vector(x.shape[1:3], "float32"))
    settings = {"kernel_type": _SMOOTHING.get(method, method), "antialias": antialias}
    shift = np.zeros(2, "float32")
    return cast(Value, tf_op(b, "ScaleAndTranslate", x, list(size), scale, shift, **settings))


def on_batch(layer: Layer, x: Value, change: Callable[[Value], Value]) -> Value:
    """Applies a function of batches with the channels last to what may be one image."""
    require_rank(layer, x, 3, 4)
    b, batch = layer.b, channels_last(layer, x, 2)
    y = change(batch) if x.rank == 4 else b.index(change(b.expand_dims(batch, 0)), 0, 0)
    return as_configured(layer, y, 2)


def _centre(b: Builder, x: Value, size: Sequence[Dim]) -> Value:
    starts = [(have - want) // 2 for have, want in zip(x.shape[1:3], size, strict=True)]
    return b.slice(x, [0, *starts, 0], [x.shape[0], *size, x.shape[3]])


def _matching(x: Value, height: int, width: int) -> list[Dim]:
    """The height that an image's width needs for this aspect ratio, and the converse."""
    return [x.shape[2] * height // width, x.shape[1] * width // height]


def _cropped_to_ratio(b: Builder, x: Value, height: int, width: int) -> Value:
    pairs = zip(x.shape[1:3], _matching(x, height, width), strict=True)
    return _centre(b, x, [sizes.maximum(sizes.minimum(*pair), 1) for pair in pairs])


@register_layer(
    "Resizing",
    "height width bounding_box_format",
    interpolation=OneOf("bilinear", *INTERPOLATION.choices),
    crop_to_aspect_ratio=False,
    pad_to_aspect_ratio=False,
    fill_mode=OneOf("constant"),
    fill_value=0.0,
    antialias=False,
    data_format=DATA_FORMAT,
)
def _resizing(layer: Layer, inputs: Value) -> Value:
    b, config, size = layer.b, layer.config, (layer.config["height"], layer.config["width"])

    def change(x: Value) -> Value:
        if config["crop_to_aspect_ratio"]:
            x = _cropped_to_ratio(b, x, *size)
        elif config["pad_to_aspect_ratio"]:
            pairs = zip(x.shape[1:3], _matching(x, *size), strict=True)
            margins = [0, *(sizes.maximum(want - have, 0) // 2 for have, want in pairs), 0]
            x = b.pad(x, margins, margins, config["fill_value"])
        return resize(b, x, size, config["interpolation"], config["antialias"])

    y = on_batch(layer, inputs, change)
    if layer.tracer.generation == 3 and inputs.dtype in dtypes.INTEGERS:
        return y if y.dtype == inputs.dtype else b.cast(b.unary("round", y), inputs.dtype)
    return floats(layer, y)


def _fitted(layer: Layer, x: Value) -> Value:
    size = layer.config["height"], layer.config["width"]
    return floats(layer, resize(layer.b, _cropped_to_ratio(layer.b, x, *size), size, "bilinear"))


@register_layer("CenterCrop", "height width bounding_box_format", data_format=DATA_FORMAT)
def _centre_crop(layer: Layer, inputs: Value) -> Value:
    size = layer.config["height"], layer.config["width"]

    def change(x: Value) -> Value:
        # An image that is too small is enlarged. If its size is free, that call is refused.
        is_small = any(
            sizes.at_most(have + 1, want) for have, want in zip(x.shape[1:3], size, strict=True)
        )
        return _fitted(layer, x) if is_small else _centre(layer.b, x, size)

    return on_batch(layer, floats(layer, inputs), change)


def _check_not_training(layer: Layer) -> None:
    if layer.training and layer.tracer.generation == 2:
        refuse_random(layer)
    if layer.training:
        # Keras 3 has written a layer's default, training=True, as if the model asked for it.
        note = "augmentation layers run as with training=False, though the file has training=True"
        layer.tracer.warnings[note] = None


@register_layer("RandomCrop", "height width bounding_box_format", data_format=DATA_FORMAT)
def _random_crop(layer: Layer, inputs: Value) -> Value:
    _check_not_training(layer)
    if layer.tracer.generation == 3:
        return inputs
    return on_batch(layer, floats(layer, inputs), lambda x: _fitted(layer, x))


# Of an integer image, Keras 3 makes floats in the first group and not in the second.
_CASTING = (
    "RandomElasticTransform RandomFlip RandomGaussianBlur RandomHeight RandomPerspective "
    "RandomRotation RandomSharpness RandomShear RandomTranslation RandomWidth RandomZoom "
    "Solarization"
)
_PASSING = (
    "AugMix CutMix Equalization MixUp Mosaic RandAugment RandomBrightness RandomColorDegeneration "
    "RandomColorJitter RandomContrast RandomErasing RandomGrayscale RandomHue RandomInvert "
    "RandomPosterization RandomSaturation"
)


@register_layer(
    f"{_CASTING} {_PASSING}",
    "addition_factor all_ops alpha bins bounding_box_format brightness_factor chain_depth "
    "contrast_factor data_format factor fill_mode fill_value height_factor hue_factor "
    "interpolation kernel_size mode num_chains num_ops offset saturation_factor scale sigma "
    "threshold_factor value_range width_factor x_factor y_factor",
)
def _augmentation(layer: Layer, inputs: Value) -> Value:
    _check_not_training(layer)
    casts = layer.tracer.generation == 2 or layer.instance.spec.class_name in _CASTING.split()
    return floats(layer, inputs) if casts else inputs
