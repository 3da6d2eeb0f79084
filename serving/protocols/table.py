"""Every protocol's routes and services."""

from __future__ import annotations

from ..config import Settings
from ..transport.http import Route
from . import embeddings, monitoring
from .open_inference import rest as open_rest
from .open_inference import rpc as open_rpc
from .tf_serving import rest as tf_rest
from .tf_serving import rpc as tf_rpc

SERVICES = [*tf_rpc.SERVICES, open_rpc.SERVICE]


def routes(settings: Settings) -> list[Route]:
    """For the running event loop."""
    return [*tf_rest.routes(), *open_rest.ROUTES, embeddings.ROUTE, *monitoring.routes(settings)]
