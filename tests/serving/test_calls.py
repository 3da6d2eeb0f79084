"""Batching: what is joined, and that no client can tell."""

import asyncio
import threading

import numpy as np
import pytest
from flat_models import bundle_of
from shared_data import ZOO, needs_shared, read_case

from cellmill.base.errors import InputError
from cellmill.runtime.model import open_version
from cellmill.serving.calls.endpoint import endpoints_of
from cellmill.serving.calls.lane import Batching, Lane
from cellmill.serving.config import Settings
from cellmill.serving.errors import RequestError
from cellmill.serving.histogram import Histogram


def _at_once(lane, requests):
    async def gather():
        return await asyncio.gather(*map(lane.run, requests), return_exceptions=True)

    return asyncio.run(gather())


def _run(bundle, signature, requests):
    """The results of requests that arrive together, and the number of calls that they took."""
    batches = Histogram([1])
    lane = endpoints_of(open_version(bundle), Settings(), batches)[signature].lane
    return _at_once(lane, requests), batches.count


def test_requests_of_one_shape_share_a_call(kinds):
    arrays = [np.full((1 + n % 3, 2 + n % 2), n, np.float32) for n in range(12)]
    results, calls = _run(kinds, "sums", [{"x": x} for x in arrays])
    assert [result["y"].tolist() for result in results] == [x.sum(1).tolist() for x in arrays]
    assert calls == 2


def test_a_bad_request_fails_alone(kinds):
    ids = [[0, 1], [7], [2], [[1]], [], [1]]
    results, calls = _run(kinds, "lookup", [{"ids": np.int32(each)} for each in ids])
    answers = [r.code if isinstance(r, RequestError) else r["y"].tolist() for r in results]
    assert answers == [[1, 2], "INVALID_ARGUMENT", [4], "INVALID_ARGUMENT", [], [2]]
    assert calls < len(ids)


@pytest.mark.parametrize(
    ("signature", "arrays", "expected"),
    [
        ("centred", np.float32([[[1], [3]], [[10], [20]]]), [[[-1], [1]], [[-5], [5]]]),
        ("running", np.float32([[[1], [3]], [[10], [20]]]), [[[1], [4]], [[10], [30]]]),
        ("words", np.array([[b"a b"], [b"c"]], object), [[[b"a", b"b"]], [[b"c"]]]),
        ("count", np.float32([[0], [0]]), [[1], [2]]),
    ],
)
def test_rows_that_could_meet_are_not_joined(kinds, signature, arrays, expected):
    results, calls = _run(kinds, signature, [{"x": x} for x in arrays])
    assert ([result["y"].tolist() for result in results], calls) == (expected, 2)


def test_calls_that_broadcast_or_use_a_default_stay_out(kinds):
    one, two = np.float32([[1, 2]]), np.float32([[3, 4], [5, 6]])
    requests = [{"a": one, "b": two}, {"a": two, "b": one}, {"a": one}, *[{"a": one, "b": one}] * 2]
    results, calls = _run(kinds, "spread", requests)
    expected = [each["a"] + each.get("b", [[10, 20]]) for each in requests]
    assert [result["y"].tolist() for result in results] == [y.tolist() for y in expected]
    assert calls == 4


def test_texts_of_any_length_share_a_call_and_pairs_another(encoder):
    texts = [np.array([text], object) for text in (b"the cat", b"a dog sat on the mat", b"good")]
    requests = [{"text": x} for x in texts] + [{"text": x, "text_pair": texts[0]} for x in texts]
    results, calls = _run(encoder, "text", requests)
    assert calls == 2
    for request, result in zip(requests, results, strict=True):
        (alone,), _ = _run(encoder, "text", [request])
        np.testing.assert_allclose(result["embedding"], alone["embedding"], atol=1e-6)


def test_a_batch_has_a_limit_and_uneven_inputs_stay_out():
    seen = []

    def add(inputs):
        seen.append(len(inputs["a"]))
        if len(inputs["a"]) != len(inputs["b"]):
            raise InputError("uneven")
        return {"y": inputs["a"] + inputs["b"]}

    sizes = [(1, 2), (2, 1), *[(2, 2)] * 5]
    requests = [{"a": np.ones(a), "b": np.ones(b)} for a, b in sizes]
    results = _at_once(
        Lane(add, Settings(max_batch_size=4), Histogram([1]), Batching(add, 2)), requests
    )
    assert [isinstance(result, RequestError) for result in results] == [True] * 2 + [False] * 5
    assert sorted(seen) == [1, 2, 2, 4, 4]


def test_a_call_that_cannot_be_cancelled_fails_alone_and_frees_the_lane():
    released = threading.Event()

    def stuck_on_seven(inputs):
        if 7 in inputs["x"]:
            released.wait()
        return inputs

    settings = Settings(rest_api_timeout_in_ms=500, workers=1)
    lane = Lane(stuck_on_seven, settings, Histogram([1]), Batching(stuck_on_seven, 1))
    try:
        results = _at_once(lane, [{"x": np.int32([n])} for n in (1, 7, 2)])
    finally:
        released.set()
    answers = [r.code if isinstance(r, RequestError) else r["x"].tolist() for r in results]
    assert answers == [[1], "DEADLINE_EXCEEDED", [2]]


@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "name",
    ["k2_multi_io", "k3_bilstm_tagger", "k3_transformer_block", "tabular_dnn_tf1", "tfx_penguins"],
)
def test_joined_rows_give_tensorflows_results(name, out):
    cases = map(read_case, (ZOO / name / "cases").glob("serving_default.*.npz"))
    inputs, expected = max(cases, key=lambda case: len(next(iter(case[0].values()))))
    count = len(next(iter(inputs.values())))
    inputs = {key: x.astype(object) if x.dtype.kind == "S" else x for key, x in inputs.items()}
    rows = [{key: x[row : row + 1] for key, x in inputs.items()} for row in range(count)]
    results, calls = _run(bundle_of(ZOO / name / "model", out), "serving_default", rows)
    assert calls == 1 < count
    for key, wanted in expected.items():
        joined = np.concatenate([result[key] for result in results])
        np.testing.assert_allclose(joined, wanted, 1e-4, 1e-4)
