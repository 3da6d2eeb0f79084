"""Image preprocessing, and augmentation, which mostly does nothing in inference."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ....graph import dtypes, sizes
from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn.arithmetic import clamp
from ....graph.nn.indexing import Range, index
from ....graph.nn.resize import resize_images
from ....graph.sizes import Dim
from ...op_table import OneOf
from ..formulas import DATA_FORMAT, as_configured, channels_last, floats, require_rank
from ..layer import Layer
from ..registry import register_layer
from ..releases import Rule
from .noise import refuse_random

INTERPOLATION = OneOf(
    *("nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
)


def resized_like(layer: Layer, y: Value, x: Value) -> Value:
    """The resized image y in the type that `keras.ops.image.resize` gives it: that of x."""
    b = layer.b
    if x.dtype not in dtypes.INTEGERS or y.dtype == x.dtype:
        return y
    if layer.follows(Rule.RESIZE_ROUNDS):
        limits = np.iinfo(x.dtype)
        return b.cast(clamp(b, b.unary("round", y), limits.min, limits.max), x.dtype)
    return b.cast(y, x.dtype) if layer.follows(Rule.RESIZE_TRUNCATES) else y


def _entered(layer: Layer, x: Value, keeps_integers: Rule = Rule.IMAGES_KEEP_INTEGERS) -> Value:
    """The input in the layer's float type, unless the release leaves integers as they are."""
    return x if x.dtype in dtypes.INTEGERS and layer.follows(keeps_integers) else floats(layer, x)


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
        return resize_images(b, x, size, config["interpolation"], antialias=config["antialias"])

    # In a TensorFlow graph, as `fit` and `predict` run, Keras casts the input of this layer.
    if layer.tracer.model.backend in ("jax", "torch"):
        return resized_like(layer, on_batch(layer, inputs, change), inputs)
    return _entered(layer, on_batch(layer, _entered(layer, inputs), change))


def _fitted(layer: Layer, x: Value) -> Value:
    size = layer.config["height"], layer.config["width"]
    return floats(
        layer, resize_images(layer.b, _cropped_to_ratio(layer.b, x, *size), size, "bilinear")
    )


@register_layer("CenterCrop", "height width bounding_box_format", data_format=DATA_FORMAT)
def _centre_crop(layer: Layer, inputs: Value) -> Value:
    size = layer.config["height"], layer.config["width"]

    def change(x: Value) -> Value:
        # An image that is too small is enlarged. If its size is free, that call is refused.
        is_small = any(
            sizes.at_most(have + 1, want) for have, want in zip(x.shape[1:3], size, strict=True)
        )
        return _fitted(layer, x) if is_small else _centre(layer.b, x, size)

    return on_batch(layer, _entered(layer, inputs, Rule.CENTER_CROP_KEEPS_INTEGERS), change)


@register_layer("RandomCrop", "height width bounding_box_format", data_format=DATA_FORMAT)
def _random_crop(layer: Layer, inputs: Value) -> Value:
    if layer.training:
        refuse_random(layer)
    b, size = layer.b, (layer.config["height"], layer.config["width"])

    def cut(x: Value) -> Value:
        """Keeps the corner of the part that has the aspect ratio, and not all of that part."""
        lengths, part = x.shape[1:3], _cropped_to_ratio(b, x, *size).shape[1:3]
        starts = [(have - kept) // 2 for have, kept in zip(lengths, part, strict=True)]
        ends = [Range(start, start + want) for start, want in zip(starts, size, strict=True)]
        return resize_images(b, index(b, x, [Range(), *ends]), size, "bilinear")

    def resize_first(x: Value) -> Value:
        height, width = layer.tracer.fixed(x.shape[1:3], "its image")
        cover = max(size[0], size[1] * height // width), max(size[1], size[0] * width // height)
        return _centre(b, resize_images(b, x, cover, "bilinear"), size)

    if layer.follows(Rule.RANDOM_CROP_RESIZES_FIRST):
        return on_batch(layer, inputs, resize_first)
    if layer.follows(Rule.RANDOM_CROP_FITS):
        return on_batch(layer, floats(layer, inputs), lambda x: _fitted(layer, x))
    if layer.follows(Rule.RANDOM_CROP_CUTS):
        return on_batch(layer, floats(layer, inputs), cut)
    return floats(layer, inputs)


@register_layer(
    "AugMix CutMix Equalization MixUp Mosaic RandAugment RandomBrightness RandomColorDegeneration "
    "RandomColorJitter RandomContrast RandomElasticTransform RandomErasing RandomFlip "
    "RandomGaussianBlur RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective "
    "RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear "
    "RandomTranslation RandomWidth RandomZoom Solarization",
    "addition_factor all_ops alpha bins bounding_box_format brightness_factor chain_depth "
    "contrast_factor data_format factor fill_mode fill_value height_factor hue_factor "
    "interpolation kernel_size mode num_chains num_ops offset saturation_factor scale sigma "
    "threshold_factor value_range width_factor x_factor y_factor",
)
def _augmentation(layer: Layer, inputs: Value) -> Value:
    if layer.training:
        refuse_random(layer)
    if layer.instance.spec.class_name == "Solarization" and layer.follows(
        Rule.SOLARIZATION_ALWAYS_RUNS
    ):
        layer.refuse("this Keras solarizes at random in inference too. Leave the layer out")
    return _entered(layer, inputs)
