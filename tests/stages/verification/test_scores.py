"""Models that end in classes or tokens are tested on the scores behind those."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import invoke
from flat_models import convert_model

from cellmill.backends.myelin import recipes
from cellmill.base.errors import VerificationError

RANDOM = np.random.default_rng(0)
TABLE, HIDDEN, HEAD = (
    np.float32(RANDOM.normal(size=shape) / 4) for shape in ((40, 16), (16, 16), (16, 40))
)
BIAS = np.float32(np.arange(40) == 7) * 50  # so that no decision is close


def scores(ids):
    return jnp.tanh(jnp.asarray(TABLE)[ids] @ HIDDEN) @ HEAD + BIAS


def step(ids):
    return jnp.argmax(scores(ids), -1)


def in_a_while(ids):
    def body(carry):
        return carry[0] + 1, jax.lax.cond(carry[0] > 0, step, lambda ids: ids, carry[1])

    return jax.lax.while_loop(lambda c: (c[0] < 50) & (c[1] != 39).any(), body, (0, ids))[1]


def in_a_scan(ids):
    return jax.lax.scan(lambda ids, _: (step(ids),) * 2, ids, length=4)[1]


def top_two(ids):
    return jnp.argsort(-scores(ids), -1)[:, :1]


def saved(function, path):
    exported = jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct([3], np.int32))
    path.write_bytes(exported.serialize())
    return path


@pytest.mark.parametrize("function", [step, in_a_while, in_a_scan, top_two])
def test_the_scores_exercise_every_weight(function, tmp_path, out):
    model = saved(function, tmp_path / "model.jax")
    result = convert_model(model, out, verify={"tensorflow": False})
    assert result["verified"]["exercised"] == 1
    assert "the scores in cell0 on myelin" in invoke("inspect", out).stdout


@pytest.mark.exhaustive
def test_jax_is_asked_and_xla_gives_the_scores_too(tmp_path, out):
    summary = invoke("convert", saved(in_a_while, tmp_path / "model.jax"), "--output", out).stdout
    assert f"matches JAX {jax.__version__}" in summary
    assert "the scores in cell0 on xla" in invoke("inspect", out).stdout


def test_a_fault_that_changes_no_token_is_caught(tmp_path, out, monkeypatch):
    evaluate = recipes.evaluate
    monkeypatch.setattr(
        recipes, "evaluate", lambda *given: (part * np.float32(1.05) for part in evaluate(*given))
    )
    with pytest.raises(VerificationError, match="the scores in cell0 on myelin"):
        convert_model(saved(in_a_while, tmp_path / "m.jax"), out, verify={"tensorflow": False})
