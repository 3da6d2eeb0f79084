"""The options that several commands share."""

from __future__ import annotations

import click

from ..backends.table import BACKENDS


def _words(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
    return None if text is None else tuple(text.replace(",", " ").split())


backend_option = click.option(
    "--backend",
    type=click.Choice([*BACKENDS], case_sensitive=False),
    help="Default: the first of these that the bundle has.",
)
tags_option = click.option(
    "--tags", metavar="LIST", callback=_words, help="Choose a SavedModel's graph, as serve,gpu."
)
