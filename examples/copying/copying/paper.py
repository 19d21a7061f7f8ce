"""What is measured: how much likelier a sequence's last letter is when the sequence came before."""

import random
import string
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from mechkit import Paper, Study, plot

LETTERS = [f" {letter}" for letter in string.ascii_letters]


@dataclass(frozen=True)
class Choices:
    length: Literal[8, 16] = 8


PAPER = Paper(
    "copying",
    choices=Choices,
    profiles={"quick": {"sequences": 24}, "paper": {"sequences": 200}},
    pure_steps=True,
)


@dataclass
class Gains:
    by_layer: list[list[float]]
    """[layers][sequences], in nats under the logit lens. At the last layer that is the model's own output."""

    def tables(self):
        return {"copying.gains": [{"layer": n, "gain": fmean(each)} for n, each in enumerate(self.by_layer)]}


@PAPER.step("length", "seed")
def measure_gains(study: Study) -> Gains:
    subject, rng = study.subject, random.Random(study.seed)
    sequences = [rng.sample(LETTERS, study.choices.length) for _ in range(study.sizes["sequences"])]
    answers = [LETTERS.index(sequence[-1]) for sequence in sequences]

    def read(first):
        """[sequences, layers]: the last letter's log-probability, after `first` and the other letters."""
        prompts = [subject.encode("".join(first(each) + each[:-1]), bos=True) for each in sequences]
        residuals = subject.activations(prompts, ["resid_post"])["resid_post"]
        return subject.lens.log_probs(residuals, LETTERS)[range(len(answers)), :, answers]

    # The control has the same letters backwards, so that only their order can help.
    return Gains((read(lambda each: each) - read(lambda each: each[::-1])).T.tolist())


gains = PAPER.fixture(measure_gains)
all_gains = PAPER.fixture(measure_gains, table="copying.gains")


@PAPER.figure("Where the copy appears", table="copying.gains", needs=["layer", "gain"], scope="all")
def copy_by_layer(axes, sheet):
    for (name, rows), look in zip(plot.grouped(sheet.rows, "subject").items(), plot.looks(), strict=False):
        plot.by_layer(axes, rows, "gain", name, **look)
    plot.guide(axes, 0)
    axes.set_ylabel("gain from the repeat, in nats")
