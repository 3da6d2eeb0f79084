"""Decoders of images and sound, and the features that speech models compute from sound."""

from __future__ import annotations

from typing import Any

from ....graph import sizes
from ....graph.host.audio import transform_length
from ....graph.ir import Value
from ...op_table import OneOf
from ..op import Op
from ..registry import Result, register_op

# A truncated file is an error whatever the last two say.
_JPEG = {
    "channels": OneOf(0, 1, 3),
    "ratio": OneOf(1, 2, 4, 8),
    "fancy_upscaling": True,
    "dct_method": OneOf("", "INTEGER_FAST", "INTEGER_ACCURATE"),
    "try_recover_truncated": False,
    "acceptable_fraction": 1.0,
}
_CHANNELS = OneOf(0, 1, 3, 4)
# The formats that each op takes, its own first, and the frames that it takes of a GIF.
_DECODERS = {
    "DecodeJpeg": (("jpeg", "png", "gif"), "only"),
    "DecodeAndCropJpeg": (("jpeg",), "only"),
    "DecodePng": (("png", "jpeg", "gif"), "only"),
    "DecodeGif": (("gif", "jpeg", "png"), "all"),
    "DecodeBmp": (("bmp",), "only"),
    "DecodeImage": (("jpeg", "png", "gif", "bmp"), "first"),
}
_MAX_WINDOW = 1 << 20
_MAX_BANDS = 1 << 12


@register_op("DecodeJpeg DecodeAndCropJpeg", **_JPEG)
@register_op("DecodePng", channels=_CHANNELS, dtype=OneOf("uint8", "uint16"))
@register_op("DecodeGif")
@register_op("DecodeBmp", channels=OneOf(0, 3, 4))
@register_op(
    "DecodeImage",
    channels=_CHANNELS,
    dtype=OneOf("uint8", "uint16", "float32"),
    expand_animations=True,
)
def _decode_image(op: Op) -> Value:
    attrs, (formats, frames) = op.attrs, _DECODERS[op.type]
    if attrs.get("expand_animations"):  # a GIF would have an axis more than the model was built for
        formats = tuple(kind for kind in formats if kind != "gif")
    channels, dtype = attrs.get("channels", 3), attrs.get("dtype", "uint8")
    settings: dict[str, Any] = {"formats": formats, "frames": frames}
    settings |= {"channels": channels, "dtype": dtype}
    if "ratio" in attrs:
        settings |= {"ratio": attrs["ratio"], "smooth": attrs["fancy_upscaling"]}
        settings["fast_dct"] = attrs["dct_method"] != "INTEGER_ACCURATE"
    operands = [op.ranked(0, 0), *(op.b.coerce(x, [4], "a crop window") for x in op.values[1:])]
    shape = [None] * (3 if frames == "all" else 2) + [channels or None]
    return op.b.host("images.decode", operands, [(dtype, shape)], settings)[0]


@register_op("ExtractJpegShape", output_type="int32")
def _jpeg_shape(op: Op) -> Value:
    (shape,) = op.b.host("images.jpeg_shape", [op.ranked(0, 0)], [("int64", [3])])
    return op.b.cast(shape, op.attrs["output_type"])


@register_op("DecodeWav", desired_channels=-1, desired_samples=-1)
def _decode_wav(op: Op) -> Result:
    samples, channels = op.attrs["desired_samples"], op.attrs["desired_channels"]
    if min(samples, channels) < -1:
        op.refuse("the numbers of samples and channels must be -1 or more")
    types = [("float32", [None if n == -1 else n for n in (samples, channels)]), ("int32", [])]
    settings = {"channels": channels, "samples": samples}
    audio, rate = op.b.host("audio.decode_wav", [op.ranked(0, 0)], types, settings)
    return {"audio": audio, "sample_rate": rate}


@register_op("AudioSpectrogram", "window_size stride", magnitude_squared=False)
def _spectrogram(op: Op) -> Value:
    audio, window, stride = op.ranked(0, 2), op.attrs["window_size"], op.attrs["stride"]
    if not 2 <= window <= _MAX_WINDOW or stride < 1:
        op.refuse(f"the window must have 2 to {_MAX_WINDOW:,} samples, and the stride 1 or more")
    samples, channels = audio.shape
    frames = sizes.maximum((samples - window + stride) // stride, 0)
    result = ("float32", [channels, frames, transform_length(window) // 2 + 1])
    settings = {"window": window, "stride": stride, "squared": op.attrs["magnitude_squared"]}
    return op.b.host("audio.spectrogram", [audio], [result], settings)[0]


@register_op(
    "Mfcc",
    upper_frequency_limit=4000.0,
    lower_frequency_limit=20.0,
    filterbank_channel_count=40,
    dct_coefficient_count=13,
)
def _mfcc(op: Op) -> Value:
    power, rate = op.ranked(0, 3), op.ranked(1, 0)
    low, high = op.attrs["lower_frequency_limit"], op.attrs["upper_frequency_limit"]
    bands, count = op.attrs["filterbank_channel_count"], op.attrs["dct_coefficient_count"]
    if not (0 <= low < high < 1e9 and 1 <= count <= bands <= _MAX_BANDS):
        op.refuse(f"it cannot take {count} coefficients of {bands} bands from {low} to {high} Hz")
    settings = {"bands": bands, "low": low, "high": high, "coefficients": count}
    result = ("float32", [*power.shape[:2], count])
    return op.b.host("audio.mfcc", [power, rate], [result], settings)[0]
