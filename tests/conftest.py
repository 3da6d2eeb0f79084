import gc
import os
import runpy
from pathlib import Path

import pytest
from flat_models import dense_bundle, dense_weights

# oneDNN's kernels depend on the processor, and some treat NaN in their own way. TensorFlow reads
# these variables once, so they are set before any test imports it.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

_SITE = Path(__file__).parent / "support" / "site"
runpy.run_path(str(_SITE / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_SITE), os.getenv("PYTHONPATH")]))

# With TensorFlow imported, each full collection walks a million objects that stay.
gc.set_threshold(100_000)

# Folders and files that only `make test-full` runs. A single test has the marker instead.
EXHAUSTIVE = (
    "backends/test_random_graphs.py",
    "backends/xla/test_xla_iree.py",
    "backends/xla/test_xla_primitives.py",
    "formats/test_with_tensorflow.py",
    "frontends/tensorflow/ops/",
    "frontends/tensorflow/test_array_ops.py",
    "frontends/tensorflow/test_control_flow.py",
    "product/test_install.py",
    "product/test_long_chain.py",
    "product/test_zoo.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(EXHAUSTIVE):
            item.add_marker(pytest.mark.exhaustive)
    # Workers take whole files in this order, and end together if the last ones are short.
    items.sort(key=lambda item: not {"product", "stages"} & set(item.path.parts[-3:]))


@pytest.fixture
def originals(monkeypatch):
    """Lets conversions find TensorFlow and Keras, as they do on a trainer's machine."""
    monkeypatch.setenv("WITH_ORIGINALS", "1")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """The dense model with the default weights. Tests only read it."""
    return dense_bundle(tmp_path_factory.mktemp("dense"), dense_weights())
