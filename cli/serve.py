"""`cellmill serve`. The flags with underscores are spelt as `tensorflow_model_server` has them."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ..base.errors import ConfigError
from ..serving import config, tf_flags
from ..serving.config import ModelConfig, Settings
from ..serving.logs import start_log
from ..serving.transport.security import read_api_keys, read_tls
from .options import backend_option

_Command = TypeVar("_Command", bound=Callable[..., Any])

_PORT = click.IntRange(0, 65535)

_log = logging.getLogger("cellmill")


def _number(name: str, kind: Any, text: str) -> Callable[[_Command], _Command]:
    default = getattr(Settings, name)
    return click.option(
        f"--{name}", type=kind, default=default, metavar="N", show_default=True, help=text
    )


def _switch(name: str, text: str = "", **more: Any) -> Callable[[_Command], _Command]:
    """A flag that is given bare, or as `--name=true` or `--name=false`."""
    return click.option(f"--{name}", type=bool, is_flag=False, flag_value=True, help=text, **more)


def _file(name: str, text: str) -> Callable[[_Command], _Command]:
    return click.option(f"--{name}", metavar="FILE", help=text)


def _with_other_flags(command: _Command) -> _Command:
    for name, (_, is_switch) in tf_flags.NEEDLESS.items():
        option = _switch(name, hidden=True) if is_switch else click.option(f"--{name}", hidden=True)
        command = option(command)
    for name in tf_flags.REFUSED:
        command = _switch(name, hidden=True)(command)
    return command


@click.command("serve")
@click.argument("outputs", nargs=-1, metavar="[OUTPUT]...")
@click.option("--model_name", metavar="NAME", help="The name of the one model.")
@click.option("--model_base_path", metavar="DIR", help="An output, or numbered SavedModels.")
@_file("model_config_file", "Models, with their versions and labels. It may be a URL.")
@_number("model_config_file_poll_wait_seconds", float, "How often to read it again; 0 is never.")
@_number("file_system_poll_wait_seconds", float, "How often to look for versions; 0 is never.")
@click.option(
    "--set", "changes", multiple=True, metavar="KEY=VALUE", help="A key for converting SavedModels."
)
@click.option("--saved_model_tags", metavar="LIST", help="The same as --set source.tags=LIST.")
@click.option("--host", default=Settings.host, show_default=True, help="The address to listen on.")
@click.option("--rest_api_port", type=_PORT, metavar="N", help="For REST: 8501, or 0 for none.")
@click.option("--port", type=_PORT, metavar="N", help="For gRPC: 8500, or 0 for none.")
@_file("grpc_socket_path", "A Unix socket for gRPC.")
@click.option("--grpc_channel_arguments", metavar="LIST", help="gRPC's options, as KEY=VALUE,...")
@_file("ssl_config_file", "The key and certificates for TLS, on both ports.")
@_file("api_key_file", "API keys, one a line. Only the probes then need none.")
@_switch("rest_api_enable_cors_support", "Let the pages of any site call the server.")
@_switch("enable_serialization_as_tensor_content", "Answer Predict in tensor_content.")
@_number("workers", click.IntRange(1, 1024), "Processes, each for one call of a model at a time.")
@_number("threads", click.IntRange(min=1), "Threads that share one large call.")
@backend_option
@_switch(
    "enable_batching", "Join requests where rows are independent. Default: true.", default=True
)
@_number("rest_api_timeout_in_ms", click.IntRange(min=0), "The time for any call; 0 is no limit.")
@_number("max_request_bytes", click.IntRange(1, 2**31 - 1), "The size of the largest request.")
@_number("max_reply_bytes", click.IntRange(min=1), "The size of the tensors in the largest reply.")
@_number("max_requests", click.IntRange(1, 10**6), "The most requests under way in a process.")
@_file("monitoring_config_file", "Names one more path for the metrics.")
@click.option("--log_format", type=click.Choice(["text", "json"]), default="text", help="Of lines.")
@_with_other_flags
@click.version_option(package_name="cellmill")
def command(outputs: tuple[str, ...], **flags: Any) -> None:
    """Serve models by REST and gRPC.

    It speaks TensorFlow Serving's API, the Open Inference Protocol and /v1/embeddings, and takes
    the flags of tensorflow_model_server.
    """
    # For TensorFlow Serving's own flags, an empty value is the same as none.
    if flags["host"] == "":
        raise click.UsageError("--host is empty. To listen on every address, give 0.0.0.0")
    if flags["api_key_file"] == "":
        raise click.UsageError("--api_key_file is empty")
    flags = {name: value for name, value in flags.items() if value not in (None, "")}
    for flag, problem in tf_flags.REFUSED.items():
        if flags.pop(flag, False):
            raise click.UsageError(f"--{flag}: {problem}")
    needless = {n: why for n, (why, _) in tf_flags.NEEDLESS.items() if flags.pop(n, "") != ""}
    name, base_path = flags.pop("model_name", None), flags.pop("model_base_path", None)
    if file := flags.get("model_config_file"):
        given = {"model_name": name, "model_base_path": base_path}
        needless |= {key: "--model_config_file names the models" for key in given if given[key]}
        name = base_path = None
    models, settings = _models(outputs, name, base_path, file), _settings(flags)
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # child processes never use it
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own lines would not be in our format
    from ..serving.server import serve

    start_log(settings.log_format)
    for flag, why in needless.items():
        _log.info("--%s has no effect: %s", flag, why)
    serve(models, settings)


def _settings(flags: dict[str, Any]) -> Settings:
    if not flags.pop("enable_batching"):
        flags["max_batch_size"] = 1
    if tags := flags.pop("saved_model_tags", None):
        flags["changes"] = (f"source.tags={tags}", *flags["changes"])
    if file := flags.pop("api_key_file", None):
        flags["api_keys"] = read_api_keys(Path(file))
    if file := flags.pop("ssl_config_file", None):
        flags["tls"] = read_tls(Path(file))
    if file := flags.pop("monitoring_config_file", None):
        flags["metrics_path"] = config.read_metrics_path(file)
    if arguments := flags.pop("grpc_channel_arguments", None):
        pairs = [each.strip().partition("=")[::2] for each in arguments.split(",")]
        if not all(key and value for key, value in pairs):
            raise click.UsageError("--grpc_channel_arguments takes KEY=VALUE,KEY=VALUE")
        flags["grpc_channel_arguments"] = tuple(
            (key, int(value) if re.fullmatch("-?[0-9]+", value) else value) for key, value in pairs
        )
    if "grpc_socket_path" in flags and flags.get("workers", 1) > 1:
        raise click.UsageError("workers cannot share --grpc_socket_path. Use --port")
    return Settings(**flags)


def _models(
    outputs: tuple[str, ...], name: str | None, base_path: str | None, file: str | None
) -> list[ModelConfig]:
    if [bool(outputs), bool(base_path), bool(file)].count(True) != 1:
        raise click.UsageError(
            "give one of: output folders, --model_base_path, --model_config_file"
        )
    if name is not None and outputs[1:]:
        raise click.UsageError("--model_name is for a single output, or for --model_base_path")
    if file:
        return config.read_models(config.absolute(file), may_be_blank=True)
    if base_path:
        models = [ModelConfig(name or "default", config.absolute(base_path))]
    else:
        locations = map(config.absolute, outputs)
        models = [ModelConfig(name or config.name_for(each), each) for each in locations]
    config.check_names(models)
    for output in map(config.absolute, outputs):
        if "://" not in output and not Path(output).exists():
            raise ConfigError(f"{output}: does not exist. To wait for it, use --model_base_path")
    return models
