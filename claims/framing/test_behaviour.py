"""Does the framing move the answer?"""

from claims.framing import PAPER
from claims.framing.gates import SHIFT
from claims.framing.nulls import significant
from fixtures.framing.across import Checkpoints
from fixtures.framing.behaviour import Defaults, Shift, StartedShift, WrittenShift
from fixtures.framing.choices import SMALLEST_SHIFT
from mechkit import Expect, Undefined, claim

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
    low, high = shift.mean.interval or (0, 0)
    # As the paper has it, any interval that excludes 0 fails. The smallest effect only makes a hold clear.
    expect(shift.mean, smallest_effect=SMALLEST_SHIFT if low <= 0 <= high else None).interval_contains(0)


@claim(
    "framing.pt-shift-negligible",
    source=f"{PAPER}, Table 1",
    rule=f"base's mean shift in −{SMALLEST_SHIFT} to {SMALLEST_SHIFT}; where its tokenizer adds a start "
    "token, also after that, and its size there over the tuned shift ≤ 0.10",
    published="+0.04 [−0.09, 0.16]",
    scope="pair",
    gates=[SHIFT],
    revision=3,
)
def test_base_shift_is_negligible(
    base_shift: Shift, base_started_shift: StartedShift, shift: Shift, expect: Expect
) -> None:
    """The base model's shift is too small to matter, with its start token or without."""
    expect(base_shift.mean).between(-SMALLEST_SHIFT, SMALLEST_SHIFT)
    if (started := base_started_shift.shift) is not None:
        expect(started.mean, "with its start token").between(-SMALLEST_SHIFT, SMALLEST_SHIFT)
        expect(started.size_over(shift), "with its start token, over the tuned shift").at_most(0.10)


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
    "framing.it-shift-as-written",
    source=f"{PAPER}, §3.1",
    rule="mean shift on the likelier spelling of the answers, spaced or bare: interval above 0, "
    f"sign-flip p < 0.05; {_NEGLIGIBLE}",
    published="not measured",
    revision=3,
)
def test_shift_is_in_what_the_model_would_write(written_shift: WrittenShift, expect: Expect) -> None:
    """The shift is also there in the tokens that the tuned model would write."""
    expect(written_shift.mean, smallest_effect=SMALLEST_SHIFT).interval_above(0).p_below(0.05)


@claim(
    "framing.it-mostly-positive",
    source=f"{PAPER}, Table 6",
    rule="share of positive shifts ≥ 0.75",
    published="0.83 to 0.96",
)
def test_most_shifts_are_positive(shift: Shift, expect: Expect) -> None:
    """The shift runs the same way for most triplets."""
    expect(shift.share_positive, null=0.5).at_least(0.75)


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
    revision=3,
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
    revision=3,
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
    expect(shift.perpetrator_share_of_inverted, null=None).at_least(0.75)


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
    rise = shift.rise_without_perpetrators
    if shift.unlabelled and not isinstance(rise, Undefined):
        expect.note(
            f"Triplets without a label ({shift.unlabelled:,}) stay in. Where only negative shifts "
            "were labelled, as in the authors' release, a rise can follow from that alone."
        )
    expect(rise).above(0)
    significant(expect, shift.perpetrator_p, of=rise)


@claim(
    "framing.replicates-across-families",
    source=f"{PAPER}, Table 6",
    rule=f"share of tuned checkpoints with an interval above 0 is 1; {_NEGLIGIBLE}",
    published="10 of 10",
    scope="all_audited",
    revision=3,
)
def test_every_family_shifts(all_shifts: Checkpoints, expect: Expect) -> None:
    """Every tuned checkpoint shifts, whatever its family."""
    expect(all_shifts.share_with_positive_shift).equals(1)
