"""Compares the bundle with the original: the source, run by the framework that made it.

The reference and the compilers get the model from one front end, so they would agree on a model
that it misread. Only this comparison, and the user's cases, can show that.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

from ...base.errors import ConfigError, VerificationError, printable
from ...bundle.reader import Bundle
from ...frontends.interface import NoOracleError, Source
from ...graph.dtypes import Array
from ..options import VerifyOptions
from .findings import Findings
from .inputs.trees import has_trees, without_ties
from .oracle_main import pack, unpack
from .oracle_process import OracleEndedError, OracleProcess, why_not_asked
from .samples import Sample, alike_functions


class Original:
    """Asks the framework for its results, and says in `verdict` what came of that.

    If the config asks for the comparison, whatever prevents it is an error.
    """

    def __init__(
        self,
        process: OracleProcess | None,
        bundle: Bundle,
        options: VerifyOptions,
        source: Source,
        scratch: Path,
    ) -> None:
        self._process, self._bundle, self._source = process, bundle, source
        self._python = options.tensorflow if isinstance(options.tensorflow, Path) else None
        self._title = source.oracle.title if source.oracle else ""
        self.verdict = why_not_asked(options, source) or ""
        self.confirms = False  # whether every signature was compared with the release that saved it
        self.notes: list[str] = []  # for this run only, as a framework's errors may hold paths
        try:
            self._settings = source.oracle_settings(bundle, scratch) if process else None
        except NoOracleError as reason:
            if self._python:
                problem = f"verify.tensorflow: cannot compare with {self._title}, {reason}"
                raise ConfigError(f"{problem}. Give verify.cases instead") from None
            self._give_up(str(reason))

    @property
    def is_asked(self) -> bool:
        return self._process is not None

    @property
    def is_required(self) -> bool:
        return self._python is not None

    def _give_up(self, reason: str, error: str = "") -> None:
        self._process, self.verdict = None, f"not compared with {self._title}, {reason}"
        if error:
            self.notes.append(f"{self._title} said: {printable(error.strip())[:300]}")

    def _known(self, samples: Sequence[Sample]) -> dict[int, Sample]:
        """The samples that the framework can run, by index. It lacks the added signature `text`."""
        plans = self._bundle.functions
        return {i: each for i, each in enumerate(samples) if not plans[each.function].grouping}

    def ask(self, samples: Sequence[Sample], thread: Executor) -> Future[Any] | None:
        """Has the framework run the samples, while the caller does other work."""
        if self._process is None:
            return None
        plans = self._bundle.functions
        has_state = any(plan.states for plan in plans.values())
        known = self._known(samples).values()
        groups = [
            [
                (s.function, dict(zip(plans[s.function].inputs, map(pack, s.inputs), strict=True)))
                for s in group
            ]
            for _, group in itertools.groupby(known, lambda s: has_state and s.kind)
        ]
        return thread.submit(self._process.ask, (self._settings, groups))

    def _could_not_load(self, output: str) -> None:
        if self._python and re.search("^ModuleNotFoundError", output, re.MULTILINE):
            raise ConfigError(
                f"verify.tensorflow: {self._python} has no {self._title} that can run this "
                "model. Install it there, or give the path of a Python that has it"
            )
        if self._python:
            raise VerificationError(f"{self._title} cannot load the model:\n{output}")
        error = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", output, re.MULTILINE)
        self._give_up("which cannot load the model", "".join(error[-1:]))

    def compare(
        self,
        asked: Future[Any],
        samples: Sequence[Sample],
        drawn: Sequence[list[str]],
        ours: Mapping[str, Mapping[int, dict[str, Array]]],
        findings: Findings,
    ) -> None:
        """Holds each build's results to the answers, but for those that depend on a random draw."""
        try:
            title, results = asked.result()
        except OracleEndedError as error:
            return self._could_not_load(str(error))
        compared, refusal, before = set(), "", len(findings.problems)
        bundle = self._bundle
        votes = has_trees(
            bundle.cell(s.cell) for f in bundle.functions.values() for s in f.segments
        )
        for (place, sample), result in zip(self._known(samples).items(), results, strict=True):
            unsure = drawn[place]
            if isinstance(result, str):
                if self._python:
                    problem = f"{title} failed on {sample.label}, which cellmill took"
                    raise VerificationError(f"{problem}:\n{result[-1500:]}")
                refusal = result
            elif wanted := {name: unpack(*x) for name, x in result.items() if name not in unsure}:
                subject = f"signature {sample.function!r}"
                for build, given in ours.items():
                    if place in given:
                        sure = without_ties(wanted, given[place]) if votes else wanted
                        findings.record(subject, build, title, sample.label, given[place], sure)
                compared.add(sample.function)
        if not compared:
            reason = "which refused the inputs" if refusal else "for lack of repeatable calls"
            return self._give_up(reason, refusal)
        rest = [names[0] for names in alike_functions(self._bundle) if compared.isdisjoint(names)]
        self.verdict = f"differs from {title}" if findings.problems[before:] else f"matches {title}"
        rest = [name for name in rest if not bundle.functions[name].grouping]
        release = self._source.release()
        is_same = release is None or title.endswith(f" {release}")
        self.verdict += "" if is_same else f", though {release} saved it"
        self.verdict += f"; {', '.join(map(repr, rest))} could not be compared" if rest else ""
        self.confirms = is_same and not rest
        return None
