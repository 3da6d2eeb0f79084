"""Finds a spec's resources, inside the model's own folders only, and names them in the bundle."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...base.errors import ModelError
from ...protos.dragnn_pb2 import ComponentSpec, Resource
from ...specs.faults import Faults

# The resources that features and transition systems ask for.
LEXICON_NAMES = (
    *("word-map", "known-word-map", "lc-word-map", "char-map", "char-ngram-map", "label-map"),
    *("tag-map", "tag-to-category", "prefix-table", "suffix-table"),
    *("morphology-map", "morph-label-set"),
)
# The lexicon builder writes this one under another name than its feature asks for.
_FILE_NAMES = {"lc-word-map": ("lc-word-map", "lcword-map")}
_MAX_PATH_PARTS = 64


class Finder:
    """Finds a resource's file, even if the spec has a path from the trainer's machine."""

    def __init__(self, spec_path: Path, allowed_dirs: Sequence[Path]) -> None:
        self.folder = spec_path.parent
        above = [self.folder.parent] if self.folder.name in ("assets", "assets.extra") else []
        folders = [self.folder, *above, *allowed_dirs]
        self._roots = list(dict.fromkeys(folder.resolve() for folder in folders))

    def _candidates(self, name: str, pattern: str) -> Iterator[Path]:
        # A path from the trainer's machine still ends as the file's place in the model does.
        parts = [part for part in re.split(r"[/\\]", pattern) if part][-_MAX_PATH_PARTS:]
        if pattern:
            yield self.folder / pattern
        tails = [Path(*parts[start:]) for start in range(len(parts))]
        for tail in (*tails, *map(Path, _FILE_NAMES.get(name, [name]))):
            yield from (root / tail for root in self._roots)

    def _files(self, name: str, pattern: str) -> Iterator[Path]:
        return (path.resolve() for path in self._candidates(name, pattern) if os.path.isfile(path))

    def find(self, name: str, pattern: str) -> Path | None:
        for path in self._files(name, pattern):
            if any(path.is_relative_to(root) for root in self._roots):
                return path
        return None

    def why_missing(self, name: str, pattern: str) -> str:
        if outside := next(self._files(name, pattern), None):
            return (
                f"the resource {name!r} is {outside}, outside the model's folders; copy it beside "
                "the spec, or list its folder in source.resource_dirs"
            )
        at = f" at {pattern!r}" if pattern else ""
        return f"the resource {name!r} is missing{at}; put a file of that name in {self.folder}"


class BundledFiles:
    """The files for a bundle's `resources` folder. Each is there once."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}
        self._names: dict[Path, str] = {}

    def pattern_for(self, name: str, path: Path) -> str:
        if path not in self._names:
            plain = re.sub(r"[^a-z0-9_-]", "_", name.lower())[:64]
            self._names[path] = f"{len(self._names)}-{plain}"
            self.files[self._names[path]] = path
        return f"resources/{self._names[path]}"


class ComponentResources:
    """Serves one component's resources, and then rewrites its list of them for the bundle."""

    def __init__(self, spec: ComponentSpec, finder: Finder) -> None:
        self._spec, self._finder = spec, finder

    def locate(self, name: str) -> Path:
        listed = [resource for resource in self._spec.resource if resource.name == name]
        patterns = {part.file_pattern for resource in listed for part in resource.part}
        if len(patterns) > 1:
            raise ModelError(f"the resource {name!r} must be one file, but has {len(patterns)}")
        pattern = min(patterns, default="")
        path = self._finder.find(name, pattern)
        if path is None:
            raise ModelError(self._finder.why_missing(name, pattern))
        if not patterns:
            (listed[0] if listed else self._spec.resource.add(name=name)).part.add()
        return path

    def move_into(self, bundled: BundledFiles, faults: Faults) -> None:
        """Points each resource at its bundled file. A missing one is unused or already reported."""
        kept = []
        for resource in self._spec.resource:
            name, patterns = resource.name, [part.file_pattern for part in resource.part]
            paths = [self._finder.find(name, pattern) for pattern in patterns]
            if None in paths:
                why = self._finder.why_missing(name, patterns[paths.index(None)])
                faults.warn(f"nothing reads it, so it is left out: {why.partition(';')[0]}")
                continue
            kept.append(Resource.FromString(resource.SerializeToString()))
            for part, path in zip(kept[-1].part, filter(None, paths), strict=True):
                part.file_pattern = bundled.pattern_for(name, path)
        del self._spec.resource[:]
        self._spec.resource.extend(kept)
        # These only gave the embeddings their first values. Google's exporter clears them too.
        for channel in self._spec.fixed_feature:
            channel.ClearField("pretrained_embedding_matrix")
            channel.ClearField("vocab")
