"""Reads CoNLL-U or plain text sentence by sentence, and writes CoNLL-U."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any

from ...base.errors import InputError
from ...base.text import encoding_of
from ...specs.sentences import MAX_CHARACTERS, Token

FORMATS = ("auto", "conllu", "text")

Lines = Iterable[tuple[int, str]]
Row = list[str]

_FORM, _UPOS, _XPOS, _FEATS, _HEAD, _DEPREL, _MISC = 1, 3, 4, 5, 6, 7, 9
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_OTHER_ID = re.compile(r"[0-9]+[-.][0-9]+")  # a multiword token or an empty node
_OFFSETS = re.compile(r"(?:^|\|)Start=([0-9]{1,9})\|End=([0-9]{1,9})(?:\||$)")
_TEXT = re.compile(r"#\s*text\s*=(.*)", re.DOTALL)
_METADATA = re.compile(r"#\s*(sent_id|sent_index|text|newdoc|newpar|global\.columns)\b[^=]{0,8}=")
_ROW = re.compile(r"[0-9]+([-.][0-9]+)? *\t|1(-[0-9]+)?(?=.* _( |$))( +\S+){5} +(\d+|_)( +\S+){3}$")


@dataclass
class Block:
    """One sentence. A line of plain text is a block with a `# text` comment and no rows."""

    place: str  # the file and the first line
    lines: list[str | Row] = field(default_factory=list)  # comments and rows, as they came
    words: list[Row] = field(default_factory=list)  # the rows that are words
    is_text: bool = False

    @property
    def text(self) -> str:
        """What its `# text` comment says."""
        comments = (_TEXT.fullmatch(line) for line in self.lines if isinstance(line, str))
        return next((match[1].strip() for match in comments if match), "")

    @property
    def tokens(self) -> list[Token]:
        tokens = []
        for row, spacing in zip(self.words, self._spacings(), strict=True):
            category, tag, feats, head, label = ("" if x == "_" else x for x in row[_UPOS:8])
            number = int(head) if head else None
            tokens.append(Token(row[_FORM], tag, category, feats, number, label, spacing))
        return tokens

    def _spacings(self) -> list[str]:
        """The spacing of the words as the original reads it, which a character model sees.

        It ignores multiword tokens, and sees SpaceAfter=No only where MISC has nothing else. Its
        own output has byte offsets instead, with the end included.
        """
        offsets = [match for row in self.words if (match := _OFFSETS.search(row[_MISC]))]
        if offsets and len(offsets) == len(self.words):
            return [" " * (int(b[1]) > int(a[2]) + 1) for a, b in pairwise(offsets)] + [" "]
        return ["" if row[_MISC] == "SpaceAfter=No" else " " for row in self.words]

    def replace_words(self, tokens: Sequence[Token], text: str) -> None:
        """Keeps the comments, and has a blank row for each token of `text`."""
        comments = [line for line in self.lines if isinstance(line, str)]
        self.words = [
            [str(number), token.word, *"_" * 7, "_" if token.spacing else "SpaceAfter=No"]
            for number, token in enumerate(tokens, 1)
        ]
        if text != self.text:
            comments = [*(c for c in comments if not _TEXT.fullmatch(c)), f"# text = {text}"]
        self.lines = [*comments, *self.words]

    def annotate(self, tokens: Sequence[Token], fields: Collection[str], *, raw: bool) -> None:
        """Writes these fields of the tokens into their columns."""
        columns = {
            "category": (_UPOS, "category" if raw else "upos"),
            "tag": (_XPOS, "tag" if raw else "xpos"),
            "morphology": (_FEATS, "morphology" if raw else "feats"),
            "head": (_HEAD, "head"),
            "label": (_DEPREL, "label"),
        }
        for column, attribute in (columns[name] for name in fields if name in columns):
            for row, token in zip(self.words, tokens, strict=True):
                row[column] = str(getattr(token, attribute)) or "_"

    def format(self) -> str:
        lines = [line if isinstance(line, str) else "\t".join(line) for line in self.lines]
        return "\n".join([*lines, "\n"])


def _lines(stream: Any, name: str) -> Iterator[tuple[int, str]]:
    buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    # Bad bytes are kept, so that the error has their line and not that of a buffer's start.
    reader = io.TextIOWrapper(buffered, encoding_of(buffered.peek(4)), "surrogateescape")
    for number in count(1):
        try:
            line = reader.readline(MAX_CHARACTERS + 1)
        except UnicodeError as cause:
            raise InputError(f"{name}:{number}: from about here it is not valid text") from cause
        if not line:
            return
        if _NOT_TEXT.search(line):
            raise InputError(f"{name}:{number}: is not valid UTF-8, or has a NUL; save it as UTF-8")
        if len(line) > MAX_CHARACTERS:
            raise InputError(f"{name}:{number}: is over the limit of {MAX_CHARACTERS:,} characters")
        # Files that were joined have a byte-order mark each.
        yield number, line.removeprefix("\ufeff").strip(" \t\n")


def _row(line: str, expected: int) -> tuple[Row, bool]:
    """A row's ten columns, and whether it is a word."""
    row = [x.strip(" ") or "_" for x in line.split("\t")] if "\t" in line else line.split()
    if len(row) != 10:
        raise InputError(
            f"expected a comment or 10 columns with tabs between, but found {len(row)}. "
            "For plain text, give --format text"
        )
    if _OTHER_ID.fullmatch(row[0]):
        return row, False
    if row[0] != str(expected):
        hint = "; put a blank line between sentences" if row[0] == "1" else ""
        raise InputError(f"expected the ID {expected}, not {row[0][:20]!r}{hint}")
    if not re.fullmatch("_|[0-9]{1,9}", row[_HEAD]):
        raise InputError(f"HEAD must be a number or _, not {row[_HEAD][:20]!r}")
    return row, True


