"""What to serve and how: the settings of the flags, and TensorFlow Serving's config file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..base.errors import ConfigError, FormatError
from ..base.text import read_text
from ..formats.messages import parse_text
from ..protos.serving_api_pb2 import ModelServerConfig

_MAX_CONFIG_BYTES = 16 << 20


@dataclass(frozen=True)
class ModelConfig:
    """One model, and which of its versions to serve."""

    name: str
    location: str  # an absolute path or a URL
    newest: int | None = 1  # how many versions, counting back from the current one. None is all
    specific: tuple[int, ...] = ()  # these versions instead
    labels: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    """What the flags of `cellmill serve` set. docs/serving.md describes them."""

    host: str = "127.0.0.1"
    rest_api_port: int | None = None  # None is the usual port, and 0 is none
    port: int | None = None
    model_config_file: Path | None = None
    model_config_file_poll_wait_seconds: float = 0
    file_system_poll_wait_seconds: float = 0.5
    max_batch_size: int = 256
    max_request_bytes: int = 32 << 20
    max_requests: int = 1024
    backend: str | None = None
    threads: int = 1
    changes: tuple[str, ...] = ()  # to the config with which exports are converted


def absolute(location: str) -> str:
    return (
        location.rstrip("/") if "://" in location else str(Path(location).expanduser().absolute())
    )


def name_for(location: str) -> str:
    """The name of a model that was given only as a folder: that of its output."""
    if "://" not in location and Path(location).name == "..":
        location = str(Path(location).resolve())
    return re.sub(r"/versions/[0-9]+$", "", location).rpartition("/")[2]


def check_names(models: Sequence[ModelConfig]) -> None:
    for name, count in Counter(model.name for model in models).items():
        if not name or not name.isprintable():
            raise ConfigError(f"{name!r} cannot be the name of a model")
        if count > 1:
            raise ConfigError(f"{count} models have the name {name!r}. Each needs its own")


def _read(path: Path) -> ModelServerConfig:
    try:
        return parse_text(ModelServerConfig, read_text(path, _MAX_CONFIG_BYTES), path)
    except FormatError as cause:
        raise ConfigError(str(cause)) from cause


def _model(entry: ModelServerConfig.Model, path: Path) -> ModelConfig:
    where, policy = f"{path}: the model {entry.name!r}", entry.model_version_policy
    if not entry.base_path:
        raise ConfigError(f"{where} has no base_path")
    if entry.model_platform not in ("", "tensorflow"):
        raise ConfigError(
            f'{where} has the model_platform {entry.model_platform!r}, not "tensorflow"'
        )
    if policy.HasField("specific") and not policy.specific.versions:
        raise ConfigError(f"{where} has a specific policy that lists no versions")
    is_relative = "://" not in entry.base_path and not entry.base_path.startswith("~")
    return ModelConfig(
        entry.name,
        absolute(str(path.parent / entry.base_path) if is_relative else entry.base_path),
        None if policy.HasField("all") else policy.latest.num_versions or 1,
        tuple(policy.specific.versions),
        dict(entry.version_labels),
    )


def read_models(path: Path) -> list[ModelConfig]:
    """The models in a `--model_config_file`."""
    config = _read(path)
    if not config.model_config_list.config:
        raise ConfigError(f"{path}: has no model_config_list with a model in it")
    models = [_model(entry, path) for entry in config.model_config_list.config]
    check_names(models)
    return models
