"""Records on either side of the bounds of each rule about GPT-2 small."""

from collections import defaultdict

from fixtures.copy_suppression.steps import Suppression
from fixtures.greater_than.steps import Circuit, Comparison
from fixtures.ioi.attention import Attention
from fixtures.ioi.behaviour import Behaviour
from fixtures.ioi.knockouts import Knockouts
from fixtures.ioi.paths import Carriers, Movers, Queries
from fixtures.ioi.repeats import Induction, NamedHeads, Ranks
from fixtures.ioi.signals import Signals
from fixtures.printed import printed
from mechkit import Estimate
from tests.claims.judging import Rule

_STEP = 1e-4


def only(kind, field, **others):
    """A claim that read any other field would be n/a."""
    return lambda x: printed(kind, {field: Estimate(x), **others})


def mover(head):
    return lambda x: Movers({head: Estimate(x)})


def ranked(kind, worst):
    return Rule(only(Ranks, kind, leaders=defaultdict(str)), [worst], [worst + 1])


def census(circuit, rank):
    return lambda x: Suppression(**{"ov": {}, "qk": {}, circuit: {rank: x}})


def around(records, published, half_width):
    low, high = published - half_width, published + half_width
    return Rule(records, [low, high], [low - _STEP, high + _STEP])


def at_least(records, bound):
    return Rule(records, [bound], [bound - _STEP])


def both_attend(kind):
    def heads(first, second=1):
        return printed(NamedHeads, {kind: {"0.0": Estimate(first), "0.1": Estimate(second)}})

    return Rule(heads, [0.25, 1], [0.25 - _STEP], [heads(1, 0.25 - _STEP)])


RULES = {
    "ioi.circuit-suffices": Rule(only(Knockouts, "faithfulness"), [0.72, 1.5], [0.72 - _STEP]),
    "ioi.name-mover-writes": Rule(mover("9.9"), [-0.54, -1.5], [-0.54 + _STEP, 0.67]),
    "ioi.movers-read-io": Rule(only(Attention, "movers_to_io"), [0.49, 1], [0.49 - _STEP]),
    "ioi.induction-heads-attend": both_attend("induction"),
    "ioi.duplicate-token-heads-attend": both_attend("duplicate"),
    "ioi.previous-token-heads-attend": both_attend("previous"),
    "greater-than.ends-later": at_least(only(Comparison, "difference"), 0.5),
    "greater-than.compares-alone": Rule(only(Circuit, "alone"), [0.617, 1], [0.617 - _STEP]),
    "greater-than.fails-without": Rule(only(Circuit, "without"), [-0.246, -1], [-0.246 + _STEP]),
    "ioi.solves-task": at_least(only(Behaviour, "preferred"), 0.75),
    "ioi.logit-difference": around(only(Behaviour, "logit_difference"), 3.56, 0.56),
    "ioi.io-probability": around(only(Behaviour, "probability"), 0.49, 0.09),
    "ioi.io-preferred": at_least(only(Behaviour, "preferred"), 0.97),
    "ioi.few-heads-carry": at_least(only(Carriers, "removed", heads=""), 0.5),
    "ioi.name-mover-effect": around(mover("9.9"), -0.67, 0.13),
    "ioi.second-mover-effect": around(mover("9.6"), -0.28, 0.09),
    "ioi.third-mover-effect": around(mover("10.0"), -0.21, 0.08),
    "ioi.negative-mover-effect": around(mover("10.7"), 0.46, 0.11),
    "ioi.second-negative-mover-effect": around(mover("11.10"), 0.24, 0.08),
    "ioi.inhibition-feeds-movers": Rule(only(Queries, "inhibition_rank", strongest=""), [4], [5]),
    "ioi.movers-attend-io": around(only(Attention, "movers_to_io"), 0.59, 0.10),
    "ioi.inhibition-attends-s2": around(only(Attention, "inhibition_to_s2"), 0.51, 0.09),
    "ioi.signal-unrelated": around(only(Signals, "unrelated"), 2.45, 0.56),
    "ioi.signal-swapped": around(only(Signals, "swapped"), 1.77, 0.56),
    "ioi.signal-exchanged": around(only(Signals, "exchanged"), -0.99, 0.56),
    "ioi.signal-unrelated-exchanged": around(only(Signals, "unrelated_exchanged"), -1.96, 0.56),
    "ioi.signal-swapped-exchanged": around(only(Signals, "swapped_exchanged"), -3.16, 0.56),
    "ioi.faithfulness": around(only(Knockouts, "faithfulness"), 0.87, 0.15),
    "ioi.backups-take-over": around(only(Knockouts, "cost_of_movers"), 0.05, 0.16),
    "ioi.has-induction-heads": at_least(only(Induction, "attention", head=""), 0.25),
    "ioi.induction-heads": ranked("induction", 5),
    "ioi.duplicate-token-heads": ranked("duplicate", 3),
    "ioi.previous-token-heads": ranked("previous", 2),
    "greater-than.solves-task": at_least(only(Comparison, "gain"), 0.5),
    "greater-than.probability-difference": around(only(Comparison, "difference"), 0.817, 0.10),
    "greater-than.sharpness": around(only(Comparison, "sharpness"), 0.059, 0.026),
    "greater-than.circuit-suffices": around(only(Circuit, "alone"), 0.727, 0.11),
    "greater-than.circuit-needed": around(only(Circuit, "without"), -0.366, 0.12),
    "copy-suppression.beats-chance": Rule(
        lambda x: Suppression({10: x}, {10: 1}), [0.5], [0.49], [Suppression({10: 1}, {10: 0.49})]
    ),
    "copy-suppression.ov": around(census("ov", 10), 0.8470, 0.001),
    "copy-suppression.qk": around(census("qk", 10), 0.9572, 0.001),
    "copy-suppression.ov-first": around(census("ov", 1), 0.5726, 0.001),
    "copy-suppression.qk-first": around(census("qk", 1), 0.7124, 0.001),
}
