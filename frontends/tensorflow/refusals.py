"""Why an op is not converted."""

from .registry import OPS


def why_unsupported(op: str) -> str:
    return OPS.objections(op, {})[0]
