"""All the served models, each with a thread that follows its folder."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ...base.errors import ConfigError
from ...base.failures import as_cellmill_error
from ..config import ModelConfig, Settings, read_models
from ..errors import RequestError
from ..metrics import Metrics
from .model import ServedModel, VersionStatus
from .servable import Servable
from .sources import check_location

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Catalog:
    def __init__(
        self, configs: Sequence[ModelConfig], settings: Settings, metrics: Metrics
    ) -> None:
        for config in configs:
            check_location(config.location)
        self._settings, self._metrics = settings, metrics
        self.models = {config.name: self._new_model(config) for config in configs}
        self._arriving: list[ServedModel] = []
        self._threads: list[threading.Thread] = []
        self._stopped = threading.Event()

    @property
    def not_ready(self) -> list[str]:
        return [name for name, model in list(self.models.items()) if model.default is None]

    def find(self, name: str, number: int | None = None, label: str | None = None) -> Servable:
        """The version that a request means."""
        model = self.models.get(name)
        if model is not None:
            if label is not None:
                number = model.number_of(label)
            if (servable := model.servable(number)) is not None:
                return servable
        elif not name:
            raise RequestError("ModelSpec has no name specified.")
        wanted = f"Latest({name})" if number is None else f"Specific({name}, {number})"
        raise RequestError(f"Servable not found for request: {wanted}", "NOT_FOUND")

    def statuses(
        self, name: str, number: int | None, label: str | None
    ) -> dict[int, VersionStatus]:
        model = self.models.get(name)
        statuses = model.statuses() if model else {}
        if model and label is not None:
            number = model.number_of(label)
        if number is not None:
            if number not in statuses:
                raise RequestError(f"Could not find version {number} of model {name}", "NOT_FOUND")
            return {number: statuses[number]}
        if not statuses:
            raise RequestError(f"Could not find any versions of model {name}", "NOT_FOUND")
        return statuses

    def start(self) -> None:
        """Loads what is there, and starts to follow. A bundle that cannot be loaded is an error."""
        for model in self.models.values():
            model.refresh()
            if model.default is None and model.error is not None:
                raise model.error
        for model in self.models.values():
            self._spawn(self._follow, model)
        path = self._settings.model_config_file
        if path is not None and self._settings.model_config_file_poll_wait_seconds > 0:
            self._spawn(self._follow_config, path)

    def stop(self) -> None:
        """Stops following, and ends any conversion. What is loaded still answers."""
        self._stopped.set()
        for model in [*self._arriving, *self.models.values()]:
            model.stopped.set()

    def join(self, seconds: float) -> None:
        for thread in self._threads:
            thread.join(seconds)

    def _new_model(self, config: ModelConfig) -> ServedModel:
        return ServedModel(config, self._settings, self._metrics.batches[config.name])

    def _spawn(self, work: Callable[[T], None], argument: T) -> None:
        thread = threading.Thread(target=work, args=[argument], name="cellmill-follow", daemon=True)
        thread.start()
        self._threads = [*(each for each in self._threads if each.is_alive()), thread]

    def _follow(self, model: ServedModel) -> None:
        seconds, seen = self._settings.file_system_poll_wait_seconds, model.config
        while not model.stopped.wait(seconds if seconds > 0 else 0.5):
            if seconds > 0 or model.config != seen:
                seen = model.config
                model.refresh()

    def _follow_config(self, path: Path) -> None:
        complaint = ""
        while not self._stopped.wait(self._settings.model_config_file_poll_wait_seconds):
            try:
                self._apply(read_models(path))
                complaint = ""
            except Exception as cause:
                if complaint != (complaint := str(as_cellmill_error(cause))):
                    _log.warning("the changed config is not in use: %s", complaint)

    def _apply(self, configs: Sequence[ModelConfig]) -> None:
        for config in configs:
            old = self.models.get(config.name)
            if old is not None and old.config.location == config.location:
                old.config = config
                continue
            check_location(config.location)
            new = self._new_model(config)
            self._arriving = [new]
            if self._stopped.is_set():
                return
            new.refresh()
            self._arriving = []
            if old is not None:
                if new.default is None:
                    raise new.error or ConfigError(f"{config.location}: has no version to serve")
                old.stopped.set()
            self.models[config.name] = new
            self._spawn(self._follow, new)
        for name in self.models.keys() - {config.name for config in configs}:
            self.models.pop(name).stopped.set()
            _log.info("%s: no longer served", name)