def _conllu_blocks(lines: Lines, name: str) -> Iterator[Block]:
    block = None
    for number, line in lines:
        if not line:
            if block:
                yield block
            block = None
            continue
        block = block or Block(f"{name}:{number}")
        if len(block.lines) >= MAX_CHARACTERS:
            raise InputError(f"{block.place}: has over {MAX_CHARACTERS:,} lines and no blank one")
        if line.startswith("#"):
            block.lines.append(line)
            continue
        try:
            row, is_word = _row(line, len(block.words) + 1)
        except InputError as error:
            raise InputError(f"{name}:{number}: {error}") from error
        block.lines.append(row)
        if is_word:
            block.words.append(row)
    if block:
        yield block


def _detect(lines: Iterator[tuple[int, str]], name: str) -> tuple[str, Lines]:
    """The format, and all the lines again."""
    seen: list[tuple[int, str]] = []
    is_conllu = name.lower().endswith((".conllu", ".conll"))
    while not is_conllu and (following := next(lines, None)):
        seen.append(following)
        line = following[1]
        is_conllu = bool(_METADATA.match(line) or _ROW.match(line))
        if line and not line.startswith("#"):
            break
    return "conllu" if is_conllu else "text", chain(seen, lines)


def read(stream: Any, name: str, format: str = "auto") -> Iterator[Block]:
    """The sentences of a binary stream. Plain text has one on each line, even on a blank one."""
    lines: Lines = _lines(stream, name)
    if format == "auto":
        format, lines = _detect(iter(lines), name)
    if format == "conllu":
        return _conllu_blocks(lines, name)
    return (
        Block(f"{name}:{number}", [f"# text = {line}".rstrip()], is_text=True)
        for number, line in lines
    )


def read_file(path: Path, format: str = "conllu") -> Iterator[Block]:
    try:
        with path.open("rb") as stream:
            yield from read(stream, str(path), format)
    except OSError as cause:
        raise InputError(f"{path}: cannot be read: {cause.strerror}") from cause
