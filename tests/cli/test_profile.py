import json

import numpy as np
from commands import invoke


def profile(bundle, *options, code=0):
    return invoke("profile", bundle, "--seconds", 0, *options, code=code).output


def test_the_fused_steps_are_listed(bundle):
    heading, _, step = profile(bundle).splitlines()
    assert heading.startswith("serving_default, ")
    assert step.endswith("product [n0, 20] over [6], then add tanh")


def test_the_sizes_come_from_the_input(bundle, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.ones((5000, 6), np.float32))
    entry = json.loads(profile(bundle, "--input", tmp_path / "in.npz", "--json"))
    assert entry["sizes"] == {"n0": 5000}
    assert [step["share"] for step in entry["steps"]] == [1]


def test_a_wrong_signature_or_input_is_explained(bundle, tmp_path):
    assert "serving_default" in profile(bundle, "--signature", "other", code=2)
    np.savez(tmp_path / "in.npz", x=np.ones((2, 7), np.float32))
    assert "axis 1" in profile(bundle, "--input", tmp_path / "in.npz", code=2)
