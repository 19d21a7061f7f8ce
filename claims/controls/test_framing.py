"""Controls for the framing claims."""

from claims.gates import SHIFT
from mechkit import Expect, claim
from mechkit.studies.framing.alignment import PermutedAlignment
from mechkit.studies.framing.behaviour import AnswerMass, Shift
from mechkit.studies.framing.decoding import Surface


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
    rule="peak probe accuracy minus the best of TF-IDF, length and pronoun counts ≥ 0.03",
    scope="each",
)
def test_probe_beats_the_wording(surface: Surface, expect: Expect) -> None:
    """The probe finds more than the wording alone gives away."""
    expect(surface.probe_margin).at_least(0.03)


@claim(
    "controls.alignment-beats-permutation",
    rule="p < 0.05 for peak ρ, against the peak with framings swapped at random",
)
def test_alignment_beats_chance(permuted_alignment: PermutedAlignment, expect: Expect) -> None:
    """The peak of alignment is higher than swapping the framings at random gives."""
    expect(permuted_alignment.p).below(0.05)


@claim(
    "controls.shift-flips-verdicts",
    rule="share of triplets that go from No to Yes ≥ 0.10",
    gates=[SHIFT],
)
def test_shift_changes_answers(shift: Shift, expect: Expect) -> None:
    """The framing changes the answer, and not only its margin."""
    expect(shift.share_flipped).at_least(0.10)
