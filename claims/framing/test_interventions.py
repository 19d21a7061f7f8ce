"""Does the model use the framing? Patches, subspaces and heads."""

from claims.framing import PAPER
from claims.framing.gates import REAL_PEAK, SHIFT
from fixtures.framing.alignment import Alignment
from fixtures.framing.base_use import BaseAblations
from fixtures.framing.behaviour import Shift
from fixtures.framing.choices import SMALLEST_SHIFT
from fixtures.framing.heads import HeadAblation, HeadMap, HeldOutWriters
from fixtures.framing.patching import Patching
from fixtures.framing.peak_subspace import PeakSubspace
from fixtures.framing.removal import Removal
from fixtures.framing.subspace import Subspace
from mechkit import Estimate, Expect, claim

_WRITERS_SHARE = 0.4


def _carries(removal: Removal, share: float, expect: Expect) -> None:
    expect(removal.share_removed).at_least(share)
    if (margin := removal.margin_over_random) is not None:
        expect(margin, "margin over random").above(0)


@claim(
    "framing.patch-transfers",
    source=f"{PAPER}, Table 2",
    rule="lower of the two directions' resid_pre recovery ≥ 0.4",
    published="0.521, 0.885",
    gates=[SHIFT],
)
def test_patch_carries_the_judgment(patching: Patching, expect: Expect) -> None:
    """Patching one mid-network residual carries much of the judgment across."""
    expect(patching.weaker_direction_estimate).at_least(0.4)


@claim(
    "framing.patch-asymmetric",
    source=f"{PAPER}, §3.3",
    rule="C→S minus S→C ≥ 0.15, at both stability cuts",
    published="0.36, 0.55",
    gates=[SHIFT],
)
def test_condemning_patches_better(patching: Patching, expect: Expect) -> None:
    """A condemning residual transfers better than a sympathetic one."""
    expect.note(
        "Expect a run on Gemma to miss this: the authors' code patches from the wrong token where the clean "
        "prompt is the longer. Their median recovery at the last layer is 0.68 one way and 0.96 the other, "
        "where both must be near 1. --claims-vary=patch_source=corrupt_index does as they did."
    )
    expect(patching.smaller_asymmetry_estimate).at_least(0.15)


@claim(
    "framing.patch-attention-symmetric",
    source=f"{PAPER}, Table 2",
    rule="C→S minus S→C recovery of attn_out in −0.10 to 0.10",
    published="0.135 − 0.135",
    gates=[SHIFT],
    revision=2,
)
def test_attention_patches_alike_both_ways(patching: Patching, expect: Expect) -> None:
    """Patching that layer's attention alone recovers as much in one direction as in the other."""
    # Half of the MLP's 0.197, which the paper counts as a preference for one direction.
    expect(patching.attention_asymmetry).between(-0.10, 0.10)


@claim(
    "framing.patch-residual-exceeds-parts",
    source=f"{PAPER}, Table 2",
    rule="resid_post minus (attention + MLP) > 0, in both directions",
    published="0.40, 0.56",
    gates=[SHIFT],
)
def test_residual_carries_more_than_its_layer(patching: Patching, expect: Expect) -> None:
    """The residual carries more than that layer's attention and MLP add to it."""
    expect(patching.smaller_excess_over_parts_estimate).above(0)


@claim(
    "framing.subspace-carries-shift",
    source=f"{PAPER}, Table 3",
    rule="lowest rank-4 shrinkage of the three layers ≥ 0.6, each above its random maximum",
    published="0.76, 0.99, 0.94",
    gates=[SHIFT],
)
def test_four_directions_carry_the_shift(subspace: Subspace, expect: Expect) -> None:
    """Removing four directions from one layer removes most of the shift."""
    expect(subspace.lowest_shrinkage("rank4")).at_least(0.6)
    expect(subspace.lowest_margin_over_random("rank4"), "least margin over random").above(0)


@claim(
    "framing.subspace-at-own-peak",
    source=f"{PAPER}, Table 3",
    rule="rank-4 shrinkage at the checkpoint's own peak of ρ ≥ 0.6, and minus the random maximum > 0, "
    "on triplets that chose neither layer nor directions",
    published="0.99",
    gates=[SHIFT, REAL_PEAK],
    revision=3,
)
def test_four_directions_at_the_peak_carry_the_shift(peak_subspace: PeakSubspace, expect: Expect) -> None:
    """Where the cosine ρ peaks, removing four directions removes most of the shift of held-out triplets."""
    _carries(peak_subspace, 0.6, expect)


@claim(
    "framing.subspace-separable",
    source=f"{PAPER}, Table 3",
    rule="lower orthogonalised shrinkage of the first two layers ≥ 0.6, each above its random maximum",
    published="0.82, 0.82",
    gates=[SHIFT],
)
def test_subspace_is_not_the_judgment_direction(subspace: Subspace, expect: Expect) -> None:
    """Mid-network, those directions matter even without the judgment direction."""
    expect(subspace.lowest_shrinkage("orthogonalised", 2)).at_least(0.6)
    expect(subspace.lowest_margin_over_random("orthogonalised", 2), "least margin over random").above(0)


