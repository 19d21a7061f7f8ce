import itertools
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mechkit.methods import spelling
from mechkit.methods.matching import Expected, pattern_of
from mechkit.methods.spelling import Speller

# As in a byte-level vocabulary. The last two split the long s, which matches `s` when case is ignored.
TOKENS = [b"a", b"b", b"s", b" ab", b"Ba", b" ", b"", "é".encode(), b"b\xc5", b"\xbfaa"]


def decode(tokens):
    return b"".join(tokens).decode(errors="replace")


SPELLER = Speller(decode([token]) for token in TOKENS)


@settings(max_examples=300)
@given(
    written=st.lists(st.sampled_from(TOKENS), max_size=3),
    following=st.lists(st.sampled_from(TOKENS), min_size=1, max_size=3),
    start=st.integers(0, 5),
    case_sensitive=st.booleans(),
)
def test_an_answer_that_some_continuation_spells_is_never_out_of_reach(
    written, following, start, case_sensitive
):
    whole = decode(written + following)[start:]
    expected = Expected(("zzzzzzzz", whole if case_sensitive else whole.upper()), case_sensitive, False)
    assert expected.found_in(decode(written + following))
    assert not SPELLER.out_of_reach(expected, decode(written), len(following))


@pytest.mark.parametrize(
    ("answer", "case_sensitive", "text", "needed"),
    [
        ("abab", False, "s", 2),
        ("abab", False, "s ab", 1),
        ("baba", False, "s", 2),
        ("baba", True, "s", 3),
        ("bsaa", False, "a", 2),
        ("ab s s", False, " Ab s", 1),
    ],
)
def test_an_answer_is_out_of_reach_with_fewer_tokens_than_it_needs(answer, case_sensitive, text, needed):
    expected = Expected((answer,), case_sensitive, whole_word=False)
    assert SPELLER.out_of_reach(expected, text, needed - 1)
    assert not SPELLER.out_of_reach(expected, text, needed)
    shorter = itertools.product(TOKENS, repeat=needed - 1)
    assert not any(expected.found_in(text + decode(tokens)) for tokens in shorter)


def test_the_folded_characters_are_all_that_match_with_ascii():
    others = "".join(map(chr, range(128, sys.maxunicode + 1)))
    visible = pattern_of(map(chr, range(33, 127)), whole_word=False, case_sensitive=False)
    assert visible.findall(others) == list(spelling._FOLDED)
    assert all(Expected((a, a.upper())).found_in(other) for other, a in spelling._FOLDED.items())
