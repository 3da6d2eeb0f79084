"""Names the table columns of a bundle's inputs, by `source.columns` or by the gate's data."""

from __future__ import annotations

import contextlib
import string
from collections.abc import Mapping, Sequence

from ..base.errors import ConfigError, InputError
from ..base.names import natural_order
from ..bundle.manifest import SignatureTypes
from ..bundle.program import FunctionPlan
from ..formats.table_files import holds_table
from ..runtime.signature import default_signature
from .options import Examples


def _from_header(
    plan: FunctionPlan, table: Examples, labels: list[str], named: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """The names of a wide input, if it alone has none and just enough columns have no other use."""
    from ..runtime.tables.matching import LABELS, own_columns, row_size, spare_columns
    from ..runtime.tables.reading import Reader
    from ..runtime.tables.rows import folded

    known = {folded(name) for name in (*labels, *LABELS, *plan.inputs)}
    batches = Reader(lambda name: folded(name) in known, reads_all=True).table(table.path)
    rows = next(filter(len, batches), None)
    if rows is None or not any(map(rows.find, [table.label] if table.label else LABELS)):
        return {}  # then the first row may be data
    found = {n: named.get(n) or own_columns(rows, n, row_size(x)) for n, x in plan.inputs.items()}
    lacking = [name for name in plan.inputs if not found[name] and name not in plan.defaults]
    if len(lacking) != 1:
        return {}
    value = plan.inputs[lacking[0]]
    spare = spare_columns(rows, value, [*labels, *(c for each in found.values() for c in each)])
    # x1, x10, x2 may be the order of training, or what sorting has made of it.
    is_numbered = len({column.rstrip(string.digits) for column in spare}) == 1
    is_unclear = is_numbered and spare != sorted(spare, key=natural_order)
    fits = row_size(value) == len(spare) == len({*spare}) > 1 and not is_unclear
    return {lacking[0]: spare} if fits else {}


def add_columns(
    signatures: dict[str, SignatureTypes],
    functions: Mapping[str, FunctionPlan],
    configured: Mapping[str, Sequence[str]],
    examples: Sequence[Examples],
) -> None:
    """Puts the names into a manifest's signatures. The gate refuses data that gives none."""
    tables = [each for each in examples if holds_table(each.path)]
    if not configured and not tables:
        return
    from ..runtime.tables.matching import check_names, row_size

    inputs = [pair for plan in functions.values() for pair in plan.inputs.items()]
    if unknown := configured.keys() - dict(inputs):
        listing = ", ".join(map(repr, dict(inputs)))
        raise ConfigError(
            f"source.columns: the model has no input {min(unknown)!r}, only {listing}"
        )
    for name, value in inputs:
        if name in configured:
            check_names(name, value, configured[name], f"source.columns.{name}")
    named = dict(configured)
    for table in tables:
        labels = [each.label for each in tables if each.label]
        if plan := functions.get(table.signature or default_signature(functions) or ""):
            with contextlib.suppress(InputError):
                named |= _from_header(plan, table, labels, named)
    for signature, plan in functions.items():
        for name in named.keys() & plan.inputs.keys():
            if name in configured or row_size(plan.inputs[name]) == len(named[name]):
                signatures[signature]["inputs"][name]["columns"] = list(named[name])
