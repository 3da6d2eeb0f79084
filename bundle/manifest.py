"""The manifest, which lists all that a bundle holds, and the check of those files.

Serving imports this module, so its types are named tuples, which cost little to define.
"""

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from ..base.digests import remembered_digest
from ..base.errors import FormatError, listed
from ..base.files import json_digest, read_json
from ..formats.bundles import MANIFEST as MANIFEST
from ..formats.bundles import read_manifest, sealed
from .quantization import Quantization

PROVENANCE = "provenance.json"
STORE = "ArrayVariableStoreData"
SENTENCES_KIND = "dragnn"  # the kind of source whose models annotate sentences


class Placement(NamedTuple):
    """Where one component runs. The reference runs every component, so it is not listed."""

    backends: list[str]  # those that compiled it, the preferred one first
    refused: dict[str, str]  # the others that were asked to, each with its reason
    host: list[str]  # the kinds of work that stay in Python


class StoredVariable(NamedTuple):
    """One array in the variable store."""

    dtype: str
    shape: list[int]
    offset: int
    size: int  # in bytes
    origin: Literal["checkpoint", "constant", "packed"]
    source: str | None  # its name in the source's weights


class StoredType(TypedDict):
    dtype: str
    shape: list[int | str]  # a free size is a name, or a formula of names
    columns: NotRequired[list[str]]  # of an input: the table columns that hold its values, in order


class SignatureTypes(TypedDict):
    inputs: dict[str, StoredType]
    outputs: dict[str, StoredType]
    state: list[str]


class Verification(TypedDict):
    """The verify stage's report. Runs' reports and `cellmill inspect` show it as it is."""

    passed: bool
    rtol: float
    atol: float
    artifacts: dict[str, dict[str, str]]  # by back end and target: "executed", or "not executed"
    comparisons: list[dict[str, Any]]
    # Its strength, which older bundles do not record.
    compared_with: NotRequired[list[str]]
    exercised: NotRequired[float]  # the share of the weights that are in exercised tensors
    untested: NotRequired[list[str]]  # the layers of the other tensors
    only_nan: NotRequired[list[str]]  # the outputs that were all NaN in every call
    original: NotRequired[str]  # in words: how it compares with the framework that made it
    notes: NotRequired[list[str]]
    problems: NotRequired[list[str]]


class Manifest(NamedTuple):
    """The contents of `manifest.json`. docs/bundle.md describes each field."""

    format_version: int
    kind: str  # the front end that read the source
    signatures: dict[str, SignatureTypes]
    components: dict[str, Placement]
    variables: dict[str, StoredVariable]
    myelin_weights: str
    program_digest: str
    source: dict[str, Any]  # what the front end recorded about it
    libraries: dict[str, str]
    verification: Verification
    files: dict[str, str]  # the SHA-256 of every other file
    store_blake3: str | None = None  # of `STORE`, as a quicker check. Older bundles have none.
    quantization: Quantization | None = None

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        data = read_manifest(folder)
        try:
            data["components"] = {n: Placement(**c) for n, c in data["components"].items()}
            data["variables"] = {n: StoredVariable(**v) for n, v in data["variables"].items()}
            return cls(**{key: value for key, value in data.items() if key != "checksum"})
        except (AttributeError, KeyError, TypeError) as cause:
            problem = f"has a missing or unknown field ({cause}). Upgrade cellmill"
            raise FormatError(f"{folder / MANIFEST}: {problem}") from cause

    def to_json(self) -> dict[str, Any]:
        components = {name: each._asdict() for name, each in self.components.items()}
        variables = {name: each._asdict() for name, each in self.variables.items()}
        fields = {name: value for name, value in self._asdict().items() if value is not None}
        return sealed({**fields, "components": components, "variables": variables})

    def columns(self, signature: str) -> dict[str, list[str]]:
        """The stored column names of a signature's inputs, for those that have any."""
        inputs = self.signatures[signature]["inputs"]
        return {name: each["columns"] for name, each in inputs.items() if "columns" in each}

    @property
    def takes_sentences(self) -> bool:
        """Whether callers give it sentences to annotate, and not tensors."""
        return self.kind == SENTENCES_KIND


def program_digest(files: dict[str, str]) -> str:
    """A digest of `cells/`, from the digests of a bundle's files. Retraining leaves it alone."""
    return json_digest(
        {name: digest for name, digest in files.items() if name.startswith("cells/")}
    )


def check_files(folder: Path, manifest: Manifest) -> None:
    """Refuses a bundle with any file missing or changed."""
    problems = []
    for name, digest in manifest.files.items():
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            problems.append(f"{name} lies outside the bundle")
            continue
        quick = manifest.store_blake3 if name == STORE else None
        try:
            if remembered_digest(folder / name, quick=bool(quick)) != (quick or digest):
                problems.append(f"{name} does not match its checksum")
        except OSError as error:
            problems.append(f"{name} cannot be read: {error.strerror}")
    if problems:
        heading = f"{folder}: the bundle is damaged. Copy or convert it again:"
        raise FormatError(listed(heading, problems))


def version_of(folder: Path) -> int | None:
    """The number that the bundle was published under, wherever it has been moved since."""
    if not (folder / PROVENANCE).exists():
        return None
    provenance = read_json(folder / PROVENANCE)
    version = provenance.get("version") if isinstance(provenance, dict) else None
    if not isinstance(version, int):
        raise FormatError(f"{folder / PROVENANCE}: is damaged: it holds no version number")
    return version
