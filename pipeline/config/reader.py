"""Reads a config file or dict, applies overrides, and gives one `RawConfig` for each model."""

from __future__ import annotations

import json
import os
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from ...base.errors import ConfigError, listed
from ...base.urls import redacted
from .fields import nearest, one_or_more
from .keys import Config, Section
from .yaml_reader import MAX_DEPTH, Text, parse_yaml, placed, read_yaml

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]  # `KEY=VALUE` texts, or values by dotted key
KeyPath = tuple[str | int, ...]

_MOST_PROBLEMS = 30
# An override of either key replaces the other.
_SYNONYMS = {"source.model": "saved_model", "source.saved_model": "model"}
_EXPECTED = {
    "model_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "tuple_type": "expected a list",
    "string_type": "expected text",
    "float_parsing": "expected a number such as 0.5 or 1e-5",
    "float_type": "expected a number",
    "bool_parsing": "expected true or false",
    "bool_type": "expected true or false",
}


@dataclass(frozen=True)
class RawConfig:
    """One model of a config, not yet checked, so that its faults do not stop the others."""

    name: str
    file: str  # for messages, perhaps with the line
    values: dict[str, Any]

    def check(self) -> Config:
        self.refuse(_unset_variables(self.values, ()))
        try:
            return Config.model_validate(self.values)
        except pydantic.ValidationError as cause:
            problems = [explain(error) for error in cause.errors()]
            raise self._error(problems) from cause

    def refuse(self, problems: Iterable[tuple[KeyPath, str]]) -> None:
        """Raises one error for all the problems, if there are any, each with its file and line."""
        if found := list(problems):
            raise self._error(found)

    def _error(self, problems: list[tuple[KeyPath, str]]) -> ConfigError:
        lines = [
            ": ".join(filter(None, [self._where(path), ".".join(map(str, path)), problem]))
            for path, problem in problems
        ]
        return ConfigError(listed("the config is not valid:", lines, _MOST_PROBLEMS))

    def _where(self, path: KeyPath) -> str:
        where, value = self.file, typing.cast(Any, self.values)
        for step in path:
            if isinstance(value, dict) and step in value:
                where = getattr(next(key for key in value if key == step), "where", where)
            elif not (isinstance(value, list) and isinstance(step, int)):
                break
            value = value[step]
        return getattr(value, "where", where)


def read_configs(source: ConfigSource, overrides: Overrides = ()) -> list[RawConfig]:
    """The models of a config. Keys beside a `models:` list are defaults for each of them."""
    if isinstance(source, Mapping):
        file, stem, document = "the config", "model", source
    else:
        path = Path(os.path.expanduser(source))
        file, stem, document = str(path), path.stem.lstrip("."), read_yaml(path)
    if not isinstance(document, Mapping):
        raise ConfigError(f"{file}: expected keys and values, at least source and output")
    changes = _parse_overrides(overrides)
    shared = _tidy({key: value for key, value in document.items() if key != "models"}, Config)
    if "models" not in document:
        values = _apply(changes, {"name": stem} | shared)
        return [RawConfig(str(values.get("name", stem)), file, values)]

    models = document["models"]
    where = getattr(next(key for key in document if key == "models"), "where", file)
    if not models or not isinstance(models, list | tuple):
        raise ConfigError(f"{where}: models: expected a list, each item with a name and a source")
    raws: dict[str, RawConfig] = {}
    for number, model in enumerate(models, start=1):
        own = _tidy(model, Config)
        if not isinstance(own, dict) or not isinstance(name := own.get("name"), str):
            raise ConfigError(f"{where}: models: item {number} needs a name")
        place = getattr(name, "where", file)
        if name in raws:
            raise ConfigError(f"{place}: two models are named {name!r}; rename one")
        values = _apply(changes, _merge(shared, own))
        for key in ("output", "work"):
            if key in values and values[key] is not own.get(key):
                values[key] = _below(values[key], name)
        raws[name] = RawConfig(str(name), place, values)
    return list(raws.values())


def explain(error: Any) -> tuple[KeyPath, str]:
    """One of pydantic's errors in the config's words."""
    path, kind = tuple(error["loc"]), error["type"]
    if kind == "extra_forbidden":
        # In `{components: a, b}`, the comma ends the value, and `b` is a key without one.
        hint = ". Inside braces, write a list as [a, b]" if error["input"] is None else ""
        return path, f"unknown key; {_advice_on_key(path)}{hint}"
    if kind == "missing":
        return path, "is missing; add it"
    if kind == "value_error":
        return path, str(error["ctx"]["error"])
    expected = _EXPECTED.get(kind) or error["msg"].replace("Input should be", "expected")
    given = error["input"]
    return path, f"{expected}, not {redacted(given)[:60]!r}" if isinstance(given, str) else expected


