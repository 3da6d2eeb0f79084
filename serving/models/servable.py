"""One loaded version of a model. A request holds on to it, so it outlives being replaced."""

from __future__ import annotations

from collections.abc import Container

from ...base.errors import ConfigError, SourceNotReadyError
from ...base.files import file_digest
from ...bundle.manifest import MANIFEST
from ...bundle.reader import Bundle
from ...runtime.model import Version
from ...runtime.signature import default_signature
from ..calls.endpoint import DEFAULT_SIGNATURE, TEXT, Endpoint, endpoints_of
from ..config import Settings
from ..errors import RequestError
from ..histogram import Histogram
from .state import Build


class Servable:
    def __init__(self, build: Build, settings: Settings, batches: Histogram) -> None:
        self.name, self.number = build.model, build.number
        version = Version(Bundle(build.folder), settings.backend, True, settings.threads)
        if file_digest(build.folder / MANIFEST) != build.digest:  # or workers could differ
            raise SourceNotReadyError(f"{build.folder}: was replaced while it was being loaded")
        if (settings.workers or 1) > 1 and any(x.plan.states for x in version.runners.values()):
            raise ConfigError(
                f"{build.folder}: carries state between calls, and each worker would have its "
                "own. Serve it without --workers"
            )
        self.endpoints = endpoints_of(version, settings, batches)
        self.text = next((each for each in self.endpoints.values() if each.count_tokens), None)
        self._default = default_signature(self.endpoints) or DEFAULT_SIGNATURE

    def endpoint(
        self, signature: str, inputs: Container[str] = (), code: str = "INVALID_ARGUMENT"
    ) -> Endpoint:
        """The signature that a request names. If it names none, the one for text or the default."""
        endpoint = self.endpoints.get(signature or self._default)
        is_for_text = self.text and not signature and TEXT in inputs
        if is_for_text and not (endpoint and TEXT in endpoint.signature.inputs):
            endpoint = self.text
        if endpoint is None:
            raise RequestError(
                f'Serving signature name: "{signature or self._default}" not found in signature '
                f"def. The model has: {', '.join(self.endpoints)}",
                code,
            )
        return endpoint
