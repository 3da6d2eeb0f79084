"""Lists the public names, arguments, flags and config keys, and their defaults, one a line.

After adding any, run this file to append them to tests/data/public_surface.txt.
"""

import importlib
import inspect
import re

import click
from shared_data import ROOT

from cellmill.cli import dragnn_converter
from cellmill.cli.main import main
from cellmill.graph.builder import Builder
from cellmill.graph.ir import Value
from cellmill.pipeline.result import StageResult, Verified
from cellmill.pipeline.schema import config_schema
from cellmill.runtime.instance import Instance
from cellmill.runtime.signature import Signature, TensorSpec

PINNED = ROOT / "tests" / "data" / "public_surface.txt"
PACKAGES = ["pipeline", "runtime", "formats", "graph", "specs", "base.errors"]
# Classes that programs never import, but are handed. Of the builder, what docs/extending.md lists.
HANDED_OUT = [Instance, Signature, TensorSpec, StageResult, Verified, Value, Builder]
BUILDER_METHODS = re.findall(r"`b\.(\w+)", (ROOT / "docs" / "extending.md").read_text())
# Members of public classes that only cellmill itself uses.
INTERNAL = {
    "Attributes": {"refuse_unknown"},
    "Fingerprint": {"to_json"},
    "Layer": {"instance", "masked_results", "tracer", "training"},
    "Network": {"faults", "weights"},
    "Op": {"contents", "item", "table", "tracer", "unavailable"},
    "Value": {"fixed_shape", "fixed_size"},
    "task": {"as_of", "digest"},
}


def _arguments(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # an exception that keeps the built-in constructor
        return
    for place, each in enumerate(p for p in parameters if p.name not in ("self", "cls")):
        position = "keyword" if each.kind is each.KEYWORD_ONLY else place
        need = "required" if each.default is each.empty else "optional"
        yield f"{name}({each.name}) {position} {need}"
        if each.default is not each.empty:
            yield f"{name}({each.name}) = {each.default!r}"


def _members(name, kind):
    if hasattr(kind, "get_param_names"):  # a Luigi task
        for key in {*kind.get_param_names()} - INTERNAL["task"]:
            yield f"{name} --{key}"
            if (parameter := getattr(kind, key)).has_task_value(kind.get_task_family(), key):
                yield f"{name} --{key} = {parameter.task_value(kind.get_task_family(), key)!r}"
        yield from (f"{name}.{hook}" for hook in ("upstream", "settings") if hasattr(kind, hook))
        return
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cellmill")]
    members = {m for base in ours for m in [*vars(base), *vars(base).get("__annotations__", ())]}
    members -= INTERNAL.get(kind.__name__, set())
    if kind is Builder:
        members &= set(BUILDER_METHODS)
    for member in sorted(m for m in members if not m.startswith("_")):
        yield f"{name}.{member}"
        if member == "exit_code" and hasattr(kind, member):
            yield f"{name}.{member} = {kind.exit_code}"
        if inspect.isroutine(getattr(kind, member, None)):
            yield from _arguments(f"{name}.{member}", getattr(kind, member))


def _names():
    for kind in HANDED_OUT:
        yield from _members(kind.__name__, kind)
    for package in PACKAGES:
        module = importlib.import_module(f"cellmill.{package}")
        for short in module.__all__:
            name, value = f"cellmill.{package}.{short}", getattr(module, short)
            yield name
            if inspect.isclass(value):
                yield from _members(name, value)
            if inspect.isfunction(value) or short.startswith(
                ("Checkpoint", "Array", "Tensor", "Token")
            ):
                yield from _arguments(name, value)


def _flags(name, command):
    yield name
    for each in command.params:
        yield from (f"{name} {flag}" for flag in each.opts)
        if not each.required:
            yield f"{name} {each.opts[0]} = {each.to_info_dict()['default']!r}"
        yield from (f"{name} {each.opts[0]} {c}" for c in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for inner in command.list_commands(context):
            yield from _flags(f"{name} {inner}", command.get_command(context, inner))


def _keys(prefix, schema, definitions):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for key, inner in schema.get("properties", {}).items():
        yield f"config {prefix}{key}"
        if "default" in inner:
            yield f"config {prefix}{key} = {inner['default']!r}"
        if key != "models":
            yield from _keys(f"{prefix}{key}.", inner, definitions)
    for inner in [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]:
        yield from _keys(prefix, inner, definitions)


def surface():
    schema = config_schema()
    return {
        *_names(),
        *_flags("cellmill", main),
        *_flags("dragnn-converter", dragnn_converter.main),
        *_keys("", schema, schema["$defs"]),
    }


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface() | pinned())))
