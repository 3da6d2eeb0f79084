"""One loaded version of a model. A request holds on to it, so it outlives being replaced."""

from __future__ import annotations

from pathlib import Path

from ...bundle.reader import Bundle
from ...runtime.model import Version
from ...runtime.signature import default_signature
from ..calls.endpoint import DEFAULT_SIGNATURE, Endpoint, endpoints_of
from ..config import Settings
from ..errors import RequestError
from ..metrics import Histogram


class Servable:
    def __init__(
        self, name: str, number: int, folder: Path, settings: Settings, batches: Histogram
    ) -> None:
        self.name, self.number = name, number
        version = Version(Bundle(folder), settings.backend, True, settings.threads)
        self.endpoints = endpoints_of(version, settings.max_batch_size, batches)
        self._default = default_signature(self.endpoints) or DEFAULT_SIGNATURE

    def endpoint(self, signature: str, code: str = "INVALID_ARGUMENT") -> Endpoint:
        """The signature that a request names, or the default if it names none."""
        try:
            return self.endpoints[signature or self._default]
        except KeyError:
            raise RequestError(
                f'Serving signature name: "{signature or self._default}" not found in signature '
                f"def. The model has: {', '.join(self.endpoints)}",
                code,
            ) from None
