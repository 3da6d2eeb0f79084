"""The five hashes by which TensorFlow identifies a SavedModel, bit for bit.

They leave out function bodies, so two different programs can share a singleprint.
"""

from __future__ import annotations

import os
import re
from dataclasses import asdict, dataclass
from typing import Any, Self

from farmhash import Fingerprint64

from ...base.errors import FormatError
from ...protos.graph_pb2 import GraphDef
from ...protos.object_graph_pb2 import SavedConcreteFunction
from ...protos.tensor_pb2 import DT_STRING
from ...protos.tensorflow_pb2 import FingerprintDef, MetaGraphDef
from ..checkpoint.location import index_file
from ..files import NotFoundError, PathLike, map_file, user_path
from ..messages import parse_binary
from ..recognise import SAVED_MODEL_NAMES, explain_pointer
from .canonical import canonical_bytes
from .reader import SavedModel, read_saved_model

FINGERPRINT_FILE = "fingerprint.pb"

_HASHES = (
    "saved_model_checksum",
    "graph_def_program_hash",
    "signature_def_hash",
    "saved_object_graph_hash",
    "checkpoint_hash",
)
_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
_NUMBERED = re.compile(r"(.*_)?([0-9]{1,19})", re.DOTALL)
_MULTIPLIER = 0xC6A4A7935BD1E995


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """As `tf.saved_model.experimental.Fingerprint`. Equality goes by the five hashes."""

    saved_model_checksum: int | None = None
    graph_def_program_hash: int | None = None
    signature_def_hash: int | None = None
    saved_object_graph_hash: int | None = None
    checkpoint_hash: int | None = None
    version: int | None = None
    """The producer's version of the format, which only a stored fingerprint has."""

    @classmethod
    def from_proto(cls, proto: Any) -> Self:
        """From a FingerprintDef, cellmill's or TensorFlow's, or its serialized bytes."""
        if isinstance(proto, bytes):
            proto = parse_binary(FingerprintDef, proto, "the fingerprint")
        try:
            hashes = {name: getattr(proto, name) for name in _HASHES}
            return cls(**hashes, version=proto.version.producer)
        except AttributeError as cause:
            raise FormatError(f"a {type(proto).__name__} is not a FingerprintDef") from cause

    def singleprint(self) -> str:
        """The hashes of the program, signatures, object graph and checkpoint, joined by "/"."""
        hashes = _hashes(self)[1:]
        if None in hashes:
            raise FormatError("a singleprint needs all hashes of the fingerprint but the first")
        return "/".join(map(str, hashes))

    def to_json(self) -> dict[str, Any]:
        """The hashes are text, since many JSON readers round large numbers."""
        fields = {name: str(value) for name, value in asdict(self).items()}
        return fields | {"version": self.version, "singleprint": self.singleprint()}

    def __eq__(self, other: object) -> bool:
        if not all(hasattr(other, name) for name in _HASHES):
            return NotImplemented
        return _hashes(self) == _hashes(other)

    def __hash__(self) -> int:
        return hash(_hashes(self))

    def __str__(self) -> str:
        lines = [f"  {name}: {getattr(self, name)}" for name in _HASHES]
        return "\n".join(["SavedModel Fingerprint", *lines])

    def __repr__(self) -> str:
        return f"Fingerprint({', '.join(map(str, _hashes(self)))})"


def _hashes(fingerprint: object) -> tuple[int | None, ...]:
    return tuple(getattr(fingerprint, name) for name in _HASHES)


def read_fingerprint(path: PathLike) -> Fingerprint:
    """The fingerprint stored in a SavedModel. Raises FileNotFoundError if there is none."""
    folder = user_path(path)
    if folder.name in (*SAVED_MODEL_NAMES, FINGERPRINT_FILE) and not folder.is_dir():
        folder = folder.parent
    file = folder / FINGERPRINT_FILE
    if not os.path.exists(file):
        raise NotFoundError(f"{file}: is missing; compute_fingerprint works without it")
    if pointer := explain_pointer(file):
        raise FormatError(pointer)
    data = map_file(file)
    if not data:
        raise FormatError(f"{file}: is empty")
    return Fingerprint.from_proto(parse_binary(FingerprintDef, data, file))


