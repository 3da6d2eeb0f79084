"""What converting a production-size model takes: time, and room on the disk."""

from __future__ import annotations

from pathlib import Path

from cellmill.pipeline import convert

from .contestants import cellmill_command, remove_output
from .harness import Bench, figure, mebibytes, print_table, progress
from .large import STEP, chosen, int8_bundle, large_model
from .onnx_models import onnx_model


def _size(folder: Path) -> int:
    """The bytes of a folder's files. A file with several names counts once."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({each.st_ino: each.st_size for each in files}.values())


def _slim_size(source: Path, output: Path) -> int:
    config = {"source": {"model": str(source)}, "output": str(output), "myelin": {"slim": True}}
    size = _size(Path(convert(config)["bundle"]))
    remove_output(output)
    return size


def run(bench: Bench) -> None:
    output, rows, spare, slim = bench.scratch / "output", [], [], []
    for name in chosen(bench):
        progress(f"converting {name}")
        source = large_model(bench, name).source
        weights = _size(source / "variables")
        seconds = bench.seconds(bench.cost(cellmill_command(source, output)))
        whole, bundle = _size(output), _size(output / "versions")
        remove_output(output)
        spare.append(whole / bundle)
        slim.append(_slim_size(source, output) / weights)
        figures = seconds, spare[-1], bundle / weights, slim[-1]
        rows.append([f"`{name}`", mebibytes(weights), *map(figure, figures)])
    header = ["Model", "Weights, MiB", "Seconds", "Output / bundle", "Bundle / weights"]
    print_table("Converting, both back ends", [*header, "Slim / weights"], rows)
    bench.judge("An output folder", "1.2 times its bundle", figure(max(spare)), max(spare) <= 1.2)
    bench.judge("A slim bundle", "1.1 times the weights", figure(max(slim)), max(slim) <= 1.1)
    if chosen(bench, [STEP]):
        step = large_model(bench, STEP)
        share = _size(int8_bundle(bench, step)) / _size(step.source / "variables")
        bench.judge("A slim bundle in int8", "0.35 times the weights", figure(share), share <= 0.35)


def run_onnx(bench: Bench) -> None:
    """A default conversion, with every process that it starts: JAX's and ONNX Runtime's too."""
    source, output = onnx_model(bench, "bert_ner").source, bench.scratch / "output"
    weights = sum(path.stat().st_size for path in source.parent.glob("model.onnx*"))
    cost = bench.cost(cellmill_command(source, output), private=True)
    remove_output(output)
    share, work = cost.private / weights, "Converting `bert_ner`"
    row = [mebibytes(weights), figure(cost.cpu), figure(cost.wall), mebibytes(cost.private)]
    print_table(work, ["Weights, MiB", "CPU seconds", "Seconds", "Private memory, MiB"], [row])
    bench.judge(work, "under 30 s of CPU", figure(cost.cpu), cost.cpu < 30)
    bench.judge(work, "private memory under 1.5 times the weights", figure(share), share < 1.5)
