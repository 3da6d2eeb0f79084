"""A loaded model in other processes, and what it leaves behind in this one."""

import gc
import os
import pickle
import shutil
import signal
import weakref

import numpy as np
import pytest
from flat_models import (
    FlatModel,
    bundle_of,
    convert_model,
    dense_formula,
    dense_model,
    dense_weights,
)

from cellmill.base.errors import FormatError, InputError
from cellmill.runtime import load
from cellmill.runtime.model import live_version

X = {"x": np.ones((2, 6), np.float32)}


def train(folder, seed):
    convert_model(dense_model(folder / f"model{seed}", dense_weights(seed)), folder / "out")
    return folder / "out"


def test_a_model_pickles_as_its_location_and_version(tmp_path):
    pickled = pickle.dumps(load(train(tmp_path, 1), "reference"))
    assert len(pickled) < 500
    out = train(tmp_path, 2)
    model = pickle.loads(pickled)
    assert (model.version, model.backend) == (1, "reference")
    np.testing.assert_allclose(
        model.run(X)["y"], dense_formula(dense_weights(1), X["x"]), atol=1e-5
    )
    assert model.reload() and model.version == 2
    assert pickle.loads(pickle.dumps(load(out / "versions" / "1"))).version == 1
    shutil.rmtree(out)
    train(tmp_path, 3)
    with pytest.raises(FormatError, match="no longer holds"):
        pickle.loads(pickled)


def test_reload_frees_the_old_version_at_once(tmp_path):
    model = load(train(tmp_path, 1), threads=2)
    train(tmp_path, 2)
    gc.disable()
    try:
        for _ in range(3):  # the third call goes through a kept instance
            model.run(X)
        old = live_version(model)
        parts = [old, old.bundle, *(cell for _, cell in old.runners["serving_default"].steps)]
        alive = [weakref.ref(part) for part in parts]
        del old, parts
        assert model.reload()
        assert [each() for each in alive] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_another_threads_call_does_not_hang(bundle):
    model = load(bundle)
    with live_version(model).state._lock, model._reloading:  # as such a thread would hold them
        if not (child := os.fork()):
            signal.alarm(20)
            model.reset(), model.reload()
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("backend", ["myelin", "reference"])
def test_an_output_too_large_for_memory_is_an_input_error(tmp_path, backend):
    model = FlatModel()
    column, row = model.input("column", [None, 1]), model.input("row", [1, None])
    model.signature(["column", "row"], {"y": model.math("Mul", column, row)})
    loaded = load(bundle_of(model.save(tmp_path / "model"), tmp_path / "out"), backend)
    long = np.zeros(1 << 23, np.float32)
    with pytest.raises(InputError, match="memory"):
        loaded.run({"column": long[:, None], "row": long[None]})
