"""Runs cells on an emulated AArch64 as a C program does, from an exported object."""

import math
import subprocess

import numpy as np
from native_code import build_c

from cellmill.backends.myelin import targets
from cellmill.backends.myelin.export_c import Export
from cellmill.backends.myelin.export_c.header import Entry
from cellmill.base.errors import InputError
from cellmill.graph import dtypes, sizes

# The arguments are the sizes, and then the bytes of each input and output.
PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(int count, char **words) {{
  long n[{total} + 1];
  void *arrays[{total} + 1];
  for (int i = 0; i < count - 1; i++) arrays[i] = malloc(n[i] = atol(words[i + 1]));
  for (int i = {first_input}; i < {first_output}; i++)
    if (fread(arrays[i], 1, n[i], stdin) != (size_t)n[i]) return 2;
  size_t bytes = model_workspace_cell({counts});
  int status = model_run_cell(model_weights, memset(malloc(bytes), 255, bytes), bytes{arguments});
  if (status) return fputs(model_error(status), stderr), 1;
  for (int i = {first_output}; i < {total}; i++) fwrite(arrays[i], 1, n[i], stdout);
  return 0;
}}
"""


class ExportedCell:
    """Every symbol of the cell must be an axis of an input."""

    def __init__(self, cell, variables, folder):
        self._graph = graph = cell.graph
        inputs, outputs = (
            {str(place): value for place, value in enumerate(values)}
            for values in (graph.inputs, graph.outputs)
        )
        places = range(len(inputs)), range(len(outputs))
        entry = Entry("cell", inputs, outputs, {}, cell.constraints, "cell", *places)
        target = targets.resolve("linux-aarch64")
        export = Export("model", [entry], {"cell": cell}, variables.__getitem__, target, "float32")
        export.write(folder, embed=True)

        self._symbols = sizes.symbols(dim for value in graph.inputs for dim in value.shape)
        counts = [f"n[{place}]" for place in range(len(self._symbols))]
        total = len(counts) + len(inputs) + len(outputs)
        arrays = [f"arrays[{place}]" for place in range(len(counts), total)]
        source = PROGRAM.format(
            total=total,
            first_input=len(counts),
            first_output=len(counts) + len(inputs),
            counts=", ".join(counts),
            arguments="".join(f", {argument}" for argument in counts + arrays),
        )
        self._command = build_c(folder, source, "model.o", emulated=True)

    def run(self, inputs, given):
        types = [
            (sizes.evaluate_shape(value.shape, given), dtypes.to_numpy(value.dtype))
            for value in self._graph.outputs
        ]
        lengths = [math.prod(shape) * dtype.itemsize for shape, dtype in types]
        numbers = [*(given[name] for name in self._symbols), *(x.nbytes for x in inputs), *lengths]
        done = subprocess.run(
            [*self._command, *map(str, numbers)],
            input=b"".join(x.tobytes() for x in inputs),
            capture_output=True,
        )
        if done.returncode == 1:
            raise InputError(done.stderr.decode())
        done.check_returncode()
        starts = np.cumsum([0, *lengths])
        return [np.ndarray(*each, done.stdout, at) for each, at in zip(types, starts, strict=False)]
