"""What the framing claims add up to. Related claims follow the order of the paper's sections."""

from claims.framing.gates import REAL_PEAK, SHIFT
from mechkit import thesis

PAPER = "Decoded but Unused"


def _ids(names: str) -> list[str]:
    return [name if "." in name else f"framing.{name}" for name in names.split()]


thesis(
    "framing.moves-verdict",
    "Framing moves the tuned model's verdict.",
    source=PAPER,
    needs=_ids("it-shift-positive"),
    related=_ids(
        """pt-shift-null it-mostly-positive it-shift-published it-defaults-to-condemning
        replicates-across-families shift-every-source shift-style-controlled shift-anonymised
        inverted-are-perpetrator shift-rises-without-perpetrators controls.shift-flips-verdicts
        controls.answer-mass"""
    ),
)

thesis(
    "framing.decoded-but-unused",
    "The base model represents the framing and does not use it.",
    source=PAPER,
    gates=[SHIFT],
    needs=_ids("decodable-pt lens-pt-flat alignment-ratio pt-not-causal"),
    related=_ids("decodable-it decodable-every-layer alignment-pt-flat controls.probe-beats-surface"),
)

thesis(
    "framing.localised-route",
    "A few late heads and directions carry the framing to the verdict.",
    source=PAPER,
    gates=[SHIFT, REAL_PEAK],
    needs=_ids(
        """alignment-peak-size alignment-early-quiet subspace-carries-shift writers-carry-shift
        writers-beyond-null"""
    ),
    related=_ids(
        """alignment-peak-band alignment-peak-late alignment-falls-off lens-diverges-late patch-transfers
        patch-asymmetric patch-attention-symmetric patch-residual-exceeds-parts subspace-separable
        subspace-fuses writers-concentrated antagonists-suppress alignment-not-gain
        controls.alignment-beats-permutation"""
    ),
)

thesis(
    "framing.moral-specific",
    "The route takes moral input to evaluative output.",
    source=PAPER,
    gates=[SHIFT, REAL_PEAK],
    needs=_ids("readout-evaluative sentiment-misses-pathway sentiment-moral-question"),
    related=_ids(
        """readout-every-pair readout-positive readout-peaks-in-band readout-pt-unspecific
        sentiment-peaks-elsewhere"""
    ),
)
