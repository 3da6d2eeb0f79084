"""Asks real TensorFlow, in another process, what the source model gives for the samples."""

from __future__ import annotations

import os
import pickle
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...base.errors import ConfigError, VerificationError
from ...base.files import read_json
from ...base.names import alias_of
from ...bundle.reader import Bundle
from ...formats.checkpoint.reader import CheckpointReader
from ...formats.checkpoint.writer import CheckpointWriter
from ...formats.saved_model.reader import read_saved_model
from ...formats.saved_model.signatures import flatten_tensors
from ...frontends.options import SourceOptions
from ...frontends.source import Source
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


def _tensor_names(infos: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, str]:
    """The graph's tensor for each of the bundle's names."""
    return {alias_of(name, aliases): info.name for name, info in flatten_tensors(infos).items()}


def _with_new_weights(source: Source, folder: Path, loaded: Path, scratch: Path) -> Path:
    """A copy of the SavedModel whose variables hold what the bundle was given."""
    copy = scratch / "model"
    (copy / "variables").mkdir(parents=True)
    for child in folder.iterdir():
        if child.name not in ("variables", "fingerprint.pb"):
            (copy / child.name).symlink_to(child)
    variables = read_json(loaded / "variables.json")
    exported_keys = read_json(loaded / "source.json")["exported_keys"]
    replaced = {key: variables[name]["key"] for name, key in exported_keys.items()}
    readers = [CheckpointReader(place) for place in (source.exported, source.weights) if place]
    old, new = readers[0], readers[-1]
    with CheckpointWriter(copy / "variables" / "variables", version=2) as writer:
        for key in old.shapes:
            writer.add(
                key, new.get_tensor(replaced[key]) if key in replaced else old.get_tensor(key)
            )
    return copy


def _run_child(python: Path, job: Any, scratch: Path) -> Any:
    exchange = scratch / "calls"
    exchange.write_bytes(pickle.dumps(job, protocol=4))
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
        f"No module named '{m}'" in message for m in ("tensorflow", "numpy")
    ):
        raise ConfigError(
            f"verify.tensorflow: {python} has no TensorFlow. Install it there, or give the path "
            "of a Python that has it"
        )
    if child.returncode:
        raise VerificationError(
            f"TensorFlow failed on inputs that cellmill took:\n{message[-1500:]}"
        )
    return pickle.loads(exchange.read_bytes())


def tensorflow_results(
    python: Path,
    bundle: Bundle,
    options: SourceOptions,
    source: Source,
    loaded: Path,
    samples: Sequence[Sample],
) -> tuple[str, list[dict[str, Array]]]:
    """TensorFlow's version, and its outputs for each sample."""
    folder = source.saved_model
    if folder is None or source.master_spec is not None:
        raise ConfigError("verify.tensorflow: TensorFlow lacks DRAGNN's ops. Use verify.cases")
    meta_graph = read_saved_model(folder).meta_graph(options.tags)
    groups: dict[str, list[Any]] = {}
    for sample in samples:
        plan, signature = (
            bundle.functions[sample.function],
            meta_graph.signature_def[sample.function],
        )
        feeds = _tensor_names(signature.inputs, options.aliases)
        fetches = _tensor_names(signature.outputs, options.aliases)
        packed = {feeds[name]: _pack(x) for name, x in zip(plan.inputs, sample.inputs, strict=True)}
        groups.setdefault(sample.origin, []).append((packed, fetches))
    with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
        if source.weights != source.exported:
            folder = _with_new_weights(source, folder, loaded, Path(scratch))
        job = (str(folder), list(meta_graph.meta_info_def.tags), list(groups.values()))
        version, results = _run_child(python, job, Path(scratch))
    queues = dict(zip(groups, map(iter, results), strict=True))
    return version, [{n: _unpack(*x) for n, x in next(queues[s.origin]).items()} for s in samples]
