"""A unit that is cut from the graph along its CellSubgraphSpec, against NumPy."""

import numpy as np
import pytest
from dragnn_models import AVERAGE, component, fixed, interpreted, link, random_weights, write_spec

from cellmill.base.errors import ModelError
from cellmill.formats import encode_tensor
from cellmill.protos.dragnn_pb2 import CellSubgraphSpec
from cellmill.protos.tensorflow_pb2 import GraphDef

FLOAT, INT32, STRING = 1, 3, 7
WEIGHTS = random_weights({f"c/table{AVERAGE}": (26, 3), "c/table": (26, 3), "c/mix": (10, 3)})
INPUTS = {
    "fixed_channel_0_index_0_ids": (INT32, [1]),
    "linked_channel_0_activations": (FLOAT, [1, 3]),
    "linked_channel_0_out_of_bounds": (FLOAT, [1, 1]),
    "memory": (FLOAT, [1, 3]),
}
OLDER = link("older", "c", "layer_0", "constant(value=1)", "history", dim=3)
SPEC = component("c", "my_units.Unheard", fixed("words", "input.word"), OLDER, any_key="any")


def exported_graph():
    """As upstream exports a cell: inside a while loop, which variables enter."""
    graph, cell = GraphDef(), CellSubgraphSpec()

    def node(name, op, *inputs, shape=None, value=None, **types):
        added = graph.node.add(name=name, op=op, input=inputs)
        for key, number in types.items():
            added.attr[key].type = number
        for size in shape or ():
            added.attr["shape"].shape.dim.add(size=size)
        if value is not None:
            added.attr["value"].tensor.ParseFromString(encode_tensor(value))
        return added

    for name, (dtype, shape) in INPUTS.items():
        node(f"c/INPUT/{name}", "Placeholder", dtype=dtype, shape=shape)
        kind = "TYPE_RECURRENT" if name == "memory" else "TYPE_FEATURE"
        cell.input.add(name=name, tensor=f"c/INPUT/{name}:0", type=kind)
    for name in (f"c/table{AVERAGE}", "c/mix"):
        node(name, "VariableV2", dtype=FLOAT, shape=WEIGHTS[name].shape)
        node(f"{name}/read", "Identity", name, T=FLOAT)
        enter = node(f"{name}/Enter", "Enter", f"{name}/read", "^session", T=FLOAT)
        enter.attr["frame_name"].s, enter.attr["is_constant"].b = b"loop", True
    node("session", "GetSession")
    ids, *others = (f"c/INPUT/{name}" for name in INPUTS)
    node("rows", "Gather", f"c/table{AVERAGE}/Enter", ids, Tparams=FLOAT, Tindices=INT32)
    node("axis", "Const", "^session", dtype=INT32, value=np.array(1, np.int32))
    node("all", "ConcatV2", "rows", *others, "axis", T=FLOAT, Tidx=INT32).attr["N"].i = 4
    node("mixed", "MatMul", "all", "c/mix/Enter", T=FLOAT)
    node("hidden", "Tanh", "mixed", T=FLOAT)
    cell.output.add(name="memory", tensor="mixed:0")
    cell.output.add(name="layer_0", tensor="hidden:0")
    node("text", "Const", dtype=STRING, value=np.array(cell.SerializeToString(), object))
    node("c/EXPORT/CellSubgraphSpec", "Identity", "text", T=STRING)
    return graph


def test_an_exported_cell_runs_with_its_state_and_links(tmp_path):
    annotator = interpreted(write_spec(tmp_path, SPEC), WEIGHTS, exported_graph())
    words = ["The", "cat", "sat", "on", "the", "mat"]
    terms = [line.split()[0] for line in (tmp_path / "word-map").read_text().splitlines()[1:]]
    memory, hidden = np.zeros(3), [np.zeros(3)] * 2
    for step, word in enumerate(words):
        row = WEIGHTS[f"c/table{AVERAGE}"][terms.index(word)]
        memory = np.r_[row, hidden[-2], step < 2, memory] @ WEIGHTS["c/mix"]
        hidden.append(np.tanh(memory))
    np.testing.assert_allclose(annotator.trace(words)["c"]["layer_0"], hidden[2:], atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("input.word", "input.token.char-ngram", "takes one id per feature"),
        (OLDER, "", "takes 'linked_channel_0_activations'"),
    ],
)
def test_a_spec_that_does_not_fit_the_cell(tmp_path, old, new, message):
    with pytest.raises(ModelError, match=message):
        interpreted(write_spec(tmp_path, SPEC.replace(old, new)), WEIGHTS, exported_graph())
