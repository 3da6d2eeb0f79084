"""`cellmill profile`: the time of each fused step of native code, and of the host's work."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..backends.interface import Executable, Sizes
from ..backends.myelin import compiler, loader, profiling
from ..backends.myelin.passes.optimise import optimise
from ..backends.table import MYELIN, is_slim
from ..base.errors import ConfigError, printable
from ..bundle.describe import same_as
from ..bundle.reader import Bundle
from ..graph.dtypes import Array
from ..graph.recognise import NearMiss
from ..runtime.executables import open_runners, with_packed_weights
from ..runtime.function import FunctionRunner
from ..runtime.model import locate
from ..runtime.npz import inputs_among, read_npz
from ..runtime.signature import arguments, default_signature
from ..runtime.vectors import CellCall, read_vector


class _Noting:
    """Stands in for a segment's executable, and notes what it is called with."""

    def __init__(self, executable: Any, calls: list[CellCall]) -> None:
        self._executable, self._calls = executable, calls

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> Any:
        self._calls.append(CellCall([np.array(x) for x in inputs], dict(sizes), []))
        return self._executable.run(inputs, sizes)

    def run_binding(self, inputs: Sequence[Array], sizes: dict[str, int]) -> Any:
        self._calls.append(CellCall([np.array(x) for x in inputs], dict(sizes), []))
        return self._executable.run_binding(inputs, sizes)


def _given_calls(bundle: Bundle, runner: FunctionRunner, source: Path) -> list[CellCall]:
    """What each segment is called with, for the inputs in a file."""
    arrays, plan, calls = inputs_among(read_npz(source.expanduser())), runner.plan, list[CellCall]()
    cells: list[Any] = [_Noting(cell, calls) for _, cell in runner.steps]
    states = [bundle.variable(name) for name in plan.states]
    FunctionRunner(plan, cells, runner.backend).call([*arguments(plan, arrays), *states])
    return calls


def _measure(
    bundle: Bundle,
    cell: str,
    on_host: bool,
    plain: Executable,
    call: CellCall,
    threads: int,
    seconds: float,
) -> profiling.Profile:
    source = bundle.cell_with_origins(cell)
    if on_host:
        return profiling.profile_host(source, bundle.variable, call.inputs, call.sizes, seconds)
    with tempfile.TemporaryDirectory(prefix="cellmill-") as scratch:
        folder, weights = Path(scratch), bundle.manifest.myelin_weights
        slim = is_slim(bundle.manifest)
        artifact = compiler.compile_cell(
            source, folder, cell, targets=[plain.target], weights=weights, slim=slim, profile=True
        )
        counting = loader.load(
            artifact, folder, with_packed_weights(bundle, artifact), threads=threads
        )
    return profiling.profile(plain, counting, call.inputs, call.sizes, seconds)


def _near_misses(bundle: Bundle, cell: str) -> list[dict[str, str]]:
    """The blocks that the compiler leaves as separate steps, each with the reason."""
    misses: list[NearMiss] = []
    optimise(bundle.cell_with_origins(cell).graph, is_slim(bundle.manifest), misses)
    return [{"block": block, "layer": layer, "reason": reason} for block, layer, reason in misses]


def _chosen(bundle: Bundle, signature: str | None, only_one: bool) -> list[str]:
    names = list(bundle.functions)
    if signature is None and only_one:
        signature = default_signature(names)
        if signature is None:
            raise ConfigError(f"{bundle.folder}: name one of {', '.join(names)} with --signature")
    if signature is not None:
        bundle.require_signatures([signature])
        return [signature]
    components = bundle.manifest.components
    native = [n for n in names if MYELIN.name in components[bundle.functions[n].component].backends]
    # With none, opening them gives the reason.
    return native or names


def _show(entry: dict[str, Any]) -> None:
    sizes = "".join(f", {name} = {value}" for name, value in entry["sizes"].items())
    where = entry["cell"] + " on the host" * entry["host"]
    heading = f"{entry['signature']}, {where}{sizes}: {entry['microseconds']:.2f} µs a call"
    click.echo(f"{printable(heading)}\n{'µs':>12} {'share':>6}  step")
    for step in entry["steps"]:
        text = ": ".join(filter(None, [step["layer"], step["step"]]))
        click.echo(printable(f"{step['microseconds']:12.2f} {step['share']:6.1%}  {text}"))
    for miss in entry["not_fused"]:
        text = f"{miss['block']} is not fused: {miss['reason']}"
        click.echo(printable(": ".join(filter(None, [miss["layer"], text]))))


@click.command()
@click.argument("path", metavar="BUNDLE")
@click.option(
    "--input",
    "source",
    type=click.Path(path_type=Path),
    help="An .npz file, as for 'cellmill run'. Default: the bundle's small test vectors.",
)
@click.option("--signature", help="Default: all, or with --input, serving_default.")
@click.option(
    "--threads",
    default=1,
    show_default=True,
    type=click.IntRange(min=1),
    help="Threads that share a call.",
)
@click.option(
    "--seconds",
    default=0.5,
    show_default=True,
    type=click.FloatRange(0, 60),
    help="How long to run each cell.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON per cell.")
def command(
    path: str,
    source: Path | None,
    signature: str | None,
    threads: int,
    seconds: float,
    as_json: bool,
) -> None:
    """Time each step of a bundle's native code and host work."""
    bundle = Bundle(locate(path))
    names = _chosen(bundle, signature, source is not None)
    if not as_json:  # a program may look for either name
        twins = same_as(bundle)
        names = [name for name in names if twins.get(name) not in names]
    for name, runner in open_runners(bundle, MYELIN.name, threads=threads, functions=names).items():
        given = None if source is None else _given_calls(bundle, runner, source)
        if given is None and any(segment.on_host for segment in runner.plan.segments):
            click.echo(printable(f"{name}: give --input to time the host's work too"), err=True)
        for place, (segment, plain) in enumerate(runner.steps):
            if segment.on_host and given is None:
                continue
            call = given[place] if given else read_vector(bundle.folder, segment.cell)[0]
            result = _measure(bundle, segment.cell, segment.on_host, plain, call, threads, seconds)
            total = result.seconds * 1e6
            entry = {
                "signature": name,
                "cell": segment.cell,
                "host": segment.on_host,
                "sizes": dict(call.sizes),
                "microseconds": total,
                "steps": [
                    {"step": label, "layer": layer, "share": share, "microseconds": share * total}
                    for layer, label, share in result.steps
                ],
                "not_fused": [] if segment.on_host else _near_misses(bundle, segment.cell),
            }
            if as_json:
                click.echo(json.dumps(entry))
            else:
                _show(entry)
