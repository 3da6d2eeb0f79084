"""Reading CoNLL-U and plain text, and unpacking tags."""

import io

import pytest

from cellmill.base.errors import InputError
from cellmill.runtime import Token
from cellmill.runtime.dragnn import conllu

CLEAN = """\
# sent_id = 1
# text = Mia's café, then.
1-2\tMia's\t_\t_\t_\t_\t_\t_\t_\t_
1\tMia\tMia\tPROPN\tNNP\tNumber=Sing\t3\tnmod\t3:nmod\t_
2\t's\t's\tPART\tPOS\t_\t1\tcase\t_\t_
3\tcafé\tcafé\tNOUN\tNN\t_\t0\troot\t_\tSpaceAfter=No
3.1\tis\t_\t_\t_\t_\t_\t_\t_\t_
4\t,\t,\tPUNCT\t,\t_\t3\tpunct\t_\tNote=x|SpaceAfter=No
5\tthen\t_\t_\t_\t_\t_\t_\t_\t_

# sent_id = 2

1\t#\t_\t_\t_\t_\t_\t_\t_\t_

"""


def read(data, format="auto"):
    data = data if isinstance(data, bytes) else data.encode()
    return list(conllu.read(io.BytesIO(data), "in", format))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("\t", "   "),
        CLEAN.replace("# sent_id = 2", "\ufeff# sent_id = 2"),
        "\n\n" + CLEAN.replace("\n\n", "\n\n \n").rstrip(),
    ],
)
def test_ordinary_variants_come_back_clean(data):
    assert "".join(block.format() for block in read(data)) == CLEAN


def test_words_are_spaced_as_the_original_reads_them():
    first, empty, last = read(CLEAN)
    assert "".join(token.word + token.spacing for token in first.tokens) == "Mia 's café, then "
    assert first.tokens[0] == Token("Mia", "NNP", "PROPN", "Number=Sing", 3, "nmod")
    assert (empty.tokens, last.tokens, last.place) == ([], [Token("#")], "in:13")
    assert read(CLEAN.replace("\tSpaceAfter", "\tA=b|SpaceAfter"))[0].tokens[2].spacing == " "


def test_the_originals_offsets_give_the_spacing():
    spans = {"Go": (0, 1), "!": (2, 2), "é": (4, 5)}
    rows = (
        f"{number}\t{word}" + "\t_" * 7 + f"\tStart={start}|End={end}\n"
        for number, (word, (start, end)) in enumerate(spans.items(), 1)
    )
    assert [token.spacing for token in read("".join(rows))[0].tokens] == ["", " ", " "]


def test_plain_text_has_a_sentence_on_every_line():
    lines = ["#cats rule", "", "1 cat sat on a mat 4 days in all"]
    blocks = read("\n".join(lines))
    assert [(block.is_text, block.text) for block in blocks] == [(True, line) for line in lines]
    assert read("1\tcat\n", "text")[0].text == "1\tcat"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.encode().replace("é".encode(), b"\xe9"), "in:2: is not valid UTF-8"),
        (CLEAN.encode("utf-16-le"), "in:1: is not valid UTF-8"),
        (CLEAN.replace("\t3:nmod", ""), "in:4: expected a comment or 10 columns"),
        (CLEAN.replace("\n\n", "\n"), "in:11: expected the ID 6, not '1'; put a blank line"),
        (CLEAN.replace("\t0\t", "\troot\t"), "in:6: HEAD must be a number"),
        ("a\n" + "b" * 200_001, "in:2: is over the limit of 200,000"),
    ],
    ids=range(6),
)
def test_faults_name_their_line(data, message):
    with pytest.raises(InputError, match=message):
        read(data)


@pytest.mark.parametrize(
    ("token", "columns"),
    [
        (Token("a", "NN", "NOUN"), ("NOUN", "NN", "")),
        (Token("a", "NOUN++NN"), ("NOUN", "NN", "")),
        (Token("a", morphology="Case=Nom|Abbr=on|fPOS=X++Y"), ("X", "Y", "Case=Nom|Abbr")),
        (
            Token(
                "a",
                r'attribute { name: "Form" value: "\303\251" } '
                r'attribute { name: "fPOS" value: "PUNCT++\'\'" } ',
            ),
            ("PUNCT", "''", "Form=é"),
        ),
    ],
)
def test_tags_unpack(token, columns):
    assert (token.upos, token.xpos, token.feats) == columns
