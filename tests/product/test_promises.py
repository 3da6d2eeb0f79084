"""What users have stored opens in every later release.

Never edit or regenerate tests/data/version1*. A new format gets a folder of its own.
"""

import shutil

import numpy as np
import pytest
from commands import cellmill
from conversions import export, seed_of, weights, write_config
from dragnn_models import recorded_results, recorded_sentences
from shared_data import ROOT, read_case

from cellmill.formats import ArrayVariableStore
from cellmill.runtime import load

STORED = ROOT / "tests" / "data" / "version1"
EXTENDED = STORED.with_name("version1_extended")

# On another machine, or with a later jax, the stored cells are compiled again.
pytestmark = pytest.mark.filterwarnings("ignore:.*compiling cell.* again")


@pytest.mark.parametrize("backend", ["reference", "myelin", "xla"])
@pytest.mark.parametrize("name", ["strings", "recurrent"])
def test_a_stored_bundle_gives_tensorflows_results(name, backend):
    inputs, outputs = read_case(STORED / f"{name}.npz")
    ((key, actual),) = load(STORED / name, backend).run(inputs).items()
    np.testing.assert_allclose(actual, outputs[key], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", ["reference", "myelin"])
def test_a_stored_dragnn_bundle_gives_the_originals_results(backend):
    sentences = load(STORED / "dragnn", backend).annotate(recorded_sentences())
    expected = recorded_results("features")["tokens"]
    found = [[(t.word, t.tag, t.head, t.label) for t in sentence] for sentence in sentences]
    assert found == [[(t[0], t[1], t[4], t[5]) for t in sentence] for sentence in expected]


def test_a_stored_variable_store_opens():
    stored = [np.asarray(x).tobytes() for x in ArrayVariableStore(STORED / "output").values()]
    assert all(array.tobytes() in stored for array in weights(1))


def test_a_stored_output_keeps_its_versions_its_pin_and_its_rollback(tmp_path):
    """It has the weights of seeds 1 and 2, was rolled back to the first, and then pinned."""
    output = shutil.copytree(STORED / "output", tmp_path / "out")
    assert [seed_of(output / "versions" / number) for number in "12"] == [1, 2]
    config = write_config(tmp_path)

    def current_after_converting(seed):
        export(tmp_path / "model", seed)
        cellmill("convert", config)
        return seed_of(output)

    assert current_after_converting(3) == 1
    cellmill("unpin", output)
    assert current_after_converting(2) == 1
    assert current_after_converting(4) == 4
    cellmill("rollback", output)
    assert seed_of(output) == 1


@pytest.mark.parametrize(
    ("name", "backend", "atol"),
    [("output", each, 1e-5) for each in ("reference", "myelin", "xla")]
    + [("slim", "myelin", 0.01)],  # as it was converted
)
def test_a_stored_keras_bundle_gives_kerass_results(name, backend, atol):
    inputs, outputs = read_case(EXTENDED / f"{name}.npz")
    np.testing.assert_allclose(
        load(EXTENDED / name, backend).run(inputs)["y"], outputs["y"], atol=atol
    )


def test_a_stored_nightly_output_takes_another_gated_version(tmp_path):
    output = shutil.copytree(EXTENDED / "output", tmp_path / "out")
    (tmp_path / "exports").mkdir()
    shutil.copy(EXTENDED / "2026-12-02.keras", tmp_path / "exports" / "2026-12-03.keras")
    metric = f"{{name: accuracy, data: {EXTENDED / 'holdout.csv'}, floor: 0.8, margin: 0.1}}"
    cellmill("convert", write_config(tmp_path, f"gate: {{metrics: [{metric}]}}", source="exports"))
    assert load(output).version == 3
    assert cellmill("versions", output).stdout.count("accuracy") >= 1
    cellmill("rollback", output)
    assert load(output).version == 2
