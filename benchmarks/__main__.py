"""Runs cellmill beside tf2onnx, ONNX Runtime, OpenVINO and TensorFlow, and prints tables."""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import os
import platform
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from cellmill.base.errors import CellmillError

from .harness import ROOT, Bench, Failure, print_table, progress

# The module and function of each part, and its further arguments.
PARTS: dict[str, tuple[Any, ...]] = {
    "onnx": ("onnx_models", "run", 1),
    "onnx-threads": ("onnx_models", "run", 2),
    "quantized": ("quantized", "run"),
    "quantized-default": ("quantized", "run_default"),
    "quantized-files": ("quantized", "run_files"),
    "trees": ("trees", "run"),
    "embeddings": ("embeddings", "run"),
    "onnx-convert": ("footprint", "run_onnx"),
    "large": ("large", "run", "single"),
    "large-threads": ("large", "run", "threads"),
    "large-batch": ("large", "run", "batch"),
    "large-batch-threads": ("large", "run", "batch-threads"),
    "generate": ("large", "run_generation"),
    "int8": ("large", "run_int8"),
    "large-startup": ("processes", "run_large_startup"),
    "large-convert": ("footprint", "run"),
    "text": ("text", "run"),
    "roofline": ("roofline", "run"),
    "step": ("lstm", "run_steps"),
    "sequence": ("lstm", "run_sequences"),
    "narrow": ("lstm", "run_narrow"),
    "batch1": ("latency", "run", 1, 1),
    "batch64": ("latency", "run", 64, 1),
    "threads": ("latency", "run", 64, 2),
    "startup": ("processes", "run_startup"),
    "convert": ("processes", "run_conversion"),
    "heavy": ("scaling", "run_heavy"),
    "growth": ("scaling", "run_growth"),
    "checkpoints": ("checkpoints", "run"),
    "dragnn": ("dragnn", "run"),
    "serve": ("serving", "run_rates"),
    "serve-memory": ("serving", "run_memory"),
    "serve-workers": ("serving", "run_workers"),
    "tables": ("tables", "run"),
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, shared = parser.add_argument, os.environ.get("CELLMILL_SHARED", ROOT.parent / "shared")
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    add("--models", nargs="+", default=[], metavar="PATTERN", help="such as 'k3_*' or minilm")
    add("--shared", type=Path, default=shared, help="the folder that holds models/zoo")
    add("--cache", type=Path, default=ROOT / "build" / "benchmarks", help="about 15 GB")
    add("--rounds", type=int, default=9, help="turns that each contestant gets")
    add("--cpu-time", action="store_true", help="for a busy machine: do not use the wall clock")
    add("--keep-bundles", action="store_true", help="use cached bundles, even of older code")
    add("--no-tf2onnx", action="store_true", help="use only the ONNX files in the cache")
    add("--no-tensorflow", action="store_true", help="leave out TensorFlow's own latency")
    return parser.parse_args()


def _machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    wanted = {
        "cellmill",
        "llvmlite",
        "numpy",
        "jax",
        "onnxruntime",
        "openvino",
        "tf2onnx",
        "tensorflow",
    }
    found = {each.name: each.version for each in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {found[name]}" for name in sorted(wanted & found.keys()))
    return (
        f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores, "
        f"{platform.system()}, Python {platform.python_version()}; {versions}.\n"
    )


def main() -> int:
    arguments, failures = _arguments(), []
    print(_machine())
    arguments.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.cache.absolute()) as scratch:
        bench = Bench(
            arguments.shared.absolute(),
            arguments.cache.absolute(),
            Path(scratch),
            arguments.models,
            arguments.rounds,
            arguments.cpu_time,
            not arguments.no_tensorflow,
            not arguments.no_tf2onnx,
            not arguments.keep_bundles,
        )
        for part in arguments.parts:
            (module, function, *rest), start = PARTS[part], time.perf_counter()
            try:
                getattr(importlib.import_module(f".{module}", __package__), function)(bench, *rest)
            except (Failure, CellmillError) as failure:
                progress(f"error: {failure}")
                bench.judge(f"The part `{part}`", "runs and gives right outputs", "failed", False)
                failures.append(part)
            progress(f"{part} took {time.perf_counter() - start:.0f} s")
    print_table("Targets", ["Work", "Target", "Measured", "Result"], bench.verdicts)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
