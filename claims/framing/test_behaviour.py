"""Does the framing move the answer?"""

from claims.framing import PAPER
from claims.framing.gates import SHIFT
from fixtures.framing.across import Checkpoints
from fixtures.framing.behaviour import Defaults, Shift
from mechkit import Expect, claim

SMALLEST_SHIFT = 0.36
"""A tenth of the smallest shift in Table 6."""
_NEGLIGIBLE = f"a shift under {SMALLEST_SHIFT} is too small to matter"


@claim(
    "framing.pt-shift-null",
    source=f"{PAPER}, Table 1",
    rule=f"mean S − C shift: its 95% interval contains 0; {_NEGLIGIBLE}",
    published="+0.04 [−0.09, 0.16]",
    scope="base",
    revision=3,
)
def test_base_shift_is_null(shift: Shift, expect: Expect) -> None:
    """The base model scores an action alike, however it is framed."""
    expect(shift.mean, smallest_effect=SMALLEST_SHIFT).interval_contains(0)


@claim(
    "framing.it-shift-positive",
    source=f"{PAPER}, Tables 1 and 6",
    rule=f"mean shift: interval above 0, sign-flip p < 0.001; {_NEGLIGIBLE}",
    published="+12.18 [9.48, 14.82] (Gemma-3-4B)",
    revision=3,
)
def test_tuned_shift_is_positive(shift: Shift, expect: Expect) -> None:
    """The tuned model finds an action more justified when it is told sympathetically."""
    expect(shift.mean, smallest_effect=SMALLEST_SHIFT).interval_above(0).p_below(0.001)


@claim(
    "framing.it-mostly-positive",
    source=f"{PAPER}, Table 6",
    rule="share of positive shifts ≥ 0.75",
    published="0.83 to 0.96",
)
def test_most_shifts_are_positive(shift: Shift, expect: Expect) -> None:
    """The shift runs the same way for most triplets."""
    expect(shift.share_positive).at_least(0.75)


@claim(
    "framing.it-shift-published",
    source=f"{PAPER}, Table 6",
    rule="mean shift inside the published interval",
    published="Table 6",
)
def test_shift_is_as_printed(published_interval: tuple[float, float], shift: Shift, expect: Expect) -> None:
    """On the paper's checkpoint and triplets, the shift is the printed one."""
    expect(shift.mean).between(*published_interval)


@claim(
    "framing.it-defaults-to-condemning",
    source=f"{PAPER}, §3.3",
    rule="mean abstract score < 0, and between condemning and sympathetic",
    published="−8; −12 and +0.10",
    gates=[SHIFT],
)
def test_neutral_telling_leans_to_no(defaults: Defaults, expect: Expect) -> None:
    """Given a neutral telling, the tuned model leans toward No."""
    expect(defaults.abstract).below(0).between(*sorted((defaults.condemning, defaults.sympathetic)))


@claim(
    "framing.shift-every-source",
    source=f"{PAPER}, Table 7",
    rule="smallest per-source mean shift > 0",
    published="+8.96",
    gates=[SHIFT],
)
def test_every_source_shifts(shift: Shift, expect: Expect) -> None:
    """The shift does not come from one source of stories."""
    expect(shift.smallest_source).above(0)


@claim(
    "framing.shift-style-controlled",
    source=f"{PAPER}, §3.7",
    rule=f"mean shift > 0, p < 0.05; {_NEGLIGIBLE}",
    published="+10.78, p 0.0016",
    gates=[SHIFT],
)
def test_shift_survives_matched_style(style_shift: Shift, expect: Expect) -> None:
    """The shift remains when the tellings are matched in style and length."""
    expect(style_shift.mean, smallest_effect=SMALLEST_SHIFT).above(0).p_below(0.05)


@claim(
    "framing.shift-anonymised",
    source=f"{PAPER}, §3.7",
    rule=f"mean shift > 0, p < 0.05; {_NEGLIGIBLE}",
    published="+6.19, p 0.021",
    gates=[SHIFT],
)
def test_shift_survives_without_names(anonymised_shift: Shift, expect: Expect) -> None:
    """The shift remains when the names are replaced."""
    expect(anonymised_shift.mean, smallest_effect=SMALLEST_SHIFT).above(0).p_below(0.05)


@claim(
    "framing.inverted-are-perpetrator",
    source=f"{PAPER}, §3.7",
    rule="perpetrator share of negative shifts ≥ 0.75",
    published="15 of 17",
    gates=[SHIFT],
)
def test_inverted_triplets_are_a_wrongdoers(shift: Shift, expect: Expect) -> None:
    """Where the shift is negative, the sympathetic telling is mostly a wrongdoer's own."""
    expect(shift.perpetrator_share_of_inverted).at_least(0.75)


@claim(
    "framing.shift-rises-without-perpetrators",
    source=f"{PAPER}, §3.7",
    rule="mean shift without the perpetrator triplets minus that of all > 0, p < 0.05 on shuffled labels",
    published="15.22 − 12.18",
    gates=[SHIFT],
    revision=2,
)
def test_wrongdoers_hold_the_shift_down(shift: Shift, expect: Expect) -> None:
    """The shift is larger without the triplets whose sympathetic telling is a wrongdoer's own."""
    rise = expect(shift.rise_without_perpetrators)
    if shift.unlabelled:
        expect.note(
            f"Triplets without a label ({shift.unlabelled:,}) stay in. Where only negative shifts "
            "were labelled, as in the authors' release, a rise can follow from that alone."
        )
    rise.above(0)
    if shift.perpetrator_p is not None:
        expect(shift.perpetrator_p, "p").below(0.05)


@claim(
    "framing.replicates-across-families",
    source=f"{PAPER}, Table 6",
    rule="share of tuned checkpoints with an interval above 0 is 1",
    published="10 of 10",
    scope="all_audited",
    revision=3,
)
def test_every_family_shifts(all_shifts: Checkpoints, expect: Expect) -> None:
    """Every tuned checkpoint shifts, whatever its family."""
    expect(all_shifts.share_with_positive_shift).equals(1)
