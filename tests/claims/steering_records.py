"""Small constructors of the steering study's records."""

import numpy as np

from fixtures.steering.cells import Cells
from fixtures.steering.choices import Choices
from fixtures.steering.dialect import Dialects
from fixtures.steering.geometry import Geometry, _dissociation_rate
from fixtures.steering.transfer import Transfer
from fixtures.steering.tuned import TunedLens
from mechkit.methods.estimate import Estimate
from tests.claims.judging import correlated

# An accuracy of exactly 0.10 is neither steerable nor decodable.
BOTH = {"iid_best": 0.9, "lens": 0.11}
SAND = {"iid_best": 0.11, "lens": 0.1}
CONVERSE = {"iid_best": 0.1, "lens": 0.11}
NEITHER = {"iid_best": 0.1, "lens": 0.1}
# It scores well, and so do random vectors.
ECHO = {"iid_best": 0.9, "iid_mean": 0.8, "random_mean": 0.8, "beats_random": False}
PROBED = {"mlp_real": 0.1, "mlp_control": 0.05}
UNPROBED = [{"mlp_real": 0.09, "mlp_control": 0.0}, {"mlp_real": 0.9, "mlp_control": 0.86}]
# No test answer occurs in training; a constant top 10 holds nearly all of them.
HOPELESS = [{"mlp_real": None, "mlp_ceiling": 0.0}, UNPROBED[1] | {"mlp_ceiling": 1.0, "mlp_constant": 0.9}]
_USUAL = (
    {"beats_random": True, "polarity_p": 0.01, "test_inputs": 10, "pairs": 80, "layers": 40}
    | {"mlp_ceiling": 0.11, "mlp_constant": 0.0, "mlp_inputs": 16, "whole_grid": True}
    | {"best_layer_at_edge": False, "best_steering_layer_low": 0, "best_steering_layer_high": 39}
    | {
        f"{name}_{end}": x
        for name in ("largest_delta", "patch_distance")
        for end, x in [("low", 0), ("high", 1)]
    }
)


def cells(*rows):
    return Cells([_USUAL | {"task": f"task {n}"} | row for n, row in enumerate(rows)], Choices())


def named(column, **values):
    """One figure for each named task, after that of a task which no claim names."""
    rows = ({"task": task, column: value} for task, value in ({"other": -9.0} | values).items())
    return cells(*(row | {"iid_best": 0.5} for row in rows))


def mixed(share, counted, others, ignored=()):
    """100 cells, of which `share` are `counted` and the rest each of `others` in turn; then `ignored`."""
    count = round(100 * share)
    return cells(*[counted] * count, *(others[n % len(others)] for n in range(100 - count)), *ignored)


def ahead_of(column, margin):
    """Mean IID exceeds `column` by `margin` on average."""
    return cells({"iid_mean": 0.3 + margin, column: 0.4}, {"iid_mean": 0.7 + margin, column: 0.6})


def tracking(column, r, n=6):
    """`column` correlates with mean IID over `n` tasks. One more task has no value."""
    rows = ({"iid_mean": x, "random_mean": 1 - x, column: y} for x, y in zip(*correlated(r, n), strict=True))
    return cells(*rows, {"iid_mean": 0.0, column: None})


def probed(task, selectivity, real=0.1):
    return cells({"task": task, "mlp_real": real, "mlp_control": real - selectivity})


def first_letter(accuracy, random=0.0, p=0.04):
    return cells({"task": "first_letter", "iid_mean": accuracy, "random_mean": random, "random_p": p})


def unread(reading, p=0.001, **more):
    """A cell that leads random vectors, and whose 100 inputs the lenses read at this rate."""
    steered = {"iid_best": 0.9, "iid_mean": 0.6, "random_mean": 0.2, "beats_random": p < 0.05, "random_p": p}
    return steered | {"lens": 0.0, "either_lens": reading, "pairs": 100} | more


def recovered(mean, gain=0.05):
    tasks = {"past_tense": 0.3, "plural": -0.1, "first_letter": 0, "antonym": -0.2, "other": -9}
    rows = ({"task": task, "recovery": mean + x, "recovery_gain": gain} for task, x in tasks.items())
    return cells(*(BOTH | row for row in rows))


def gaps_in_depth(*gaps, at_edge=0):
    """`at_edge` more cells peak at an end of a partial grid."""
    read = (BOTH | {"best_steering_layer": 3, "first_decodable_layer": 3 + round(40 * gap)} for gap in gaps)
    unread = SAND | {"best_steering_layer": 3, "first_decodable_layer": None}
    far = {"best_steering_layer": 1, "first_decodable_layer": 39}
    edges = [BOTH | far | {"best_layer_at_edge": True}] * at_edge
    return cells(*read, unread, CONVERSE | far, ECHO | far, *edges)


def best_depths(depth, **more):
    steered = (BOTH | {"best_steering_layer": round(40 * depth) - 1 + offset} for offset in (-2, -2, 4))
    return cells(*(row | more for row in (*steered, ECHO | {"best_steering_layer": 39})))


def patch_distances(*distances, **more):
    rows = [BOTH | {"patch_distance": x} for x in (*distances, None)] + [ECHO | {"patch_distance": 0.9}]
    return cells(*(row | more for row in rows))


def beyond_chance(*found):
    """Each of `found` is a task's excess over chance, and its p."""
    ends = {"lens_excess_low": -1, "lens_excess_high": 1, "pairs": 80}
    return cells(*({"lens_excess": excess, "lens_p": p} | ends for excess, p in found))


def sand_deltas(delta):
    return cells(SAND | {"largest_delta": delta}, SAND | {"largest_delta": 0}, BOTH | {"largest_delta": 1})


def transfer(gap=None, quality=None, style=None):
    return Transfer([], Estimate(gap), Estimate(quality), Estimate(style))


def geometry(cosine=None, norm=None, task=None, added=None, within=None, alike=0, dissociated=0):
    """Of the `alike` pairs with a high cosine, the `dissociated` fail. So do 10 others."""
    scores, high = 1.0 * (np.arange(-10, alike) >= dissociated), np.arange(-10, alike) >= 0
    rate = _dissociation_rate(high, scores, [("task", scores[:, None].repeat(2, axis=1))], 42)
    return Geometry([], [], *map(Estimate, (cosine, norm, task, added, within)), rate)


def tuned_lens(gain=None, r=0.0, layers=6):
    points = zip(*correlated(r, layers), strict=True)
    depth = Dialects([{"depth": x, "mse_reduction": y} for x, y in points], Choices())
    return TunedLens([], [], Estimate(gain), [], depth.correction_against("depth"))


def dialects(r, layers=6):
    points = zip(*correlated(r, layers), strict=True)
    return Dialects([{"mse_reduction": x, "top10_change": y} for x, y in points], Choices())
