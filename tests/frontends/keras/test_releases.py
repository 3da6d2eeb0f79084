"""Models that each release of Keras saved, against what that release computed. See releases/."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from assertions import difference
from keras_files import Converted

from cellmill.base.errors import CellmillError
from cellmill.frontends.keras.releases import Rule

RELEASES = Path(__file__).with_name("releases")
# The cases that may be refused, each for what its file does not hold.
REFUSALS = {
    r"adapted\(L.(String|Text)": "does not hold its vocabulary|token that holds a line break",
    r"adapted\(L.Discretization": "has no boundaries",
    r"ids != 0": "did not save the second operand",
    r"tf.einsum": "does not save its operands",
    r".*ops.sin\)": "sin is a custom function",
    r"shared_inside": "reads call|depends on itself",
    r"L.Solarization": "solarizes at random",
    r".*rms_scaling": "needs gamma .4., beta",
    r"quantized.L.(Einsum)?Dense": r"keras-3\.1\.1.*\n.*has float32.3., int8",
    r"L.GRU.2..L.TimeDistributed": "one flag for each step",
}
# The cases that some releases save exactly as they save another model. docs/keras.md lists them.
UNSAVED = {
    r"L.Dense\(3, ops.gelu": r"keras-3\.(?!16)",
    r"keras.Sequential\(.L.Conv1DTranspose": r"keras-3\.(?!1[56]).*\.h5",
    r"L.Attention\(causal=True": r"tf_keras|tensorflow-2\.1\d",
    r"L.Normalization.*invert=True": r"tensorflow-2\.1[0-2]/",
    r"L.UpSampling2D.*bilinear": r"tensorflow-1\.1[34]/",
}
# The cases that may differ where the conversion would ask for a comparison, and for what.
UNSETTLED = {
    r"L.TimeDistributed\(L.GRU": Rule.TIME_DISTRIBUTED_HIDES_MASK,
    r"L.ActivityRegularization": Rule.REGULARIZATION_DROPS_MASK,
    r"probe\((keras.Sequential|nested)": Rule.MODEL_DROPS_MASK,
    r"L.Bidirectional.*stateful": Rule.BIDIRECTIONAL_FORGETS_STATE,
    r"L.Bidirectional.L.(LSTM|GRU).*sequences|zero_output": Rule.FAST_PATH_REPEATS_OUTPUT,
    r"reduce_mean.small": Rule.MEAN_WRAPS,
}
# An .h5 file differs from a .keras file in its weights and calls, which these headings cover.
IN_BOTH_FORMATS = ("alone", "layers", "functions", "optimized", "stateful")


def problems_of(path):
    """How a saved model's results differ from those beside it, as pairs of a case and a problem."""
    with np.load(path.with_name("values.npz")) as stored:
        feeds = [stored[name] for name in stored.files if name.startswith("in/")]
        expected = {name: stored[name] for name in stored.files if not name.startswith("in/")}
    feeds = [x.astype(object) if x.dtype.kind == "S" else x for x in feeds]
    try:
        converted = Converted(path)
        results = [converted(feeds) for _ in range(1 + (path.parent.name == "stateful"))][-1]
    except CellmillError as error:
        case, is_alone = next(iter(expected)), path.parent.name.startswith("alone")
        reasons = [reason for pattern, reason in REFUSALS.items() if re.match(pattern, case)]
        is_due = is_alone and any(re.search(reason, str(error)) for reason in reasons)
        return [] if is_due else [(case, f"is refused: {error}")]
    doubted = [line for line, rule in UNSETTLED.items() if rule.subject in converted.doubts]
    return [
        (case, problem)
        for (case, wanted), y in zip(expected.items(), results.values(), strict=True)
        if not any(re.search(line, case) for line in doubted)
        if (problem := difference(y, wanted, 1e-4 if wanted.dtype.kind == "f" else None))
    ]


def is_unsaved(case, file):
    return any(re.match(line, case) and re.match(files, file) for line, files in UNSAVED.items())


def models_in(folder):
    for heading in sorted(folder.iterdir()):
        paths = sorted(heading.glob("model.*"), reverse=True)
        yield from paths if heading.name.startswith(IN_BOTH_FORMATS) else paths[:1]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with tarfile.open(RELEASES / "recorded.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("releases"), filter="data")
    return folder


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", (RELEASES / "recorded.txt").read_text().split())
def test_a_file_means_what_it_meant_in_the_release_that_saved_it(release, recorded):
    paths = list(models_in(recorded / release))
    assert len(paths) > 10
    problems = [
        f"{path.relative_to(recorded)}: {case} {problem}"
        for path in paths
        for case, problem in problems_of(path)
        if not is_unsaved(case, f"{release}/{path.name}")
    ]
    assert not problems, "\n".join(problems)
