"""What a compiler stores for a cell: the entries of a back end's `artifacts.json`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class PackedWeight:
    """A variable that compiled code needs, made from raw variables by a recipe.

    Equal recipes have equal names, so cells share them. `myelin.recipes` evaluates them.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    recipe: Any  # JSON

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> PackedWeight:
        return cls(data["name"], data["dtype"], tuple(data["shape"]), data["recipe"])


@dataclass(frozen=True)
class Artifact:
    """A compiled cell. It holds no weights."""

    files: tuple[str, ...]  # relative to the back end's folder
    info: Mapping[str, Any]  # JSON: all else that the loader needs
    packed_weights: tuple[PackedWeight, ...] = ()

    def to_json(self) -> dict[str, Any]:
        packed = [asdict(each) for each in self.packed_weights]  # format 1 calls them requests
        return {"files": self.files, "info": self.info, "requests": packed}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Artifact:
        packed_weights = tuple(map(PackedWeight.from_json, data["requests"]))
        return cls(tuple(data["files"]), data["info"], packed_weights)
