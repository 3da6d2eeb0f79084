"""A tiny TensorFlow 2 model with any weights, and what its conversions leave behind."""

import json
import shutil
from pathlib import Path

import numpy as np
from checkpoint_files import write_checkpoint
from shared_data import DENSE

from cellmill.formats import CheckpointReader
from cellmill.runtime import load

INPUT, OUTPUT = "sedge42", "vetch79"
KERNEL, BIAS = "w/.ATTRIBUTES/VARIABLE_VALUE", "b/.ATTRIBUTES/VARIABLE_VALUE"
STAGES = ["load", "myelin", "xla", "transform", "convert", "verify"]
X = np.random.default_rng(0).normal(size=(16, 5)).astype("float32")


def weights(seed):
    random = np.random.default_rng(seed)
    return random.normal(size=(5, 6)).astype("float32"), random.normal(size=6).astype("float32")


def expected(seed):
    kernel, bias = weights(seed)
    return np.maximum(X @ kernel + bias, 0)


def write_weights(prefix, kernel, bias):
    original = CheckpointReader(DENSE)
    tensors = {name: original.get_tensor(name) for name in original}
    write_checkpoint(prefix, tensors | {KERNEL: kernel, BIAS: bias})


def export(folder, seed):
    """Writes, or overwrites, the dense model with the weights of a seed."""
    write_weights(folder / "variables" / "variables", *weights(seed))
    shutil.copyfile(DENSE / "saved_model.pb", folder / "saved_model.pb")
    return folder


def seed_of(bundle):
    """Whose weights a bundle runs with. It fails if they are nobody's."""
    found = load(bundle).run({INPUT: X})[OUTPUT]
    (seed,) = (seed for seed in range(20) if np.allclose(found, expected(seed), atol=1e-4))
    return seed


def write_config(folder, more="", *, name="model", source="model", output="out"):
    path = folder / f"{name}.yaml"
    path.write_text(f"source: {{saved_model: {source}}}\nxla: none\noutput: {output}\n{more}")
    return path


def ran(result):
    return [stage["name"] for stage in result["stages"] if not stage["reused"]]


def report_of(result):
    return json.loads(Path(result["report"]).with_suffix(".json").read_text())


def numbers(output):
    return sorted(int(folder.name) for folder in (output / "versions").glob("*"))


def debris(output):
    return list((output / ".cellmill" / "tmp").glob("*"))


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
