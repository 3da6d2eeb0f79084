"""String ops. They run on the host."""

from __future__ import annotations

from typing import Any

from ....base.errors import InputError
from ....graph import dtypes, sizes
from ....graph.builder import axis_of
from ....graph.ir import Value
from ....graph.nn import strings
from ...op_table import OneOf
from ..op import Op
from ..registry import Result, register_op
from .searching import rows_by_id

MAX_FORMAT_WIDTH = 1024

_UNIT = OneOf("BYTE", "UTF8_CHAR")
_ERRORS = OneOf("replace", "strict", "ignore")
_UTF8 = ("utf8", "utf-8")


def _each(op: Op, function: str, dtype: str, /, *extra: Value, **settings: Any) -> Value:
    return strings.per_element(op.b, function, dtype, op.value(0), *extra, **settings)


@register_op("StringLower StringUpper", encoding=OneOf("", "utf-8"))
def _case(op: Op) -> Value:
    upper, unicode = op.type == "StringUpper", bool(op.attrs["encoding"])
    return _each(op, "strings.case", "string", upper=upper, unicode=unicode)


@register_op("StringStrip")
def _strip(op: Op) -> Value:
    return _each(op, "strings.strip", "string")


@register_op("StringLength", unit=_UNIT)
def _length(op: Op) -> Value:
    return _each(op, "strings.length", "int32", characters=op.attrs["unit"] != "BYTE")


@register_op("Substr", "T", unit=_UNIT)
def _substring(op: Op) -> Value:
    shape = op.b.common_shape(*(x.shape for x in op.values))
    inputs, characters = [op.b.broadcast(x, shape) for x in op.values], op.attrs["unit"] != "BYTE"
    return strings.per_element(op.b, "strings.substring", "string", *inputs, characters=characters)


@register_op("StringJoin", "N", separator="")
def _join(op: Op) -> Value:
    return strings.join(op.b, op.values, op.raw("separator"))


@register_op("ReduceJoin", keep_dims=False, separator="")
def _reduce_join(op: Op) -> Value:
    b, x = op.b, op.value(0)
    # The first axis that is named varies fastest.
    joined = [axis_of(axis, x.rank) for axis in reversed(op.integers(1))]
    kept = [axis for axis in range(x.rank) if axis not in joined]
    counts = [sizes.product(x.shape[axis] for axis in axes) for axes in (kept, joined)]
    matrix = b.reshape(b.transpose(x, [*kept, *joined]), counts)
    settings = {"separator": op.raw("separator")}
    (result,) = b.host("strings.join", [matrix], [("string", counts[:1])], settings)
    if op.attrs["keep_dims"]:
        return b.reshape(result, [1 if a in joined else dim for a, dim in enumerate(x.shape)])
    return b.reshape(result, [x.shape[axis] for axis in kept])


@register_op("UnsortedSegmentJoin", "Tindices Tnumsegments", separator="")
def _join_segments(op: Op) -> Value:
    b, count = op.b, op.dim(2)
    rows, ids = rows_by_id(b, op.value(0), op.value(1))
    width = sizes.product(rows.shape[1:])
    inputs = [b.reshape(rows, [rows.shape[0], width]), ids, b.size(count)]
    settings = {"separator": op.raw("separator")}
    (joined,) = b.host("strings.join_segments", inputs, [("string", [count, width])], settings)
    return b.reshape(joined, [count, *rows.shape[1:]])


def _split(op: Op, function: str, **settings: Any) -> Result:
    x = op.ranked(0, 1)
    indices, values, width = strings.sparse_rows(
        op.b, function, "string", x, op.scalar(1), **settings
    )
    return {"indices": indices, "values": values, "shape": op.b.size_vector([x.shape[0], width])}


@register_op("StringSplit", skip_empty=True)
def _split_any(op: Op) -> Result:
    return _split(op, "strings.split_any", skip_empty=op.attrs["skip_empty"])


@register_op("StringSplitV2", maxsplit=-1)
def _split_at(op: Op) -> Result:
    return _split(op, "strings.split", limit=op.attrs["maxsplit"])


@register_op(
    "StringNGrams",
    "separator ngram_widths left_pad right_pad pad_width preserve_short_sequences Tsplits",
)
def _ngrams(op: Op) -> Result:
    tokens, ends = (op.ranked(0, 1), op.ranked(1, 1)), (op.raw("left_pad"), op.raw("right_pad"))
    widths, padding = op.attrs["ngram_widths"], op.attrs["pad_width"]
    grams, gram_splits = strings.ngrams(
        op.b,
        *tokens,
        widths,
        op.raw("separator"),
        ends,
        padding,
        op.attrs["preserve_short_sequences"],
    )
    return {"ngrams": grams, "ngrams_splits": gram_splits}


def _regex_operands(op: Op, *names: str) -> list[Value]:
    """The pattern and any replacement. Constant ones are checked now, not on the first call."""
    from ....graph.host import regex

    if op.type.startswith("Static"):
        operands = [op.b.constant(op.raw(name), "string") for name in names]
    else:
        operands = [op.scalar(index + 1) for index in range(len(names))]
    known = [op.b.constant_value(x) for x in operands]
    pattern, rewrite, *_ = [*(b"" if x is None else x.item() for x in known), b""]
    try:
        regex.replacer(pattern, b"" if known[0] is None else rewrite, True)
    except InputError as error:
        op.refuse(str(error))
    return operands


