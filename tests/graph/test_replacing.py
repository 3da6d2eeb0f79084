"""The shortcut for sets of ASCII characters gives what RE2 gives."""

import pytest

from cellmill.graph.host.regex import replacer

TEXT = bytes(range(256)) + "a, b..  c\t\n\\]-é".encode()
PUNCTUATION = rb"[!\"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']"


@pytest.mark.parametrize("rewrite", [b"", b" - "])
@pytest.mark.parametrize(
    "pattern", [PUNCTUATION, rb"[[:punct:]]+", rb"\s+", rb"[a-c\d]", rb"[^a]", rb"[\W]", rb"[a][b]"]
)
def test_a_set_is_replaced_as_it_is_inside_a_group(pattern, rewrite):
    searched = replacer(b"(?:" + pattern + b")", rewrite, True)
    assert replacer(pattern, rewrite, True)(TEXT) == searched(TEXT)
