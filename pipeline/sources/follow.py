"""From a source as the config gives it to one concrete model on this machine."""

from __future__ import annotations

import dataclasses
import datetime
import glob
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ...base.errors import ConfigError, FormatError, ModelError, SourceNotReadyError, listed
from ...formats.recognise import explain_foreign
from ...frontends.interface import Source
from ...frontends.options import CaseRanks, SourceOptions, TextOptions
from ...frontends.table import MARKERS, front_end_of, locate
from ...runtime.places import Place, place_of
from . import exports
from .copies import Copies, is_archive, naming
from .exports import CHECKPOINT_PART
from .hub import is_hub

if TYPE_CHECKING:  # a serving-only install has no pydantic
    from ..config.keys import SourceConfig, TextConfig

_MOST_NOTES = 5


@dataclass(frozen=True)
class Choice:
    """The export or checkpoint that was picked in a folder of them."""

    folder: str
    name: str
    others: tuple[str, ...] = ()
    unfinished: tuple[str, ...] = ()  # those that may be newer, but were skipped or passed over

    def is_behind(self, source: str) -> bool:
        """Whether the source of some version is an export that may be newer than this one."""
        if not source.startswith(f"{self.folder}/"):  # another machine may have another path
            return bool({*self.unfinished} & {*source.split("/")[-2:]})
        both = {self.name, source.removeprefix(f"{self.folder}/").partition("/")[0]}
        return exports.order_of({*both, *self.others}).newest(both) != [self.name]


def follow(config: SourceConfig, case_ranks: CaseRanks = ()) -> tuple[Source, Follower]:
    """The source on this machine, and the record of how it was found."""
    follower = Follower(bool(config.location), bool(config.checkpoint))
    with naming(follower.copies.originals):
        try:
            return follower.source(config, case_ranks), follower
        except FileNotFoundError as cause:
            problem = f"{cause.filename}: does not exist" if cause.filename else str(cause)
            raise SourceNotReadyError(problem) from cause


def _marks_its_folder(place: Place) -> bool:
    """Whether it is the main file of a model that is a folder."""
    return place.name in MARKERS and "." in place.name and place.is_file()


