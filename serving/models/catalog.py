"""All the served models, each with a thread that follows its folder, and the config file."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence

from ...base.failures import as_cellmill_error
from ..config import ModelConfig, Settings, read_models
from .model import ServedModel
from .state import Loader

_log = logging.getLogger(__name__)


class Catalog:
    def __init__(self, settings: Settings, loader: Loader) -> None:
        self._settings, self._loader = settings, loader
        self._models: dict[str, ServedModel] = {}
        self._threads: list[threading.Thread] = []
        self._stopped = threading.Event()

    def start(self, configs: Sequence[ModelConfig]) -> None:
        """Returns once each model has been tried. If every one is at fault, that is an error."""
        self.apply(configs)
        models = list(self._models.values())
        for model in models:
            while not model.started.wait(0.1):
                if self._stopped.is_set():
                    return
        faults = [fault for model in models if (fault := model.fault)]
        if faults and len(faults) == len(models):
            raise faults[0]
        file = self._settings.model_config_file
        if file is not None and self._settings.model_config_file_poll_wait_seconds > 0:
            self._spawn(lambda: self._follow_config(file))

    def apply(self, configs: Sequence[ModelConfig]) -> None:
        """This cannot fail part of the way: each model's own thread meets its problems."""
        for name in self._models.keys() - {config.name for config in configs}:
            self._models.pop(name).remove()
            _log.info("%s: no longer served", name)
        for config in configs:
            if config.name in self._models:
                self._models[config.name].config = config
            else:
                self._add(config)

    def stop(self) -> None:
        """Stops following, and ends any conversion. What is loaded still answers."""
        self._stopped.set()
        for model in list(self._models.values()):
            model.stopped.set()

    def join(self, seconds: float) -> None:
        for thread in self._threads:
            thread.join(seconds / len(self._threads))

    def _add(self, config: ModelConfig) -> None:
        model = self._models[config.name] = ServedModel(config, self._settings, self._loader)
        if not self._stopped.is_set():
            self._spawn(lambda: self._follow(model))

    def _spawn(self, work: Callable[[], None]) -> None:
        thread = threading.Thread(target=work, name="cellmill-follow", daemon=True)
        thread.start()
        self._threads = [*(each for each in self._threads if each.is_alive()), thread]

    def _follow(self, model: ServedModel) -> None:
        """A change to the model's config does not wait for the next poll."""
        seconds, seen, due = self._settings.file_system_poll_wait_seconds, None, 0.0
        seconds = seconds if seconds > 0 else math.inf
        while not model.stopped.is_set():
            if model.config != seen or time.monotonic() >= due:
                seen = model.config
                model.refresh()
                due = time.monotonic() + seconds
            model.stopped.wait(min(seconds, 0.25))
        if not self._stopped.is_set():
            model.close()

    def _follow_config(self, file: str) -> None:
        complaint = ""
        while not self._stopped.wait(self._settings.model_config_file_poll_wait_seconds):
            try:
                configs, complaint = read_models(file), ""
            except Exception as cause:
                if complaint != (complaint := str(as_cellmill_error(cause))):
                    _log.warning("the changed config is not in use: %s", complaint)
            else:
                self.apply(configs)
