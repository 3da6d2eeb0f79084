"""Finds the changes to signatures and column names that would break a version's callers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ...backends.table import REFERENCE, is_slim
from ...bundle.manifest import Manifest
from ...bundle.program import read_functions
from ...formats.saved_model.signatures import tensor_text
from ...runtime.signature import default_signature


def _narrows(given: Sequence[Any], accepted: Sequence[Any], ties: dict[str, Any]) -> bool:
    """Whether some shape that `given` allows is not allowed by `accepted`."""
    return len(given) != len(accepted) or any(
        (b if isinstance(b, int) else ties.setdefault(b, a)) != a
        for a, b in zip(given, accepted, strict=True)
    )


def _signature_breaks(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in new["inputs"]:
        if name in old["defaults"] and name not in new["defaults"]:
            yield f"has lost the default of the input {name!r}"
        elif name not in old["inputs"] and name not in new["defaults"]:
            yield f"needs the new input {name!r}"
    ties: dict[str, Any] = {}
    for side in ("input", "output"):
        for name, before in old[f"{side}s"].items():
            after = new[f"{side}s"].get(name)
            if after is None:
                yield f"has lost the {side} {name!r}"
                continue
            if side == "input":
                changed = _narrows(before["shape"], after["shape"], ties)
            else:
                sizes = [ties.get(dim, dim) for dim in after["shape"]]
                changed = len(sizes) != len(before["shape"]) or any(
                    isinstance(a, int) and a != b
                    for a, b in zip(before["shape"], sizes, strict=True)
                )
            if changed or before["dtype"] != after["dtype"]:
                types = f"from {tensor_text(before)} to {tensor_text(after)}"
                yield f"changes the {side} {name!r} {types}"


def _default_breaks(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """What changes for callers that name no signature."""
    before, after = default_signature(old), default_signature(new)
    if before is None or before not in new or before == after:
        return
    if after is None:
        yield "callers that name no signature would now have to"
    else:
        faults = _signature_breaks(old[before], new[after])
        yield from (f"the new default signature, {after!r}, {fault}" for fault in faults)


def _predictions(folder: Path) -> frozenset[str]:
    from ...runtime.model import open_version

    # A slim bundle lacks the reference, and no other needs its compiled code for this.
    annotator = open_version(
        folder, None if is_slim(Manifest.read(folder)) else REFERENCE.name
    ).annotator
    return annotator.predicts if annotator else frozenset()


def _signatures(folder: Path, manifest: Manifest) -> dict[str, Any]:
    """The manifest's signatures, each with the inputs that callers may leave out."""
    plans = read_functions(folder)
    return {n: {**each, "defaults": plans[n].defaults} for n, each in manifest.signatures.items()}


def broken_callers(candidate: Path, current: Path) -> Iterator[str]:
    old, new = Manifest.read(current), Manifest.read(candidate)
    if old.takes_sentences != new.takes_sentences:
        yield f"the current version is a {old.kind} model, and this is a {new.kind} model"
    elif new.takes_sentences:
        # Its callers see tokens, not the tensors between its components.
        if old.program_digest != new.program_digest:
            lost = _predictions(current) - _predictions(candidate)
            yield from (
                f"the model no longer predicts each token's {name}" for name in sorted(lost)
            )
    else:
        before, after = _signatures(current, old), _signatures(candidate, new)
        for name, signature in before.items():
            if name not in after:
                yield f"the signature {name!r} is gone"
            else:
                faults = _signature_breaks(signature, after[name])
                yield from (f"the signature {name!r} {fault}" for fault in faults)
        yield from _default_breaks(before, after)


def named_inputs(manifest: Manifest) -> dict[str, list[str]]:
    return {n: x for each in manifest.signatures for n, x in manifest.columns(each).items()}


def changed_columns(old: Manifest, new: Manifest) -> Iterator[str]:
    """Scoring jobs find an input's values by these names, so the model must agree on the order."""
    names = named_inputs(new)
    inputs = {name for each in new.signatures.values() for name in each["inputs"]}
    for name, before in named_inputs(old).items():
        if name not in names:
            if name in inputs:
                yield f"the input {name!r} has lost its column names. Give them in source.columns"
            continue
        for at, (was, now) in enumerate(zip_longest(before, names[name], fillvalue=""), 1):
            if len({x.strip().casefold().replace(" ", "_") for x in (was, now)}) > 1:
                yield (
                    f"column {at} of the input {name!r} was {was!r}, and is {now!r}. If only the "
                    "gate's table changed, set source.columns to the order of training"
                )
                break
