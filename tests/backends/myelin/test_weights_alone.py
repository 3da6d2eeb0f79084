"""Work that depends on weights alone never happens in a call."""

import pytest
from myelin_cells import Sketch

from cellmill.backends.myelin import compiler, recipes, weights
from cellmill.backends.myelin.schedule.audit import steps_on_weights_alone

FORMS = {
    "shared head": lambda b, x: b.matmul(x, b.transpose(b.w(1, 1, 50, 20), [0, 1, 3, 2])),
    "repeated, then changed": lambda b, x: b.matmul(
        x,
        b.transpose(
            b.unary("tanh", b.broadcast(b.w(50, 20), [*x.shape[:2], 50, 20])), [0, 1, 3, 2]
        ),
    ),
    "a matrix for each head": lambda b, x: b.matmul(x, b.w(3, 20, 21)),
    "weights on the left": lambda b, x: b.matmul(b.transpose(b.w(5, 40), [1, 0]), x),
    "reordered and reshaped": lambda b, x: b.add(
        x, b.reshape(b.transpose(b.w(4, 5), [1, 0]), [20])
    ),
    "low-rank update": lambda b, x: b.matmul(
        x, b.add(b.w(20, 70), b.matmul(b.w(20, 9), b.w(9, 70)))
    ),
    "normalised": lambda b, x: b.matmul(x, b.reduce("max", b.w(20, 6, 30), [1])),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_is_done_beforehand(form, monkeypatch):
    monkeypatch.setattr(recipes, "CHUNK", 128)
    b = Sketch()
    y = FORMS[form](b, b.x("n", 3, 5, 20))
    assert not steps_on_weights_alone(compiler.schedule(b.finish([y])))
    b.agrees([y], {"n": 1}, {"n": 3})


def test_the_audit_finds_what_no_recipe_takes(monkeypatch):
    monkeypatch.setattr(weights, "MAX_RECIPE_DEPTH", 1)
    b = Sketch()
    y = FORMS["low-rank update"](b, b.x("n", 20))
    assert steps_on_weights_alone(compiler.schedule(b.finish([y])))
