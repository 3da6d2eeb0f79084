"""Spectrograms."""

from __future__ import annotations

import math

import numpy as np

from ....graph.dtypes import Array
from ....graph.ir import Value
from ....graph.nn import fourier
from ....graph.nn.arithmetic import square
from ....graph.nn.shapes import flatten, move_axis, pad, pad_axis
from ....graph.nn.windows import convolve
from ...op_table import OneOf
from ..formulas import DATA_FORMAT, EPSILON, is_channels_first, require_rank
from ..layer import Layer
from ..registry import register_layer

MAX_FILTER_ELEMENTS = 1 << 24
_WINDOWS = {"hann": 0.5, "hamming": 0.54}  # the constant term of each


def _window(name: str | None, length: int, padded: int) -> Array:
    if name is None:
        return np.ones(padded)
    period = max(length - length % 2, 1)  # as tf.signal's periodic windows have it
    wave = _WINDOWS[name] - (1 - _WINDOWS[name]) * np.cos(2 * np.pi * np.arange(length) / period)
    before = (padded - length) // 2
    return np.pad(wave, (before, padded - length - before))


def _mel_filters(bins: int, count: int, rate: float, lowest: float, highest: float) -> Array:
    """Triangles that are evenly spaced on the mel scale, as a matrix."""
    places = np.log1p(np.linspace(0, rate / 2, bins) / 700)[:, None]
    edges = np.linspace(math.log1p(lowest / 700), math.log1p(highest / 700), count + 2)
    filters: Array = np.maximum(1 - np.abs(places - edges[1:-1]) / (edges[1] - edges[0]), 0)
    filters[0] = 0
    return filters


@register_layer(
    "MelSpectrogram",
    "fft_length sequence_stride sequence_length sampling_rate num_mel_bins min_freq max_freq "
    "power_to_db top_db mag_exp min_power ref_power",
    window=OneOf(*_WINDOWS, None),
)
def _mel_spectrogram(layer: Layer, inputs: Value) -> Value:
    b, config, x = layer.b, layer.config, layer.b.cast(inputs, layer.dtype)
    length, stride, rate = config["fft_length"], config["sequence_stride"], config["sampling_rate"]
    if length * config["num_mel_bins"] > MAX_FILTER_ELEMENTS:
        layer.refuse(f"fft_length times num_mel_bins is over the limit of {MAX_FILTER_ELEMENTS:,}")
    x = pad(b, x, [*[(0, 0)] * (x.rank - 1), (length // 2, length // 2)], "reflect")
    frames = fourier.frames(b, x, -1, length, stride)
    window = _window(config["window"], config["sequence_length"] or length, length)
    z, bins = fourier.rfft(b, b.mul(frames, b.constant(window, x.dtype)), [-1]), length // 2 + 1
    power = b.add(square(b, z.real), square(b, z.imag))
    if config["mag_exp"] != 2:
        power = b.binary("pow", power, config["mag_exp"] / 2)
    band = config["min_freq"], config["max_freq"] or rate / 2
    y = b.matmul(
        power, b.constant(_mel_filters(bins, config["num_mel_bins"], rate, *band), x.dtype)
    )
    if config["power_to_db"]:
        reference = 10 * math.log10(max(abs(config["ref_power"]), config["min_power"]))
        y = b.mul(b.unary("log", b.maximum(y, config["min_power"])), 10 / math.log(10))
        y = b.sub(y, reference)
        # As in Keras, the loudest bin of the whole batch sets the floor.
        y = b.maximum(y, b.sub(b.reduce("max", y, range(y.rank)), config["top_db"]))
    return move_axis(b, y, -1, -2)


@register_layer(
    "STFTSpectrogram",
    "frame_length frame_step fft_length window periodic scaling",  # the kernels hold the last three
    mode=OneOf("log", "magnitude", "psd", "real", "imag", "angle", "stft"),
    padding=OneOf("valid", "same"),
    expand_dims=False,
    data_format=DATA_FORMAT,
)
def _stft_spectrogram(layer: Layer, inputs: Value) -> Value:
    b, config, mode = layer.b, layer.config, layer.config["mode"]
    require_rank(layer, inputs, 3)
    length = config["frame_length"]
    stride = config["frame_step"] or length // 2 or 1
    bins = (config["fft_length"] or 1 << (length - 1).bit_length()) // 2 + 1
    x = inputs if is_channels_first(layer) else move_axis(b, inputs, 2, 1)
    signals = b.expand_dims(flatten(b, x, 2), -1)
    parts = [
        convolve(
            b,
            signals,
            layer.weight(name, [length, 1, bins]),
            strides=[stride],
            padding=config["padding"],
        )
        for name, other in (("real_kernel", "imag"), ("imag_kernel", "real"))
        if mode != other
    ]
    if mode in ("real", "imag", "stft"):
        y = b.concat(parts, -1)
    elif mode == "angle":
        y = b.binary("atan2", parts[1], parts[0])
    else:
        y = b.add(square(b, parts[0]), square(b, parts[1]))
    if mode == "psd":
        y = b.add(y, pad_axis(b, b.slice_axis(y, -1, 1, bins - 2), -1, 1, 1))
    elif mode in ("magnitude", "log"):
        y = b.unary("sqrt", b.maximum(y, EPSILON))
        y = b.unary("log", y) if mode == "log" else y
    (batch, channels, _), (_, steps, width) = x.shape, y.shape
    y = b.reshape(y, [batch, channels, steps, width])
    if config["expand_dims"]:
        return y if is_channels_first(layer) else move_axis(b, y, 1, -1)
    y = b.reshape(move_axis(b, y, 1, 2), [batch, steps, channels * width])
    return move_axis(b, y, 2, 1) if is_channels_first(layer) else y
