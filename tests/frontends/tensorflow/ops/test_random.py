"""Random ops that draw anew on each call: their distributions, and where they run."""

import numpy as np
import pytest
from scipy import stats
from tf_compare import Converted, compare, floats, tf

from cellmill.graph.host.random import fixed_draws

COUNT = 4000
LOGITS = np.float32([[0, 1, -np.inf, -1]])


def draws(n):
    def noise(i, rows):
        return i + 1, rows.write(i, tf.random.uniform([]))

    rows = tf.TensorArray(tf.float32, 50)
    return {
        "uniform": tf.random.uniform([n]),
        "again": tf.random.uniform([n]),
        "half": tf.random.uniform([n], dtype=tf.float16),
        "normal": tf.random.normal([n], dtype=tf.float64),
        "truncated": tf.random.truncated_normal([n]),
        "integers": tf.random.uniform([n], -2, 3, tf.int32),
        "classes": tf.random.categorical(LOGITS, n)[0],
        "shuffled": tf.random.shuffle(tf.range(n)),
        "gamma": tf.random.gamma([n], 2.5),
        "poisson": tf.random.poisson([n], 3.0),
        "looped": tf.while_loop(lambda i, _: i < 50, noise, (0, rows))[1].stack(),
    }


@pytest.mark.parametrize(
    "backend",
    ["reference", *(pytest.param(b, marks=pytest.mark.exhaustive) for b in ("myelin", "xla"))],
)
def test_distributions(backend):
    call = {"n": np.array(COUNT, np.int32)}
    model = Converted.of(draws, [call], backends=[backend])
    with fixed_draws(0):
        found = model.run(backend, call)
    for name, wanted in model.expected(call).items():
        assert (found[name].dtype, found[name].shape) == (wanted.dtype, wanted.shape)
    continuous = {"normal": stats.norm, "truncated": stats.truncnorm(-2, 2)}
    continuous |= dict.fromkeys(["uniform", "half", "looped"], stats.uniform)
    for name, law in (continuous | {"gamma": stats.gamma(2.5)}).items():
        assert stats.kstest(np.float64(found[name]), law.cdf).pvalue > 1e-3, name
    assert stats.chisquare(np.bincount(found["integers"] + 2, minlength=5)).pvalue > 1e-3
    shares = np.bincount(found["classes"], minlength=4) / COUNT
    np.testing.assert_allclose(shares, tf.nn.softmax(LOGITS)[0], atol=0.03)
    assert (shares[2], found["half"].max() < 1) == (0, True)
    assert sorted(found["shuffled"]) == list(range(COUNT))
    assert abs(found["poisson"].mean() - 3) < 0.15
    for one, other in [(found["uniform"], found["again"]), (found["shuffled"], range(COUNT))]:
        assert abs(np.corrcoef(one, other)[0, 1]) < 0.06
    assert not np.array_equal(*(model.run(backend, call)["uniform"] for _ in range(2)))


def test_dropout_behind_a_flag_stays_in_one_compiled_cell():
    def function(x, training):
        for _ in range(2):
            x = tf.cond(training, lambda x=x: tf.nn.dropout(x, 0.5), lambda x=x: x) + 1
        return {"y": x}

    calls = [{"x": floats(n, 50), "training": np.array(False)} for n in (1, 3)]
    model = compare(function, *calls, backends=["myelin"])
    assert [segment.on_host for segment in model.plan.all_segments] == [True, False]
    dropped = model.run("myelin", {**calls[1], "training": np.array(True)})["y"] == 1
    assert 0.25 < dropped.mean() < 0.75


def test_a_generator_gives_tensorflows_numbers():
    generator = tf.random.Generator.from_state([-300, 5, 7], "philox")
    call = {"x": floats(3)}
    model = Converted.of(
        lambda x: {"y": x + generator.normal([3])}, [call], keep=generator, backends=["reference"]
    )
    model.agrees(call, call, call)