def _advice_on_key(path: KeyPath) -> str:
    section: type[Section] = Config
    for step in path[:-1]:
        if isinstance(step, str):
            section = _section_of(section, step)[0] or section
    key = str(path[-1])
    for name in Config.model_fields:  # a valid key, wrongly indented
        inner, _ = _section_of(Config, name)
        if inner and key in inner.model_fields and key not in Config.model_fields:
            return f"did you mean it under {name!r}?"
    if key in Config.model_fields:
        return "did you mean it at the top level?"
    return nearest(key, [*section.model_fields, *(["models"] if section is Config else [])])


def _section_of(section: type[Section], key: str) -> tuple[type[Section] | None, bool]:
    """The section that a key holds, if any, and whether it holds a list of them."""
    field = section.model_fields.get(key)
    kind: Any = field.annotation if field else None
    is_list = typing.get_origin(kind) is tuple
    if is_list:
        kind = typing.get_args(kind)[0]
    return (
        (kind, is_list) if isinstance(kind, type) and issubclass(kind, Section) else (None, False)
    )


def _tidy(value: Any, section: type[Section]) -> Any:
    """Writes out shorthands and drops keys with no value, so that sections can be merged."""
    if not isinstance(value, Mapping):
        return {section.shorthand: value} if section.shorthand else value
    tidy = {}
    for key, item in value.items():
        inner, is_list = _section_of(section, key)
        if item is None and key in section.model_fields and key not in section.never_empty:
            continue
        if inner and is_list:
            item = [_tidy(part, inner) for part in one_or_more(item)]
        elif inner:
            item = _tidy(item, inner)
        tidy[key] = item
    return tidy


def _merge(defaults: Any, own: Any) -> Any:
    if not isinstance(defaults, dict) or not isinstance(own, dict):
        return own
    merged = {key: _merge(defaults.get(key), value) for key, value in own.items()}
    return merged | {key: value for key, value in defaults.items() if key not in own}


def _below(folder: Any, name: str) -> Any:
    if not isinstance(folder, Text):
        return os.path.join(folder, name) if isinstance(folder, str | os.PathLike) else folder
    below = placed(os.path.join(folder, name), folder.where, folder.folder)
    below.fault = folder.fault
    return below


def as_override(key: str, value: Any) -> str:
    """A value as `KEY=VALUE`, the form that a Luigi parameter can carry."""
    return f"{key}={json.dumps(value, default=str, ensure_ascii=False)}"


def _parse_overrides(overrides: Overrides) -> list[tuple[Text, Any]]:
    if isinstance(overrides, Mapping):
        return [(placed(key, "override", Path.cwd()), value) for key, value in overrides.items()]
    changes = []
    for override in overrides:
        key, equals, value = override.partition("=")
        where = f"--set {key}"
        if not equals or not key.strip():
            raise ConfigError(f"--set {override}: expected KEY=VALUE, as in verify.rtol=1e-3")
        # Only brackets and quotes need YAML. Any other value is literal, such as `*.npz` or `a #1`.
        is_yaml = value.strip()[:1] in ("[", "{", '"', "'", "") or value.strip() == "null"
        parsed = parse_yaml(value, where) if is_yaml else placed(value.strip(), where, Path.cwd())
        changes.append((placed(key.strip(), where, Path.cwd()), parsed))
    return changes


def _apply(changes: list[tuple[Text, Any]], values: dict[str, Any]) -> dict[str, Any]:
    for key, value in changes:
        steps = [placed(step, key.where, key.folder) for step in key.split(".", MAX_DEPTH)]
        inner, is_list = _section_of(Config, steps[0])
        is_bare = len(steps) == 1 and value is not None and not isinstance(value, Mapping)
        if is_bare and inner and inner.shorthand and not is_list:  # the section's other keys stay
            steps.append(placed(inner.shorthand, key.where, key.folder))
        values = _tidy(_replaced(values, steps, value), Config)
        if (other := _SYNONYMS.get(".".join(steps))) and value is not None:
            values["source"].pop(other, None)
    return values


def _replaced(old: Any, steps: list[Text], value: Any) -> Any:
    """A copy with one value changed. Aliases share their parts, so nothing is changed in place."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(old, list):
        if not step.isdecimal() or int(step) >= len(old):
            raise ConfigError(f"{step.where}: expected a position below {len(old)}, not {step!r}")
        at = int(step)
        return [*old[:at], _replaced(old[at], rest, value), *old[at + 1 :]]
    old = old if isinstance(old, Mapping) else {}
    return {**old, step: _replaced(old.get(step), rest, value)}


def _unset_variables(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, Text) and value.fault:
        yield path, value.fault
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _unset_variables(key, (*path, key))
            yield from _unset_variables(item, (*path, key))
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _unset_variables(item, (*path, position))
