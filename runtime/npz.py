"""A user's .npz files: the arrays that a model is given, and those that it returns."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from ..base.errors import ConfigError, FormatError
from ..formats import npz
from ..formats.table_files import refuse_spreadsheet
from ..graph.dtypes import Array
from .model import Version


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with npz.open_npz(path) as archive:
            members = archive.namelist()
            return {name.removesuffix(".npy"): npz.read_member(archive, name) for name in members}
    except FormatError as error:  # the user's input, not the model
        refuse_spreadsheet(path)
        raise ConfigError(str(error)) from error


def with_prefix(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    """The arrays whose keys begin with `in/` or `out/`, without it."""
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def inputs_among(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Arrays under the inputs' own names, or the inputs of a test case or of the gate's data."""
    named = arrays.keys() - {"labels"}
    is_case = named and all(key.startswith(("in/", "out/")) for key in named)
    return with_prefix(arrays, "in/") if is_case else dict(arrays)


def score_npz(
    version: Version, signature: str | None, path: Path, keep: Collection[str]
) -> dict[str, Array]:
    """The file's arrays that are to be kept, and then the model's outputs for its inputs."""
    stored, name = read_npz(path), version.resolve(signature)
    inputs, wanted = inputs_among(stored), version.bundle.functions[name].inputs
    stored |= inputs
    if unknown := [key for key in keep if key not in stored]:
        raise ConfigError(f"{path}: has no array {unknown[0]!r} to keep")
    outputs = version.callers[name].run(
        {key: x for key, x in inputs.items() if key in wanted or key not in keep}
    )
    if twice := outputs.keys() & keep:
        raise ConfigError(f"--keep {min(twice)}: the model has an output of that name")
    return {key: stored[key] for key in keep} | outputs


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


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    with npz.writing_npz(path) as archive:
        for name, array in arrays.items():
            npz.write_member(archive, name, _storable(name, array))
