"""Turns TensorFlow 1's Switch and Merge nodes into While and If nodes with bodies."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ....base.errors import ModelError
from ..tf_graph import Body, LimitError, Ref, TfNode, in_order

MAX_FRAME_DEPTH = 32
_PARTS = ("Switch", "Merge", "Enter", "Exit", "NextIteration")


class _Frame(NamedTuple):
    """A loop, by its name, or one side of a condition, by its predicate."""

    owner: str | Ref
    side: int = 0


_Scope = tuple[_Frame, ...]


def _kind(node: TfNode) -> str:
    """The op, with those that pass references under the name of their plain twin."""
    return node.op[3:] if node.op.startswith("Ref") and node.op[3:] in _PARTS else node.op


def _side(ref: Ref) -> int:
    return 1 if ref.output == "output_true" else ref.place


def structured(body: Body) -> Body:
    """An equal body without Switch, Merge, Enter, Exit or NextIteration."""
    if not any(_kind(node) in _PARTS for node in body.nodes.values()):
        return body
    roots = [ref.node for ref in body.results if ref not in body.arguments] + body.targets
    return _Structurer(body, in_order(body, roots, through_loops=True)).result()


class _Structurer:
    def __init__(self, body: Body, reached: Sequence[TfNode]) -> None:
        self._body = body
        self._cut = set(body.arguments)
        self._nodes = {node.name: node for node in reached}
        self._scopes: dict[str, _Scope] = {}
        self._forks: dict[str, Ref] = {}  # the predicate of each Switch that begins a branch
        self._joins: dict[_Scope, list[TfNode]] = defaultdict(list)
        self._loops: dict[_Scope, list[TfNode]] = defaultdict(list)
        for node in reached:
            self._scopes[node.name] = self._place(node)

    def _fault(self, node: str, what: str) -> ModelError:
        return ModelError(
            f"{self._body.place(node)} {what}: of TensorFlow 1's control flow, only what "
            "tf.cond and tf.while_loop build is supported"
        )

    def _scope_of(self, ref: Ref) -> _Scope:
        if ref in self._cut:
            return ()
        scope = self._scopes.get(ref.node, ())
        if ref.node in self._forks:
            return (*scope, _Frame(self._forks[ref.node], _side(ref)))
        return scope

    def _predicate(self, ref: Ref) -> Ref:
        while ref not in self._cut and self._nodes[ref.node].op == "Identity":
            ref = self._nodes[ref.node].inputs[0]
        return ref

    def _place(self, node: TfNode) -> _Scope:
        """The loops and branches that a node lies in. Those of its inputs are known."""
        kind, scopes = _kind(node), [self._scope_of(ref) for ref in node.inputs]
        scope = max([(), *scopes, *(self._scopes.get(name, ()) for name in node.controls)], key=len)
        if len(scope) > MAX_FRAME_DEPTH:
            raise LimitError(f"control flow is nested deeper than the limit of {MAX_FRAME_DEPTH}")
        if kind in _PARTS and len(node.inputs) != (2 if kind in ("Switch", "Merge") else 1):
            raise self._fault(node.name, f"has {len(node.inputs)} inputs")
        producers = [_kind(self._nodes[r.node]) for r in node.inputs if r not in self._cut]
        if kind == "Enter":
            return (*scope, _Frame(node.attrs.get("frame_name", "")))
        if kind == "Exit" or node.op == "LoopCond" or "NextIteration" in producers:
            if not scope or not isinstance(scope[-1].owner, str):
                raise self._fault(node.name, "is in no loop")
            self._loops[scope].append(node)
            return scope[:-1] if kind == "Exit" else scope
        if kind == "Switch" and "LoopCond" not in producers:
            self._forks[node.name] = self._predicate(node.inputs[1])
        if kind == "Merge":
            low, high = sorted(scopes, key=lambda each: each[-1].side if each else 0)
            if not low or low[-1].side or high != (*low[:-1], _Frame(low[-1].owner, 1)):
                raise self._fault(node.name, "does not join the two sides of one condition")
            self._joins[low].append(node)
            return low[:-1]
        return scope

    def result(self) -> Body:
        for ref in [*self._body.results, *map(Ref, self._body.targets)]:
            if self._scope_of(ref):
                raise self._fault(ref.node, "is needed, but lies inside a loop or a branch")
        for name, node in self._nodes.items():
            if _kind(node) == "Switch":
                self._nodes[name] = TfNode(name, "_Fork", node.inputs[:1], node.controls)
            elif _kind(node) in ("Enter", "NextIteration", "LoopCond"):
                self._nodes[name] = TfNode(name, "Identity", node.inputs, node.controls)
        for scope in sorted([*self._loops, *self._joins], key=len, reverse=True):
            if scope in self._loops:
                self._build_loop(scope)
            else:
                for merges in self._conditions(scope):
                    self._build_condition(scope, merges)
        return dataclasses.replace(self._body, nodes=self._nodes)

    def _inside(self, scope: _Scope, roots: Iterable[str]) -> dict[str, TfNode]:
        """The nodes of a scope that `roots` need. Inner scopes have already become nodes."""
        found: dict[str, TfNode] = {}
        pending = list(roots)
        while pending:
            name = pending.pop()
            if name not in found and self._scopes.get(name) == scope:
                node = found[name] = self._nodes[name]
                pending += [ref.node for ref in node.inputs if ref not in self._cut]
                pending += node.controls
        return found

    def _carve(
        self, scope: _Scope, results: Sequence[Ref], own: Sequence[Ref], outer: TfNode
    ) -> Body:
        """A body of the scope's nodes. What they need from outside goes to the node `outer`."""
        nodes = self._inside(scope, [ref.node for ref in results])
        used = [*(ref for node in nodes.values() for ref in node.inputs), *results]
        captured = [r for r in used if r not in own and (r.node not in nodes or r in self._cut)]
        outer.inputs = list(dict.fromkeys([*outer.inputs, *captured]))
        for name, node in nodes.items():
            if foreign := [other for other in node.controls if other not in nodes]:
                outer.controls += foreign
                kept = [other for other in node.controls if other in nodes]
                nodes[name] = dataclasses.replace(node, controls=kept)
        return Body(self._body.name, nodes, [], list(results))

    def _install(self, scope: _Scope, node: TfNode, exits: Iterable[tuple[TfNode, int]]) -> None:
        self._nodes[node.name], self._scopes[node.name] = node, scope[:-1]
        for old, place in exits:
            self._nodes[old.name] = TfNode(old.name, "Identity", [Ref(node.name, place)])

    def _conditions(self, scope: _Scope) -> list[list[TfNode]]:
        """Groups the Merge nodes of one predicate by the tf.cond that made them."""
        sides = (scope, (*scope[:-1], _Frame(scope[-1].owner, 1)))
        groups: list[tuple[set[str], list[TfNode]]] = []
        for merge in self._joins[scope]:
            roots = [ref.node for ref in merge.inputs]
            members, merges = {name for s in sides for name in self._inside(s, roots)}, [merge]
            for group in [g for g in groups if not members.isdisjoint(g[0])]:
                groups.remove(group)
                members, merges = members | group[0], group[1] + merges
            groups.append((members, merges))
        return [merges for _, merges in groups]

    def _build_condition(self, scope: _Scope, merges: Sequence[TfNode]) -> None:
        predicate = scope[-1].owner
        assert isinstance(predicate, Ref)
        node, bodies = TfNode(f"{merges[0].name}:if", "If", []), {}
        for side, attribute in ((1, "then_branch"), (0, "else_branch")):
            inner = (*scope[:-1], _Frame(predicate, side))
            results = [ref for m in merges for ref in m.inputs if self._scope_of(ref) == inner]
            bodies[attribute] = self._carve(inner, results, [], node)
        for body in bodies.values():
            body.arguments = node.inputs
        # The predicate as a Switch saw it, which keeps the control inputs on the way to it.
        switches = [ref.node for ref in node.inputs if ref.node in self._forks]
        tested = self._body.nodes[switches[0]].inputs[1] if switches else predicate
        node.inputs, node.bodies = [tested, *node.inputs], bodies
        self._install(scope, node, [(merge, place) for place, merge in enumerate(merges)])

    def _build_loop(self, scope: _Scope) -> None:
        parts = self._loops[scope]
        tests = [node for node in parts if node.op == "LoopCond"]
        merges = [node for node in parts if _kind(node) == "Merge"]
        if len(tests) != 1:
            raise self._fault(parts[0].name, f"is in a loop with {len(tests)} conditions")
        node = TfNode(f"{tests[0].name}:while", "While", [])
        own = [Ref(f"{merge.name}:now") for merge in merges]
        first, following = [], []
        for merge, now in zip(merges, own, strict=True):
            entry, back = sorted(
                merge.inputs, key=lambda ref: _kind(self._body.nodes[ref.node]) != "Enter"
            )
            first.append(self._nodes[entry.node].inputs[0])
            node.controls += self._nodes[entry.node].controls
            following.append(back)
            self._nodes[merge.name] = TfNode(merge.name, "Identity", [now])
        test = self._carve(scope, [Ref(tests[0].name)], own, node)
        step = self._carve(scope, following, own, node)
        test.arguments = step.arguments = [*own, *node.inputs]
        step.results += node.inputs
        node.inputs, node.bodies = [*first, *node.inputs], {"cond": test, "body": step}
        places = {merge.name: place for place, merge in enumerate(merges)}
        exits = []
        for leaving in (part for part in parts if _kind(part) == "Exit"):
            switch = self._nodes[leaving.inputs[0].node]
            if switch.op != "_Fork" or switch.inputs[0].node not in places:
                raise self._fault(leaving.name, "does not leave with one of its loop's values")
            exits.append((leaving, places[switch.inputs[0].node]))
        self._install(scope, node, exits)
