"""Makes up sentences for a DRAGNN model, from its own lexicons."""

from __future__ import annotations

from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING

from ....base.errors import FormatError
from ....specs.lexicons import read_term_map, resource_path

if TYPE_CHECKING:
    from ....protos.dragnn_pb2 import MasterSpec

_LENGTHS = (1, 2, 3, 5, 6, 6, 7, 7, 8, 8, 9)
_FALLBACK = ("The", "3", "well-read", "cats", "said", '"', "Привет", '"', ".")


def sample_sentences(spec: MasterSpec, folder: Path) -> list[list[str]]:
    """Common words, rare ones and unknown ones."""
    words: list[str] = []
    for component in spec.component:
        for resource in component.resource:
            if resource.name == "word-map" and resource.part and not words:
                # A map that no feature reads need not be valid.
                with suppress(FormatError):
                    terms = read_term_map(resource_path(folder, component, "word-map")).terms
                    words = terms[:6] + terms[6 :: max(1, len(terms) // 10)]
    supply = cycle([*words, *_FALLBACK])
    return [list(islice(supply, length)) for length in _LENGTHS]