@register_op("RegexReplace StaticRegexReplace", "pattern rewrite", replace_global=True)
def _regex_replace(op: Op) -> Value:
    operands = _regex_operands(op, "pattern", "rewrite")
    everywhere = op.attrs["replace_global"]
    return _each(op, "regex.replace", "string", *operands, everywhere=everywhere)


@register_op("RegexFullMatch StaticRegexFullMatch", "pattern")
def _regex_match(op: Op) -> Value:
    return _each(op, "regex.full_match", "bool", *_regex_operands(op, "pattern"))


@register_op("AsString", "T", precision=-1, scientific=False, shortest=False, width=-1, fill="")
def _as_string(op: Op) -> Value:
    b, x, attrs = op.b, op.value(0), op.attrs
    if attrs["fill"] not in ("", " ", "+", "-", "0", "#"):
        op.refuse(f"fill cannot be {attrs['fill']!r}")
    if max(attrs["width"], attrs["precision"]) > MAX_FORMAT_WIDTH:
        op.refuse(f"width and precision may be at most {MAX_FORMAT_WIDTH}")
    if x.dtype == "bool":
        return b.select(x, b.constant(b"true", "string"), b.constant(b"false", "string"))
    template = "%" + attrs["fill"] + (str(attrs["width"]) if attrs["width"] > 0 else "")
    if x.dtype in dtypes.FLOATS:
        template += f".{attrs['precision']}" if attrs["precision"] >= 0 else ""
        template += "g" if attrs["shortest"] else "e" if attrs["scientific"] else "f"
    else:
        template += "s" if x.dtype == "string" else "d"
    return _each(op, "codecs.format", "string", template=template.encode())


@register_op("StringToNumber", out_type="float32")
def _to_number(op: Op) -> Value:
    return strings.to_numbers(op.b, op.value(0), op.attrs["out_type"])


@register_op("DecodeRaw DecodePaddedRaw", "out_type", little_endian=True)
def _decode_raw(op: Op) -> Value:
    dtype, inputs, width = op.attrs["out_type"], [op.value(0)], None
    if dtype not in dtypes.COMPILED:
        op.refuse(f"out_type cannot be {dtype}")
    if op.type == "DecodePaddedRaw":
        length = op.dim(1)
        op.b.require(length, ">=", 1, "the length of padded strings")
        inputs, width = [*inputs, op.b.size(length)], length // dtypes.to_numpy(dtype).itemsize
    settings = {"dtype": dtype, "little_endian": op.attrs["little_endian"]}
    return op.b.host("codecs.raw", inputs, [(dtype, [*inputs[0].shape, width])], settings)[0]


@register_op("EncodeBase64", pad=False)
def _to_base64(op: Op) -> Value:
    return _each(op, "codecs.to_base64", "string", pad=op.attrs["pad"])


@register_op("DecodeBase64")
def _from_base64(op: Op) -> Value:
    return _each(op, "codecs.from_base64", "string")


def _replacement(op: Op) -> int:
    code: int = op.attrs["replacement_char"]
    if not 0 <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        op.refuse(f"replacement_char {code} is not a Unicode character")
    return code


def _decoded(op: Op, split_dtype: str) -> tuple[Value, ...]:
    if op.attrs["input_encoding"].lower() not in _UTF8:
        op.refuse(f"input_encoding must be UTF-8, not {op.attrs['input_encoding']}")
    settings = op.attrs["errors"], _replacement(op), op.attrs["replace_control_characters"]
    return strings.decode_utf8(op.b, op.value(0), split_dtype, *settings)


def _encoded(op: Op, codes: Value, splits: Value, errors: str) -> Value:
    encoding = op.attrs["output_encoding"]
    if encoding not in ("UTF-8", "UTF-16-BE", "UTF-32-BE"):
        op.refuse(f"output_encoding cannot be {encoding}")
    return strings.encode(op.b, codes, splits, encoding, errors, _replacement(op))


_DECODING = {"errors": _ERRORS, "replacement_char": 0xFFFD, "replace_control_characters": False}


@register_op(
    "UnicodeDecode UnicodeDecodeWithOffsets", "input_encoding", Tsplits="int64", **_DECODING
)
def _unicode_decode(op: Op) -> Result:
    names = ("row_splits", "char_values", "char_to_byte_starts")
    return dict(zip(names, _decoded(op, op.attrs["Tsplits"]), strict=True))


@register_op("UnicodeEncode", "output_encoding Tsplits", errors=_ERRORS, replacement_char=0xFFFD)
def _unicode_encode(op: Op) -> Value:
    return _encoded(op, op.ranked(0, 1), op.ranked(1, 1), op.attrs["errors"])


@register_op("UnicodeTranscode", "input_encoding output_encoding", **_DECODING)
def _unicode_transcode(op: Op) -> Value:
    splits, codes, _ = _decoded(op, "int64")
    return op.b.reshape(_encoded(op, codes, splits, "strict"), op.value(0).shape)
