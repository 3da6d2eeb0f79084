"""Text models on a large batch, where the host's work on strings takes most of the time."""

from __future__ import annotations

from functools import partial

import numpy as np

from cellmill.runtime import load

from .contestants import CELLMILL, TENSORFLOW, bundle_of, tensorflow_call
from .harness import Bench, figure, print_table
from .models import generated, sentences

_BATCH, _WORDS = 1000, 5000


def run(bench: Bench) -> None:
    inputs, rows = {"text": np.array([x.encode() for x in sentences(_BATCH, _WORDS)], object)}, []
    for source in generated(bench, f"tfidf-{_WORDS}", f"gru-{_WORDS}"):
        ours = partial(load(bundle_of(bench, source.name, source)).run, inputs)
        theirs = tensorflow_call(source, "serving_default", "serve", inputs, ours())
        times = bench.race({CELLMILL: ours, TENSORFLOW: theirs})
        ratio = times[TENSORFLOW] / times[CELLMILL]
        rows.append([f"`{source.name}`", *(figure(t * 1e3) for t in times.values()), figure(ratio)])
        bench.judge(f"Text, `{source.name}`", "level with TensorFlow", figure(ratio), ratio >= 1)
    header = ["Model", f"{CELLMILL}, ms", f"{TENSORFLOW}, ms", "Speed-up"]
    print_table(f"Text models, batch {_BATCH}, 1 thread", header, rows)
