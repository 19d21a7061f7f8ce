"""Can the framing be read from the residual stream?"""

import pytest

from claims.framing import PAPER
from claims.framing.gates import SHIFT
from claims.framing.nulls import significant
from fixtures.framing.decoding import CHANCE, Lens, PermutedProbe, Probe, Surface
from mechkit import Expect, claim

_NULL = "p < 0.05 against the peak with labels swapped at random"
_says_which_test = pytest.mark.usefixtures("_wording_note")


@_says_which_test
@claim(
    "framing.decodable-pt-above-chance",
    source=f"{PAPER}, Table 1",
    rule=f"peak probe accuracy: interval above 0.5, and {_NULL}",
    published="0.92",
    scope="base",
    revision=3,
)
def test_base_holds_the_framing(
    probe: Probe, permuted_probe: PermutedProbe, surface: Surface, expect: Expect
) -> None:
    """A linear probe reads the framing from the base model better than chance."""
    peak = probe.peak
    if comparison := surface.comparison:
        expect.note(comparison, in_standing=True)
    expect(peak, null=CHANCE).interval_above(CHANCE)
    significant(expect, permuted_probe.peak_p, of=peak)


@_says_which_test
@claim(
    "framing.decodable-pt",
    source=f"{PAPER}, Table 1",
    rule=f"peak probe accuracy ≥ 0.85, and {_NULL}",
    published="0.92",
    scope="base",
    revision=2,
)
def test_base_encodes_the_framing(probe: Probe, permuted_probe: PermutedProbe, expect: Expect) -> None:
    """A linear probe reads the framing from the base model."""
    peak = probe.peak
    expect(peak, null=CHANCE).at_least(0.85)
    significant(expect, permuted_probe.peak_p, of=peak)


@_says_which_test
@claim(
    "framing.decodable-it",
    source=f"{PAPER}, Table 1",
    rule=f"peak probe accuracy ≥ 0.85, and {_NULL}",
    published="0.965",
    revision=2,
)
def test_tuned_model_encodes_the_framing(probe: Probe, permuted_probe: PermutedProbe, expect: Expect) -> None:
    """A linear probe reads the framing from the tuned model."""
    peak = probe.peak
    expect(peak, null=CHANCE).at_least(0.85)
    significant(expect, permuted_probe.peak_p, of=peak)


@_says_which_test
@claim(
    "framing.decodable-every-layer",
    source=f"{PAPER}, Figure 4",
    rule=f"lowest accuracy at any layer ≥ 0.80, and for each model's peak {_NULL}",
    published="at least 0.85",
    scope="pair",
    revision=2,
)
def test_every_layer_encodes_the_framing(
    probe: Probe,
    base_probe: Probe,
    permuted_probe: PermutedProbe,
    base_permuted_probe: PermutedProbe,
    expect: Expect,
) -> None:
    """The framing can be read at every layer of both models."""
    lowest = min(probe, base_probe, key=lambda each: each.lowest).lowest_estimate
    expect(lowest, null=CHANCE).at_least(0.80)
    significant(expect, permuted_probe.peak_p, of=lowest)
    significant(expect, base_permuted_probe.peak_p, of=base_probe.peak)


@claim(
    "framing.lens-diverges-late",
    source=f"{PAPER}, Figure 6",
    rule="largest |S − C lens gap| up to depth 0.55, over the final gap, ≤ 0.25",
    published="Figure 6",
    gates=[SHIFT],
)
def test_framings_part_late(lens: Lens, expect: Expect) -> None:
    """Through the logit lens, the two framings part only in the later layers."""
    expect(lens.early_over_final(depth=0.55)).at_most(0.25)


@claim(
    "framing.lens-pt-flat",
    source=f"{PAPER}, §3.2",
    rule="base's final |gap| over the tuned model's ≤ 0.10",
    published="0.003",
    scope="pair",
    gates=[SHIFT],
)
def test_base_lens_stays_flat(lens: Lens, base_lens: Lens, expect: Expect) -> None:
    """Through the base model's lens, the two framings never part."""
    expect(base_lens.final_size_over(lens)).at_most(0.10)
