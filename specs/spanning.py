"""Maximum spanning trees of dense digraphs, by the method of Chu, Liu and Edmonds."""

from __future__ import annotations

import numpy as np

from ..base.errors import InputError
from ..graph.dtypes import Array


def best_heads(scores: Array, *, forest: bool = False) -> list[int]:
    """Each token's head in the best tree. `scores[token, head]` has roots on its diagonal.

    A root is its own head. Unless `forest`, there is exactly one.
    """
    size = len(scores)
    if not np.isfinite(scores).all():
        raise InputError("the model gave an arc a score that is not finite")
    # Node `size` stands above the roots. A cost for each arc from it leaves as few as can be.
    weights = np.full((size + 1, size + 1), -np.inf)
    weights[:size, :size] = scores
    cost = 0.0 if forest else 1.0 + size * float(np.ptp(weights[:size, :size]))
    weights[:size, size] = weights.diagonal()[:size] - cost
    np.fill_diagonal(weights, -np.inf)
    heads = _arborescence(weights)
    return [token if head == size else head for token, head in enumerate(heads)]


def _arborescence(weights: Array) -> list[int]:
    """The heads of all nodes but the last, which is the root. It overwrites `weights`."""
    root = len(weights) - 1
    nodes = np.arange(root + 1)
    # A merged cycle takes the row and column of its first node. `arcs` has the original arc, as
    # `token * (root + 1) + head`, that each entry stands for.
    arcs = np.arange(weights.size).reshape(weights.shape)
    group = list(range(root))  # the group that each row stands for now; merges make new ones
    parent: dict[int, int] = {}
    chosen: dict[int, int] = {}  # each group's best arc in
    done = {root}
    for start in range(root):
        path = [] if start in done else [start]
        while path:
            node = path[-1]
            head = int(weights[node].argmax())
            chosen[group[node]] = int(arcs[node, head])
            weights[node] -= weights[node, head]
            if head in done:
                done.update(path)
                break
            if head not in path:
                path.append(head)
                continue
            cycle = path[path.index(head) :]
            del path[path.index(head) + 1 :]
            merged = root + len(chosen)
            parent.update({group[member]: merged for member in cycle})
            group[head] = merged
            for scores, sources in ((weights, arcs), (weights.T, arcs.T)):
                best = np.array(cycle)[scores[cycle].argmax(axis=0)]
                scores[head], sources[head] = scores[best, nodes], sources[best, nodes]
                scores[cycle[1:]] = -np.inf
            weights[head, head] = -np.inf
            done.update(cycle[1:])
    # An arc into a cycle displaces the arcs of the groups between its token and that cycle.
    heads = [root] * root
    displaced: set[int] = set()
    for outer in sorted(chosen, reverse=True):
        if outer not in displaced:
            inner, head = divmod(chosen[outer], root + 1)
            heads[inner] = head
            while inner != outer:
                displaced.add(inner)
                inner = parent[inner]
    return heads
