"""Arrays by name in files: a user's inputs, test cases and labelled data."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..base.errors import ConfigError, FormatError, InputError
from ..base.names import alias_of
from ..bundle.program import FunctionPlan
from ..bundle.reader import Bundle
from ..formats import npz
from ..graph.dtypes import Array
from .signature import default_signature

if TYPE_CHECKING:
    from .tables.rows import Rows

# The format of a table, by its file's extension. Any other file is taken for an .npz file.
TABLE_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
}
_EXAMPLE_ROWS = 1000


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


def is_table(path: Path) -> bool:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ConfigError(f"{path}: is a spreadsheet's own format. Use CSV")
    return path.suffix.lower() in TABLE_FORMATS


def read_inputs(path: Path) -> dict[str, Array]:
    """Arrays under the inputs' own names, or the inputs of a test case or of the gate's data."""
    arrays = read_npz(path)
    is_case = all(key.startswith(("in/", "out/")) or key == "labels" for key in arrays)
    return (is_case and with_prefix(arrays, "in/")) or arrays


def take_kept(
    path: Path, arrays: dict[str, Array], keep: Collection[str], inputs: Collection[str]
) -> dict[str, Array]:
    """The arrays of an .npz file that are to be kept. Those that are no input leave `arrays`."""
    stored = read_npz(path) if set(keep) - arrays.keys() else {}
    if unknown := [name for name in keep if name not in arrays and name not in stored]:
        raise ConfigError(f"{path}: has no array {unknown[0]!r} to keep")
    kept = {name: (stored | arrays)[name] for name in keep}
    for name in set(keep) - set(inputs):
        arrays.pop(name, None)
    return kept


def _storable(name: str, array: Array) -> Array:
    """The array in a type that loads without pickle."""
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype != object:
        return array
    if any(item.endswith(b"\0") for item in array.flat):
        raise ConfigError(
            f"the output {name!r} has a string that ends in NUL, which an .npz file would drop. "
            "Call the model from Python"
        )
    return np.array(array.tolist(), "S").reshape(array.shape)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    with npz.writing_npz(path) as archive:
        for name, array in arrays.items():
            npz.write_member(archive, name, _storable(name, array))


def read_examples(
    bundle: Bundle, signature: str | None, path: Path, label: str | None
) -> tuple[str, dict[str, Array]] | None:
    """A signature and real inputs for it, from the gate's data: of a table, its first rows.

    It gives None for data that only the gate understands, or that the gate will refuse.
    """
    name = signature or default_signature(bundle.functions)
    if name is None or name not in bundle.functions or not path.is_file():
        return None
    try:
        if not is_table(path):
            inputs = with_prefix(read_npz(path), "in/")
            return (name, inputs) if inputs else None
        from .tables.feeding import Feeder
        from .tables.reading import read_rows

        rows = next(read_rows(path))[:_EXAMPLE_ROWS]
        return name, Feeder(bundle, name, rows, [label_column(rows, label)]).inputs(rows)
    except (ConfigError, InputError):
        return None


def label_column(rows: Rows, label: str | None) -> str:
    """The column that a metric's `label` names: by default, `label` or `labels`."""
    default = None if label else rows.find("label") or rows.find("labels")
    return default or rows.require(
        label or "label", "for the labels; name it in the metric's label"
    )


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
