"""The strength of verification with no cases, measured by mutation. `-s` prints the figures."""

from collections import Counter

import numpy as np
import pytest
from flat_models import bundle_of, dense_model, dense_weights
from mutants import Subject
from shared_data import ZOO, needs_shared

from cellmill.bundle.reader import Bundle

# Of each kind, in each model. One run of the first model takes as long as 50 of any other.
MOST = {"basic_pitch": 6}
USUALLY = 80


def test_the_right_cells_pass_and_every_mutant_of_a_dense_layer_is_caught(tmp_path):
    folder = bundle_of(dense_model(tmp_path / "model", dense_weights()), tmp_path / "out")
    subject = Subject(Bundle(folder), [])
    mutants = [*subject.weight_mutants(np.random.default_rng(0)), *subject.primitive_mutants()]
    assert not subject.is_caught(subject.right)
    assert len(mutants) == 10 and all(subject.is_caught(make()) for _, make in mutants)


@needs_shared
@pytest.mark.exhaustive
def test_mutants_that_change_the_zoos_outputs_are_caught(tmp_path):
    harmful, missed = Counter(), []
    for model in sorted(ZOO.glob("*/model")):
        name, random = model.parent.name, np.random.default_rng(0)
        bundle = Bundle(bundle_of(model, tmp_path / name), check=False)
        subject = Subject(bundle, sorted(model.parent.glob("cases/*.npz")))
        assert not subject.changes_cases({}) and not subject.is_caught(subject.right), name
        kinds = {"weight": subject.weight_mutants(random), "primitive": subject.primitive_mutants()}
        for kind, mutants in kinds.items():
            for index in random.permutation(len(mutants))[: MOST.get(name, USUALLY)]:
                label, make = mutants[index]
                if subject.changes_cases(wrong := make()):
                    harmful[kind] += 1
                    missed += [] if subject.is_caught(wrong) else [f"{kind}: {name}: {label}"]
    print(f"{dict(harmful)} mutants change the outputs. These are missed:", *missed, sep="\n")
    assert min(harmful.values()) > 400
    assert len(missed) <= 0.01 * harmful.total()
