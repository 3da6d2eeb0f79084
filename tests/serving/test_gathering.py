"""Requests that are read together get the answers that they would alone."""

import asyncio
import gc
import json
import re

import pytest

from cellmill.serving.config import ModelConfig, Settings
from cellmill.serving.models.model import ServedModel
from cellmill.serving.models.registry import Registry
from cellmill.serving.protocols.tf_serving.rest import routes
from cellmill.serving.transport.gateway import Gateway
from cellmill.serving.transport.http import Application


@pytest.fixture(scope="module")
def together(kinds):
    """Gives the answers to some bodies, and how many calls of the model they took."""
    registry = Registry(settings := Settings(max_batch_size=8))
    ServedModel(ModelConfig("m", str(kinds)), settings, registry).refresh()

    async def post(app, body):
        sent = []

        async def receive():
            return {"body": json.dumps(body).encode()}

        async def send(message):
            sent.append(message)

        await app(
            {"method": "POST", "raw_path": b"/v1/models/m:predict", "headers": []}, receive, send
        )
        # The runtime adds the signature to an error, except on its path for repeated shapes.
        return sent[0]["status"], re.sub(rb'\\nThe signature is [^"]*', b"", sent[1]["body"])

    async def post_all(bodies):
        app, before = (
            Application(Gateway(settings, registry), routes()),
            registry.batches["m"].count,
        )
        answers = await asyncio.gather(*(post(app, body) for body in bodies))
        return answers, registry.batches["m"].count - before

    return lambda bodies: asyncio.run(post_all(bodies))


def _rows(signature, *instances):
    return [{"signature_name": signature, "instances": each} for each in instances]


def test_rows_go_back_to_their_requests(together):
    answers, calls = together(_rows("lookup", [0], [2, 1], [1]))
    assert [json.loads(body)["predictions"] for _, body in answers] == [[1], [4, 2], [2]]
    assert calls == 1


def _echo(text):
    return {"text": text, "count": [len(text), 0], "flag": True}


@pytest.mark.parametrize(
    "bodies",
    [
        _rows("", [[1]], [[2], [1e300]], [[float("nan")]], [[4]] * 7, [[5]]),
        _rows("", [[1]], [2], [{"x": [3]}], [[True]]),
        _rows("", [1], [], 2, "ab", [3]) + _rows(5, [1]) + _rows("other", [1]),
        [[], {}, {"inputs": [1]}, {"instances": [1], "inputs": [1]}, *_rows("", [1], [2])],
        _rows("other", [1], [2]),
        _rows("lookup", [0], [9], [1]),
        _rows("lookup", [0], [1]) + _rows("", [0], [1]),
        _rows("echo", [_echo("null")], [_echo("b"), _echo("cc")]),
        _rows("centred", [[1], [3]], [[10], [20]]),
        _rows("sums", [[1]], [[1, 2]], [[3]]),
    ],
)
def test_company_changes_no_answer(together, bodies):
    assert together(bodies)[0] == [together([body])[0][0] for body in bodies]


def test_a_failed_request_leaves_nothing_for_the_collector(together):
    """Or large bad requests would pile up between collections."""
    bodies = [*_rows("lookup", [9], [0], ["a"]), *_rows("sums", [1]), *_rows("other", [1]), []]
    together(bodies)
    gc.freeze()
    try:
        gc.set_debug(gc.DEBUG_SAVEALL)
        together(bodies)
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, Exception)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.unfreeze()
