"""Removes from a bundle the weights that its native code does not read, for `myelin.slim`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..base.digests import remembered_digest
from ..base.files import read_json, write_json
from ..formats.dtypes import flat_chunks
from ..formats.variables.store import DATA_FILE, SPEC_FILE, ArrayVariableStoreWriter
from .manifest import MANIFEST, program_digest
from .program import FunctionPlan
from .reader import Bundle

_PROGRAM = "cells/program.json"
_REASON = "myelin.slim left out the weights that it reads"


def _variables_read(bundle: Bundle, plan: FunctionPlan, backend: str) -> set[str]:
    is_compiled = backend in bundle.manifest.components[plan.component].backends
    names = set(plan.states)
    for segment in plan.segments:
        if is_compiled and not segment.on_host:
            names.update(bundle.artifact(backend, segment.cell).info["variables"])
        else:
            names.update(bundle.cell(segment.cell).variables)
    return names


def make_slim(folder: Path, backend: str, reference: str) -> None:
    """Rewrites a bundle for `backend` alone. Its files may be links, so each is replaced."""
    bundle = Bundle(folder, check=False)
    manifest, plans = bundle.manifest, bundle.functions
    needed = {name for plan in plans.values() for name in _variables_read(bundle, plan, backend)}
    program = read_json(folder / _PROGRAM)
    for name, plan in plans.items():
        # A variant that needs other weights goes too. The calls that it took are then refused.
        kept = [each for each in plan.variants if _variables_read(bundle, each, backend) <= needed]
        program["functions"][name] = replace(plan, variants=tuple(kept)).to_json()
    variables = {name: entry for name, entry in manifest.variables.items() if name in needed}
    with ArrayVariableStoreWriter(folder) as writer:
        for name, entry in variables.items():
            writer.add(name, flat_chunks(bundle.variable(name), 1 << 24), entry.dtype, entry.shape)
    for name in (_PROGRAM, MANIFEST):
        (folder / name).unlink()
    write_json(folder / _PROGRAM, program)
    files = manifest.files | {
        n: remembered_digest(folder / n) for n in (_PROGRAM, DATA_FILE, SPEC_FILE)
    }
    slim = manifest._replace(
        variables={n: v._replace(offset=writer.table[n]["offset"]) for n, v in variables.items()},
        components={
            name: each._replace(refused=each.refused | {reference: _REASON})
            if each.backends
            else each
            for name, each in manifest.components.items()
        },
        program_digest=program_digest(files),
        files=files,
        store_blake3=remembered_digest(folder / DATA_FILE, quick=True),
    )
    write_json(folder / MANIFEST, slim.to_json())
