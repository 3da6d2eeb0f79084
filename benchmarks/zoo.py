"""The zoo of SavedModels, each with TensorFlow's outputs for some inputs."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from .contestants import Arrays, bundle_of, onnx_of, onnx_session, run_onnx
from .harness import Bench, Failure, check_outputs


@dataclass(frozen=True)
class ZooModel:
    name: str
    source: Path
    signature: str
    tags: str
    inputs: Arrays
    outputs: Arrays

    def bundle(self, bench: Bench) -> str:
        return bundle_of(bench, self.name, self.source)

    def onnx(self, bench: Bench) -> Path:
        """A conversion that gives TensorFlow's outputs, or Failure."""
        path = onnx_of(bench, self.name, self.source, self.signature, self.tags)
        check_outputs("tf2onnx", run_onnx(onnx_session(path), self.inputs)[1], self.outputs)
        return path


def read_case(path: Path) -> tuple[Arrays, Arrays]:
    """The inputs and the outputs in an .npz file."""
    with np.load(path) as stored:
        arrays = {k: x.astype(object) if x.dtype.kind == "S" else x for k, x in stored.items()}
    inputs, outputs = (
        {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
        for prefix in ("in/", "out/")
    )
    return inputs, outputs


def read_model(folder: Path) -> ZooModel:
    from cellmill.formats.saved_model.reader import read_saved_model

    cases = sorted((folder / "cases").glob("*.npz"))
    case = next((path for path in cases if path.name.startswith("serving_default.")), cases[0])
    inputs, outputs = read_case(case)
    graphs = read_saved_model(folder / "model").proto.meta_graphs
    tags = "serve" if any(graph.meta_info_def.tags for graph in graphs) else ""
    return ZooModel(folder.name, folder / "model", case.name.split(".")[0], tags, inputs, outputs)


def zoo(bench: Bench) -> list[ZooModel]:
    """The chosen models."""
    folders = sorted(path.parent for path in (bench.shared / "models" / "zoo").glob("*/model"))
    patterns = bench.models or ["*"]
    chosen = [path for path in folders if any(fnmatch(path.name, p) for p in patterns)]
    if not chosen:
        raise Failure(f"{bench.shared / 'models' / 'zoo'} has no model like {' '.join(patterns)}")
    return [read_model(folder) for folder in chosen]


def convertible(bench: Bench) -> tuple[list[ZooModel], dict[str, str]]:
    """The chosen models that tf2onnx converts, and why it does not convert the others."""
    models, refused = [], {}
    for model in zoo(bench):
        try:
            model.onnx(bench)
        except Failure as failure:
            refused[model.name] = str(failure).partition("\n")[0]
        else:
            models.append(model)
    return models, refused
