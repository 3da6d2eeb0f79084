"""Asks real TensorFlow, in another process, what the source model gives for the samples."""

from __future__ import annotations

import itertools
import os
import pickle
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...base.errors import ConfigError, VerificationError
from ...bundle.reader import Bundle
from ...frontends.interface import Source
from ...graph import dtypes
from ...graph.dtypes import Array
from .samples import Sample


def _pack(array: Array) -> Any:
    data = list(array.flat) if array.dtype == object else array.tobytes()
    return (dtypes.name_of(array.dtype), array.shape, data)


def _unpack(dtype: str, shape: tuple[int, ...], data: Any) -> Array:
    flat = (
        np.array(data, object) if dtype == "string" else np.frombuffer(data, dtypes.to_numpy(dtype))
    )
    return flat.reshape(shape)


def _run_child(python: Path, framework: str, work: Any, scratch: Path) -> Any:
    exchange = scratch / "calls"
    exchange.write_bytes(pickle.dumps(work, protocol=4))
    program = Path(__file__).with_name("tensorflow_child.py").read_text(encoding="utf-8")
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0", "CUDA_VISIBLE_DEVICES": ""}
    try:
        child = subprocess.run(
            [python, "-c", program, exchange],
            cwd=scratch,
            env={**os.environ, **quiet},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise ConfigError(f"verify.tensorflow: cannot run {python}: {error.strerror}") from error
    message = child.stderr.decode(errors="replace")
    if child.returncode and any(
        f"No module named '{m}'" in message for m in (framework.lower(), "numpy")
    ):
        raise ConfigError(
            f"verify.tensorflow: {python} has no {framework}. Install it there, or give the path "
            "of a Python that has it"
        )
    if child.returncode:
        raise VerificationError(
            f"{framework} failed on inputs that cellmill took:\n{message[-1500:]}"
        )
    return pickle.loads(exchange.read_bytes())


def tensorflow_results(
    python: Path, bundle: Bundle, source: Source, samples: Sequence[Sample]
) -> tuple[str, list[dict[str, Array]]]:
    """The framework's name and version, and its outputs for each sample."""
    groups = [
        [
            (
                s.function,
                dict(zip(bundle.functions[s.function].inputs, map(_pack, s.inputs), strict=True)),
            )
            for s in group
        ]
        for _, group in itertools.groupby(samples, lambda sample: sample.origin)
    ]
    keys = [each.source for each in bundle.manifest.variables.values() if each.source]
    with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
        oracle = source.oracle(keys, Path(scratch))
        work = (str(oracle.script), oracle.settings, oracle.framework.lower(), groups)
        version, results = _run_child(python, oracle.framework, work, Path(scratch))
    title = f"{oracle.framework} {version}"
    return title, [{name: _unpack(*x) for name, x in outputs.items()} for outputs in results]
