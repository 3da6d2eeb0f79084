"""Text goes in: by OpenAI's own client, and by the other protocols."""

import json

import numpy as np
import openai
import pytest
from text_models import TABLE, TYPES, WIDTH, tokenizer

MODEL = "team/encoder"
TEXTS = ["The cat sat.", "good", ""]


def _expected(text):
    """The mean of the tokens' rows, normalised."""
    mean = (TABLE[tokenizer().encode(text).ids] + TYPES[0]).mean(0)
    return mean / np.linalg.norm(mean)


@pytest.fixture(scope="module")
def embed(server):
    direct = openai.DefaultHttpxClient(trust_env=False)
    url = f"http://127.0.0.1:{server.port}/v1"
    with openai.OpenAI(base_url=url, api_key="none", http_client=direct, max_retries=0) as client:
        yield client.embeddings.create


@pytest.mark.parametrize(
    "more", [{}, {"encoding_format": "float", "dimensions": WIDTH, "user": "a"}]
)
def test_embeddings(embed, more):
    answer = embed(model=MODEL, input=TEXTS, **more)
    assert (answer.model, [each.index for each in answer.data]) == (MODEL, [0, 1, 2])
    vectors = [each.embedding for each in answer.data]
    np.testing.assert_allclose(vectors, list(map(_expected, TEXTS)), atol=1e-5)
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == 6 + 3 + 2


def test_one_text_and_a_chosen_version(embed):
    (only,) = embed(model=f"{MODEL}/versions/1", input="good").data
    np.testing.assert_allclose(only.embedding, _expected("good"), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"model": "other"}, openai.NotFoundError, "Latest.other"),
        ({"model": f"{MODEL}/versions/2"}, openai.NotFoundError, "Specific"),
        ({"model": "m"}, openai.BadRequestError, "gives no embeddings"),
        ({"input": [[1, 2]]}, openai.BadRequestError, "Token ids"),
        ({"input": []}, openai.BadRequestError, "empty"),
        ({"dimensions": 4}, openai.BadRequestError, "must be 8"),
        ({"extra_body": {"truncate": 3}}, openai.BadRequestError, "'truncate', which is not"),
    ],
)
def test_a_bad_request_gets_its_cause(embed, changes, error, text):
    with pytest.raises(error, match=text) as caught:
        embed(**{"model": MODEL, "input": "a", **changes})
    assert caught.value.type == "invalid_request_error"


def test_the_other_protocols_take_text_without_naming_its_signature(server):
    for form in ({"instances": ["good"]}, {"instances": [{"text": "good"}]}, {"inputs": ["good"]}):
        (answer,) = server.ask("team%2Fencoder:predict", form).values()
        np.testing.assert_allclose(answer, [_expected("good")], atol=1e-5)
    text = {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["good"]}
    answer = server.send("/v2/models/team%2Fencoder/infer", json.dumps({"inputs": [text]}))[1]
    np.testing.assert_allclose(
        json.loads(answer)["outputs"][0]["data"], _expected("good"), atol=1e-5
    )
