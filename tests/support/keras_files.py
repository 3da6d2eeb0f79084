"""Runs Keras files through the front end, and writes small ones without Keras."""

import json
import zipfile

import h5py
import numpy as np
from myelin_cells import compiled
from xla_cells import exported

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.bundle.planning import ProgramWriter
from cellmill.frontends.keras.source import KerasSource
from cellmill.frontends.options import SourceOptions
from cellmill.graph import dtypes
from cellmill.graph.serialize import cell_from_json
from cellmill.runtime.function import FunctionRunner


def _executable(backend, cell, variables):
    if backend == "reference":
        return Interpreter(cell, variables.__getitem__)
    return {"myelin": compiled, "xla": exported}[backend](cell, variables)


class Converted:
    """A Keras file on one back end. Call it with inputs by name, or in their order."""

    def __init__(self, path, backend="reference", **options):
        source = KerasSource(SourceOptions(path, **options))
        loaded = source.load()
        model, self.doubts = loaded.model, loaded.needs_comparison
        program, reader = ProgramWriter(model), source.open_weights()
        self.plan, self.cells = program.functions["serving_default"], program.cells
        self.warnings = model.warnings
        cells = {name: cell_from_json(json.loads(text)) for text, name in program.cells.items()}
        variables = {
            name: each.value
            if each.key is None
            else np.concatenate([*reader.iter_chunks(each.key)]).reshape(each.shape)
            for name, each in program.reached.items()
        }
        steps = [
            _executable("reference" if each.on_host else backend, cells[each.cell], variables)
            for each in self.plan.all_segments
        ]
        self._runner = FunctionRunner(self.plan, steps, backend)
        self._states = [variables[name] for name in self.plan.states]

    def __call__(self, inputs):
        given = [inputs[name] for name in self.plan.inputs] if isinstance(inputs, dict) else inputs
        given = [np.char.encode(x) if x.dtype.kind == "U" else x for x in given]
        given = [np.asarray(x, dtypes.to_numpy(dtypes.name_of(x.dtype))) for x in given]
        results = self._runner.call([*given, *self._states])
        self._states = results[len(self.plan.outputs) :]
        return dict(zip(self.plan.outputs, results, strict=False))


def layer(class_name, name, **config):
    config = {"name": name, "trainable": True, "dtype": "float32", **config}
    return {"class_name": class_name, "config": config}


def sequential(shape, *layers):
    first = layer("InputLayer", "x", batch_shape=[None, *shape])
    return {"class_name": "Sequential", "config": {"name": "model", "layers": [first, *layers]}}


def write_weights(path, places):
    """A `.weights.h5` file, from the list of arrays at each place."""
    with h5py.File(path, "w") as file:
        file.create_group("vars")
        for place, arrays in places.items():
            group = file.create_group(f"{place}/vars")
            for index, array in enumerate(arrays):
                group[str(index)] = array
    return path


def write_keras(path, config, places, *, version="3.4.0", compression=zipfile.ZIP_STORED):
    weights = write_weights(path.with_suffix(".part"), places)
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": version}))
        archive.writestr("config.json", json.dumps(config))
        archive.write(weights, "model.weights.h5")
    weights.unlink()
    return path


def write_h5(path, config, lists, *, version="2.2.4", backend="tensorflow"):
    """An `.h5` file, from each outer layer's arrays by name."""
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=version, backend=backend, model_config=json.dumps(config))
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = np.array(list(lists), "S")
        for name, arrays in lists.items():
            group = root.create_group(name)
            group.attrs["weight_names"] = np.array(list(arrays), "S")
            group.update(arrays)
    return path
