"""What the steering claims add up to. Replications and related claims are in the paper's order."""

from claims.steering.gates import LENS_READS, VECTORS_STEER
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
    replications=_ids(
        "rarely-destructive nears-five-shot first-letter-steers morphology-strong negative-controls-weak"
    ),
    related=_ids("tracks-zero-shot instruct-helps"),
)

thesis(
    "steering.steerable-not-decodable",
    "Some tasks steer though no lens reads them.",
    source=PAPER,
    gates=[VECTORS_STEER, LENS_READS],
    needs=_ids("some-cell-unread"),
    replications=_ids(
        """sand-exists largest-gap sand-converse-rare steering-meets-lens sand-persists-tuned-lens
        tuned-lens-no-gain probe-splits-sand"""
    ),
    related=_ids(
        """dialect-grows-with-depth dialect-hurts-readability probe-control-vetoes-color probe-reads-hypernym
        controls.lens-reads controls.probe-positive-control"""
    ),
    too_small={"quick": "ten test inputs can hardly show, among many cells, that one beats random vectors"},
)

thesis(
    "steering.transfer-ignores-geometry",
    "Vectors transfer across templates, whatever their cosine.",
    source=PAPER,
    gates=[VECTORS_STEER],
    needs=_ids("transfer-gap-small cosine-uninformative cosine-adds-little"),
    replications=_ids(
        """transfer-source-quality transfer-style-invariant cosine-uninformative-within-tasks
        task-explains-transfer dissociation-common"""
    ),
    related=_ids("pc1-uninformative norm-uninformative"),
    too_small={"quick": "three templates and ten test inputs leave wide intervals around its bounds"},
)

thesis(
    "steering.instructions-not-answers",
    "A vector works early and points at no answer.",
    source=PAPER,
    gates=[VECTORS_STEER],
    needs=_ids("vocabulary-incoherent early-steer-late-read"),
    replications=_ids("strong-vectors-incoherent best-layers-early"),
    related=_ids(
        "delta-tracks-steering family-mechanism patch-recovers-easy patch-fails-hard patch-peaks-at-steering"
    ),
    too_small={"quick": "it steers at three layers, too few to find where a vector works best"},
)
