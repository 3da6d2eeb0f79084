"""Decoded images and sound, against TensorFlow's own decoders."""

import io
import itertools
import struct
import wave
import zlib

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from tf_compare import Converted, compare, strings, tf

from cellmill.base.errors import InputError
from cellmill.graph.host import factory_of
from cellmill.graph.host.sample_files import sample_file

RAW, REFERENCE = tf.raw_ops, ["reference"]


def picture(mode="RGB", size=(53, 37), seed=0):
    random = np.random.default_rng(seed)
    patches = Image.fromarray(random.integers(0, 256, (9, 11, 4), np.uint8)).resize(size)
    noisy = np.asarray(patches) ^ random.integers(0, 16, (*size[::-1], 4), np.uint8)
    image = Image.fromarray(noisy)
    return image.convert(mode) if mode.endswith("A") else image.convert("RGB").convert(mode)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def chunk(name, content):
    return (
        struct.pack(">I", len(content))
        + name
        + content
        + struct.pack(">I", zlib.crc32(name + content))
    )


def raw_png(depth, colour_type, channels, *more, size=(8, 5)):
    """A PNG of a kind that Pillow does not write."""
    random = np.random.default_rng(depth)
    rows = b"".join(b"\0" + random.bytes(depth * channels) for _ in range(5))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, colour_type, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + header + b"".join(more) + body


def call(data):
    return {"data": strings(data)}


def check(function, files):
    """Pixels are integers, or exact multiples of one scale, so they must be equal."""
    model = Converted.of(function, [call(b"")], backends=REFERENCE)
    problems = []
    for name, data in files.items():
        actual = model.run("reference", call(data))
        for key, wanted in model.expected(call(data)).items():
            if actual[key].dtype != wanted.dtype or actual[key].shape != wanted.shape:
                problems.append(f"{name} {key}: {actual[key].shape}, not {wanted.shape}")
            elif (actual[key] != wanted).any():
                problems.append(f"{name} {key}: {np.abs(actual[key] * 1.0 - wanted).max()}")
    assert not problems, "\n".join(problems)
    return model


JPEGS = {
    **{f"subsampling {n}": encoded(picture(), "jpeg", subsampling=n) for n in range(3)},
    "grey": encoded(picture("L"), "jpeg"),
    "progressive": encoded(picture(), "jpeg", progressive=True, quality=98),
    "padded": encoded(picture(), "jpeg").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
}


