"""WAV files, and the spectrograms and cepstra of TensorFlow's speech models.

TensorFlow computes these in float64, and the logarithm of a quiet band shows any less precision.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import Kernel, host_function, host_kernel
from ._arrays import checked_shape, excerpt

_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")
_PCM, _BITS = 1, 16
_QUIETEST_BAND = 1e-12


def _chunks(data: bytes) -> tuple[bytes, bytes]:
    """The format and the samples of a WAV file."""
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        raise InputError(f"expected a WAV file, but got {excerpt(data[:16])}")
    found: dict[bytes, bytes] = {}
    at = 12
    while at + _CHUNK.size <= len(data):
        name, size = _CHUNK.unpack_from(data, at)
        at += _CHUNK.size + size
        if name in (b"fmt ", b"data"):
            if name in found or at > len(data):
                raise InputError(f"a WAV file's {excerpt(name)} chunk is repeated or cut short")
            found[name] = data[at - size : at]
        at += size % 2 and data[at : at + 1] == b"\0"  # not every writer pads a chunk
    if len(found.get(b"fmt ", b"")) < _FORMAT.size or b"data" not in found:
        raise InputError("a WAV file lacks its format or its samples")
    return found[b"fmt "], found[b"data"]


@host_kernel("audio.decode_wav")
def _decode_wav(contents: Array, *, channels: int, samples: int) -> Sequence[Array]:
    """Either number is -1 for as many as the file has."""
    header, content = _chunks(contents.item())
    encoding, own, rate, per_second, per_frame, bits = _FORMAT.unpack_from(header)
    if (encoding, bits) != (_PCM, _BITS):
        raise InputError(f"a WAV file must be 16-bit PCM, not format {encoding} of {bits} bits")
    if not own or per_frame != 2 * own or per_second != per_frame * rate:
        raise InputError("a WAV file's header contradicts itself")
    stored = np.frombuffer(content, "<i2", len(content) // per_frame * own).reshape(-1, own)
    shape = len(stored) if samples < 0 else samples, own if channels < 0 else channels
    audio = np.zeros(checked_shape(shape), np.float32)
    # Channels that the file lacks repeat its last one.
    kept = stored[: len(audio), np.minimum(np.arange(shape[1]), own - 1)]
    audio[: len(kept)] = kept / np.float32(2**15)
    return [audio, np.array(rate, np.int32)]


def transform_length(window: int) -> int:
    return 1 << (window - 1).bit_length()


@host_function("audio.spectrogram")
def _spectrogram(window: int, stride: int, squared: bool) -> Kernel:
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window) / window)

    def spectrogram(audio: Array) -> Sequence[Array]:
        starts = np.arange(0, len(audio) - window + 1, stride)
        with np.errstate(all="ignore"):
            frames = audio.T[:, starts[:, None] + np.arange(window)] * hann
            spectrum = np.fft.rfft(frames, transform_length(window))
            power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
            return [power if squared else np.sqrt(power)]

    return spectrogram


def _mel(hertz: Array) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))


@lru_cache(maxsize=16)
def _filter_bank(bins: int, rate: int, bands: int, low: float, high: float) -> tuple[slice, Array]:
    """The bins in use, and how much of each goes to each triangular band."""
    if rate <= 0 or bins < 2:
        raise InputError(f"cepstra need a sample rate and 2 bins or more, not {rate} and {bins}")
    spacing = 0.5 * rate / (bins - 1)
    used = slice(int(1.5 + low / spacing), int(high / spacing) + 1)
    first, last = _mel(np.array([low, high])).tolist()
    edges = np.linspace(first, last, bands + 2)
    distances = _mel(np.arange(bins)[used, None] * spacing) - edges[1:-1]
    return used, np.maximum(1 - np.abs(distances) / (edges[1] - edges[0]), 0)


@host_function("audio.mfcc")
def _mfcc(bands: int, low: float, high: float, coefficients: int) -> Kernel:
    angles = np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(coefficients))
    cosines = np.sqrt(2 / bands) * np.cos(angles)

    def mfcc(power: Array, rate: Array) -> Sequence[Array]:
        used, bank = _filter_bank(power.shape[-1], int(rate), bands, low, high)
        if used.stop > power.shape[-1]:  # TensorFlow's answer to bands above half the sample rate
            return [np.zeros((*power.shape[:-1], coefficients), np.float32)]
        with np.errstate(all="ignore"):
            energies = np.sqrt(power[..., used], dtype=np.float64) @ bank
            return [(np.log(np.maximum(energies, _QUIETEST_BAND)) @ cosines).astype(np.float32)]

    return mfcc
