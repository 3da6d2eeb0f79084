"""A model's layers as objects: each with its weights, its sublayers and its place in a file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .architecture import Spec
from .files.reader import KerasFile, place_of
from .registry import table_name

# A group is named after the class, and this one's config has had its public name instead.
_CLASSES = {"GroupQueryAttention": "GroupedQueryAttention"}


@dataclass(eq=False)
class Weight:
    name: str
    dtype: str
    shape: tuple[int, ...]
    trainable: bool
    variable: str  # its name in the cell


@dataclass(eq=False)
class LayerInstance:
    """One layer object. Models that share a layer share its instance."""

    spec: Spec
    place: str
    trainable: bool
    weights: dict[str, Weight] = field(default_factory=dict)
    # By the attribute that holds each, or for the items of a list by `attribute/index`.
    children: dict[str, LayerInstance] = field(default_factory=dict)
    is_called: bool = False

    def walk(self) -> Iterator[LayerInstance]:
        yield self
        for child in dict.fromkeys(self.children.values()):
            yield from child.walk()


def _snake_case(name: str) -> str:
    name = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", name))
    return re.sub("([a-z])([A-Z])", r"\1_\2", name).lower()


def _likeness(spec: Spec) -> tuple[str, str] | None:
    return (spec.class_name, spec.name) if spec.name else None


class LayerInstances:
    """Makes instances in the order in which Keras saves them.

    A config repeats a layer that two models share, but its weights are stored only once. So a
    layer is shared if an earlier one has its class and name, and the file has no place for it.
    """

    def __init__(self, file: KerasFile) -> None:
        self._file = file
        self._earlier: dict[tuple[str, str] | None, LayerInstance] = {}
        self._repeated: set[tuple[str, str] | None] = set()
        # Layers that were taken for shared, though several earlier ones have their class and name.
        self.ambiguous: list[LayerInstance] = []
        self._inside: dict[str, list[str]] = defaultdict(list)
        for place in file.places if file.lists is None else ():
            outer, _, name = place.rpartition("/")
            self._inside[outer].append(name)

    def make(self, spec: Spec, place: str = "", trainable: bool = True) -> LayerInstance:
        made = LayerInstance(spec, place, bool(spec.config.get("trainable", trainable)))
        for key, item in spec.config.items():
            if isinstance(item, Spec):
                is_forward = (spec.class_name, key) == ("Bidirectional", "layer")
                self.child(made, "forward_layer" if is_forward else key, item)
            elif isinstance(item, list) and item and all(isinstance(x, Spec) for x in item):
                self._add_list(made, key, item)
        if (likeness := _likeness(spec)) and self._earlier.setdefault(likeness, made) is not made:
            self._repeated.add(likeness)
        return made

    def _shared(self, spec: Spec) -> LayerInstance | None:
        twin = self._earlier.get(_likeness(spec))
        if twin and _likeness(spec) in self._repeated:
            self.ambiguous.append(twin)
        return twin

    def child(self, parent: LayerInstance, attribute: str, spec: Spec) -> LayerInstance:
        if attribute not in parent.children:
            place = place_of(f"{parent.place}/{attribute}").lstrip("/")
            is_stored = self._file.lists is None and place in self._file.places
            twin = None if is_stored else self._shared(spec)
            parent.children[attribute] = twin or self.make(spec, place, parent.trainable)
        return parent.children[attribute]

    def _add_list(self, parent: LayerInstance, attribute: str, specs: Sequence[Spec]) -> None:
        outer = f"{parent.place}/{attribute}".lstrip("/")
        kinds: dict[str, list[Spec]] = defaultdict(list)
        for spec in specs:
            is_op = table_name(spec).startswith("ops.")
            kinds[
                "" if is_op else _snake_case(_CLASSES.get(spec.class_name, spec.class_name))
            ].append(spec)
        for index, spec in enumerate(specs):
            if self._file.lists is not None and not parent.place:
                self._earlier.clear()  # each outer layer's list is whole
                self._repeated.clear()
            kind = next(kind for kind, alike in kinds.items() if spec in alike)
            name = self._stored_name(outer, kind, spec, kinds[kind])
            twin = self._shared(spec) if name is None else None
            made = twin or self.make(spec, f"{outer}/{name}", parent.trainable)
            parent.children[f"{attribute}/{index}"] = made

    def _stored_name(self, outer: str, kind: str, spec: Spec, alike: list[Spec]) -> str | None:
        """The name of a layer's group, or None if it is an earlier layer again.

        Groups are named by class and numbered in order, but versions differ in the numbers that
        they skip.
        """
        pattern = re.compile(rf"{re.escape(kind)}(?:_(\d+))?")
        matches = [match for name in self._inside[outer] if (match := pattern.fullmatch(name))]
        stored = [match[0] for match in sorted(matches, key=lambda match: int(match[1] or 0))]
        index = alike.index(spec)
        if len(stored) == len(alike):
            return stored[index]
        if kind and _likeness(spec) in self._earlier:
            return None
        own = [
            each
            for each in alike
            if (twin := self._earlier.get(_likeness(each))) is None or twin.spec is each
        ]
        if len(stored) == len(own) and spec in own:
            return stored[own.index(spec)]
        return f"{kind}_{index}" if index else kind
