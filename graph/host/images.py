"""Decodes JPEG, PNG, GIF and BMP files to the pixels that TensorFlow gives.

JPEG goes through libjpeg-turbo, as in TensorFlow, by way of simplejpeg: Pillow cannot combine the
fast DCT with smooth upsampling, and that is TensorFlow's default. PNG and GIF go through Pillow.
"""

from __future__ import annotations

import io
import re
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import Kernel, host_function, host_kernel
from ._arrays import excerpt

MAX_PIXELS = 2**26  # of one file, in all of its frames
_MAGIC = {b"\xff\xd8\xff": "jpeg", b"\x89PNG\r\n\x1a\n": "png", b"GIF8": "gif", b"BM": "bmp"}
_MARKER, _START_OF_SCAN = re.compile(rb"\xff[^\0\xff]"), b"\xff\xda"
# How the libraries report a damaged file.
_DAMAGE = (ValueError, OSError, SyntaxError, EOFError, LookupError, struct.error, zlib.error)
# libpng's weights of red, green and blue in grey, in units of 2 ** -15.
_LUMINANCE = np.array([9797, 19234, 3737])
_SRGB_GAMMA = 0.45455


def _check_size(height: int, width: int, frames: int = 1) -> None:
    if not 0 < height * width * frames <= MAX_PIXELS:
        each = f" in each of {frames} frames" if frames > 1 else ""
        raise InputError(
            f"an image has {width} by {height} pixels{each}, and the limit is {MAX_PIXELS:,}"
        )


def _check_channels(kind: str, channels: int, *allowed: int) -> None:
    if channels not in (0, *allowed):
        raise InputError(f"the model asks for {channels} channels, which a {kind} cannot give")


def _jpeg_header(data: bytes) -> tuple[int, int, str]:
    import simplejpeg  # type: ignore[import-untyped]

    height, width, space, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    return height, width, space


def _without_padding(data: bytes) -> bytes:
    """A JPEG without stray bytes between the segments of its header."""
    parts, at = [data[:2]], 2
    while (marker := _MARKER.search(data, at)) and marker[0] != _START_OF_SCAN:
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        parts.append(data[marker.start() : at])
    return b"".join([*parts, data[marker.start() :] if marker else b""])


def _jpeg(data: bytes, channels: int, ratio: int, fast_dct: bool, smooth: bool) -> Array:
    import simplejpeg

    _check_channels("JPEG", channels, 1, 3)
    height, width, space = _jpeg_header(data)
    _check_size(height, width)
    is_grey = channels == 1 or (not channels and space == "Gray")
    target = "GRAY" if is_grey else "CMYK" if space in ("CMYK", "YCCK") else "RGB"
    settings: dict[str, Any] = {"fastdct": fast_dct, "fastupsample": not smooth}
    if ratio > 1:
        settings |= {"min_height": -(-height // ratio), "min_width": -(-width // ratio)}
    try:
        pixels: Array = simplejpeg.decode_jpeg(data, target, **settings)
    except ValueError as error:
        # Cameras pad between markers, which does no harm. Only the first warning is reported.
        is_whole = data.rfind(b"\xff\xd9") > data.rfind(_START_OF_SCAN)
        if "extraneous bytes" not in str(error) or not is_whole:
            raise
        pixels = simplejpeg.decode_jpeg(_without_padding(data), target, strict=False, **settings)
    if target != "CMYK":
        return pixels
    light = (pixels if b"\xff\xee\x00\x0eAdobe" in data else 255 - pixels).astype(np.uint16)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)


def _grey(colours: Array, gamma: float | None) -> Array:
    """As libpng mixes it: in linear light if the file states a gamma."""
    if gamma is None or abs(gamma - 1) <= 0.05:
        return np.asarray(colours @ _LUMINANCE >> 15)
    levels = np.arange(256) / 255
    to_linear, back = (np.floor(255 * levels**g + 0.5).astype(int) for g in (1 / gamma, gamma))
    mixed = back[(to_linear[colours] @ _LUMINANCE + 2**14) >> 15]
    return np.where(np.ptp(colours, axis=-1) == 0, colours[..., 0], mixed)


def _png_alpha(image: Any, samples: Array, depth: int) -> Array:
    if image.mode.endswith("A"):
        return samples[..., -1:]
    if (key := image.info.get("transparency")) is None:
        # TensorFlow fills in the largest value of the file's own depth.
        return np.full((*samples.shape[:2], 1), (1 << depth) - 1, samples.dtype)
    if image.mode == "P":
        return np.asarray(image.convert("RGBA"))[..., 3:]
    if image.mode == "L":
        key *= 255 // ((1 << depth) - 1)
    is_opaque = (samples != key).any(axis=-1, keepdims=True)
    return np.asarray(is_opaque * np.iinfo(samples.dtype).max, samples.dtype)


def _png(data: bytes, channels: int, is_wide: bool) -> Array:
    from PIL.PngImagePlugin import PngImageFile

    width, height, depth, colour_type = struct.unpack_from(">IIBB", data, 16)
    _check_size(height, width)
    PngImageFile(io.BytesIO(data)).verify()  # the checksums, which decoding skips
    image = PngImageFile(io.BytesIO(data))
    _check_size(*image.size)
    is_colour, is_palette = bool(colour_type & 2), image.mode == "P"
    has_key = "transparency" in image.info
    own = 3 + has_key if is_palette else 1 + 2 * is_colour + bool(colour_type & 4)
    channels = channels or own
    needs_low_bytes = is_wide or (is_colour and channels == 1) or (has_key and channels == 4)
    if depth == 16 and colour_type and needs_low_bytes:  # Pillow drops them
        raise InputError("this model needs all 16 bits of a PNG, which only grey ones keep")
    samples = np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image))
    if is_palette:
        colours = np.asarray(image.convert("RGBA"))[..., :3]
    else:
        colours = samples[..., : 3 if is_colour else 1]
    if channels >= 3:
        colours = np.broadcast_to(colours, (*colours.shape[:2], 3))
    elif colours.shape[-1] == 3:
        gamma = _SRGB_GAMMA if "srgb" in image.info else image.info.get("gamma") or None
        colours = _grey(colours, gamma)[..., None].astype(np.uint8)
    if channels % 2 == 0:
        colours = np.concatenate([colours, _png_alpha(image, samples, depth)], -1)
    if colours.dtype.itemsize == 1:
        return colours.astype(np.uint16) * 257 if is_wide else colours
    return colours.astype(np.uint16) if is_wide else (colours >> 8).astype(np.uint8)