@dataclass
class Follower:
    """Picks the newest export or checkpoint, and fetches or unpacks it if need be."""

    has_model: bool  # whether the source names one
    has_checkpoint: bool
    location: str = ""  # of the weights, as their owner knows it and with no secret
    choice: Choice | None = None
    notes: list[str] = field(default_factory=list)
    copies: Copies = field(default_factory=Copies)

    def source(self, config: SourceConfig, case_ranks: CaseRanks) -> Source:
        found: dict[str, Any] = {
            "model": config.location and self.model(config.location),
            "checkpoint": config.checkpoint and self.checkpoint(place_of(config.checkpoint)),
            "master_spec": config.master_spec and self._spec(place_of(config.master_spec)),
            "text": self._text(config.text) if "text" in config.model_fields_set else None,
            "case_ranks": case_ranks,
        }
        given = dict(config) | found
        keys = (key.name for key in dataclasses.fields(SourceOptions))
        source = locate(SourceOptions(**{key: given[key] for key in keys}))
        if config.max_age:
            self._check_age(source, config.max_age)
        if config.checkpoint and source.checkpoint and not self.copies.holds(source.checkpoint):
            self.location = str(source.checkpoint)
        if not self.choice and self.location != (config.checkpoint or config.location):
            self.choice = Choice(*self.location.rpartition("/")[::2])
        return source

    def anything(self, location: str) -> Path:
        """A model or a checkpoint, to look at. One on this machine need not be finished."""
        place = place_of(location)
        self.location = str(place)
        if is_hub(location) or is_archive(place):
            return self.model(location)
        if isinstance(place, Path):
            if not place.exists() and not glob.glob(f"{glob.escape(location)}[.-]*"):
                raise FormatError(f"{place}: does not exist")
            is_outer = place.is_dir() and (
                exports.exports_in(place)[0] or exports.model_in(place) != place
            )
            return self.model(location) if is_outer else place
        is_model = place.is_dir() or _marks_its_folder(place) or exports.is_model_name(place.name)
        return self.model(location) if is_model else self.checkpoint(place)

    def model(self, location: str) -> Path:
        if is_hub(location):
            local, self.location = self.copies.from_hub(location)
            return local
        if not (place := place_of(location)).exists():
            raise SourceNotReadyError(f"{place}: does not exist")
        if _marks_its_folder(place):
            place = place.parent
        if isinstance(place, Path) and place.is_dir():
            place = place.resolve()  # a link such as `latest` may move during the run
        self.location = str(place)
        if not place.is_dir():
            place = self.copies.model(place)
        names, passed_over = exports.exports_in(place) if place.is_dir() else ([], [])
        if names:
            self._note([f"passed over {self.location}/{name}, by its name" for name in passed_over])
            return self._newest(place, names, passed_over)
        local = self._local(place)
        problem = exports.missing_part(local, needs_weights=not self.has_checkpoint)
        if problem and exports.was_begun(local) and not explain_foreign(local):
            raise SourceNotReadyError(f"{self.location}: {problem}. Run again when it is finished")
        return local

    def _local(self, export: Place) -> Path:
        """An export's model on this machine. An archive's folder may only hold the model, too."""
        return Path(exports.model_in(self.copies.model(exports.model_in(export))))

    def _note(self, notes: list[str]) -> None:
        more = len(notes) - _MOST_NOTES
        self.notes += notes[:_MOST_NOTES] + [f"and {more} more like that"] * (more > 0)

    def _finished(self, export: Place) -> Path | str:
        """An export's model, or else what is wrong with it."""
        try:
            local = self._local(export)
            if problem := exports.missing_part(local, needs_weights=not self.has_checkpoint):
                return problem
            if front_end := front_end_of(local):
                front_end.check_complete(local)
        except (FormatError, SourceNotReadyError, FileNotFoundError) as error:
            return f"is incomplete or damaged ({error})"
        return local

    def _newest(self, folder: Place, names: list[str], passed_over: list[str]) -> Path:
        order, left = exports.order_of(names), set(names)
        models: dict[str, Path] = {}
        skipped: dict[str, str] = {}
        while left and (unseen := [name for name in order.newest(left) if name not in models]):
            if isinstance(found := self._finished(folder / unseen[-1]), Path):
                models[unseen[-1]] = found
            else:
                skipped[unseen[-1]] = f"{self.location}/{unseen[-1]}: {found}"
                left.remove(unseen[-1])
            if len({*map(exports.stem_of, models)}) > 1:
                break
        if not models:
            places = (each for each in (folder / min(names), folder) if isinstance(each, Path))
            if advice := next(filter(None, map(explain_foreign, places)), None):
                raise ModelError(advice)
            heading = f"{self.location}: has no finished export:"
            raise SourceNotReadyError(listed(heading, skipped.values(), _MOST_NOTES))
        name, *rivals = exports.originals_among(models)
        if rivals:
            raise ConfigError(
                f"{self.location}: cannot tell whether {rivals[0]!r} or {name!r} is newer. Name "
                "all exports in one way, such as 2026-01-31T0300, or give one export as the source"
            )
        self._note([f"skipped {reason}" for reason in skipped.values()])
        numbered = (each for each in passed_over if any(map(str.isdigit, each)))
        later = (x for x in numbered if exports.order_of({name, x}).newest({name, x}) != [name])
        self.choice = Choice(self.location, name, tuple(names), (*skipped, *later))
        self.location += f"/{name}"
        return models[name]

    def checkpoint(self, place: Place) -> Path:
        self.location, self.choice = str(place), None
        if isinstance(place, Path) or is_archive(place):
            return self.copies.model(place)
        if place.name == "checkpoint" and place.is_file():
            place = place.parent
        if place.is_dir():
            if not (self.has_model and (latest := exports.latest_checkpoint(place))):
                return self.copies.model(place)
            place = place / latest
            self.location = str(place)
        prefix = CHECKPOINT_PART.sub("", place.name)
        names = (entry.name for entry in place.parent.iterdir())
        if not (parts := [name for name in names if CHECKPOINT_PART.sub("", name) == prefix]):
            raise SourceNotReadyError(f"{place}: is no checkpoint yet. Check source.checkpoint")
        return self.copies.download(place.parent, parts) / prefix

    def _spec(self, place: Place) -> Path:
        if isinstance(place, Path):
            return place
        resources = (f"resources/{name}" for name in (place.parent / "resources").sizes())
        return self.copies.download(place.parent, [place.name, *resources]) / place.name

    def _text(self, config: TextConfig) -> TextOptions | Literal["none"]:
        if (location := config.tokenizer) == "none":
            return "none"
        tokenizer = None
        if location and is_hub(location):
            is_file = location.endswith(".json")
            tokenizer, _ = self.copies.from_hub(location + "/tokenizer.json" * (not is_file))
        elif location:
            tokenizer = self.copies.model(place_of(location))
        return TextOptions(**{**dict(config), "tokenizer": tokenizer})

    def _check_age(self, source: Source, max_age: float) -> None:
        """Refuses a source whose newest file of weights is older than `max_age` seconds."""
        files = (source.files_in("weights") or source.files).values()
        age = time.time() - max(map(self.copies.written_at, files))
        if age > max_age:
            spans = [datetime.timedelta(seconds=round(seconds)) for seconds in (age, max_age)]
            raise SourceNotReadyError(
                f"{self.location}: was written {spans[0]} ago, and source.max_age is {spans[1]}. "
                "Check that the trainer still runs"
            )