def test_jpeg_under_every_setting():
    def decode(data):
        results = {"shape": RAW.ExtractJpegShape(contents=data)}
        for method, fancy, (ratio, channels) in itertools.product(
            ("", "INTEGER_ACCURATE"),
            (True, False),
            ((1, 0), (1, 1), (1, 3), (2, 3), (4, 0), (8, 3)),
        ):
            results[f"{method}_{fancy}_{ratio}_{channels}"] = tf.io.decode_jpeg(
                data, channels, ratio, fancy, dct_method=method
            )
        results["cropped"] = tf.io.decode_and_crop_jpeg(data, [3, 5, 20, 30], fancy_upscaling=False)
        return results

    model = check(decode, JPEGS)
    whole = JPEGS["subsampling 2"]
    for damaged in (whole[: len(whole) * 3 // 4], whole[:40], JPEGS["padded"][:-200]):
        model.rejects(call(damaged), "a JPEG image is damaged")
    model.rejects(call(b"<html>"), "expected an image file")
    model.rejects(call(encoded(picture(size=(30, 30)), "jpeg")), "the crop window")


def test_png_of_every_colour_type():
    def decode(data):
        results = {f"eight_{n}": tf.io.decode_png(data, n) for n in (0, 1, 3, 4)}
        return results | {"wide": tf.io.decode_png(data, 0, tf.uint16)}

    gamma, srgb = PngInfo(), PngInfo()
    gamma.add(b"gAMA", struct.pack(">I", 45455))
    srgb.add(b"sRGB", b"\0")
    files = {mode: encoded(picture(mode), "png") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")}
    files |= {
        "small palette": encoded(picture().quantize(12), "png"),
        "clear palette": encoded(picture("RGBA").quantize(40), "png"),
        "clear grey": encoded(picture("L"), "png", transparency=120),
        "clear colour": encoded(picture(), "png", transparency=picture().getpixel((3, 3))),
        "clear bit": raw_png(1, 0, 1, chunk(b"tRNS", b"\0\1")),
        "clear nibble": raw_png(4, 0, 1, chunk(b"tRNS", b"\0\5")),
        "gamma": encoded(picture(), "png", pnginfo=gamma),
        "srgb": encoded(picture(), "png", pnginfo=srgb),
        **{f"grey {depth}": raw_png(depth, 0, 1) for depth in (2, 4, 16)},
    }
    model = check(decode, files)
    model.rejects(call(files["RGB"][:-100]), "a PNG image is damaged")
    model.rejects(call(files["RGB"][:200] + b"\0\1" + files["RGB"][202:]), "a PNG image is damaged")
    model.rejects(call(raw_png(8, 0, 1, size=(2**15, 2**15))), "the limit is 67,108,864")
    with pytest.raises(InputError, match="all 16 bits"):
        model.run("reference", call(raw_png(16, 2, 3)))


def animation(**options):
    frames = [picture()]
    for step in range(1, 4):
        frames.append(frames[-1].copy())
        frames[-1].paste(picture(size=(9, 7), seed=step), (8 * step, 5 * step))
    first, *rest = (frame.quantize(50) for frame in frames)
    return encoded(first, "gif", save_all=True, append_images=rest, **options)


def test_any_format_through_decode_image():
    def decode(data):
        return {
            f"{dtype.name}_{n}": tf.io.decode_image(data, n, dtype, expand_animations=False)
            for dtype, n in itertools.product((tf.uint8, tf.uint16, tf.float32), (0, 3))
        }

    files = {kind: encoded(picture(), kind) for kind in ("jpeg", "png", "gif", "bmp")}
    files |= {f"bmp {mode}": encoded(picture(mode), "bmp") for mode in ("L", "RGBA")}
    files |= {"cmyk": encoded(picture("CMYK"), "jpeg"), "animation": animation()}
    model = check(decode, files)
    model.rejects(call(files["bmp"][:-5]), "a BMP image is damaged")
    model.rejects(call(files["gif"][:-500]), "a GIF image is damaged")


def test_decode_image_as_tensorflow_1_built_it():
    def decode(data):
        def by_magic(magic, decoder, otherwise):
            found = tf.strings.substr(data, 0, len(magic)) == magic
            return lambda: tf.cond(found, lambda: decoder(data), otherwise)

        rest = by_magic(b"GIF", tf.io.decode_gif, lambda: tf.io.decode_bmp(data))
        rest = by_magic(b"\x89PN", tf.io.decode_png, rest)
        return {"pixels": by_magic(b"\xff\xd8\xff", tf.io.decode_jpeg, rest)()}

    model = check(decode, {kind: encoded(picture(), kind) for kind in ("jpeg", "png", "bmp")})
    with pytest.raises(InputError, match="a GIF has an axis more"):
        model.run("reference", call(animation()))


def test_the_frames_of_a_gif():
    files = {f"disposal {n}": animation(disposal=n, transparency=3) for n in (1, 2, 3)}
    files |= {"plain": animation(), "jpeg": JPEGS["grey"], "deep": raw_png(16, 2, 3)}
    files["deep with alpha"] = raw_png(16, 4, 2)
    check(lambda data: {"frames": tf.io.decode_gif(data)}, files)


def sound(samples, channels=1, rate=16_000, width=2):
    """A pure tone, whose quiet bands show any loss of precision."""
    tone = np.sin(np.arange(samples * channels) * 0.2) * 20_000
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, width, rate, 0, "NONE", ""))
        writer.writeframes(tone.astype("<i2").tobytes())
    return file.getvalue()


def test_wav_spectrograms_and_cepstra():
    def features(data):
        audio, rate = tf.audio.decode_wav(data)
        power = RAW.AudioSpectrogram(
            input=audio, window_size=400, stride=160, magnitude_squared=True
        )
        few = {
            "filterbank_channel_count": 9,
            "dct_coefficient_count": 9,
            "lower_frequency_limit": 0,
        }
        return {
            "fitted": tuple(tf.audio.decode_wav(data, 2, 1000)),
            "magnitudes": RAW.AudioSpectrogram(input=audio, window_size=64, stride=100),
            "power": power,
            "cepstra": RAW.Mfcc(spectrogram=power, sample_rate=rate),
            "few": RAW.Mfcc(spectrogram=power, sample_rate=rate, **few),
        }

    tagged = sound(900) + b"LIST\2\0\0\0ab"
    files = [
        sound(2000),
        sound(700, 3, 44_100),
        sound(399, rate=8000),
        sound(500, rate=4000),
        tagged,
    ]
    model = compare(features, *map(call, files), backends=REFERENCE)
    model.rejects(call(sound(900)[:-9]), "cut short")
    model.rejects(call(sound(900, width=1)), "16-bit PCM")
    model.rejects(call(b"ID3"), "expected a WAV file")


@pytest.mark.parametrize("kind", ["jpeg", "png", "gif", "bmp"])
def test_sample_files_decode_and_survive_damage(kind):
    random = np.random.default_rng(0)
    settings = {"formats": [kind], "channels": 3, "dtype": "uint8", "frames": "only"}
    decode = factory_of("images.decode")(**settings)
    data = sample_file("images.decode", settings, random, (20, 30, None))
    (pixels,) = decode(strings(data))
    assert pixels.shape == (20, 30, 3) and pixels.std() > 20
    for _ in range(150):
        damaged = bytearray(data[: random.integers(len(data) * 3)])
        for place in random.integers(0, 900, 3):
            damaged[place : place + 1] = random.bytes(1)
        try:
            assert decode(strings(bytes(damaged)))[0].ndim == 3
        except InputError:
            continue
