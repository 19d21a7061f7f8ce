"""What the claims on indirect objects add up to, and the effects that they presuppose."""

from mechkit import Gate, thesis

PAPER = "Interpretability in the Wild"
SOLVES = Gate("ioi.solves-task", "that the task is solved")
INDUCTION = Gate("ioi.has-induction-heads", "induction heads")

thesis(
    "ioi.few-heads",
    "The model names the indirect object, and a few heads write that answer.",
    source=PAPER,
    needs=["ioi.solves-task", "ioi.few-heads-carry"],
    replications=["ioi.logit-difference", "ioi.io-probability", "ioi.io-preferred"],
)

thesis(
    "ioi.circuit",
    "Name movers copy the name that S-inhibition heads leave them, in a circuit that suffices.",
    source=PAPER,
    gates=[SOLVES],
    needs=[
        "ioi.circuit-suffices",
        "ioi.name-mover-writes",
        "ioi.movers-read-io",
        "ioi.inhibition-feeds-movers",
    ],
    replications=[
        "ioi.faithfulness",
        "ioi.name-mover-effect",
        "ioi.movers-attend-io",
        "ioi.inhibition-feeds-movers",
        "ioi.second-mover-effect",
        "ioi.third-mover-effect",
        "ioi.negative-mover-effect",
        "ioi.second-negative-mover-effect",
        "ioi.backups-take-over",
        "ioi.inhibition-attends-s2",
        "ioi.signal-unrelated",
        "ioi.signal-swapped",
        "ioi.signal-exchanged",
        "ioi.signal-unrelated-exchanged",
        "ioi.signal-swapped-exchanged",
    ],
)

thesis(
    "ioi.general-heads",
    "The heads that find the repeated name do the same on random tokens.",
    source=PAPER,
    gates=[INDUCTION],
    needs=[
        "ioi.induction-heads-attend",
        "ioi.duplicate-token-heads-attend",
        "ioi.previous-token-heads-attend",
    ],
    replications=["ioi.induction-heads", "ioi.duplicate-token-heads", "ioi.previous-token-heads"],
    related=["ioi.has-induction-heads"],
)
