"""The types of the config's values, each taking the spellings that people use."""

from __future__ import annotations

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from ...base.urls import is_url
from ..locations import absolute_location

_DURATION_PART = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
TRUE, FALSE = ("true", "yes", "on"), ("false", "no", "off")

_TEXT_LIST = {"type": ["string", "array"], "items": {"type": ["string", "number"]}}


def nearest(word: str, valid: Iterable[str]) -> str:
    """Advice for a word that is not among the valid ones."""
    words = list(valid)
    if close := difflib.get_close_matches(word.lower(), words, n=1, cutoff=0.7):
        return f"did you mean {close[0]!r}?"
    return f"expected one of {', '.join(words)}" if words else "none is expected here"


def _location(value: Any) -> str:
    """An absolute path or a URL. A relative path starts from the file where it was written."""
    if not isinstance(value, str | os.PathLike) or not str(value).strip() or "\0" in str(value):
        raise ValueError("expected a path")
    return absolute_location(str(value), getattr(value, "folder", Path.cwd()))


def local_path(value: Any) -> Path:
    if is_url(location := _location(value)):
        raise ValueError("expected a local path; this key takes no URL")
    return Path(location)


def _name(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("expected a name")
    if re.search(r"^\s*\.|[/\x00-\x1f\x7f-\x9f]", value):
        raise ValueError("a name cannot hold '/' or control characters, or start with '.'")
    return str(value).strip()


def listed_words(value: Any) -> Any:
    """Splits the text `a, b` into the list `[a, b]`."""
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word.strip()]
    return value


def some_words(value: Any) -> Any:
    if not (words := listed_words(value)):
        raise ValueError("expected at least one")
    return words


def _as_texts(value: Any) -> Any:
    """A config that is a dict may name columns and classes by numbers."""
    is_list = isinstance(value, list | tuple)
    return [str(each) if isinstance(each, int) else each for each in value] if is_list else value


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"names {repeated[0]!r} twice")
    return names


def one_or_more(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _components(value: Any) -> Literal["all"] | tuple[str, ...]:
    words = listed_words(str(value) if isinstance(value, bool) else value)
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise ValueError("expected all, none or a list of component names")
    only = words[0].lower() if len(words) == 1 else ""
    bare = not isinstance(value, list | tuple)  # `[no]` names a component, and `no` does not
    if only == "all" or (bare and only in TRUE):
        return "all"
    if only == "none" or (bare and only in FALSE):
        return ()
    return tuple(dict.fromkeys(map(str, words)))


def chosen(value: Any, valid: Sequence[str]) -> str:
    """One of some fixed words, in any letter case."""
    word = str(value).strip().lower()
    if word not in valid:
        raise ValueError(f"{str(value)!r} is not known; {nearest(word, valid)}")
    return word


def choice(*valid: str) -> BeforeValidator:
    return BeforeValidator(lambda value: chosen(value, valid))


def _duration(value: Any) -> float:
    text = str(value).lower()
    parts = _DURATION_PART.findall(text)
    seconds = 0.0
    for number, unit in parts:
        stem = unit.removesuffix("s").replace("hr", "h")
        scales = [scale for name, scale in _SECONDS.items() if name.startswith(stem)]
        is_sound = scales and unit != "ms" and (unit or len(parts) == 1)
        seconds += float(number) * scales[0] if is_sound else float("nan")
    if _DURATION_PART.sub("", text) or not seconds > 0:
        raise ValueError(f"expected a duration such as 90m, 26h or 2d, not {str(value)!r}")
    return seconds


def _shape(value: Any) -> tuple[int | None, ...]:
    sizes = listed_words(value.strip("()[]")) if isinstance(value, str) else value
    if isinstance(sizes, list | tuple):
        words = [str(size).lower() for size in sizes]
        if all(word in ("none", "?", "-1") or word.isdecimal() for word in words):
            return tuple(int(word) if word.isdecimal() else None for word in words)
    raise ValueError("expected a list of sizes such as [1, 64], with null for an open one")


def _tokenizer(value: Any) -> str | None:
    """A location, "none" to leave the signature out, or None for the model's own tokenizer."""
    word = str(value).strip().lower()
    return "none" if word in ("none", *FALSE) else None if word in TRUE else _location(value)


def _switch_or_location(value: Any) -> bool | str:
    word = str(value).strip().lower()
    return word in TRUE if word in (*TRUE, *FALSE, "none") else _location(value)


def _python(value: Any) -> bool | Path | Literal["auto"]:
    if (word := str(value).lower()) == "auto":
        return "auto"
    return word in TRUE if word in TRUE + FALSE else local_path(value)


LocalPath = Annotated[Path, PlainValidator(local_path), WithJsonSchema({"type": "string"})]
LocalPaths = Annotated[
    tuple[LocalPath, ...], BeforeValidator(one_or_more), WithJsonSchema(_TEXT_LIST)
]
Location = Annotated[str, BeforeValidator(_location)]
Name = Annotated[str, BeforeValidator(_name), WithJsonSchema({"type": ["string", "number"]})]
Words = Annotated[tuple[str, ...], BeforeValidator(listed_words), WithJsonSchema(_TEXT_LIST)]
Columns = Annotated[
    Words, BeforeValidator(_as_texts), BeforeValidator(some_words), AfterValidator(_distinct)
]
Tokenizer = Annotated[
    str | None, PlainValidator(_tokenizer), WithJsonSchema({"type": ["boolean", "string"]})
]
SwitchOrLocation = Annotated[
    bool | str, PlainValidator(_switch_or_location), WithJsonSchema({"type": ["boolean", "string"]})
]
Components = Annotated[
    Literal["all"] | tuple[str, ...], PlainValidator(_components), WithJsonSchema(_TEXT_LIST)
]
Duration = Annotated[
    float, PlainValidator(_duration), WithJsonSchema({"type": ["string", "number"]})
]
Shape = Annotated[
    tuple[int | None, ...],
    PlainValidator(_shape),
    WithJsonSchema({"type": "array", "items": {"type": ["integer", "null"]}}),
]
Python = Annotated[
    bool | Path | Literal["auto"],
    PlainValidator(_python),
    WithJsonSchema({"type": ["boolean", "string"]}),
]
Number = Annotated[float, Field(allow_inf_nan=False)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
