"""The inputs that a call may leave out."""

import numpy as np
from flat_models import FlatModel

from cellmill.formats import CheckpointReader, encode_tensor
from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.frontends.tensorflow.cells import import_saved_model


def test_defaults_come_from_the_signature_and_from_placeholders(tmp_path):
    model = FlatModel()
    names = ["plain", "stored", "misfit", "computed", "dependent", "learned"]
    for name in names:
        model.input(name, [2])
    sources = {
        "computed": model.math("Neg", model.constant(np.float32([1, 2]))),
        "dependent": "computed",
        "learned": model.variable("weight", np.float32([5, 6])),
    }
    for node in model.meta.graph_def.node:
        if node.name in sources:
            node.op = "PlaceholderWithDefault"
            node.input.append(sources[node.name])
    model.signature(names, {"y": model.op("AddN", *names, T=np.float32, N=len(names))})
    stored = model.meta.signature_def["serving_default"].defaults
    stored["stored"].ParseFromString(encode_tensor(np.float32([3, 4])))
    stored["misfit"].ParseFromString(encode_tensor(np.float32([3])))
    saved = read_saved_model(model.save(tmp_path))

    found = import_saved_model(saved, CheckpointReader(saved.checkpoint), aliases={"stored": "s"})
    defaults = found.functions["serving_default"].defaults
    assert {name: x.tolist() for name, x in defaults.items()} == {"s": [3, 4], "computed": [-1, -2]}
    assert [note.split("'")[1] for note in found.warnings] == ["dependent", "learned", "misfit"]