def compute_fingerprint(source: PathLike | SavedModel) -> Fingerprint:
    """The fingerprint that TensorFlow gives the files of a SavedModel.

    Two hashes had another form in early versions. A stored fingerprint only chooses between the
    forms: every value is computed.
    """
    model = source if isinstance(source, SavedModel) else read_saved_model(source)
    graph = model.proto.meta_graphs[0]
    index = index_file(model.folder / "variables" / "variables")
    stored = _stored(model)
    checksum = Fingerprint64(canonical_bytes(model.proto))
    signatures = _signature_hash(graph, with_names=True)
    if stored and stored.saved_model_checksum != checksum:
        # Builds on the way to 2.14 hashed the file as it is.
        early = Fingerprint64(bytes(map_file(model.file)))
        checksum = early if early == stored.saved_model_checksum else checksum
    if stored and stored.signature_def_hash != signatures:
        early = _signature_hash(graph, with_names=False)  # 2.12
        signatures = early if early == stored.signature_def_hash else signatures
    return Fingerprint(
        saved_model_checksum=checksum,
        graph_def_program_hash=_program_hash(graph.graph_def),
        signature_def_hash=signatures,
        saved_object_graph_hash=_object_graph_hash(graph),
        checkpoint_hash=Fingerprint64(bytes(map_file(index))) if index.is_file() else 0,
        version=stored.version if stored else None,
    )


def fingerprint_disagreements(model: SavedModel, computed: Fingerprint | None = None) -> list[str]:
    """The names of the stored hashes that do not fit the files; none if nothing is stored."""
    stored = _stored(model)
    if stored is None:
        return []
    computed = computed or compute_fingerprint(model)
    return [name for name in _HASHES if getattr(stored, name) != getattr(computed, name)]


def _stored(model: SavedModel) -> Fingerprint | None:
    """A damaged file gives a fingerprint without hashes, which agrees with nothing."""
    try:
        return read_fingerprint(model.folder)
    except NotFoundError:
        return None
    except FormatError:
        return Fingerprint()


def _mix(value: int) -> int:
    value = value * _MULTIPLIER % 2**64
    return value ^ value >> 47


def _combine(state: int, data: bytes) -> int:
    folded = _mix(Fingerprint64(data)) * _MULTIPLIER % 2**64
    return _mix(_mix(state ^ _MULTIPLIER ^ folded))


def _split_number(name: str) -> tuple[str, int | None]:
    """A function's name without the counter that ends it, and that counter."""
    match = _NUMBERED.fullmatch(name)
    return (match[1] or "", int(match[2])) if match else (name, None)


def _program_hash(original: GraphDef) -> int:
    graph = GraphDef(node=original.node, version=original.version, library={}, versions={})
    if original.HasField("debug_info"):
        graph.debug_info.CopyFrom(original.debug_info)
    for node in graph.node:
        if node.op in _CALL_OPS and "f" in node.attr:
            function = node.attr["f"].func
            function.name = _split_number(function.name)[0]
            if "config_proto" in node.attr:
                node.attr["config_proto"].s = b""
        elif node.op == "Const" and "dtype" in node.attr and node.attr["dtype"].type == DT_STRING:
            node.attr["value"].Clear()
    return int(Fingerprint64(canonical_bytes(graph)))


def _signature_hash(graph: MetaGraphDef, with_names: bool) -> int:
    state = 0
    for name in sorted(graph.signature_def, key=str.encode):
        if with_names:
            state = _combine(state, name.encode())
        state = _combine(state, canonical_bytes(graph.signature_def[name]))
    return state


def _object_graph_hash(graph: MetaGraphDef) -> int:
    functions = graph.object_graph_def.concrete_functions
    numbered: dict[int, tuple[str, SavedConcreteFunction]] = {}
    for name in sorted(functions):
        stem, number = _split_number(name)
        if number is not None:
            numbered.setdefault(number, (stem, functions[name]))
    state = 0
    for _, (stem, function) in sorted(numbered.items()):
        state = _combine(_combine(state, stem.encode()), canonical_bytes(function))
    return state
