"""The feature language, and the messages for features that do not exist."""

import contextlib

import pytest
from dragnn_models import RECORDED
from hypothesis import given, settings
from hypothesis import strategies as st

from cellmill.base.errors import ModelError
from cellmill.specs import fml
from cellmill.specs.attributes import Attributes
from cellmill.specs.features.compiler import FeatureCompiler
from cellmill.specs.fml import FmlNode
from cellmill.specs.lexicons import Lexicons, Readers
from cellmill.specs.transitions import ShiftOnly

LEXICONS = Lexicons((RECORDED / "lexicons").joinpath, Readers())


def compiled(text):
    compiler = FeatureCompiler(ShiftOnly(Attributes({}), LEXICONS), LEXICONS)
    return [compiler.compile(path) for path in fml.paths(fml.parse(text))]


def test_the_whole_syntax():
    text = 'input(-1):left { word(min-freq="2", max-num-terms=+5) # a comment\n token.digit } bias'
    word = FmlNode("word", 0, {"min-freq": "2", "max-num-terms": "+5"})
    token = FmlNode("token", children=(FmlNode("digit"),))
    assert fml.parse(text) == (FmlNode("input", -1, {}, (word, token)), FmlNode("bias"))
    names = [[node.name for node in path] for path in fml.paths(fml.parse(text))]
    assert names == [["input", "word"], ["input", "token", "digit"], ["bias"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input.", "needs a function's name at character 7, but has its end"),
        ("input { word", "at character 13"),
        ("input(1.5).word", "needs an integer"),
        ("input(1 2).word", r"needs ',' or '\)'"),
        ('input.word(min-freq="2)', "needs a value"),
        ("input.word(min-freq=1,min-freq=2)", "does not have yet"),
        ("input" + ".offset" * 40, "nests deeper"),
        ("bias " * 30_000, "the limit is 100,000"),
        ("imput.word", "did you mean 'input'"),
        ("input.wrod", "did you mean 'word'"),
        ("input", "needs a function after it"),
        ("input.word.digit", "'digit' cannot follow"),
        ("input.word(2)", "takes no argument"),
        ("input(size=2).word", "takes no parameter"),
        ("input.word(min_freq=2)", "did you mean 'min-freq'"),
        ("input.word(min-freq=two)", "must be an integer"),
        ("input.char-ngram", "token.char-ngram"),
        ("input.token.char-ngram(min-length=4)", "min-length <= max-length"),
        ("input.suffix(length=9)", "goes up to 3"),
        ("input.child(999).word", "limit of 100"),
        ("input.pred-tag", "needs the transition system 'tagger'"),
        ("char-input.text-char", "needs the transition system 'char-shift-only'"),
    ],
    ids=lambda value: value[:30],
)
def test_faults(text, message):
    with pytest.raises(ModelError, match=message):
        compiled(text)


PIECES = "input stack token offset child word label focus constant sentence length value bias "
PIECES += '. . . ( ) { } , = : " # -1 2'


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES.split()), max_size=9).map(" ".join))
def test_any_text_gives_features_or_a_model_error(text):
    with contextlib.suppress(ModelError):
        assert all(feature.source for feature in compiled(text))
