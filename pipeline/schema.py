"""The config's JSON Schema, for editors. `python -m cellmill.pipeline.schema` prints it."""

from __future__ import annotations

import json
from typing import Any

from .config.keys import Config, Section

_NULL = {"type": "null"}
_VARIABLE = {"type": "string", "pattern": r"\$\{"}
# YAML 1.1 reads 1e-5 as text, so editors must take a number in that form too.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$"}


def _sections(base: type[Section]) -> dict[str, type[Section]]:
    found = {section.__name__: section for section in base.__subclasses__()}
    return found | {name: s for inner in found.values() for name, s in _sections(inner).items()}


def _widened(key: dict[str, Any]) -> dict[str, Any]:
    """A key's schema, with the other spellings that the reader takes."""
    about: dict[str, Any] = {n: key.pop(n) for n in ("description", "default") if n in key}
    key.pop("title", None)
    forms = [form for form in key.get("anyOf", [key]) if form != _NULL]
    for form in list(forms):
        if form.get("type") == "number":
            forms.append(_NUMBER_AS_TEXT)
        if form.get("type") in ("number", "boolean") or "enum" in form:
            forms.append(_VARIABLE)
        if "$ref" in form.get("items", {}):
            forms.append(form["items"])
    return {**about, "anyOf": [*forms, _NULL]}


def config_schema() -> dict[str, Any]:
    model = Config.model_json_schema()
    definitions, sections = model.pop("$defs"), _sections(Section)
    for name, section in [*definitions.items(), ("Config", model)]:
        del section["title"]
        keys = section["properties"] = {k: _widened(v) for k, v in section["properties"].items()}
        if shorthand := sections[name].shorthand:
            definitions[name] = {"anyOf": [section, keys[shorthand]]}
    definitions["Model"] = {**model, "required": ["name"]}
    del model["required"]
    models = {
        "description": "Several models. The keys beside this list are defaults for each.",
        "type": "array",
        "items": {"$ref": "#/$defs/Model"},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "cellmill config",
        **model,
        "properties": {**model["properties"], "models": models},
        "anyOf": [{"required": ["source", "output"]}, {"required": ["models"]}],
        "$defs": definitions,
    }


if __name__ == "__main__":
    print(json.dumps(config_schema(), indent=1))
