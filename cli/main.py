"""The `cellmill` command: finds the subcommand, and turns errors into messages and exit codes."""

from __future__ import annotations

import importlib
import logging
from typing import Any

import click

from ..base.errors import printable_lines
from ..base.failures import as_cellmill_error
from ..base.urls import redacted

# Each command's `module` or `module:attribute`. Only the one that is asked for is imported.
COMMANDS = {
    "convert": "convert",
    "run": "run",
    "annotate": "annotate",
    "serve": "serve",
    "inspect": "inspect",
    "diff": "diff",
    "versions": "versions:versions",
    "rollback": "versions:rollback",
    "promote": "versions:promote",
    "pin": "versions:pin",
    "unpin": "versions:unpin",
    "skip": "versions:skip",
    "prune": "versions:prune",
    "checkpoint": "checkpoint",
    "export-c": "export_c",
    "profile": "profile",
}
_log = logging.getLogger("cellmill")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        return printable_lines(redacted(prefix + super().format(record)))


def _set_debug(_context: click.Context, _option: click.Parameter, value: bool) -> None:
    if value:
        _log.setLevel(logging.DEBUG)


_DEBUG = click.Option(
    ["--debug"], is_flag=True, expose_value=False, callback=_set_debug, help="Show tracebacks."
)


def _add_debug(command: click.Command) -> None:
    if _DEBUG not in command.params:
        command.params.append(_DEBUG)
    for inner in getattr(command, "commands", {}).values():
        _add_debug(inner)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name].partition(":")
        try:
            loaded = importlib.import_module(f".{module}", __package__)
        except ModuleNotFoundError:  # as in an install of the runtime alone
            if ctx.meta.get("invoked"):
                raise
            return None  # --help leaves it out
        command: click.Command = getattr(loaded, attribute or "command")
        _add_debug(command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta["invoked"], handler = True, logging.StreamHandler()
        handler.setFormatter(_Formatter())
        _log.addHandler(handler)
        _log.setLevel(_log.level or logging.INFO)
        try:
            return super().invoke(ctx)
        except click.ClickException as misuse:
            misuse.message = redacted(misuse.message)  # type: ignore[misc]  # it may hold a URL
            raise
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as cause:
            _log.debug("", exc_info=True)
            error = as_cellmill_error(cause)
            show_error(str(error))
            ctx.exit(error.exit_code)
        finally:
            _log.removeHandler(handler)
            _log.setLevel(logging.NOTSET)


def show_error(message: str) -> None:
    click.echo(f"{click.style('error:', fg='red', bold=True)} {printable_lines(message)}", err=True)


@click.group(
    "cellmill",
    cls=_Commands,
    params=[_DEBUG],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="cellmill")
def main() -> None:
    """Turns an ONNX, Keras, TensorFlow or JAX model into a verified bundle of native code."""


if __name__ == "__main__":
    main()
