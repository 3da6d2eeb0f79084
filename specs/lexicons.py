"""The files of SyntaxNet's lexicon builder: term maps, categories, affixes and morphology."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..base.errors import FormatError
from ..base.text import read_text

if TYPE_CHECKING:
    from ..protos.dragnn_pb2 import ComponentSpec

MAX_BYTES = 1 << 30

# A term may hold spaces, or end in one, so the last separator is the one that counts.
_ENTRY = re.compile(r"(.+)[ \t]([0-9]{1,18})[ \t]*")


@dataclass(frozen=True)
class TermMap:
    """Terms, the commonest first."""

    terms: list[str]
    frequencies: list[int]

    def index(self, min_freq: int = 0, max_terms: int = 0) -> dict[str, int]:
        """The ids of the terms that a feature keeps. Only a positive `max_terms` limits them."""
        kept = sum(frequency >= min_freq for frequency in self.frequencies)
        count = min(kept, max_terms) if max_terms > 0 else kept
        return dict(zip(self.terms, range(count), strict=False))


def _lines(path: Path) -> list[tuple[int, str]]:
    # Not splitlines(): terms may hold form feeds and Unicode line separators.
    lines = read_text(path, MAX_BYTES).split("\n")
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t")]


def read_term_map(path: Path) -> TermMap:
    (first, count), *entries = _lines(path) or [(1, "")]
    if not re.fullmatch(r"[ \t]*[0-9]{1,18}[ \t]*", count):
        raise FormatError(f"{path}:{first}: expected the number of terms, not {count[:40]!r}")
    found: dict[str, int] = {}
    previous = float("inf")
    for number, line in entries:
        entry = _ENTRY.fullmatch(line)
        if not entry:
            raise FormatError(f"{path}:{number}: expected a term and its count, not {line[:40]!r}")
        term, frequency = entry[1], int(entry[2])
        if term in found:
            raise FormatError(f"{path}:{number}: the term {term!r} is listed twice")
        if frequency > previous:
            raise FormatError(
                f"{path}:{number}: the counts must not rise, since a term's place is its id; "
                "restore the file that the model was trained with"
            )
        found[term] = previous = frequency
    if len(found) != int(count):
        raise FormatError(
            f"{path}:{first}: announces {int(count):,} terms, but has {len(found):,}; "
            "restore the file that the model was trained with"
        )
    return TermMap(list(found), list(found.values()))


def read_categories(path: Path) -> dict[str, str]:
    """Each tag's category, which may be empty. Tags come without their trailing spaces."""
    found: dict[str, str] = {}
    for number, line in _lines(path):
        tag, _, category = line.partition("\t")
        tag, category = tag.rstrip(" "), category.strip()
        if "\t" in category:
            raise FormatError(f"{path}:{number}: expected a tag, a tab and its category, no more")
        if found.setdefault(tag, category) != category:
            raise FormatError(f"{path}:{number}: the tag {tag!r} already has another category")
    return found


def _fields(message: bytes) -> dict[int, list[Any]]:
    """The values of a binary protobuf message by field number."""
    from google.protobuf import empty_pb2, unknown_fields

    fields: dict[int, list[Any]] = {}
    found: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    for field in found:
        fields.setdefault(field.field_number, []).append(field.data)
    return fields


def _read_messages(path: Path, kind: str, convert: Callable[[dict[int, Any]], Any]) -> list[Any]:
    from google.protobuf.message import DecodeError

    from ..formats.records import read_records

    try:
        return [convert(_fields(record)) for record in read_records(path)]
    except (DecodeError, KeyError, TypeError, AttributeError, UnicodeDecodeError) as cause:
        raise FormatError(f"{path}: its records are not {kind} messages") from cause


@dataclass(frozen=True)
class AffixTable:
    kind: str  # PREFIX or SUFFIX
    max_length: int
    ids: dict[str, int]


def _affix_table(entry: dict[int, Any]) -> AffixTable:
    # AffixTableEntry: 1 type, 2 max_length, 3 the affixes, each with 1 its form.
    forms = [_fields(affix)[1][0].decode() for affix in entry.get(3, ())]
    return AffixTable(entry[1][0].decode(), +entry[2][0], {form: i for i, form in enumerate(forms)})


def read_affix_table(path: Path) -> AffixTable:
    tables: list[AffixTable] = _read_messages(path, "AffixTableEntry", _affix_table)
    if len(tables) != 1:
        raise FormatError(f"{path}: an affix table has one record, and this has {len(tables)}")
    return tables[0]


def _morphology(label: dict[int, Any]) -> str:
    # TokenMorphology: 3 the attributes, each with 1 its name and 2 its value.
    pairs = [_fields(attribute) for attribute in label.get(3, ())]
    return "|".join(f"{pair[1][0].decode()}={pair[2][0].decode()}" for pair in pairs)


def read_morphologies(path: Path) -> list[str]:
    """A morpher's labels, each as `Name=value|Name=value`."""
    return _read_messages(path, "TokenMorphology", _morphology)


def resource_path(folder: Path, component: ComponentSpec, name: str) -> Path:
    """The file of a resource in the bundle `folder`."""
    for resource in component.resource:
        if resource.name == name and resource.part:
            return folder / "resources" / Path(resource.part[0].file_pattern).name
    raise FormatError(f"the bundle lacks the resource {name!r}")


class Readers:
    """The readers, each of which reads a file once for all components of a model."""

    def __init__(self) -> None:
        self.term_map = cache(read_term_map)
        self.categories = cache(read_categories)
        self.affix_table = cache(read_affix_table)
        self.morphologies = cache(read_morphologies)


@dataclass(frozen=True)
class Lexicons:
    """One component's resources by name. `locate` raises ModelError for one that is missing."""

    locate: Callable[[str], Path]
    readers: Readers

    def terms(self, name: str) -> TermMap:
        return self.readers.term_map(self.locate(name))

    def categories(self) -> dict[str, str]:
        return self.readers.categories(self.locate("tag-to-category"))

    def affixes(self, name: str) -> AffixTable:
        return self.readers.affix_table(self.locate(name))

    def morphologies(self) -> list[str]:
        return self.readers.morphologies(self.locate("morph-label-set"))
