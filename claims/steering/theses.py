"""What the steering claims add up to. Related claims follow the order of the paper's sections."""

from claims.steering.gates import VECTORS_STEER
from mechkit import thesis

PAPER = "Steerable but Not Decodable"


def _ids(names: str) -> list[str]:
    return [name if "." in name else f"steering.{name}" for name in names.split()]


thesis(
    "steering.vectors-steer",
    "Function vectors steer.",
    source=PAPER,
    needs=_ids(
        """beats-zero-shot controls.steering-beats-random controls.steering-beats-wrong-task
        controls.steering-survives-held-out"""
    ),
    related=_ids(
        """rarely-destructive nears-five-shot first-letter-steers morphology-strong negative-controls-weak
        tracks-zero-shot instruct-helps"""
    ),
)

thesis(
    "steering.steerable-not-decodable",
    "Some tasks steer though no lens reads them.",
    source=PAPER,
    gates=[VECTORS_STEER],
    needs=_ids("sand-exists sand-converse-rare sand-persists-tuned-lens"),
    related=_ids(
        """largest-gap steering-meets-lens tuned-lens-no-gain dialect-grows-with-depth
        dialect-hurts-readability probe-splits-sand probe-control-vetoes-color probe-reads-hypernym
        controls.lens-reads controls.probe-positive-control"""
    ),
)

thesis(
    "steering.transfer-ignores-geometry",
    "Vectors transfer across templates, whatever their cosine.",
    source=PAPER,
    gates=[VECTORS_STEER],
    needs=_ids("transfer-gap-small cosine-uninformative cosine-adds-little"),
    related=_ids(
        """transfer-source-quality transfer-style-invariant cosine-uninformative-within-tasks
        task-explains-transfer dissociation-common pc1-uninformative norm-uninformative"""
    ),
)

thesis(
    "steering.instructions-not-answers",
    "A vector works early and points at no answer.",
    source=PAPER,
    gates=[VECTORS_STEER],
    needs=_ids("vocabulary-incoherent early-steer-late-read"),
    related=_ids(
        """strong-vectors-incoherent best-layers-early delta-tracks-steering family-mechanism
        patch-recovers-easy patch-fails-hard patch-peaks-at-steering"""
    ),
)
