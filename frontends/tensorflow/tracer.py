"""Converts a TensorFlow graph to primitives node by node, inlining its calls."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from ...base.errors import CellmillError, printable
from ...base.plugins import PluginError, is_users, plugin_error
from ...graph.builder import Builder
from ...graph.constraints import Misfit
from ...graph.ir import Value
from ..op_table import Refusal
from .items import Alias, Handle, Item, Missing, Table
from .layers import layer_of
from .library import BRANCHES, LOOPS, REFERENCE_ASSIGNMENTS, Library, Visit
from .op import Op
from .registry import OPS, Result
from .tf_graph import Body, LimitError, Ref

if TYPE_CHECKING:
    from .resources import Resources

UNUSED = Missing()
# These ops get a reference variable itself as their first input. All others get its value.
_TAKE_REFERENCES = REFERENCE_ASSIGNMENTS | {
    "IsVariableInitialized",
    "Identity",
    "RefIdentity",
    "_Fork",
}
# These ops may have good results, or further problems to report, though an input is missing.
_SEE_MISSING = frozenset({"IdentityN", "Assert", "Print", "PrintV2"})
# What a node with the wrong number, rank or kind of inputs makes its handler raise.
_MALFORMED = (ValueError, IndexError, KeyError, TypeError, ArithmeticError)


def _pick(result: Result, ref: Ref) -> Item | None:
    if isinstance(result, Missing):
        return result
    if not isinstance(result, Mapping):
        groups: Iterable[Any] = [] if result is None else [result]
    elif ref.output:
        groups = [result[ref.output]] if ref.output in result else []
    else:
        groups = result.values()
    items = [x for group in groups for x in (group if isinstance(group, Sequence) else [group])]
    return items[ref.place] if ref.place < len(items) else None


class Tracer:
    """Converts the nodes of one signature, or those that restore and initialise the model."""

    def __init__(
        self,
        library: Library,
        resources: Resources,
        b: Builder | None = None,
        *,
        is_loading: bool = False,
    ) -> None:
        self.b = b or Builder()
        self.library = library
        self.resources = resources
        self.is_loading = is_loading
        # The present value of each variable that may be assigned.
        self.state: dict[Handle, Item] = {}
        # Effects that could not be converted. They are errors even though no output needs them.
        self.failures: list[Missing] = []
        self._stack: list[tuple[Body, Visit]] = []
        self._layer: list[str] = []

    @property
    def visit(self) -> Visit:
        """The node that is being converted."""
        return self._stack[-1][1]

    @property
    def path(self) -> tuple[str, ...]:
        """The names of that node and of the calls around it."""
        return tuple(visit.node.name for _, visit in self._stack)

    @property
    def is_under_xla(self) -> bool:
        """Whether TensorFlow runs that node with XLA, as it does under `jit_compile=True`."""
        return any(self.library.must_compile(visit.node) for _, visit in self._stack)

    def missing(self, reason: str, causes: Iterable[Missing] = ()) -> Missing:
        body, visit = self._stack[-1]
        problem = printable(f"{visit.node.op} at {body.place(visit.node.name)}: {reason}")
        return Missing(problem, tuple(causes))

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Keeps the assignments made in a loop's body or a branch from the graph around it."""
        outer, self.state = self.state, dict(self.state)
        try:
            yield
        finally:
            self.state = outer

    def read(self, handle: Handle) -> Item:
        if handle in self.state:
            return self.state[handle]
        return self.resources.initial_value(handle, self.b)

    def assign(self, handle: Handle, value: Item) -> None:
        if self.is_loading or handle in self.state:
            self.state[handle] = value
        else:
            # The importer starts again, with this variable as state from the beginning.
            self.resources.assigned[handle] = None

    def table_contents(self, table: Table) -> tuple[Value, Value]:
        return self.resources.contents(table, self.b)

    def dereferenced(self, item: Item) -> Item:
        item = item.handle if isinstance(item, Alias) else item
        return self.read(item) if isinstance(item, Handle) and item.is_reference else item

    def run(self, body: Body, arguments: Sequence[Item], wanted: tuple[int, ...]) -> list[Item]:
        """The body's results, with `UNUSED` for those that are not wanted."""
        given = dict(zip(body.arguments, arguments, strict=True))
        results: dict[str, Result] = {}
        outer = self._layer

        def fetch(ref: Ref) -> Item:
            item = given[ref] if ref in given else _pick(results[ref.node], ref)
            if item is None:
                output = printable(f"{ref.output or 'output'} {ref.place}")
                return Missing(f"{body.place(ref.node)}: its {output} is not supported")
            return item

        def note_failures(names: Iterable[str]) -> None:
            effects = [results.get(name) for name in names]
            self.failures += [effect for effect in effects if isinstance(effect, Missing)]

        for visit in self.library.schedule(body, wanted).visits:
            inputs = [
                fetch(ref) if visit.needed is None or place in visit.needed else UNUSED
                for place, ref in enumerate(visit.node.inputs)
            ]
            note_failures(visit.node.controls)
            self._stack.append((body, visit))
            self._layer = layer_of(outer, body, visit.node.name)
            try:
                with self.b.origin("/".join(self._layer) or visit.node.name):
                    results[visit.node.name] = self._convert(visit, inputs)
            finally:
                self._stack.pop()
                self._layer = outer
        note_failures(body.targets)
        found = {place: fetch(body.results[place]) for place in wanted}
        return [found.get(place, UNUSED) for place in range(len(body.results))]

    def _convert(self, visit: Visit, inputs: list[Item]) -> Result:
        try:
            result = self._apply(visit, inputs)
        except (LimitError, PluginError):
            raise
        except (CellmillError, *_MALFORMED) as error:
            known = isinstance(error, CellmillError)
            reason = str(error) if known else f"its inputs or attributes do not fit ({error})"
            result = self.missing(reason, (item for item in inputs if isinstance(item, Missing)))
            if isinstance(error, Misfit):
                result = dataclasses.replace(result, misfit=reason)
        if self.is_loading and isinstance(result, Missing):
            # The node may have been meant to fill or change these.
            for item in inputs:
                if isinstance(item, Handle | Table):
                    self.resources.failed[item] = result
        return result

    def _apply(self, visit: Visit, inputs: list[Item]) -> Result:
        node = visit.node
        if node.op in self.library:
            results = self.run(self.library.body(node.op), inputs, visit.wanted)
            return dict(zip(self.library.output_names(node.op), results, strict=True))
        entry, problems = OPS.get(node.op), OPS.objections(node.op, node.attrs)
        if entry is None or problems:
            raise Refusal("; ".join(problems))
        # Nodes without a proto were TensorFlow 1 control flow, which passes references on.
        if node.proto is not None or node.op not in {"Identity", *LOOPS, *BRANCHES}:
            if node.op == "Identity" and isinstance(inputs[0], Handle) and inputs[0].is_reference:
                return Alias(inputs[0])
            kept = int(node.op in _TAKE_REFERENCES)
            inputs = [*inputs[:kept], *map(self.dereferenced, inputs[kept:])]
        causes = tuple(item for item in inputs if isinstance(item, Missing))
        if causes and visit.needed is None and node.op not in _SEE_MISSING:
            return Missing(causes=causes)
        op = Op(node.op, {**entry.defaults, **node.attrs}, inputs, self.b, self)
        try:
            return cast(Result, entry.handler(op))
        except Exception as cause:
            if isinstance(cause, CellmillError) or not is_users(entry.handler):
                raise
            where = printable(f"on {node.op} at {self._stack[-1][0].place(node.name)}")
            raise plugin_error(entry.handler.__module__, cause, where) from cause
