"""DRAGNN models from `cellmill convert` to `cellmill annotate`, against the original's outputs."""

import functools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from commands import cellmill, start_cellmill
from shared_data import DRAGNN_MODELS, SHARED, TAGGER, needs_shared

from cellmill.base.errors import InputError
from cellmill.runtime import Token, load
from cellmill.runtime.model import open_version

BACKENDS = ["myelin", "xla", "reference"]
BLANK = "\t_" * 8


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Converts a copy of a model, deletes the copy and moves the bundle."""

    @functools.cache
    def converted(name):
        folder = tmp_path_factory.mktemp(name)
        source = TAGGER if name == "tagger" else DRAGNN_MODELS / name
        work = folder / "work"
        shutil.copytree(source, work / "model", copy_function=shutil.copyfile)
        flags = ["--xla", "none"] if name == "parser-checkpoint" else []
        cellmill("convert", work / "model", "--output", work / "out", *flags)
        shutil.copytree(work / "out" / "versions" / "1", folder / "moved bundle")
        for path in work.rglob("*"):
            path.chmod(0o700)
        shutil.rmtree(work)
        return folder / "moved bundle"

    return converted


def rows_of(text):
    blocks = (block.split("\n") for block in text.strip("\n").split("\n\n"))
    return [[line.split("\t") for line in block if not line.startswith("#")] for block in blocks]


def predictions(text):
    words = ([row for row in rows if row[0].isdigit()] for rows in rows_of(text))
    return [[[row[1], row[3], row[4], row[6], row[7]] for row in rows] for rows in words]


def corpus_without_labels():
    """The rows of the sentences in `expected.conllu` and then `expected-ru.conllu`."""
    english, russian = (
        rows_of((SHARED / "corpora" / f"{name}-ud-test-300.conllu").read_text(encoding="utf-8"))
        for name in ("en_ewt", "ru_gsd")
    )
    return [
        "".join("\t".join([*row[:2], *"_" * 7, row[9]]) + "\n" for row in rows) + "\n"
        for rows in english + russian[:100]
    ]


@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["tagger", "parser", "segmenter"])
def test_every_prediction_is_the_originals(converted, name, backend, tmp_path):
    # Step by step, the other back ends need minutes for all sentences.
    stride = 1 if backend == "myelin" or os.environ.get("CELLMILL_ALL_SENTENCES") else 25
    (tmp_path / "in.conllu").write_text("".join(corpus_without_labels()[::stride]), "utf-8")
    flags = ["--raw-tags", "--backend", backend]
    output = cellmill("annotate", converted(name), tmp_path / "in.conllu", *flags).stdout
    files = (DRAGNN_MODELS / name / file for file in ("expected.conllu", "expected-ru.conllu"))
    expected = predictions("".join(file.read_text(encoding="utf-8") for file in files))
    assert predictions(output) == expected[::stride]


@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["tagger", "parser", "segmenter"])
def test_every_layer_is_the_originals(converted, name, backend):
    annotator, folder = open_version(converted(name), backend).annotator, DRAGNN_MODELS / name
    for trace in ("trace", "trace-ru"):
        actual = {}
        for sentence in json.loads((folder / f"{trace}.json").read_bytes())["sentences"]:
            spans = sentence["tokens"]
            tokens = [
                Token(word, spacing=" " * (following[1] - end - 1))
                for (word, _, end), following in zip(spans, spans[1:] + spans[-1:], strict=True)
            ]
            for component, layers in annotator.trace(tokens).items():
                actual |= {f"s{sentence['index']}/{component}/{k}": v for k, v in layers.items()}
        expected = np.load(folder / f"{trace}.npz")
        assert actual.keys() == expected.keys()
        for key, values in expected.items():
            np.testing.assert_allclose(actual[key], values, rtol=0, atol=1e-4, err_msg=key)


@needs_shared
@pytest.mark.exhaustive
def test_a_training_checkpoint_gives_the_same_cells_and_weights_as_its_export(converted):
    """So what holds for the parser on each back end holds for this."""

    def contents(name):
        files = json.loads((converted(name) / "manifest.json").read_bytes())["files"]
        code = ("cells/cell", "cells/program", "myelin/", "ArrayVariableStore")
        return {file: digest for file, digest in files.items() if file.startswith(code)}

    assert contents("parser-checkpoint") == contents("parser") != {}
    expected = DRAGNN_MODELS / "parser" / "expected.conllu"
    output = cellmill("annotate", converted("parser-checkpoint"), expected, "--raw-tags").stdout
    assert output == expected.read_text(encoding="utf-8")


@needs_shared
@pytest.mark.exhaustive
def test_text_goes_through_the_segmenter_and_tags_are_unpacked(converted):
    text = "What if Google Morphed Into GoogleOS?"
    flags = ["--segmenter", converted("segmenter")]
    output = cellmill("annotate", converted("parser"), *flags, given=f"{text}\n".encode()).stdout
    assert output.split("\n")[:2] == [
        f"# text = {text}",
        "1\tWhat\t_\tPRON\tWP\tPronType=Int\t0\troot\t_\t_",
    ]
    assert output.split("\n")[6].endswith("\tNOUN\tNN\tNumber=Sing\t4\tnmod\t_\tSpaceAfter=No")
    refused = cellmill("annotate", converted("parser"), "--segmenter", converted("tagger"), code=2)
    assert "does not split text" in refused.stderr


@needs_shared
@pytest.mark.exhaustive
def test_a_parse_of_2000_tokens_is_complete(converted):
    (tokens,) = load(converted("parser")).annotate([["The", "cat", "sat", ","] * 500])
    assert len(tokens) == 2000
    assert all(token.label and 0 <= token.head <= 2000 for token in tokens)


def test_comments_and_other_columns_are_kept(converted):
    given = (
        "# id = 1\n1-2\tThecat" + BLANK + "\n1\tThe\tthe\tX\tX\tA=b\t2\tdet\t2:det\tM=1\n"
        "2\tcat\tcat\t_\t_\t_\t0\troot\t_\t_\n\n# id = 2: no words\n\n"
    )
    expected = given.replace("\tX\tX", "\tDET\tDT").replace("cat\tcat\t_\t_", "cat\tcat\tNOUN\tNN")
    assert cellmill("annotate", converted("tagger"), given=given.encode()).stdout == expected


@pytest.mark.parametrize("in_file", [False, True])
def test_no_sentence_is_dropped(converted, in_file, tmp_path):
    given = b"The cat\n\n" + b"word " * 2000 + b"\ncaf\xe9\nunread\n"
    (tmp_path / "in.txt").write_bytes(given)
    file = tmp_path / "in.txt" if in_file else "-"
    done = cellmill("annotate", converted("tagger"), file, given=given, code=2)
    assert list(map(len, rows_of(done.stdout))) == [2, 0, 2000]
    assert ":4: is not valid UTF-8" in done.stderr


def test_each_sentence_is_answered_before_the_next_is_read(converted):
    with start_cellmill("annotate", converted("tagger")) as process:
        process.stdin.write(b"The cat\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"# text = The cat\n"
        process.stdin.close()
        assert b"\tNOUN\tNN\t" in process.stdout.read()


def test_batches_and_threads_change_nothing(converted):
    model = load(converted("tagger"))
    words = ["I", "can", "book", "a", "well-known", "flight", "to", "Zürich", "."] * 9
    sentences = [words[start : start + length] for start in range(9) for length in (0, 1, 5, 70)]
    sentences += [words[start : 2 * start] for start in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda sentence: model.annotate([sentence])[0], sentences))
    assert model.annotate(sentences) == alone
    assert [[token.word for token in tokens] for tokens in alone] == sentences


@pytest.mark.parametrize(
    ("sentences", "message"),
    [
        ("The cat", "takes a list of sentences"),
        ([["A"], [b"cat"]], "sentence 2: .* this has bytes"),
        ([["A"], None], "sentence 2: .* this has NoneType"),
        ([["A", ""]], "sentence 1: word 2 is empty"),
        ([["a" * 200_001]], "the limit is 200,000"),
    ],
)
def test_what_cannot_be_annotated(converted, sentences, message):
    with pytest.raises(InputError, match=message):
        load(converted("tagger")).annotate(sentences)
