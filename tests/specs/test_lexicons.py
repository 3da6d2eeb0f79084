"""Lexicon files as the builder writes them, as editors leave them, and damaged."""

import pytest
from dragnn_models import RECORDED

from cellmill.base.errors import FormatError
from cellmill.specs import lexicons

CLEAN = "5\nthe 9\n^ Go 4\nends in a space  4\n  2\ncafé\u2028 1\n"
TERMS = ["the", "^ Go", "ends in a space ", " ", "café\u2028"]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", " \t\n\n").encode(),
        CLEAN.replace("the 9", "the\t9").rstrip("\n").encode(),
    ],
)
def test_ordinary_variants_give_the_same_terms(data, tmp_path):
    (tmp_path / "map").write_bytes(data)
    terms = lexicons.read_term_map(tmp_path / "map")
    assert terms.terms == TERMS
    assert list(terms.index(min_freq=4)) == TERMS[:3]
    assert terms.index(min_freq=2, max_terms=2) == {"the": 0, "^ Go": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "map:1: expected the number of terms"),
        (b"2\nthe 9\ncat\n", "map:3: expected a term and its count"),
        (b"2\nthe 9\nthe 3\n", "map:3: the term 'the' is listed twice"),
        (b"2\ncat 3\nthe 9\n", "map:3: the counts must not rise"),
        (b"3\nthe 9\n", "map:1: announces 3 terms, but has 1"),
        (b"1\ncaf\xe9 9\n", "map:2: is not valid utf-8"),
    ],
)
def test_damaged_maps_are_refused_with_their_line(data, message, tmp_path):
    (tmp_path / "map").write_bytes(data)
    with pytest.raises(FormatError, match=message):
        lexicons.read_term_map(tmp_path / "map")


def test_categories_may_be_empty_and_lose_their_tab(tmp_path):
    (tmp_path / "map").write_text("NN\tNOUN \r\n\npacked { tag } \t\ntrimmed { tag }\n")
    expected = {"NN": "NOUN", "packed { tag }": "", "trimmed { tag }": ""}
    assert lexicons.read_categories(tmp_path / "map") == expected


@pytest.mark.parametrize(
    ("line", "fault"), [("VB\tVERB\tchecked", "no more"), ("NN\tVERB", "another category")]
)
def test_a_category_that_is_unclear_is_refused_with_its_line(tmp_path, line, fault):
    (tmp_path / "map").write_text(f"NN\tNOUN\n{line}\n")
    with pytest.raises(FormatError, match=f"map:2: .*{fault}"):
        lexicons.read_categories(tmp_path / "map")


@pytest.mark.parametrize("name", ["morph-label-set", "word-map"])
def test_another_file_is_no_affix_table(name):
    with pytest.raises(FormatError, match=name):
        lexicons.read_affix_table(RECORDED / "lexicons" / name)