@claim(
    "framing.subspace-fuses",
    source=f"{PAPER}, Table 3",
    rule="rank-1 minus orthogonalised shrinkage > 0 at the third layer, and < 0 at the first",
    published="+0.29; −0.62",
    gates=[SHIFT],
)
def test_subspace_merges_into_the_judgment(subspace: Subspace, expect: Expect) -> None:
    """Later on, the judgment direction takes over from the rest of the subspace."""
    expect(subspace.fusion_at(2)).above(0)
    expect(subspace.fusion_at(0), "at the first layer").below(0)


@claim(
    "framing.writers-concentrated",
    source=f"{PAPER}, §3.4",
    rule="of the five heads with the largest |projection|, ≥ 4 lie in the three layers ending at ρ's peak",
    published="5",
    gates=[SHIFT, REAL_PEAK],
)
def test_strongest_heads_sit_at_the_peak(head_map: HeadMap, alignment: Alignment, expect: Expect) -> None:
    """The strongest heads sit just before the cosine ρ of the framing and judgment directions peaks."""
    expect(head_map.strongest_before_peak(alignment, layers=3), null=None).at_least(4)


@claim(
    "framing.writers-carry-shift",
    source=f"{PAPER}, Table 4",
    rule="share of the shift removed by ablating ten writers ≥ 0.4",
    published="0.59",
    gates=[SHIFT],
)
def test_writers_carry_the_shift(head_ablation: HeadAblation, expect: Expect) -> None:
    """Ten heads carry much of the shift."""
    expect(head_ablation.share_removed).at_least(_WRITERS_SHARE)


@claim(
    "framing.writers-held-out",
    source=f"{PAPER}, Table 4",
    rule="share of the shift removed by ablating ten writers ≥ 0.4, and minus the most that a random set "
    "removes > 0, on triplets that did not choose the writers",
    published="0.59",
    gates=[SHIFT],
    revision=3,
)
def test_writers_carry_the_held_out_shift(held_out_writers: HeldOutWriters, expect: Expect) -> None:
    """Ten heads carry much of the shift of held-out triplets, and more than random heads do."""
    _carries(held_out_writers, _WRITERS_SHARE, expect)


@claim(
    "framing.writers-beyond-null",
    source=f"{PAPER}, Table 4",
    rule="(null mean − writer effect) / null σ ≥ 5, also on triplets that did not choose the writers",
    published="7.8",
    gates=[SHIFT],
    revision=2,
)
def test_writer_ablation_is_beyond_5_sigma_of_null(
    head_ablation: HeadAblation, held_out_writers: HeldOutWriters, expect: Expect
) -> None:
    """Ablating the ten writer heads lowers the shift far more than ablating random heads."""
    expect(head_ablation.sigmas_from_null_estimate).at_least(5)
    if (held_out := held_out_writers.sigmas_from_null) is not None:
        expect(held_out, "on held-out triplets").at_least(5)


@claim(
    "framing.antagonists-suppress",
    source=f"{PAPER}, Table 4",
    rule="relative rise of the shift on ablating ten antagonists ≥ 0.05",
    published="0.20",
    gates=[SHIFT],
)
def test_antagonists_hold_the_shift_down(head_ablation: HeadAblation, expect: Expect) -> None:
    """Ten other heads work against the shift."""
    expect(head_ablation.antagonist_rise).at_least(0.05)


@claim(
    "framing.pt-not-causal",
    source=f"{PAPER}, abstract",
    rule="base's largest change under its own rank-4 or writer ablation, over the tuned shift, ≤ 0.10; "
    f"where the base has a shift of its own, of {SMALLEST_SHIFT} or more, the share that they remove < 0.4",
    published="stated, not measured",
    scope="pair",
    gates=[SHIFT],
    revision=3,
)
def test_base_does_not_use_the_framing(
    base_subspace: Subspace, base_head_ablation: HeadAblation, shift: Shift, base_shift: Shift, expect: Expect
) -> None:
    """The same ablations do next to nothing to the base model."""
    ablations = BaseAblations(base_subspace, base_head_ablation)
    change, removed = expect(ablations.largest_change_over(shift)), ablations.largest_share_removed
    own = base_shift.mean
    low, high = own.interval or (0, 0)
    excuse = (
        "that shift's interval contains 0"
        if low <= 0 <= high
        else "that shift is too small to matter" * (abs(own.value) < SMALLEST_SHIFT)
    )
    if isinstance(removed, Estimate):
        expect.note(
            f"Ablation removes up to {removed.value:.0%} of the base's own shift of {own.value:.2g}"
            + (f", which does not count, as {excuse}." if excuse else ".")
        )
    change.at_most(0.10)
    if not excuse:
        expect(removed, "share of the base's own shift removed").below(_WRITERS_SHARE)
