"""Test vectors: one call of a cell with its right results, for code that has not run yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..backends.interface import Executable
from ..base.errors import InputError, VerificationError
from ..base.files import read_json, write_json
from ..graph.dtypes import Array
from ..graph.serialize import array_from_json, array_to_json
from .comparison import Leeway, compare


@dataclass(frozen=True)
class CellCall:
    """A cell's inputs, and what the reference gives for them."""

    inputs: Sequence[Array]
    sizes: dict[str, int]
    outputs: Sequence[Array]


def write_vector(
    folder: Path,
    cell: str,
    call: CellCall,
    rtol: float,
    atol: float,
    leeways: Sequence[Leeway] = (),
) -> None:
    vector = {
        "inputs": [array_to_json(array) for array in call.inputs],
        "sizes": call.sizes,
        "outputs": [array_to_json(array) for array in call.outputs],
        "rtol": rtol,
        "atol": atol,
        **({"leeways": leeways} if leeways else {}),
    }
    write_json(folder / "vectors" / f"{cell}.json", vector)


def read_vector(folder: Path, cell: str) -> tuple[CellCall, float, float]:
    """The stored call, with its rtol and atol."""
    vector = read_json(folder / "vectors" / f"{cell}.json")
    inputs, outputs = ([*map(array_from_json, vector[side])] for side in ("inputs", "outputs"))
    return CellCall(inputs, vector["sizes"], outputs), vector["rtol"], vector["atol"]


def check_vector(folder: Path, cell: str, executable: Executable, backend: str) -> None:
    if not (folder / "vectors" / f"{cell}.json").exists():
        raise VerificationError(
            f"{folder}: the {backend} code of {cell} has not run on such a machine, and has no "
            "test vector. Use another back end, or convert the model here"
        )
    call, rtol, atol = read_vector(folder, cell)
    stored_leeways = read_json(folder / "vectors" / f"{cell}.json").get("leeways", ())
    leeways = {index: Leeway(*each) for index, each in enumerate(stored_leeways)}
    heading = f"{folder}: the {backend} code of {cell} fails its test vector on this machine"
    try:
        results = executable.run(call.inputs, call.sizes)
    except InputError as error:
        raise VerificationError(f"{heading}: {error}") from error
    for index, (actual, stored) in enumerate(zip(results, call.outputs, strict=True)):
        if problem := compare(actual, stored, rtol, atol, leeways.get(index)).problem:
            raise VerificationError(f"{heading}: output {index} {problem}. Use another back end")
