"""What to serve and how: the settings of the flags, and TensorFlow Serving's model config file."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..base.errors import ConfigError, FormatError
from ..base.text import encoding_of, read_text
from ..formats.messages import AnyMessage, parse_text
from ..protos.serving_api_pb2 import ModelServerConfig, MonitoringConfig, SSLConfig
from ..runtime.remote import RemotePath

MAX_CONFIG_BYTES = 16 << 20


@dataclass(frozen=True)
class ModelConfig:
    """One model, and which of its versions to serve."""

    name: str
    location: str  # an absolute path or a URL
    newest: int | None = 1  # how many versions, counting back from the current one. None is all
    specific: tuple[int, ...] = ()  # these versions instead
    labels: Mapping[str, int] = field(default_factory=dict)
    changes: tuple[str, ...] = ()  # applied after those of `Settings`


@dataclass(frozen=True)
class Settings:
    """What the flags of `cellmill serve` set. docs/serving.md describes them."""

    host: str = "127.0.0.1"
    rest_api_port: int | None = None  # None is the usual port, and 0 is none
    port: int | None = None
    grpc_socket_path: str | None = None
    grpc_channel_arguments: tuple[tuple[str, int | str], ...] = ()
    rest_api_enable_cors_support: bool = False
    enable_serialization_as_tensor_content: bool = False
    api_keys: frozenset[bytes] = frozenset()  # their digests
    tls: SSLConfig | None = field(default=None, repr=False)
    metrics_path: str = "/metrics"
    log_format: str = "text"
    model_config_file: str | None = None
    model_config_file_poll_wait_seconds: float = 0
    file_system_poll_wait_seconds: float = 0.5
    workers: int | None = None  # None is the one process, which runs a call on each core
    max_batch_size: int = 256
    max_request_bytes: int = 32 << 20
    max_reply_bytes: int = 64 << 20
    max_requests: int = 1024
    rest_api_timeout_in_ms: int = 30_000
    backend: str | None = None
    threads: int = 1
    changes: tuple[str, ...] = ()  # to the config with which exports are converted


def absolute(location: str) -> str:
    return (
        location.rstrip("/") if "://" in location else str(Path(location).expanduser().absolute())
    )


def place_of(location: str) -> Path | RemotePath:
    return RemotePath(location) if "://" in location else Path(location)


def name_for(location: str) -> str:
    """The name of a model that was given only as a folder: that of its output."""
    place = place_of(location)
    if isinstance(place, Path) and place.name == "..":
        place = place.resolve()
    is_version = place.parent.name == "versions" and re.fullmatch("[0-9]+", place.name)
    return (place.parent.parent if is_version else place).name.rpartition("@")[2]


def check_names(models: Sequence[ModelConfig]) -> None:
    for name, count in Counter(model.name for model in models).items():
        if not name or not name.isprintable():
            raise ConfigError(f"{name!r} cannot be the name of a model")
        if count > 1:
            raise ConfigError(f"{count} models have the name {name!r}. Each needs its own")


def _read(kind: type[AnyMessage], file: Path | RemotePath) -> AnyMessage:
    try:
        if isinstance(file, Path):
            return parse_text(kind, read_text(file, MAX_CONFIG_BYTES), file)
        data = file.read_bytes()
        return parse_text(kind, data.decode(encoding_of(data)), file)
    except FormatError as cause:
        raise ConfigError(str(cause)) from cause
    except OSError as cause:
        raise ConfigError(f"{file}: {cause.strerror}") from cause
    except UnicodeError as cause:
        raise ConfigError(f"{file}: is not text") from cause


def _model(entry: ModelServerConfig.Model, file: Path | RemotePath) -> ModelConfig:
    where, policy = f"{file}: the model {entry.name!r}", entry.model_version_policy
    if not entry.base_path:
        raise ConfigError(f"{where} has no base_path")
    if entry.model_platform not in ("", "tensorflow"):
        raise ConfigError(
            f'{where} has the model_platform {entry.model_platform!r}, not "tensorflow"'
        )
    if policy.HasField("specific") and not policy.specific.versions:
        raise ConfigError(f"{where} has a specific policy that lists no versions")
    if odd := [change for change in entry.set if "=" not in change]:
        raise ConfigError(f"{where} has the setting {odd[0]!r}, which is not KEY=VALUE")
    location = entry.base_path
    if "://" not in location and not location.startswith(("/", "~")):
        location = os.fspath(file.parent / location)
    return ModelConfig(
        entry.name,
        absolute(location),
        None if policy.HasField("all") else policy.latest.num_versions or 1,
        tuple(policy.specific.versions),
        dict(entry.version_labels),
        tuple(entry.set),
    )


def read_models(location: str, *, may_be_blank: bool = False) -> list[ModelConfig]:
    """The models in a `--model_config_file`. A file is blank for a moment while it is rewritten."""
    config = _read(ModelServerConfig, file := place_of(location))
    if not config.HasField("model_config_list") and not may_be_blank:
        raise ConfigError(f"{file}: is blank. To serve no model, write 'model_config_list {{}}'")
    models = [_model(entry, file) for entry in config.model_config_list.config]
    check_names(models)
    return models


def read_metrics_path(location: str) -> str:
    """The path that a `--monitoring_config_file` gives the metrics."""
    config = _read(MonitoringConfig, place_of(location))
    return config.prometheus_config.path or Settings.metrics_path
