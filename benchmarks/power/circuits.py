"""Data in which the theses about GPT-2 small are true.

Effects are the papers' printed figures, and GPT-2's own where they print none. Each spread is the standard
deviation over prompts on GPT-2, from its interval in reports/baselines/circuits.json unless a comment says
otherwise.
"""

import numpy as np
import torch

from fixtures.copy_suppression.steps import Suppression
from fixtures.greater_than import paper as years
from fixtures.greater_than.steps import Circuit, Comparison
from fixtures.ioi import paper as ioi
from fixtures.ioi.attention import Attention
from fixtures.ioi.behaviour import Behaviour
from fixtures.ioi.knockouts import Knockouts
from fixtures.ioi.paths import Carriers, Movers, queries_from
from fixtures.ioi.repeats import KINDS, Induction, named_heads_from
from fixtures.printed import printed
from mechkit import Estimate, bootstrap_mean
from mechkit.methods import bootstrap_ratio, share_of
from mechkit.types import Quantity

GROUPS = ("ioi", "greater-than", "copy-suppression")
# The paper prints only the ranks. These are the mean and the spread, as shares of the logit difference, of
# the seven paths into the queries that lower it most on GPT-2's 140 sentences.
_TO_QUERIES = {
    (8, 6): (-0.100, 0.113),
    (8, 10): (-0.091, 0.069),
    (7, 9): (-0.085, 0.068),
    (7, 3): (-0.044, 0.040),
    (9, 7): (-0.014, 0.016),
    (6, 1): (-0.007, 0.007),
    (9, 3): (-0.007, 0.007),
}
# The paper prints no attention on random tokens, and on GPT-2 one of the six named heads is under the floor.
# So each is drawn at the least of the other five, with the widest spread of the six.
_ON_REPEATS = 0.48, 0.017


def draw(profile: str, rng: np.random.Generator) -> dict[str, dict[str, object]]:
    sizes, spans = ioi.PAPER._profiles[profile], years.PAPER._profiles[profile]["year_spans"]
    census = Suppression(ov={10: 0.8470}, qk={10: 0.9572})  # All tokens count, so nothing is sampled.
    found = _sentences(sizes.sentences, rng) | _repeats(sizes.repeated_sequences, rng) | _years(spans, rng)
    return {"audited": found | {"copy_suppression": census}}


def _sentences(n: int, rng: np.random.Generator) -> dict[str, object]:
    clean = rng.normal(3.56, 1.39, n)

    def share(mean: float, spread: float, count: int = n) -> Quantity:
        return bootstrap_ratio(mean * clean[:count] + 3.56 * rng.normal(0, spread, count), clean[:count])

    changes = np.zeros((n, 10, 12))
    for (layer, head), (mean, spread) in _TO_QUERIES.items():
        changes[:, layer, head] = 3.56 * rng.normal(mean, spread, n)
    return {
        "ioi_behaviour": printed(Behaviour, {"preferred": share_of(rng.random(n) < 0.993, "sentences")}),
        "ioi_carriers": Carriers("9.9, 9.6, 10.0", share(0.67 + 0.28 + 0.21, 0.58, n // 2), []),
        "ioi_knockouts": printed(Knockouts, {"faithfulness": share(0.87, 0.40)}),
        "ioi_movers": Movers({"9.9": share(-0.67, 0.46)}),
        "ioi_attention": printed(Attention, {"movers_to_io": bootstrap_mean(rng.normal(0.59, 0.13, n))}),
        "ioi_queries": queries_from(torch.from_numpy(changes), torch.from_numpy(clean)),
    }


def _repeats(n: int, rng: np.random.Generator) -> dict[str, object]:
    scores = {kind: torch.from_numpy(rng.normal(*_ON_REPEATS, (n, 12, 12))) for kind in KINDS}
    return {
        "ioi_induction": Induction("5.1", bootstrap_mean(rng.normal(0.94, 0.003, n // 2)), []),
        "ioi_named_heads": named_heads_from(scores),
    }


def _years(n: int, rng: np.random.Generator) -> dict[str, object]:
    def near(mean: float, spread: float) -> Estimate:
        return bootstrap_mean(rng.normal(mean, spread, n))

    return {
        "years_comparison": printed(Comparison, {"difference": near(0.817, 0.23), "gain": near(1.26, 0.48)}),
        "years_circuit": Circuit(near(0.727, 0.25), near(-0.366, 0.53)),
    }
