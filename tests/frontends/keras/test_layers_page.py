import re

from shared_data import ROOT

from cellmill.frontends.keras.activations import FORMULAS
from cellmill.frontends.keras.refusals import REASONS
from cellmill.frontends.keras.registry import LAYERS


def test_the_page_lists_every_layer_function_and_activation():
    listed = set(re.findall(r"`([\w.]+)`", (ROOT / "docs" / "layers.md").read_text()))
    unlisted = r".*\.compat\..*|(CuDNN|ConvLSTM).*Cell"  # other spellings, and parts of a layer
    names = {name.split(".", 1)[-1] for name in LAYERS.built_in if not re.fullmatch(unlisted, name)}
    assert {*names, *FORMULAS, *REASONS} - listed == set()
