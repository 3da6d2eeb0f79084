"""Where the tests find their models and samples, and those that others published."""

import os
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("CELLMILL_SHARED", ROOT.parent / "shared"))
TAGGER = ROOT / "configs" / "models" / "tagger"
DENSE = ROOT / "tests" / "data" / "dense"
ZOO = SHARED / "models" / "zoo"
DRAGNN_MODELS = SHARED / "models" / "dragnn"
DRAGNN_GOLDEN = SHARED / "golden" / "dragnn" / "runtime"

if os.environ.get("CELLMILL_REQUIRE_SHARED") and not SHARED.is_dir():
    raise pytest.UsageError(f"{SHARED} is missing, and CI must run the tests that need it")

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason=f"needs the third-party models and samples in {SHARED}"
)


def read_case(path):
    """The inputs and the expected outputs in a case file, each by name."""
    with np.load(path) as arrays:
        return [
            {key.removeprefix(side): arrays[key] for key in arrays if key.startswith(side)}
            for side in ("in/", "out/")
        ]
