"""`cellmill serve`. The flags with underscores are spelt as `tensorflow_model_server` has them."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ..base.errors import ConfigError
from ..serving import config
from ..serving.config import ModelConfig, Settings
from .options import backend_option

_Command = TypeVar("_Command", bound=Callable[..., Any])

_EXTRA = {"grpc", "httptools", "orjson", "prometheus_client", "uvicorn", "uvloop"}
_PORT = click.IntRange(0, 65535)


def _number(name: str, kind: Any, text: str) -> Callable[[_Command], _Command]:
    default = getattr(Settings, name)
    return click.option(
        f"--{name}", type=kind, default=default, metavar="N", show_default=True, help=text
    )


@click.command("serve")
@click.argument("outputs", nargs=-1, metavar="[OUTPUT]...")
@click.option("--host", default=Settings.host, show_default=True, help="The address to listen on.")
@click.option("--rest_api_port", type=_PORT, metavar="N", help="For REST: 8501, or 0 for none.")
@click.option("--port", type=_PORT, metavar="N", help="For gRPC: 8500, or 0 for none.")
@click.option("--model_name", metavar="NAME", help="The name of the one model.")
@click.option("--model_base_path", metavar="DIR", help="An output, or numbered SavedModels.")
@click.option(
    "--model_config_file",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Models, with their versions and labels.",
)
@_number("model_config_file_poll_wait_seconds", float, "How often to read it again; 0 is never.")
@_number("file_system_poll_wait_seconds", float, "How often to look for versions; 0 is never.")
@click.option(
    "--enable_batching",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=True,
    help="Join concurrent requests where rows are independent. Default: true.",
)
@_number("max_request_bytes", click.IntRange(1, 2**31 - 1), "The size of the largest request.")
@_number("max_requests", click.IntRange(1, 10**6), "The most requests under way.")
@_number("threads", click.IntRange(min=1), "Threads that share one large call.")
@backend_option
@click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    help="A config key for converting numbered SavedModels.",
)
def command(
    outputs: tuple[str, ...],
    model_name: str | None,
    model_base_path: str | None,
    enable_batching: bool,
    **flags: Any,
) -> None:
    """Serve models by TensorFlow Serving's REST and gRPC."""
    models = _models(outputs, model_name, model_base_path, flags["model_config_file"])
    if not enable_batching:
        flags["max_batch_size"] = 1
    if not flags["host"]:
        raise click.UsageError("--host is empty. To listen on every address, give 0.0.0.0")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # child processes never use it
    try:
        from ..serving.server import serve
    except ModuleNotFoundError as cause:
        if cause.name not in _EXTRA:
            raise
        raise ConfigError(
            f"serving needs the module {cause.name!r}: pip install 'cellmill[serve]'"
        ) from cause
    serve(models, Settings(**flags))


def _models(
    outputs: tuple[str, ...], name: str | None, base_path: str | None, file: Path | None
) -> list[ModelConfig]:
    if [bool(outputs), bool(base_path), bool(file)].count(True) != 1:
        raise click.UsageError(
            "give one of: output folders, --model_base_path, --model_config_file"
        )
    if name is not None and (file or outputs[1:]):
        raise click.UsageError("--model_name is for a single output, or for --model_base_path")
    if file:
        return config.read_models(file)
    if base_path:
        models = [ModelConfig(name or "default", config.absolute(base_path))]
    else:
        locations = map(config.absolute, outputs)
        models = [ModelConfig(name or config.name_for(each), each) for each in locations]
    config.check_names(models)
    return models
