"""Writes one step of SmolLM2-135M, with ONNX Runtime's 4-bit weights, and a case for it."""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from .contestants import onnx_session, run_onnx

PAST = 32


class Step(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.AutoModelForCausalLM.from_pretrained(
            "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32, attn_implementation="eager"
        )

    def forward(self, ids, mask, *past):
        pairs = tuple(zip(past[::2], past[1::2], strict=True))
        cache = transformers.DynamicCache.from_legacy_cache(pairs)
        # Transformers cannot trace the making of its own mask.
        bias = torch.where(mask[:, None, None] > 0, 0.0, torch.finfo(torch.float32).min)
        result = self.net(ids, bias, mask.cumsum(1)[:, -1:] - 1, past_key_values=cache)
        return result.logits, *(x for pair in cache.to_legacy_cache() for x in pair)


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    step, ids = Step().eval(), torch.arange(1000, 1001 + PAST)[None]
    with torch.no_grad():
        before = step.net(ids[:, :-1], use_cache=True).past_key_values.to_legacy_cache()
    past = {f"past{i}": x for i, x in enumerate(x for pair in before for x in pair)}
    inputs = {"input_ids": ids[:, -1:], "attention_mask": torch.ones_like(ids), **past}
    torch.onnx.export(
        step,
        tuple(inputs.values()),
        folder / "float.onnx",
        input_names=list(inputs),
        output_names=["logits", *(name.replace("past", "present") for name in past)],
        dynamic_axes={"attention_mask": {1: "all"}, **{name: {2: "past"} for name in past}},
        opset_version=17,
        dynamo=False,
    )
    quantizer = MatMulNBitsQuantizer(onnx.load(folder / "float.onnx"), block_size=32)
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "model.onnx")
    (folder / "float.onnx").unlink()
    arrays = {name: x.numpy() for name, x in inputs.items()}
    _, outputs = run_onnx(onnx_session(folder / "model.onnx"), arrays)
    sides = {"in": arrays, "out": outputs}
    np.savez(folder / "case.npz", **{f"{s}/{n}": x for s in sides for n, x in sides[s].items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
