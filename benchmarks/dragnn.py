"""The DRAGNN tagger and parser beside the original, on one thread, features included.

$DRAGNN_PYTHON is a Python 2.7 that has the package syntaxnet-with-tensorflow 0.2. Both sides get
sentences that are read already, and take turns; the median round counts, in CPU time. A round takes
the faster of two passes of the original, which leaves out its warm-up, and the mean of several of
cellmill's, which last about as long as one of those. Each has a newly loaded model, with nothing
cached.
"""

from __future__ import annotations

import json
import os
import subprocess
import time
from pathlib import Path
from statistics import median

from cellmill.runtime import Token, load
from cellmill.runtime.dragnn import conllu

from .contestants import bundle_of
from .harness import Bench, Failure, figure, print_table, progress

BATCHES = (1, 64)
TARGET = 8
ROUNDS = {"tagger": 7, "parser": 3}
_PASSES = 6


def _original(script: Path, model: Path, corpus: Path) -> dict[int, float]:
    python = os.environ.get("DRAGNN_PYTHON")
    if not python:
        return dict.fromkeys(BATCHES, 0.0)
    flags = ["--batch", ",".join(map(str, BATCHES)), "--repeat", "2"]
    done = subprocess.run([python, script, model, corpus, *flags], capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"the original failed:\n{done.stderr[-2000:]}")
    report = json.loads(done.stdout)
    return {batch: report[f"batch_{batch}"]["tokens_per_cpu_s"] for batch in BATCHES}


def _speed(bundle: str, sentences: list[list[Token]], batch: int) -> float:
    seconds = 0.0
    for _ in range(_PASSES):
        model = load(bundle, backend="myelin")
        started = time.process_time()
        for first in range(0, len(sentences), batch):
            model.annotate(sentences[first : first + batch])
        seconds += time.process_time() - started
    return _PASSES * sum(map(len, sentences)) / seconds


def run(bench: Bench) -> None:
    corpus = bench.shared / "corpora" / "en_ewt-ud-test-300.conllu"
    script = bench.shared / "oracle" / "annotate.py"
    sentences = [
        [Token(token.word, spacing=token.spacing) for token in block.tokens]
        for block in conllu.read_file(corpus)
    ]
    rows = []
    for name, rounds in ROUNDS.items():
        progress(f"dragnn: {name}")
        model = bench.shared / "models" / "dragnn" / name
        bundle = bundle_of(bench, f"dragnn-{name}", model)
        theirs, speeds = [], {batch: list[float]() for batch in BATCHES}
        for _ in range(rounds):
            theirs.append(_original(script, model, corpus))
            for batch in BATCHES:
                speeds[batch].append(_speed(bundle, sentences, batch))
        for batch in BATCHES:
            original, ours = median(each[batch] for each in theirs) or None, median(speeds[batch])
            ratio = ours / original if original else None
            rows.append([name, str(batch), figure(original), figure(ours), figure(ratio)])
            if ratio:
                work, target = f"DRAGNN {name}, batch {batch}", f"{TARGET} times the original"
                bench.judge(work, target, f"{figure(ratio)} times", ratio >= TARGET)
    header = ["Model", "Batch", "Original", "cellmill", "Ratio"]
    print_table("DRAGNN models, tokens per second", header, rows)
