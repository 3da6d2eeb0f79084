import numpy as np
from flat_models import FlatModel, bundle_of

from cellmill.runtime import load


def test_a_chain_of_50_000_nodes_converts(tmp_path):
    model = FlatModel()
    value, one = model.input("x", [None, 4]), model.constant(np.float32(1))
    for _ in range(50_000):
        value = model.math("AddV2", value, one)
    model.signature(["x"], {"y": value})
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    assert load(bundle).run({"x": [[0, 1, 2, 3]]})["y"].tolist() == [[50_000 + i for i in range(4)]]
