"""Converts and runs models as a user would. `make test-lowest` runs it on the oldest versions."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from pyarrow import parquet

from cellmill.runtime import load

DENSE = Path(__file__).resolve().parent / "data" / "dense"


def cellmill(*arguments):
    subprocess.run([Path(sys.executable).with_name("cellmill"), *arguments], check=True)


def main(folder):
    cellmill("convert", "--example", "--xla", "none", "--output", folder / "tagger")
    assert load(folder / "tagger").annotate([["the", "office"]])[0][0].xpos == "DT"

    cellmill("convert", DENSE, "--workers", "2", "--output", folder / "dense")
    case = json.loads((DENSE / "expected.json").read_text())
    ((name, rows),), ((output, expected),) = case["inputs"].items(), case["outputs"].items()
    for backend in ("myelin", "xla", "reference"):
        found = load(folder / "dense", backend).run({name: rows})[output]
        np.testing.assert_allclose(found, expected, atol=1e-5)

    header = ",".join(f"{name}_{index}" for index in range(len(rows[0])))
    np.savetxt(folder / "in.csv", rows, delimiter=",", header=header, comments="")
    cellmill(
        "run", folder / "dense", "--input", folder / "in.csv", "--output", folder / "o.parquet"
    )
    found = parquet.read_table(folder / "o.parquet")[output].to_pylist()
    np.testing.assert_allclose(found, expected, atol=1e-5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
