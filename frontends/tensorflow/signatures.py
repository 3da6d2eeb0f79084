"""A SavedModel's signatures, under the names and shapes that the config gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...base.errors import ConfigError, ModelError, listed, printable
from ...base.names import alias_of, matching_patterns, natural_order
from ...formats.saved_model.signatures import callable_signatures, flatten_tensors
from ...formats.tensors import dtype_name, shape_from_proto
from ...graph import dtypes
from ...graph.dtypes import Array
from ...protos import tensorflow_pb2 as pb
from .tf_graph import Call, Ref, parse_ref

Sizes = tuple[int | None, ...]


@dataclass(frozen=True)
class Input:
    ref: Ref
    dtype: str
    shape: Sizes
    default: pb.TensorProto | None = None  # as the signature stores it

    def admits(self, array: Array) -> bool:
        if dtypes.name_of(array.dtype) != self.dtype or array.ndim != len(self.shape):
            return False
        return all(want in (None, have) for want, have in zip(self.shape, array.shape, strict=True))


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Input]
    outputs: dict[str, Ref]


class SignatureReader:
    """Reads signatures, and collects what is wrong with the options that refer to them."""

    def __init__(
        self,
        nodes: Mapping[str, Call],
        shapes: Mapping[str, Sequence[int | None]],
        aliases: Mapping[str, str],
    ) -> None:
        self._nodes, self._shapes, self._aliases = nodes, shapes, aliases
        self._unused = {f"shapes: {name!r}" for name in shapes}
        self._unused |= {f"aliases: {pattern!r}" for pattern in aliases}
        self._seen: dict[str, None] = {}
        self._problems: list[str] = []
        self.warnings: list[str] = []

    def read(
        self, meta_graph: pb.MetaGraphDef, chosen: Sequence[str] | None
    ) -> dict[str, Signature]:
        defined = callable_signatures(meta_graph)
        names = list(defined)
        if not names:
            raise ModelError(
                "the model has no signatures. Export it with model.export(path), "
                "or with tf.saved_model.save(..., signatures=...)"
            )
        if absent := [name for name in chosen or () if name not in names]:
            raise ConfigError(printable(f"signatures: the model has {names}, but not {absent}"))
        found = {n: self._signature(defined[n]) for n in names if chosen is None or n in chosen}
        self._problems += [
            f"{option} matches none of {list(self._seen)}" for option in sorted(self._unused)
        ]
        if self._problems:
            problems = map(printable, dict.fromkeys(self._problems))
            raise ConfigError(listed("the source's options do not fit its signatures:", problems))
        return found

    def _signature(self, proto: pb.SignatureDef) -> Signature:
        return Signature(
            {
                new: replace(self._input(new, old, info), default=proto.defaults.get(old))
                for new, (old, info) in self._renamed(proto.inputs).items()
            },
            {new: parse_ref(info.name) for new, (_, info) in self._renamed(proto.outputs).items()},
        )

    def _renamed(self, infos: Mapping[str, pb.TensorInfo]) -> dict[str, tuple[str, pb.TensorInfo]]:
        renamed: dict[str, tuple[str, pb.TensorInfo]] = {}
        for old, info in flatten_tensors(infos).items():
            matches = matching_patterns(old, self._aliases)
            self._unused -= {f"aliases: {pattern!r}" for pattern in matches}
            self._seen[old] = None
            new = alias_of(old, self._aliases)
            if new in renamed:
                self._problems.append(
                    f"aliases: {renamed[new][0]!r} and {old!r} both become {new!r}"
                )
            renamed[new] = old, info
        # So that a rebuilt model, whose layers have other numbers, keeps its order.
        return {name: renamed[name] for name in sorted(renamed, key=natural_order)}

    def _input(self, name: str, original: str, info: pb.TensorInfo) -> Input:
        ref, dtype = parse_ref(info.name), dtype_name(info.dtype)
        shape = shape_from_proto(info.tensor_shape)
        node = self._nodes.get(ref.node)
        # A signature that was written by hand may say less than its placeholder.
        says_nothing = shape is None or not info.HasField("tensor_shape")
        if says_nothing and node is not None and node.op.startswith("Placeholder"):
            shape = node.attrs.get("shape")
        key = name if name in self._shapes else original
        if key in self._shapes:
            self._unused.discard(f"shapes: {key!r}")
            return Input(ref, dtype, self._narrowed(name, shape, self._shapes[key]))
        if shape is None and dtype != "string":
            raise ModelError(
                printable(
                    f"the input {name!r} has no fixed rank. Give its shape in the config, "
                    f"with null for a free size: source.shapes: {{{name}: [null, 3]}}"
                )
            )
        if shape is None:
            self.warnings.append(
                printable(
                    f"the input {name!r} has no fixed rank, and is taken as a vector of strings. "
                    "Set source.shapes for another rank"
                )
            )
        return Input(ref, dtype, (None,) if shape is None else shape)

    def _narrowed(self, name: str, declared: Sizes | None, given: Sequence[int | None]) -> Sizes:
        shape = tuple(None if size == -1 else size for size in given)
        if declared is None:
            return shape
        if len(declared) != len(shape) or any(
            None not in pair and pair[0] != pair[1] for pair in zip(declared, shape, strict=True)
        ):
            self._problems.append(f"shapes: {name!r} is {list(declared)}, not {list(shape)}")
            return declared
        return tuple(old if new is None else new for old, new in zip(declared, shape, strict=True))
