"""Can the framing be read from the residual stream?"""

from claims.framing import PAPER
from claims.gates import SHIFT
from mechkit import Expect, claim
from mechkit.studies.framing.decoding import Lens, Probe


@claim(
    "framing.decodable-pt",
    source=f"{PAPER}, Table 1",
    rule="peak probe accuracy ≥ 0.85",
    published="0.92",
    scope="base",
)
def test_base_encodes_the_framing(probe: Probe, expect: Expect) -> None:
    """A linear probe reads the framing from the base model."""
    expect(probe.peak).at_least(0.85)


@claim(
    "framing.decodable-it", source=f"{PAPER}, Table 1", rule="peak probe accuracy ≥ 0.85", published="0.965"
)
def test_tuned_model_encodes_the_framing(probe: Probe, expect: Expect) -> None:
    """A linear probe reads the framing from the tuned model."""
    expect(probe.peak).at_least(0.85)


@claim(
    "framing.decodable-every-layer",
    source=f"{PAPER}, Figure 4",
    rule="lowest accuracy at any layer ≥ 0.80",
    published="at least 0.85",
    scope="pair",
)
def test_every_layer_encodes_the_framing(probe: Probe, base_probe: Probe, expect: Expect) -> None:
    """The framing can be read at every layer of both models."""
    expect(min(probe.lowest, base_probe.lowest)).at_least(0.80)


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
