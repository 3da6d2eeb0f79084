"""Trained ONNX models in float32 beside ONNX Runtime and OpenVINO. The faster one is the peer.

`make_onnx.py` in the shared folder builds the models, with real inputs and ONNX Runtime's outputs.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cellmill.runtime import load

from .contestants import (
    CELLMILL,
    ONNX,
    OPENVINO,
    Arrays,
    bundle_of,
    onnx_session,
    run_onnx,
    run_openvino,
)
from .harness import Bench, Call, check_outputs, progress
from .large import ROUNDING, chosen, compare
from .zoo import read_case

MODELS = ("minilm", "sst2", "bert_ner", "resnet50", "dinov2")


@dataclass(frozen=True)
class OnnxModel:
    """A folder that `make_onnx.py` wrote, and the case that is timed."""

    folder: Path
    inputs: Arrays
    outputs: Arrays

    @property
    def source(self) -> Path:
        return self.folder / "model.onnx"

    def bundle(self, bench: Bench, variant: str = "float32", **sections: Any) -> str:
        """Each `variant`, a name for the config's further `sections`, has its own folder."""
        return bundle_of(bench, f"onnx-{self.folder.name}-{variant}", self.source, **sections)

    def ours(self, bundle: str, threads: int) -> Call:
        model = load(bundle, backend="myelin", threads=threads)
        return partial(model.run, self.inputs, "serving_default")

    def peers(self, threads: int) -> Iterator[tuple[str, Call]]:
        """The call of each peer in float32, whose outputs are checked."""
        for name, (call, outputs) in (
            (ONNX, run_onnx(onnx_session(self.source, threads), self.inputs)),
            (OPENVINO, run_openvino(self.source, self.inputs, threads)),
        ):
            check_outputs(name, outputs, self.outputs, ROUNDING)
            yield name, call


def onnx_model(bench: Bench, name: str) -> OnnxModel:
    """Builds the model unless the cache has it."""
    folder = bench.cache / "trained" / name
    if not (folder / "cases" / "serving_default.1.npz").exists():
        progress(f"building {name}")
        maker = bench.shared / "models" / "make_onnx.py"
        bench.cost([sys.executable, maker, folder.parent, name], installed=False)
    return OnnxModel(folder, *read_case(folder / "cases" / "serving_default.0.npz"))


def run(bench: Bench, threads: int) -> None:
    label = f"ONNX models in float32, {threads} thread{'s' * (threads > 1)}"

    def race(name: str) -> dict[str, float]:
        model = onnx_model(bench, name)
        ours: Any = model.ours(model.bundle(bench), threads)
        check_outputs(f"{CELLMILL} on {name}", ours(), model.outputs, ROUNDING)
        return bench.race({CELLMILL: ours, **dict(model.peers(threads))}, threads=threads)

    compare(bench, label, chosen(bench, MODELS), race, mean=1.15, least=1.0)
