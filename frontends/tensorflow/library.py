"""Holds a model's functions, and works out which of their nodes each call needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...base.errors import ModelError, printable
from ...protos import tensorflow_pb2 as pb
from .control.frames import structured
from .tf_graph import Body, LimitError, Ref, TfNode, in_order, read_function

MAX_NESTING = 48
MAX_INLINED_NODES = 1_000_000
# The body of a loop may be converted about this often before its values' types settle.
_TRIALS = 6

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
LOOPS = frozenset({"While", "StatelessWhile"})
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
REFERENCE_ASSIGNMENTS = frozenset(
    {"Assign", "AssignAdd", "AssignSub"}
    | {f"Scatter{mode}" for mode in ("Update", "Add", "Sub", "Mul", "Max", "Min")}
    | {f"ScatterNd{mode}" for mode in ("Update", "Add", "Sub", "Max", "Min")}
)


@dataclass(frozen=True)
class Visit:
    """One node to convert."""

    node: TfNode
    # Of a call, loop or branch: the results to compute, and the inputs that these need.
    wanted: tuple[int, ...] = ()
    needed: frozenset[int] | None = None


@dataclass(frozen=True)
class Schedule:
    """The nodes of a body to convert, in order."""

    visits: list[Visit]
    needed: frozenset[int]  # the arguments that are used
    size: int  # in nodes, once everything is inlined
    depth: int


def _assignments_late(order: list[TfNode]) -> list[TfNode]:
    """Puts each node before the assignments to reference variables that it does not wait for.

    TensorFlow leaves that order open, and mostly runs first what is ready first.
    """
    if not any(node.op in REFERENCE_ASSIGNMENTS for node in order):
        return order
    depths: dict[str, int] = {}
    for node in order:
        earlier = [*(ref.node for ref in node.inputs), *node.controls]
        depth = max((depths.get(name, 0) for name in earlier), default=0)
        depths[node.name] = depth + (node.op in REFERENCE_ASSIGNMENTS)
    return sorted(order, key=lambda node: depths[node.name])


class Library:
    def __init__(self, graph: pb.GraphDef) -> None:
        self._protos = {function.signature.name: function for function in graph.library.function}
        self._bodies: dict[str, Body] = {}
        self._schedules: dict[tuple[Body, tuple[int, ...]], Schedule] = {}
        self._open: list[Body] = []
        self._scheduled = 0

    def __contains__(self, name: str) -> bool:
        return name in self._protos

    def body(self, function: str | Body) -> Body:
        if isinstance(function, Body):
            return function
        if function not in self._protos:
            raise ModelError(f"the model calls the function {function!r}, which it does not hold")
        if function not in self._bodies:
            self._bodies[function] = structured(read_function(self._protos[function]))
        return self._bodies[function]

    def callees(self, node: TfNode) -> list[Body]:
        """The function of a call, the test and body of a loop, or the branches in their order."""
        if node.op in self:
            return [self.body(node.op)]
        if node.op in CALLS:
            names = ["f"]
        elif node.op in LOOPS:
            names = ["cond", "body"]
        elif node.op in BRANCHES:
            names = ["branches"] if node.op.endswith("Case") else ["then_branch", "else_branch"]
        else:
            return []
        if not all(node.attrs.get(name) for name in names):
            raise ModelError(printable(f"the {node.op} node {node.name!r} names no function"))
        found = [node.attrs[name] for name in names]
        return [self.body(each) for each in (found[0] if names == ["branches"] else found)]

    def must_compile(self, node: TfNode) -> bool:
        """Whether a call asks for XLA. Either the node or its function may say so."""
        name = node.attrs.get("f") if node.op in CALLS else node.op
        if node.proto is None or name not in self._protos:
            return False
        key, places = "_XlaMustCompile", (node.proto.attr, self._protos[name].attr)
        return next((attrs[key].b for attrs in places if key in attrs), False)

    def schedule(self, body: Body, wanted: tuple[int, ...]) -> Schedule:
        """How to compute some results of a body, in the order given, and all of its effects."""
        if (body, wanted) not in self._schedules:
            if body in self._open:
                raise LimitError(f"function {printable(body.name)!r} calls itself, without limit")
            self._check_limits(self._scheduled, len(self._open))
            self._open.append(body)
            try:
                schedule = self._schedules[body, wanted] = self._plan(body, wanted)
            finally:
                self._open.pop()
            self._check_limits(schedule.size, schedule.depth)
        return self._schedules[body, wanted]

    def _check_limits(self, size: int, depth: int) -> None:
        if depth > MAX_NESTING:
            raise LimitError(f"functions are nested deeper than the limit of {MAX_NESTING}")
        if size > MAX_INLINED_NODES:
            raise LimitError(
                f"with its functions inlined, the model has more than {MAX_INLINED_NODES:,} nodes, "
                "which is the limit"
            )

    def _plan(self, body: Body, wanted: tuple[int, ...]) -> Schedule:
        if any(place >= len(body.results) for place in wanted):
            raise ModelError(f"function {printable(body.name)!r} has too few results")
        cut = set(body.arguments)
        fetched = [body.results[place] for place in wanted]
        order = in_order(body, [ref.node for ref in fetched if ref not in cut] + body.targets)
        order = _assignments_late(order)
        self._scheduled += len(order)
        uses: dict[str, list[int]] = {name: [] for name in body.targets}
        arguments: set[Ref] = set()

        def use(refs: Sequence[Ref]) -> None:
            for ref in reversed(refs):
                if ref in cut:
                    arguments.add(ref)
                else:
                    uses.setdefault(ref.node, []).append(self._flat_place(body, ref))

        use(fetched)
        visits, size, depth = [], 0, 0
        for node in reversed(order):
            if node.name not in uses:
                continue
            visit, inner = self._visit(node, tuple(dict.fromkeys(reversed(uses[node.name]))))
            visits.append(visit)
            size += 1 + sum(each.size for each in inner) * (_TRIALS if node.op in LOOPS else 1)
            depth = max([depth, *(each.depth + 1 for each in inner)])
            use([r for i, r in enumerate(node.inputs) if visit.needed is None or i in visit.needed])
            for name in node.controls:
                uses.setdefault(name, [])
        needed = frozenset(place for place, ref in enumerate(body.arguments) if ref in arguments)
        return Schedule(visits[::-1], needed, size, depth)

    def _flat_place(self, body: Body, ref: Ref) -> int:
        """The place of a result among all of its node's, where a function is called as an op."""
        op = body.nodes[ref.node].op
        names = self.output_names(op) if op in self else []
        return names.index(ref.output) if ref.output in names else ref.place

    def output_names(self, function: str) -> list[str]:
        return [argument.name for argument in self._protos[function].signature.output_arg]

    def _visit(self, node: TfNode, wanted: tuple[int, ...]) -> tuple[Visit, list[Schedule]]:
        bodies = self.callees(node)
        if not bodies:
            return Visit(node), []
        skipped = int(node.op in BRANCHES)  # the first input chooses the branch
        if any(len(body.arguments) != len(node.inputs) - skipped for body in bodies):
            raise ModelError(printable(f"node {node.name!r} does not fit its function's arguments"))
        if node.op not in LOOPS:
            inner = [self.schedule(body, wanted) for body in bodies]
            needed = {place + skipped for schedule in inner for place in schedule.needed}
            return Visit(node, wanted, frozenset([*needed, *range(skipped)])), inner
        test = self.schedule(bodies[0], (0,))
        carried = test.needed.union(wanted)
        while not (iteration := self.schedule(bodies[1], tuple(sorted(carried)))).needed <= carried:
            carried |= iteration.needed
        return Visit(node, tuple(sorted(carried)), carried), [test, iteration]
