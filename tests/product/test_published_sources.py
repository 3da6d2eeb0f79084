"""Models as others published them, and the hard cases, match TensorFlow with default options."""

import json

import pytest
from assertions import assert_close
from shared_data import SHARED, needs_shared, read_case

from cellmill.pipeline import convert
from cellmill.runtime import load

PUBLISHED, HARD = SHARED / "models" / "published", SHARED / "models" / "hard" / "sources"
FOLDERS = [
    *sorted([*PUBLISHED.glob("pb_*"), *PUBLISHED.glob("sm_*")]),
    *(HARD / name for name in ("cudnn_lstm", "jpeg_bytes", "wav_bytes")),
    *(HARD / name for name in ("no_signature", "train_and_serve")),
    *sorted([*HARD.parent.glob("meaning/*/"), *HARD.parent.glob("edges/*/")]),
]
# The cases of stateful models, in their order. The later ones of sm_regression follow training.
ORDERS = {
    "sm_regression": "w.0 b.0",
    "sm_counter": "get_counter.0 incr_counter.0 incr_counter_by.0 get_counter.1 reset_counter.0 "
    "incr_counter_by.1 incr_counter.1 reset_counter.1",
}
LEFT_OUT = {"sm_regression": ["train"], "train_and_serve": ["train"]}
CUT = {"pb_kws_crnn": {"inputs": ["Reshape"]}}
pytestmark = [needs_shared, pytest.mark.exhaustive]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_source_matches_tensorflow(folder, tmp_path, monkeypatch):
    # This variable changes with each test, and a changed environment gets a new JAX process.
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    source = {"model": str(next(folder.glob("model*"))), **CUT.get(folder.name, {})}
    bundle = convert({"source": source, "output": str(tmp_path)})["bundle"]
    manifest = json.loads((tmp_path / bundle / "manifest.json").read_text())
    assert list(manifest["source"].get("left_out", [])) == LEFT_OUT.get(folder.name, [])
    names = ORDERS.get(folder.name, "").split() or sorted(p.stem for p in folder.glob("cases/*"))
    assert names
    for backend in ("reference", "myelin", "xla"):
        model = load(bundle, backend)
        for name in names:
            inputs, expected = read_case(folder / "cases" / f"{name}.npz")
            outputs = model.run(inputs, name.rpartition(".")[0])
            assert outputs.keys() == expected.keys()
            for key, wanted in expected.items():
                wanted = wanted.astype(object) if wanted.dtype.kind == "S" else wanted
                assert_close(outputs[key], wanted, 1e-4, f"{backend} {name} {key}")
