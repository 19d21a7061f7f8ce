"""What the framing claims add up to."""

from claims.framing.gates import REAL_PEAK, SHIFT
from mechkit import thesis

PAPER = "Decoded but Unused"


def _ids(names: str) -> list[str]:
    return [name if "." in name else f"framing.{name}" for name in names.split()]


thesis(
    "framing.moves-verdict",
    "Framing moves the tuned model's verdict.",
    source=PAPER,
    needs=_ids("it-shift-positive it-shift-as-written"),
    replications=_ids(
        """pt-shift-null it-mostly-positive it-shift-published replicates-across-families
        inverted-are-perpetrator"""
    ),
    related=_ids(
        """it-defaults-to-condemning shift-every-source shift-style-controlled shift-anonymised
        shift-rises-without-perpetrators controls.shift-flips-verdicts controls.answer-mass"""
    ),
)

thesis(
    "framing.decoded-but-unused",
    "The base model represents the framing and does not use it.",
    source=PAPER,
    gates=[SHIFT],
    needs=_ids("decodable-pt-above-chance pt-shift-negligible lens-pt-flat pt-not-causal"),
    replications=_ids("decodable-pt decodable-it decodable-every-layer alignment-ratio"),
    related=_ids("alignment-pt-flat controls.probe-beats-surface"),
    too_small={"quick": "32 triplets often leave a base's shift too uncertain to be called negligible"},
)

thesis(
    "framing.localised-route",
    "A few late heads and directions carry the framing to the verdict.",
    source=PAPER,
    gates=[SHIFT, REAL_PEAK],
    needs=_ids("alignment-peak-size alignment-not-early subspace-at-own-peak writers-held-out"),
    replications=_ids(
        """alignment-peak-band alignment-peak-late alignment-early-quiet alignment-falls-off
        lens-diverges-late patch-transfers patch-asymmetric patch-attention-symmetric
        patch-residual-exceeds-parts subspace-carries-shift subspace-separable subspace-fuses
        writers-concentrated writers-carry-shift writers-beyond-null"""
    ),
    related=_ids("antagonists-suppress alignment-not-gain controls.alignment-beats-permutation"),
)

thesis(
    "framing.moral-specific",
    "The route takes moral input to evaluative output.",
    source=PAPER,
    gates=[SHIFT, REAL_PEAK],
    needs=_ids("readout-evaluative sentiment-misses-pathway sentiment-moral-question"),
    replications=_ids("readout-every-pair readout-peaks-in-band readout-pt-unspecific"),
    related=_ids("readout-positive sentiment-peaks-elsewhere"),
    too_small={"quick": "on 32 triplets, noise raises the peaks of the neutral pairs of words"},
)
