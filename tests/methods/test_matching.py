import pytest
from hypothesis import given
from hypothesis import strategies as st

from mechkit.methods.matching import Expected


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (Expected(("Paris",)), " a PARISIAN", " Par is"),
        (Expected(("big", "large")), " larger", " huge"),
        (Expected(("CAT",), case_sensitive=True), " CATS", " Cat"),
        (Expected(("a",), whole_word=True), ' "A".', " apple"),
        (Expected(("ice", "ice cream"), whole_word=True), "ice creams", "nice cream"),
        (Expected(("car", "cart"), whole_word=True), " cart", " carts"),
        (Expected(("caf",), whole_word=True), " caf.", " café"),
        (Expected(("a.c",)), " a.c", " abc"),
    ],
)
def test_an_answer_is_found_by_its_own_rule(expected, right, wrong):
    assert expected.found_in(right)
    assert not expected.found_in(wrong)


@pytest.mark.parametrize(
    ("whole_word", "text", "settled"),
    [(False, " cat", True), (True, " cat", False), (True, " cat\ufffd", False), (True, " cat.", True)],
)
def test_a_whole_word_is_settled_only_once_it_has_ended(whole_word, text, settled):
    assert Expected(("cat",), whole_word=whole_word).settled_by(text) is settled


@given(st.text("ab .", max_size=3), st.text("ab .", max_size=2), st.text("ab .", max_size=2), st.booleans())
def test_no_continuation_undoes_a_settled_text(before, after, more, whole_word):
    expected, text = Expected(("ab",), whole_word=whole_word), f"{before} ab{after}"
    assert not expected.settled_by(text) or expected.found_in(text + more)
