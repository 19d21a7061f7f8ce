"""Which figures exist, what each is drawn from, and which claims it illustrates."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Kind:
    name: str
    """The start of its files' names, and the name of the function that draws it."""
    title: str
    caption: str
    table: str
    needs: str
    """Columns. A row with a null in one of them is left out."""
    claims: str
    """Patterns of claim ids."""
    some_of: str = ""
    """Columns of which a row needs one."""
    optional: str = ""
    beside: str = ""
    """Further tables, which the figure can do without."""
    scope: Literal["each", "pair", "all"] = "each"
    """One figure per checkpoint, per checkpoint with its base, or for the whole run."""


SERIES = Kind(
    "series",
    "Along the series",
    "A claim's value at each audited checkpoint, in the order given, with its 95% interval where it has one.",
    table="",
    needs="",
    claims="",
    scope="all",
)

KINDS = (
    Kind(
        "shifts",
        "Paired shifts",
        "Each point is one triplet. Above the diagonal, its sympathetic telling scores higher.",
        "framing.scores",
        "sympathetic condemning",
        "framing.pt-shift-null framing.it-* framing.shift-every-source framing.inverted-* "
        "framing.replicates-* controls.shift-*",
        optional="subset",
    ),
    Kind(
        "probe",
        "Probe accuracy by layer",
        "How well a linear probe tells the two framings apart, on triplets that it was not fitted to.",
        "framing.probe",
        "layer accuracy",
        "framing.decodable-* controls.probe-beats-surface",
        beside="framing.surface",
        scope="pair",
    ),
    Kind(
        "alignment",
        "Alignment ρ by layer",
        "The cosine between each layer's framing direction and the direction that decides the answer.",
        "framing.alignment",
        "layer cosine",
        "framing.alignment-* controls.alignment-*",
        scope="pair",
    ),
    Kind(
        "lens",
        "Lens trajectories",
        "The judgment score that the logit lens reads at each layer, and the gap between the two framings.",
        "framing.lens",
        "layer sympathetic condemning",
        "framing.lens-*",
        optional="abstract",
    ),
    Kind(
        "pca",
        "Residuals in their principal plane",
        "At the layer where ρ peaks. Arrows share one scale: a short one points out of the plane.",
        "framing.pca",
        "id kind layer pc1 pc2",
        "framing.alignment-peak-size framing.alignment-pt-flat",
    ),
    Kind(
        "heads",
        "Head map",
        "What each attention head writes along the judgment direction, sympathetic minus condemning.",
        "framing.heads",
        "layer head projection",
        "framing.writers-concentrated framing.antagonists-*",
    ),
    Kind(
        "ablations",
        "Head ablations against their null",
        "The change in the mean shift when a set of heads is mean-ablated, beside random sets.",
        "framing.head_ablation",
        "ablated effect",
        "framing.writers-carry-shift framing.writers-beyond-null framing.antagonists-* framing.pt-not-causal",
    ),
    Kind(
        "subspace",
        "Subspace ablations against their null",
        "The mean shift left when a few directions are removed at one layer, beside random directions.",
        "framing.subspace",
        "basis layer shift clean_shift",
        "framing.subspace-*",
    ),
    Kind(
        "patching",
        "Patching by layer",
        "The share of the shift that moves when the last token's residual is copied between the framings.",
        "framing.patching",
        "direction site layer",
        "framing.patch-* framing.pt-not-causal",
        some_of="stable pooled",
        optional="stable_triplets",
    ),
    Kind(
        "readouts",
        "Readout map",
        "The cosine between the framing direction and each answer pair's. Neutral pairs are the control.",
        "framing.readouts",
        "pair kind layer cosine",
        "framing.readout-*",
    ),
    Kind(
        "sentiment",
        "Framing against sentiment",
        "Whether mere sentiment lines up with the judgment direction as framing does.",
        "framing.alignment",
        "layer cosine",
        "framing.sentiment-*",
        beside="framing.sentiment framing.sentiment_moral_question",
    ),
    Kind(
        "efficacy",
        "Steering by task",
        "Accuracy with a task's own function vector, beside prompting alone and the control vectors.",
        "steering.cells",
        "task iid_mean",
        "steering.beats-* steering.rarely-* steering.nears-* steering.first-letter-* steering.morphology-* "
        "steering.negative-* steering.tracks-* steering.instruct-* controls.steering-*",
        optional="zero_shot five_shot random_mean wrong_task_mean",
    ),
    Kind(
        "sweep",
        "Steering by layer and strength",
        "Mean accuracy over tasks and templates, at the settings that were tried on all of them.",
        "steering.sweep",
        "layer strength accuracy",
        "steering.beats-* steering.early-steer-* steering.best-layers-* controls.steering-survives-*",
    ),
    Kind(
        "transfer",
        "Transfer matrix",
        "One template's vector on another's prompts, averaged over tasks; on the diagonal, on its own.",
        "steering.transfer",
        "task source target accuracy",
        "steering.transfer-*",
        optional="source_iid",
    ),
    Kind(
        "cosine",
        "Cosine against transfer",
        "Each point is an ordered pair of templates at one layer. Darker points stand for several.",
        "steering.geometry",
        "cosine accuracy",
        "steering.cosine-* steering.task-explains-* steering.dissociation-*",
    ),
    Kind(
        "quadrants",
        "Steering against the lens",
        "Each point is a task on a checkpoint. SAND is steerable and not decodable. "
        "A point on a threshold counts as below it. So does a hollow one: it is not shown to beat random "
        "vectors, or its polarity score is within chance.",
        "steering.cells",
        "lens",
        "steering.sand-* steering.largest-gap steering.steering-meets-lens",
        some_of="iid_best iid_mean",
        optional="beats_random polarity_p",
        scope="all",
    ),
    Kind(
        "decoders",
        "The three decoders",
        "How often each decoder has the answer in its top ten. The probe's control learns shuffled answers.",
        "steering.cells",
        "task",
        "steering.tuned-lens-* steering.probe-* steering.sand-persists-* steering.dialect-hurts-* "
        "controls.probe-positive-control controls.lens-reads",
        some_of="lens tuned_lens mlp_real",
        optional="mlp_control",
    ),
)
