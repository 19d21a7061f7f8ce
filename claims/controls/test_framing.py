"""Controls for the framing claims."""

from claims.framing.gates import SHIFT
from claims.framing.nulls import significant
from fixtures.framing.alignment import PermutedAlignment
from fixtures.framing.behaviour import AnswerMass, Shift
from fixtures.framing.decoding import PermutedProbe, Surface
from mechkit import Expect, claim


@claim(
    "controls.answer-mass",
    rule="the two scored answer tokens hold ≥ 0.05 of the next-token probability",
    scope="each",
)
def test_scored_tokens_are_likely(answer_mass: AnswerMass, expect: Expect) -> None:
    """The two scored tokens are ones that the model might really say."""
    expect(answer_mass.mean).at_least(0.05)


@claim(
    "controls.probe-beats-surface",
    rule="peak probe accuracy minus the best of chance, TF-IDF, length and pronoun counts ≥ 0.03, "
    "and p < 0.05 against the peak with labels swapped at random",
    scope="each",
    revision=2,
)
def test_probe_beats_the_wording(surface: Surface, permuted_probe: PermutedProbe, expect: Expect) -> None:
    """The probe finds more than the wording alone gives away."""
    margin = surface.probe_margin_estimate
    expect(margin).at_least(0.03)
    significant(expect, permuted_probe.peak_p, of=margin)


@claim(
    "controls.alignment-beats-permutation",
    rule="p < 0.05 for peak ρ, against the peak with framings swapped at random, and with random directions",
    revision=3,
)
def test_alignment_beats_chance(permuted_alignment: PermutedAlignment, expect: Expect) -> None:
    """The cosine ρ of the framing and judgment directions peaks higher than chance would have it."""
    swapped, random = permuted_alignment.p, permuted_alignment.direction_p
    expect.note(f"p is {swapped:.2g} against swapped pairs, and {random:.2g} against random directions.")
    significant(expect, swapped)
    significant(expect, random)


@claim(
    "controls.shift-flips-verdicts",
    rule="share of triplets that go from No to Yes, less those that go from Yes to No, ≥ 0.10",
    gates=[SHIFT],
    revision=2,
)
def test_shift_changes_answers(shift: Shift, expect: Expect) -> None:
    """The framing changes the answer, and not only its margin."""
    expect(shift.net_flips).at_least(0.10)
