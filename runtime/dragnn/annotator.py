"""Annotates sentences with a DRAGNN model."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ...base.errors import InputError
from ...specs.components import is_bulk, read_component
from ...specs.faults import Faults
from ...specs.lexicons import Lexicons, Readers, resource_path
from ...specs.sentences import MAX_CHARACTERS, Sentence, Token
from .runners import ComponentResult, Runner, StepRunner
from .sequences import SequenceRunner

if TYPE_CHECKING:
    from ...graph.dtypes import Array
    from ...protos.dragnn_pb2 import MasterSpec
    from ..function import FunctionRunner

# Words, tokens, or text: a segmenter splits that, and otherwise white space does.
Input = Sequence[str | Token] | str

_BATCH_WORDS = 512  # more would push the layers out of the processor's cache
MAX_PAIRWISE_TOKENS = 5_000  # for models that score every pair of tokens


class Annotator:
    """Runs a DRAGNN model's components in order on sentences. Threads may share it."""

    def __init__(
        self, spec: MasterSpec, bundle_folder: Path, functions: Mapping[str, FunctionRunner]
    ) -> None:
        self._runners: list[Runner] = []
        self._linked: dict[str, set[str]] = {each.name: set() for each in spec.component}
        predicts: set[str] = set()
        readers, faults = Readers(), Faults()
        for each in spec.component:
            lexicons = Lexicons(partial(resource_path, bundle_folder, each), readers)
            component = read_component(each, lexicons, faults.inside(f"component {each.name!r}"))
            if faults.errors or component.system is None:
                break
            kind = StepRunner if f"{each.name}/step" in functions else SequenceRunner
            self._runners.append(kind(component, component.system, functions))
            predicts.update(component.system.predicts if component.decides else ())
            for link in each.linked_feature:
                if link.source_component != each.name:
                    self._linked[link.source_component].add(link.source_layer)
            if each.attention_component:
                self._linked[each.attention_component].add("layer_0")
        faults.raise_any(f"{bundle_folder}: the bundle cannot be used:")
        # These see a whole sentence, or may be left without one by a segmenter.
        alone = any(is_bulk(each) or each.attention_component for each in spec.component)
        alone |= any("word" in runner.system.predicts for runner in self._runners[:-1])
        self._batch_words = 1 if alone else _BATCH_WORDS
        self.predicts = frozenset(predicts)
        """The fields of `Token` that the model writes. It is not shown the input's own."""

    def _sentence(self, given: Input) -> Sentence:
        if isinstance(given, str) and "word" in self.predicts:
            return self._checked(Sentence(list(given), [""] * len(given)))
        items = given.split() if isinstance(given, str) else given
        items = list(items) if isinstance(items, Iterable) else [items]
        kinds = set(map(type, items))
        if all(issubclass(kind, str) for kind in kinds):
            sentence = Sentence(cast("list[str]", items))
        elif kinds == {Token}:
            sentence = Sentence.of_tokens(cast("list[Token]", items), self.predicts)
        else:
            names = ", ".join(sorted(kind.__name__ for kind in kinds))
            raise InputError(
                f"a sentence is text, a list of str or a list of Token; this has {names}"
            )
        if "" in sentence.words:
            raise InputError(f"word {sentence.words.index('') + 1} is empty")
        return self._sentence(sentence.text) if "word" in self.predicts else self._checked(sentence)

    def _checked(self, sentence: Sentence) -> Sentence:
        if (count := sum(map(len, sentence.words))) > MAX_CHARACTERS:
            raise InputError(f"it has {count:,} characters, and the limit is {MAX_CHARACTERS:,}")
        if len(sentence.words) > MAX_PAIRWISE_TOKENS and any(r.pairwise for r in self._runners):
            raise InputError(
                f"it has {len(sentence.words):,} tokens, and the limit for a model that scores "
                f"every pair of them is {MAX_PAIRWISE_TOKENS:,}"
            )
        return sentence

    def _run(
        self, sentences: list[Sentence], wanted: Mapping[str, Collection[str]]
    ) -> tuple[list[Sentence], dict[str, ComponentResult]]:
        results: dict[str, ComponentResult] = {}
        for runner in self._runners:
            if sentences[0].words:
                result = results[runner.name] = runner.run(sentences, results, wanted[runner.name])
                if runner.decides:
                    sentences = list(map(runner.system.finish, result.states))
        return sentences, results

    def _batches(self, sentences: Iterable[Input]) -> Iterator[list[Sentence]]:
        """Groups sentences into batches. An empty sentence has one to itself."""
        batch: list[Sentence] = []
        words = 0
        for number, given in enumerate(sentences, 1):
            try:
                sentence = self._sentence(given)
            except InputError as error:
                raise InputError(f"sentence {number}: {error}") from error
            size = len(sentence.words) or self._batch_words
            if batch and words + size > self._batch_words:
                yield batch
                batch, words = [], 0
            batch.append(sentence)
            words += size
        if batch:
            yield batch

    def annotate_one(self, sentence: Input) -> list[Token]:
        return self._run([self._sentence(sentence)], self._linked)[0][0].tokens()

    def annotate(self, sentences: Iterable[Input]) -> list[list[Token]]:
        if isinstance(sentences, str | bytes):
            raise InputError("annotate takes a list of sentences, such as [['A', 'cat']]")
        annotated: list[list[Token]] = []
        for batch in self._batches(sentences):
            try:
                annotated += map(Sentence.tokens, self._run(batch, self._linked)[0])
            except InputError as error:
                last = f" to {len(annotated) + len(batch)}" if batch[1:] else ""
                raise InputError(f"sentence {len(annotated) + 1}{last}: {error}") from error
        return annotated

    def trace(self, sentence: Input) -> dict[str, dict[str, Array]]:
        """Every layer of every component, with a row per step."""
        everything = {runner.name: runner.layers for runner in self._runners}
        _, results = self._run([self._sentence(sentence)], everything)
        return {
            component: {name: table.matrix for name, table in result.layers.items()}
            for component, result in results.items()
        }
