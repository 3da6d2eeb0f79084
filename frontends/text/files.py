"""Finds the tokenizer, and the files that say how transformers and sentence-transformers use it."""

from __future__ import annotations

from pathlib import Path

from ...base.errors import ConfigError
from ..options import SourceOptions, TextOptions

ROLE = "text"  # of these files in `Source.files`
TOKENIZER = "tokenizer.json"
_SETTINGS = (
    "tokenizer_config.json",
    "config.json",
    "sentence_*_config.json",
    "config_sentence_transformers.json",
)


def text_files(options: SourceOptions) -> dict[str, Path]:
    """The files for `Source.files`. There are none unless there is a tokenizer."""
    if options.text == "none" or options.model is None:
        return {}
    model = options.model
    near = [model / "onnx", model] if model.is_dir() else [model.parent]
    above = near[-1].parent
    # A folder further up may hold anything, so it counts only if it is plainly such a model's.
    if any((above / name).is_file() for name in (TOKENIZER, "modules.json")):
        near.append(above)
    tokenizer = options.text.tokenizer if isinstance(options.text, TextOptions) else None
    if tokenizer is None:
        tokenizer = next((f / TOKENIZER for f in near if (f / TOKENIZER).is_file()), None)
    elif tokenizer.is_dir():
        tokenizer /= TOKENIZER
    if tokenizer is None and options.text is None:
        return {}
    if tokenizer is None:
        raise ConfigError(
            f"source.text: there is no {TOKENIZER} beside {model} or one folder up. "
            "Name one in source.text.tokenizer"
        )
    if not tokenizer.is_file():
        raise ConfigError(f"source.text.tokenizer: {tokenizer} does not exist")
    found = {TOKENIZER: tokenizer}
    for folder in (tokenizer.parent, *near):
        modules = ("modules.json", "*/config.json") if (folder / "modules.json").is_file() else ()
        for pattern in (*_SETTINGS, *modules):
            for path in sorted(filter(Path.is_file, folder.glob(pattern))):
                found.setdefault(path.relative_to(folder).as_posix(), path)
    return {f"{ROLE}/{name}": path for name, path in found.items()}
