"""Reads arrays by name from .npz files: a user's inputs, test cases and labelled data."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import ConfigError, FormatError
from ..base.names import alias_of
from ..bundle.program import FunctionPlan
from ..formats import npz
from ..graph.dtypes import Array
from .signature import default_signature


@dataclass(frozen=True)
class Case:
    signature: str
    inputs: dict[str, Array]
    outputs: dict[str, Array]


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with npz.open_npz(path) as archive:
            members = archive.namelist()
            return {name.removesuffix(".npy"): npz.read_member(archive, name) for name in members}
    except FormatError as error:  # the user's input, not the model
        raise ConfigError(str(error)) from error


def with_prefix(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    """The arrays whose keys begin with `in/` or `out/`, without it."""
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def read_inputs(path: Path) -> dict[str, Array]:
    """Arrays under the inputs' own names, or the inputs of a test case."""
    arrays = read_npz(path)
    if arrays and all(key.startswith(("in/", "out/")) for key in arrays):
        return with_prefix(arrays, "in/")
    return arrays


def _aliased(
    arrays: Mapping[str, Array], known: Collection[str], aliases: Mapping[str, str]
) -> dict[str, Array]:
    """Tensors under the bundle's names, whether they came under those or under TensorFlow's."""
    if all(name in known for name in arrays):
        return dict(arrays)
    renamed = {name: alias_of(name, aliases) for name in arrays}
    return {new if new in known else old: arrays[old] for old, new in renamed.items()}


def _signature_of(path: Path, functions: Mapping[str, FunctionPlan]) -> str:
    named = [name for name in functions if path.name.startswith(f"{name}.")]
    if named:
        return max(named, key=len)
    stem, _, number = path.stem.rpartition(".")
    default = default_signature(functions)
    if default is not None and not (stem and number.isdecimal()):
        return default
    raise ConfigError(
        f"{path}: is named after no converted signature. Name it <signature>.<number>.npz, with "
        f"one of {', '.join(map(repr, functions))}"
    )


def read_case(
    path: Path, functions: Mapping[str, FunctionPlan], aliases: Mapping[str, str]
) -> Case:
    """A file with the keys `in/<name>` and `out/<name>`, named after its signature."""
    arrays = read_npz(path)
    if stray := [key for key in arrays if not key.startswith(("in/", "out/"))]:
        raise ConfigError(f"{path}: the key {stray[0]!r} is neither in/<name> nor out/<name>")
    name = _signature_of(path, functions)
    plan = functions[name]
    outputs = _aliased(with_prefix(arrays, "out/"), plan.outputs, aliases)
    if unknown := [key for key in outputs if key not in plan.outputs]:
        raise ConfigError(
            f"{path}: the signature {name!r} has no output {unknown[0]!r}, only "
            f"{', '.join(map(repr, plan.outputs))}"
        )
    return Case(name, _aliased(with_prefix(arrays, "in/"), plan.inputs, aliases), outputs)
