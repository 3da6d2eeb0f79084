"""DRAGNN models with generated weights, and an independent reader of the converter's store."""

import numpy as np
from click.testing import CliRunner
from flat_models import FlatModel
from google.protobuf import text_format

from cellmill.cli.dragnn_converter import main
from cellmill.protos import dragnn_pb2


def lstm_shapes(name, inputs, size):
    shapes = {f"x2{gate}": (inputs, size) for gate in "ico"}
    shapes |= dict.fromkeys(["h2i", "h2c", "h2o", "c2i", "c2o"], (size, size))
    shapes |= {f"b{gate}": (size,) for gate in "ico"}
    return {f"{name}/{key}": shape for key, shape in shapes.items()}


def dense_shapes(name, inputs, **widths):
    """The widths go by `_0`, `_1`... and `_softmax`."""
    shapes = {}
    for suffix, width in widths.items():
        shapes |= {f"{name}/weights{suffix}": (inputs, width), f"{name}/bias{suffix}": (width,)}
        inputs = width
    return shapes


def write_model(folder, spec_text, shapes, maps=None):
    """Gives the weights. `maps` has the number of terms for each term map's path."""
    random = np.random.default_rng(0)
    weights = {key: random.standard_normal(shape, np.float32) / 4 for key, shape in shapes.items()}
    model = FlatModel()
    model.weights = weights
    model.save(folder)
    (folder / "assets.extra").mkdir()
    (folder / "assets.extra" / "master_spec").write_text(spec_text)
    for name, count in (maps or {}).items():
        path = folder / "assets.extra" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join([f"{count}\n", *(f"t{term} 5\n" for term in range(count))]))
    return weights


def run_converter(model, output, *flags):
    spec = model / "assets.extra" / "master_spec"
    inputs = [f"--saved_model_dir={model}", f"--master_spec_file={spec}"]
    return CliRunner().invoke(main, [*inputs, f"--output_dir={output}", *flags])


def read_store(folder):
    """Each variable in order, as float32. A blocked matrix is put together, padding included."""
    text = (folder / "ArrayVariableStoreSpec").read_text()
    data, offset, found = (folder / "ArrayVariableStoreData").read_bytes(), 0, {}
    for variable in text_format.Parse(text, dragnn_pb2.ArrayVariableStoreSpec()).variable:
        stride = -(-variable.view_size // 32) * 32
        views = np.frombuffer(data, np.uint8, variable.num_views * stride, offset)
        offset += views.size
        views = views.reshape(-1, stride)
        assert not views[:, variable.view_size :].any()
        views = views[:, : variable.view_size].copy()
        if variable.name.endswith("/bfloat16"):
            runs = (views.view("<u2").astype("<u4") << 16).reshape(-1, 2, 2, 4)
            views = runs.swapaxes(1, 2).reshape(len(views), -1)
        values = views.view("<f4")
        if len(variable.dimension) == 3:
            rows, _, block = variable.dimension
            values = np.hstack(list(values.reshape(-1, rows, block)))
        found[variable.name] = values.reshape(variable.dimension[:2])
    assert offset == len(data)
    return found
