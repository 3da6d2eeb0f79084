"""`cellmill annotate`: CoNLL-U or plain text in, CoNLL-U out."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from ..base.errors import ConfigError, InputError
from ..runtime.dragnn import conllu
from ..runtime.dragnn.annotator import Annotator
from ..runtime.dragnn.conllu import Block
from ..runtime.model import open_version
from ..specs.sentences import Sentence, Token
from .options import backend_option

_FILE_BATCH = 64


def _open(bundle: str, backend: str | None) -> Annotator:
    annotator = open_version(bundle, backend).annotator
    if annotator is None:
        raise ConfigError(f"{bundle}: is not a DRAGNN model; use `cellmill run` for it")
    return annotator


def _batches(blocks: Iterable[Block], size: int) -> Iterator[list[Block]]:
    """Groups blocks into batches. Those read before a fault still come out."""
    batch = []
    try:
        for block in blocks:
            batch.append(block)
            if len(batch) == size:
                yield batch
                batch = []
    except InputError:
        yield batch
        raise
    yield batch


@dataclass(frozen=True)
class _Writer:
    """Annotates blocks and prints them."""

    model: Annotator
    segmenter: Annotator | None
    raw_tags: bool

    def _prepare(self, block: Block) -> list[Token] | str:
        """A block as the model's input. A block that is only text gets its words here."""
        tokens, text = block.tokens, block.text
        if "word" in self.model.predicts:
            return Sentence.of_tokens(tokens, ()).text if tokens else text
        if self.segmenter and not tokens:
            tokens = self.segmenter.annotate_one(text)
            block.replace_words(tokens, text)
        elif block.is_text:
            tokens = list(map(Token, text.split()))
            block.replace_words(tokens, text)
        return tokens

    def _results(
        self, blocks: list[Block]
    ) -> Iterator[tuple[Block, list[Token] | str, list[Token]]]:
        try:
            inputs = list(map(self._prepare, blocks))
            return zip(blocks, inputs, self.model.annotate(inputs), strict=True)
        except InputError:
            return map(self._alone, blocks)

    def _alone(self, block: Block) -> tuple[Block, list[Token] | str, list[Token]]:
        """Annotates one block. That is slower than a batch, but a fault gets its line."""
        try:
            given = self._prepare(block)
            return block, given, self.model.annotate_one(given)
        except InputError as error:
            raise InputError(f"{block.place}: {error}") from error

    def write(self, blocks: list[Block]) -> None:
        for block, given, tokens in self._results(blocks):
            if isinstance(given, str):
                block.replace_words(tokens, given)
            block.annotate(tokens, self.model.predicts, raw=self.raw_tags)
            sys.stdout.buffer.write(block.format().encode())
        sys.stdout.buffer.flush()


@click.command()
@click.argument("bundle")
@click.argument("file", default="-")
@backend_option
@click.option(
    "--segmenter",
    metavar="BUNDLE",
    help="A model that splits plain text into words. Without one, white space does.",
)
@click.option(
    "--format",
    "input_format",
    type=click.Choice(conllu.FORMATS, case_sensitive=False),
    default="auto",
    help="What the input is. Plain text has a sentence on each line.",
)
@click.option("--raw-tags", is_flag=True, help="Print tags as the original does, not unpacked.")
def command(
    bundle: str,
    file: str,
    backend: str | None,
    segmenter: str | None,
    input_format: str,
    raw_tags: bool,
) -> None:
    """Annotate FILE, or standard input, with a DRAGNN model."""
    model = _open(bundle, backend)
    splitter = _open(segmenter, backend) if segmenter else None
    if splitter and "word" not in splitter.predicts:
        raise ConfigError(f"--segmenter {segmenter}: this model does not split text into words")
    if splitter and "word" in model.predicts:
        raise ConfigError(f"{bundle}: splits text into words itself, so leave out --segmenter")
    # At the other end of a pipe, a program may wait for one sentence before it sends the next.
    if file == "-":
        blocks, size = conllu.read(sys.stdin.buffer, "<stdin>", input_format), 1
    else:
        path = Path(file).expanduser()
        blocks, size = conllu.read_file(path, input_format), _FILE_BATCH if path.is_file() else 1
    for batch in _batches(blocks, size):
        _Writer(model, splitter, raw_tags).write(batch)