def _gif(data: bytes, channels: int, *, only_first: bool) -> Array:
    """Each frame is drawn over the one before, and the first over black."""
    from PIL.GifImagePlugin import GifImageFile
    from PIL.Image import DecompressionBombError

    _check_channels("GIF", channels, 3)
    width, height = struct.unpack_from("<HH", data, 6)
    _check_size(height, width)
    try:
        image: Any = GifImageFile(io.BytesIO(data))
        count = 1 if only_first else image.n_frames
    except DecompressionBombError as error:
        raise ValueError(error) from error
    _check_size(height, width, count)
    frames = np.zeros((count, height, width, 3), np.uint8)
    for number in range(count):
        image.dispose = None  # TensorFlow never clears a frame away
        image.seek(number)
        if image.size != (width, height):
            raise ValueError("a frame lies outside the picture")
        left, top, right, bottom = image.dispose_extent
        drawn = np.asarray(image.convert("RGBA"))[top:bottom, left:right]
        frames[number] = frames[max(number - 1, 0)]
        np.copyto(frames[number, top:bottom, left:right], drawn[..., :3], where=drawn[..., 3:] > 0)
    return frames


def _bmp(data: bytes, channels: int) -> Array:
    """TensorFlow takes the bytes as they lie, and looks at no palette."""
    _check_channels("BMP", channels, 3, 4)
    start, _, width, height, _, bits = struct.unpack_from("<iiiihh", data, 10)
    _check_size(abs(height), width)
    own, stride = bits // 8, (bits // 8 * width + 3) // 4 * 4
    if own not in (1, 3, 4) or start < 0 or len(data) != start + stride * abs(height):
        raise ValueError("it is cut short, compressed, or not of 8, 24 or 32 bits")
    rows = np.frombuffer(data, np.uint8, offset=start).reshape(-1, stride)[:, : own * width]
    stored = rows.reshape(-1, width, own)[:: -1 if height > 0 else 1]
    pixels = np.full((*stored.shape[:2], 4), 255, np.uint8)
    pixels[..., :3] = stored[..., 2::-1]
    if own == 4:
        pixels[..., 3] = stored[..., 3]
    return pixels[..., : channels or own]


def _as_type(pixels: Array, dtype: str) -> Array:
    if dtype == "float32":
        return pixels.astype(np.float32) * np.float32(1 / np.iinfo(pixels.dtype).max)
    return np.ascontiguousarray(pixels) if pixels.dtype == dtype else pixels.astype(dtype) << 8


def _format_of(data: bytes, formats: Sequence[str]) -> str:
    kind = next((kind for magic, kind in _MAGIC.items() if data.startswith(magic)), None)
    if kind is None or kind not in formats:
        wanted = ", ".join(formats).upper()
        raise InputError(f"expected an image file ({wanted}), but got {excerpt(data[:16])}")
    return kind


def _cropped(pixels: Array, window: Array) -> Array:
    top, left, height, width = window.tolist()
    part = pixels[top : top + height, left : left + width]
    if min(top, left) < 0 or min(height, width) < 1 or part.shape[:2] != (height, width):
        raise InputError(
            f"the crop window {window.tolist()} is not inside {list(pixels.shape[:2])}"
        )
    return part


@host_function("images.decode")
def _decode(
    formats: Sequence[str],
    channels: int,
    dtype: str,
    frames: str,
    ratio: int = 1,
    fast_dct: bool = True,
    smooth: bool = True,
) -> Kernel:
    """`frames` says what is taken of a GIF: "all", the "first", or the "only" one."""

    def pixels_of(kind: str, data: bytes) -> Array:
        if kind == "gif":
            return _gif(data, channels, only_first=frames == "first")
        if kind == "png":
            return _png(data, channels, dtype != "uint8")[None]
        is_bmp = kind == "bmp"
        return (_bmp(data, channels) if is_bmp else _jpeg(data, channels, ratio, fast_dct, smooth))[
            None
        ]

    def decode(contents: Array, window: Array | None = None) -> Sequence[Array]:
        data = contents.item()
        kind = _format_of(data, formats)
        try:
            pixels = pixels_of(kind, data)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"a {kind.upper()} image is damaged: {error}") from error
        if frames != "all":
            if len(pixels) != 1:
                raise InputError(f"the model takes one picture, but a GIF has {len(pixels)} frames")
            pixels = pixels[0] if window is None else _cropped(pixels[0], window)
        return [_as_type(pixels, dtype)]

    return decode


@host_kernel("images.jpeg_shape")
def _jpeg_shape(contents: Array) -> Sequence[Array]:
    _format_of(contents.item(), ["jpeg"])
    try:
        height, width, space = _jpeg_header(contents.item())
    except _DAMAGE as error:
        raise InputError(f"a JPEG image is damaged: {error}") from error
    return [np.array([height, width, {"Gray": 1, "CMYK": 4, "YCCK": 4}.get(space, 3)], np.int64)]
