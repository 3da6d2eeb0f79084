"""Says how to export a PyTorch, Hugging Face or scikit-learn model, whose file holds no graph.

A pickle runs code when it is loaded, so it is only ever told by its first bytes.
"""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path

WEIGHTS_FILE = re.compile(r".*\.safetensors|pytorch_model.*\.bin")

_SAFETENSORS = re.compile(rb'(?s).{4}\0{4}\{\s*"')
# A zip of pickles and tensors, or the older pickle that begins with PyTorch's magic number.
_TORCH = re.compile(
    rb"(?s)PK\x03\x04.{26}[^/]*/(data\.pkl|data/|code/|version)|\x80.{1,12}\x8a\nl\xfc\x9cF"
)
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_TOKENS = "{{name: torch.ones(2, 8, dtype=torch.long) for name in {}}}"


def _advice(what: str, lines: list[str], convert: object) -> str:
    code = "".join(f"\n    {line}" for line in lines)
    return f"{what}\n{code}\n\nThen convert {convert}"


def transformers_advice(shown_as: str, folder: Path, repository: str = "") -> str:
    """For the model whose config.json is in `folder`. A repository is downloaded first."""
    config = {}
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        config = dict(json.loads((folder / "config.json").read_bytes()))
    named = re.fullmatch(r"\['(\w+)'\]", str(config.get("architectures")))
    # sentence-transformers uses the model without the head that it was pretrained with.
    kind = named[1] if named and not (folder / "modules.json").exists() else "AutoModel"
    target = repository.partition("/")[2] or str(folder)
    what, free = "Export it to ONNX with torch, transformers and onnxscript:", "{0: 'batch'}"
    if "vocab_size" in config and not config.get("is_encoder_decoder"):
        names = ["input_ids", "attention_mask"]
        names += ["token_type_ids"] * (config.get("type_vocab_size") == 2)
        example, free = [f"example = {_TOKENS.format(names)}"], "{0: 'batch', 1: 'length'}"
    elif config.get("num_channels") == 3 and "text_config" not in config:
        size = "size = getattr(model.config, 'image_size', 224)"
        example = [size, "example = {'pixel_values': torch.rand(2, 3, size, size)}"]
    else:
        what, example = f"{what[:-1]}, with `example` as a dict of its inputs for two rows:", []
    download = f"huggingface_hub.snapshot_download({repository!r}, local_dir={target!r})"
    lines = [
        f"import {'huggingface_hub, ' * bool(repository)}torch, transformers",
        f"folder = {download if repository else repr(target)}",
        f"model = transformers.{kind}.from_pretrained(folder).eval()",
        "model.config.use_cache = False",
        *example,
        "torch.onnx.export(model, (), f'{folder}/model.onnx', kwargs=example, dynamo=True,",
        "    output_names=[*model(**example)],",
        f"    dynamic_shapes={{name: {free} for name in example}})",
    ]
    heading = (
        f"{shown_as}: is a Hugging Face model's weights (safetensors or PyTorch), with no graph."
    )
    return _advice(f"{heading} {what}", lines, target)


def file_advice(path: Path, head: bytes) -> str | None:
    """For a file that begins with `head`, if it is safetensors, PyTorch's or a pickle."""
    is_safetensors, is_torch = _SAFETENSORS.match(head), _TORCH.match(head)
    if not (
        is_safetensors or is_torch or _PICKLE.match(head) or (head and path.suffix == ".joblib")
    ):
        return None
    if WEIGHTS_FILE.fullmatch(path.name) and (path.parent / "config.json").is_file():
        return transformers_advice(str(path), path.parent)
    file, target = repr(str(path)), str(path.with_suffix(".onnx"))
    if not (is_safetensors or is_torch):
        what = (
            f"{path}: is a Python pickle, which cellmill never loads, since that runs code. If it "
            "is your own scikit-learn model, export it to ONNX, with `example` as an array of its "
            "input (for XGBoost and LightGBM, use onnxmltools):"
        )
        lines = [
            "import joblib, onnx, skl2onnx",
            f"model = skl2onnx.to_onnx(joblib.load({file}), example.astype('float32'))",
            f"onnx.save(model, {target!r})",
        ]
        return _advice(what, lines, target)
    kind = "a safetensors file" if is_safetensors else "a PyTorch file"
    what = (
        f"{path}: is {kind}, which needs the model's Python code. Export it to ONNX, with `model` "
        "as your network and `example` as two rows of its input:"
    )
    loading = [
        f"saved = torch.load({file}, weights_only=False)  # this runs code: only for your own file",
        "if isinstance(saved, dict): model.load_state_dict(saved.get('state_dict', saved))",
        "else: model = saved",
    ]
    if is_safetensors:
        loading = ["import safetensors.torch", f"safetensors.torch.load_model(model, {file})"]
    lines = [
        "import torch",
        *loading,
        f"torch.onnx.export(model.eval(), (example,), {target!r}, dynamo=False,",
        "    input_names=['input'], output_names=['output'], dynamic_axes={'input': {0: 'batch'}})",
    ]
    return _advice(what, lines, target)
