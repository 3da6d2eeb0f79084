"""The transform stage: records where each component runs, and writes the final MasterSpec."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..backends.table import COMPILERS, MYELIN, XLA
from ..base.errors import ModelError, listed
from ..base.files import read_json, write_json
from ..base.options import create
from ..frontends.interface import Source
from ..specs import transformers
from ..specs.text import format_master_spec, read_master_spec
from .catalog import Done, selected_cells
from .options import Options


def transform(options: Options, source: Source, done: Done, out: Path) -> None:
    program = read_json(done["load"] / "cells" / "program.json")
    table: dict[str, dict[str, Any]] = {
        name: {"backends": [], "refused": {}, "host": program["host"][name]}
        for name in program["components"]
    }
    notes: list[str] = []
    faults: list[str] = []
    for backend, compiler in COMPILERS.items():
        chosen = options.of(compiler).components
        refused = read_json(done[backend] / "artifacts.json")["refused"]
        for component, cells in selected_cells(compiler, options, done["load"]).items():
            reasons = "; ".join(dict.fromkeys(refused[cell] for cell in cells if cell in refused))
            if not reasons:
                table[component]["backends"].append(backend)
                continue
            table[component]["refused"][backend] = reasons
            problem = f"{backend} cannot compile the component {component!r}: {reasons}"
            (notes if chosen == "all" else faults).append(problem)
    faults += [
        f"no back end can compile the component {name!r}: {entry['refused']}"
        for name, entry in table.items()
        if entry["refused"] and not entry["backends"]
    ]
    if faults:
        keys = " and ".join(f"{name}.components" for name in COMPILERS)
        raise ModelError(listed(f"leave these out of {keys}:", faults))

    myelin, xla = ([n for n in table if b.name in table[n]["backends"]] for b in (MYELIN, XLA))
    extra = [
        create(t.use, "cellmill.transformers", t.options) for t in options.transform.transformers
    ]
    spec = read_master_spec(done["load"] / "cells" / "MasterSpec")
    final = transformers.transform(spec, myelin, xla, options.of(XLA).model_name, extra)
    (out / "MasterSpec").write_text(format_master_spec(final), encoding="utf-8")
    write_json(out / "components.json", table)
    write_json(out / "notes.json", notes)
