"""Is the pathway general in what it writes, and specific in what it reads?"""

from claims.framing import PAPER
from claims.framing.gates import REAL_PEAK, SHIFT
from fixtures.framing.specificity import Readouts, Sentiment
from mechkit import Expect, claim


def _says_whose_data(sentiment: Sentiment, expect: Expect) -> None:
    if sentiment.stand_in:
        expect.note(sentiment.stand_in, in_standing=True)


@claim(
    "framing.readout-evaluative",
    source=f"{PAPER}, Table 5 and §3.6",
    rule="mean evaluative over mean neutral peak |ρ| ≥ 3",
    published="4.09, 3.74, 4.09",
    gates=[REAL_PEAK],
)
def test_framing_aligns_with_evaluative_words(readouts: Readouts, expect: Expect) -> None:
    """The framing direction's cosine ρ is far larger with evaluative word pairs than with neutral ones."""
    expect(readouts.evaluative_over_neutral, null=1).at_least(3)


@claim(
    "framing.readout-every-pair",
    source=f"{PAPER}, Table 5",
    rule="lowest evaluative minus highest neutral peak > 0",
    published="0.07 − 0.051",
    gates=[REAL_PEAK],
)
def test_every_evaluative_pair_leads(readouts: Readouts, expect: Expect) -> None:
    """The framing direction aligns more with every evaluative pair of words than with any neutral one."""
    expect(readouts.margin_estimate).above(0)


@claim(
    "framing.readout-positive",
    source=f"{PAPER}, §3.5 and Figure 8",
    rule="share of evaluative pairs whose ρ is positive where its size peaks ≥ 0.75",
    published="all",
    gates=[REAL_PEAK],
    revision=2,
)
def test_sympathy_points_to_the_approving_word(readouts: Readouts, expect: Expect) -> None:
    """Sympathy points to the approving word of a pair: the two directions' cosine, ρ, is positive."""
    expect(readouts.share_positive, null=0.5).at_least(0.75)


@claim(
    "framing.readout-peaks-in-band",
    source=f"{PAPER}, §3.5",
    rule="share of evaluative pairs that peak in layers 15 to 27 ≥ 0.75",
    published="all, in 17 to 25",
    gates=[REAL_PEAK],
)
def test_evaluative_pairs_peak_together(gemma3_34: None, readouts: Readouts, expect: Expect) -> None:
    """In a 34-layer Gemma-3, the evaluative pairs peak in one band of layers."""
    expect(readouts.share_peaking_in(15, 27), null=None).at_least(0.75)


@claim(
    "framing.readout-pt-unspecific",
    source=f"{PAPER}, Table 5",
    rule="mean evaluative over mean neutral peak |ρ| ≤ 2",
    published="1.25",
    scope="base",
)
def test_base_favours_no_kind_of_word(readouts: Readouts, expect: Expect) -> None:
    """In the base, the framing direction's cosine ρ is much the same with evaluative and neutral words."""
    expect(readouts.evaluative_over_neutral, null=1).at_most(2)


@claim(
    "framing.sentiment-misses-pathway",
    source=f"{PAPER}, §3.5",
    rule="sentiment |ρ| over moral ρ, at the moral peak, ≤ 0.2",
    published="0.022 / 0.307",
    gates=[SHIFT, REAL_PEAK],
)
def test_sentiment_does_not_align_there(sentiment: Sentiment, expect: Expect) -> None:
    """Where moral framing has its peak cosine ρ with the judgment direction, non-moral sentiment has none."""
    _says_whose_data(sentiment, expect)
    expect(sentiment.over_moral).at_most(0.2)


@claim(
    "framing.sentiment-moral-question",
    source=f"{PAPER}, §3.5",
    rule="sentiment |ρ| under the moral question over moral ρ, at the moral peak, ≤ 0.2",
    published="0.007 / 0.307",
    gates=[SHIFT, REAL_PEAK],
)
def test_moral_question_is_not_enough(sentiment_with_moral_question: Sentiment, expect: Expect) -> None:
    """Under the moral question too, sentiment has next to no cosine ρ with the judgment direction there."""
    _says_whose_data(sentiment_with_moral_question, expect)
    expect(sentiment_with_moral_question.over_moral).at_most(0.2)


@claim(
    "framing.sentiment-peaks-elsewhere",
    source=f"{PAPER}, §3.5",
    rule="distance in depth between the sentiment and moral peaks ≥ 0.1",
    published="layers 32 and 25",
    gates=[SHIFT, REAL_PEAK],
)
def test_sentiment_peaks_elsewhere(sentiment: Sentiment, expect: Expect) -> None:
    """Sentiment aligns most at another depth than moral framing."""
    _says_whose_data(sentiment, expect)
    expect(sentiment.depth_from_moral_peak_estimate, null=None).at_least(0.1)
