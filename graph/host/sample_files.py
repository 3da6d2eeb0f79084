"""Makes small, valid files for the host functions that decode them, to verify a model with."""

from __future__ import annotations

import io
import wave
from collections.abc import Mapping
from typing import Any

import numpy as np

DECODERS = frozenset({"images.decode", "images.jpeg_shape", "audio.decode_wav"})
_RATE = 16_000
_MAX_SAMPLES = 10 * _RATE


def sample_file(
    function: str,
    settings: Mapping[str, Any],
    random: np.random.Generator,
    sizes: tuple[int | None, ...] = (),
) -> bytes:
    """A file that one of `DECODERS` takes under these settings.

    `sizes` is the shape that the decoded file must have, with None where any size will do.
    """
    if function == "audio.decode_wav":
        samples, channels = sizes or (None, None)
        return _wav(
            random, samples or min(max(settings["samples"], 0), _MAX_SAMPLES), channels or 1
        )
    height, width, channels = sizes[-3:] or (None, None, None)
    ratio, channels = settings.get("ratio", 1), channels or settings.get("channels") or 3
    formats = settings.get("formats", ["jpeg"])
    kind = "png" if channels in (2, 4) and "png" in formats else formats[0]
    return _image(random, kind, (height or 48) * ratio, (width or 64) * ratio, channels)


def _image(random: np.random.Generator, kind: str, height: int, width: int, channels: int) -> bytes:
    from PIL import Image

    # Patches of colour, since a model's first resize would average noise to grey.
    patches = random.integers(0, 256, (4, 5, channels), np.uint8)
    image = Image.fromarray(patches[..., 0] if channels == 1 else patches)
    file = io.BytesIO()
    image.resize((width, height), Image.Resampling.BILINEAR).save(file, kind)
    return file.getvalue()


def _wav(random: np.random.Generator, samples: int, channels: int) -> bytes:
    """A few rising and falling tones in noise, a second long unless `samples` says otherwise."""
    times = np.arange(samples or _RATE)[:, None, None] / _RATE
    pitches, slopes = random.uniform(100, 3000, (channels, 3)), random.normal(0, 200, (channels, 3))
    tones = np.sin(2 * np.pi * times * (pitches + slopes * times)).mean(-1)
    audio = random.uniform(0.05, 0.7) * (tones + random.uniform(-0.1, 0.1, tones.shape))
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, _RATE, 0, "NONE", ""))
        writer.writeframes((audio * 2**15).astype("<i2").tobytes())
    return file.getvalue()
