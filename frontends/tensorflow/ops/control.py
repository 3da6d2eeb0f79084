"""Calls, loops, branches and assertions."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from functools import partial

from ....base.errors import printable
from ....graph.ir import Value
from ....graph.loops.branches import by_halves
from ..control.branches import branch, truth
from ..control.loops import loop
from ..items import Alias, Item, Missing
from ..op import Op
from ..registry import Result, register_op
from ..tf_graph import Body

_MAX_MESSAGE = 200


def _bodies(op: Op) -> list[Body]:
    return op.tracer.library.callees(op.tracer.visit.node)


@register_op(
    "PartitionedCall StatefulPartitionedCall",
    "Tin Tout f",
    config="",
    config_proto="",
    executor_type="",
)
def _call(op: Op) -> Result:
    return op.tracer.run(_bodies(op)[0], op.inputs, op.tracer.visit.wanted)


@register_op("While StatelessWhile", "T cond body", output_shapes=(), parallel_iterations=10)
def _while(op: Op) -> Result:
    tracer, (test, body), wanted = op.tracer, _bodies(op), op.tracer.visit.wanted

    def goes_on(items: Sequence[Item]) -> Sequence[Item]:
        verdict = tracer.run(test, items, (0,))[0]
        return [truth(op.b, verdict) if isinstance(verdict, Value) else verdict]

    def carried(items: Sequence[Item]) -> list[Item]:
        """Reads the aliases among the values that change. Those from outside stay aliases."""
        changes = map(operator.ne, body.arguments, body.results)
        return [
            tracer.dereferenced(item) if is_own and isinstance(item, Alias) else item
            for item, is_own in zip(items, changes, strict=True)
        ]

    return loop(tracer, carried(op.inputs), goes_on, lambda x: carried(tracer.run(body, x, wanted)))


@register_op("If StatelessIf", "Tcond Tin Tout then_branch else_branch", output_shapes=())
@register_op("Case StatelessCase", "Tin Tout branches", output_shapes=())
def _choose(op: Op) -> Result:
    tracer, bodies, wanted = op.tracer, _bodies(op), op.tracer.visit.wanted
    chooser, *arguments = op.inputs

    def run(body: Body) -> Sequence[Item]:
        results = tracer.run(body, arguments, wanted)
        # TensorFlow 1 branches may pass on a reference, which is read where the branches join.
        return list(map(tracer.dereferenced, results))

    if isinstance(chooser, Missing):
        found = [x for body in bodies for x in run(body) if isinstance(x, Missing)]
        return Missing(causes=(*found, chooser))
    if op.type.endswith("If"):
        condition = truth(op.b, op.value(0))
        return branch(tracer, condition, lambda: run(bodies[0]), lambda: run(bodies[1]))

    choose = partial(branch, tracer)
    return by_halves(op.b, op.value(0), len(bodies), lambda n: run(bodies[n]), choose)


@register_op("_Fork")
def _fork(op: Op) -> Result:
    """What is left of a Switch once its branches are functions."""
    return {"output_false": op.inputs[0], "output_true": op.inputs[0]}


@register_op("Assert", "T", summarize=3)
def _assert(op: Op) -> Result:
    if op.tracer.is_under_xla:  # XLA drops assertions
        return None
    if isinstance(op.inputs[0], Missing):
        return op.inputs[0]
    scalars = [x for x in op.inputs[1:] if isinstance(x, Value) and x.dtype == "string"]
    known = [op.b.constant_value(value) for value in scalars if not value.rank]
    texts = [array.item().decode(errors="replace").strip() for array in known if array is not None]
    # From "x (dense_3/Shape:0) = " on come node names, which differ from export to export.
    words = " ".join(" ".join(texts).split())[:_MAX_MESSAGE]
    message = printable(re.split(r"([xy] \()?[\w./-]+(:\d|/)", words)[0]).rstrip(": ")
    op.b.check(op.value(0), f"an assertion of the model failed{': ' if message else ''}{message}")
    return None
