"""Renders a run's report as one HTML page, which has no script and fetches nothing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import jinja2

from ...base.errors import printable_lines
from ...bundle.describe import FREE_SIZE
from ...bundle.quantization import loss_text, plan_text
from ...bundle.verified import verified_text
from ...formats.saved_model.signatures import tensor_text
from ...runtime.remote import cache_root
from ..result import headline

_TONES = {
    **dict.fromkeys(["published", "unchanged", "passed", "executed", "int8"], "good"),
    **dict.fromkeys(["withheld", "waived", "not gated", "not executed", "int16"], "warn"),
    **dict.fromkeys(["refused", "failed"], "bad"),
}


def _number(value: float | None, form: str = ".6g") -> str:
    return "-" if value is None else format(value, form)


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def _tensors(tensors: Mapping[str, Any]) -> str:
    return "\n".join(f"{name}: {tensor_text(tensor)}" for name, tensor in tensors.items())


def _shown(value: object) -> object:
    """What a template prints: nothing for None, and control characters as escapes."""
    if isinstance(value, str) and not hasattr(value, "__html__") and not value.isprintable():
        return printable_lines(value)
    return "" if value is None else value


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling the page would take a tenth of a small conversion. A bad cache is no fault."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError, EOFError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            cache_root().mkdir(mode=0o700, parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        bytecode_cache=_CompiledTemplates(str(cache_root()), f"jinja-{jinja2.__version__}-%s"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        verified=verified_text,
        loss=loss_text,
        plan=plan_text,
        number=_number,
        size=_size,
        tensor=tensor_text,
        tensors=_tensors,
    )
    environment.globals.update(tones=_TONES, FREE_SIZE=FREE_SIZE)
    return environment


def render(report: Mapping[str, Any]) -> str:
    return templates().get_template("page.html").render(report=report, headline=headline(report))
