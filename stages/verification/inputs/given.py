"""Reads the real inputs that a user gives: test cases, and the start of the gate's data."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ....base.errors import ConfigError, InputError
from ....base.names import alias_of
from ....bundle.program import FunctionPlan
from ....bundle.reader import Bundle
from ....formats.table_files import holds_table
from ....graph.dtypes import Array
from ....runtime.npz import read_npz, with_prefix
from ....runtime.signature import default_signature

_EXAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Case:
    signature: str
    inputs: dict[str, Array]
    outputs: dict[str, Array]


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


def read_examples(
    bundle: Bundle, signature: str | None, path: Path, label: str | None
) -> tuple[str, dict[str, Array]] | None:
    """A signature and real inputs for it, from the gate's data: of a table, its first rows.

    It gives None for data that only the gate understands, or that the gate will refuse.
    """
    name = signature or default_signature(bundle.functions)
    if name is None or name not in bundle.functions or not path.exists():
        return None
    try:
        if not holds_table(path):
            inputs = with_prefix(read_npz(path), "in/")
            return (name, inputs) if inputs else None
        from ....runtime.tables.feeding import table_inputs

        return table_inputs(bundle, signature, path, _EXAMPLE_ROWS, label)
    except (ConfigError, InputError):
        return None
