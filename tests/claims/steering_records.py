"""Small constructors of the steering study's records."""

from mechkit.methods.estimate import Estimate
from mechkit.studies.protocol import Protocol
from mechkit.studies.steering.cells import Cells
from mechkit.studies.steering.geometry import Dissociation, Geometry
from mechkit.studies.steering.transfer import Transfer
from mechkit.studies.steering.tuned import Dialect, Dialects, TunedLens
from tests.claims.judging import correlated

# An accuracy of exactly 0.10 is neither steerable nor decodable.
BOTH = {"iid_best": 0.9, "lens": 0.11}
SAND = {"iid_best": 0.11, "lens": 0.1}
CONVERSE = {"iid_best": 0.1, "lens": 0.11}
NEITHER = {"iid_best": 0.1, "lens": 0.1}
PROBED = {"mlp_real": 0.1, "mlp_control": 0.05}
UNPROBED = [{"mlp_real": 0.09, "mlp_control": 0.0}, {"mlp_real": 0.9, "mlp_control": 0.86}]


def cells(*rows):
    return Cells([{"task": f"task {n}"} | row for n, row in enumerate(rows)], Protocol())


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
    rows = ({"iid_mean": x, column: y} for x, y in zip(*correlated(r, n), strict=True))
    return cells(*rows, {"iid_mean": 0.0, column: None})


def probed(task, selectivity, real=0.1):
    return cells({"task": task, "mlp_real": real, "mlp_control": real - selectivity})


def gaps_in_depth(*gaps):
    read = (BOTH | {"best_steering_layer": 3, "first_decodable_layer": 3 + round(40 * gap)} for gap in gaps)
    unread = SAND | {"best_steering_layer": 3, "first_decodable_layer": None}
    unsteered = CONVERSE | {"best_steering_layer": 1, "first_decodable_layer": 39}
    return cells(*(row | {"layers": 40} for row in (*read, unread, unsteered)))


def beyond_chance(*found):
    """Each of `found` is a task's excess over chance, and its p."""
    ends = {"lens_excess_low": -1, "lens_excess_high": 1, "pairs": 80}
    return cells(*({"lens_excess": excess, "lens_p": p} | ends for excess, p in found))


def sand_deltas(delta):
    return cells(SAND | {"largest_delta": delta}, SAND | {"largest_delta": 0}, BOTH | {"largest_delta": 1})


def transfer(gap=None, quality=None, style=None, p=None):
    return Transfer([], Estimate(gap), Estimate(quality), Estimate(style, p=p))


def geometry(cosine=None, norm=None, task=None, added=None, dissociated=()):
    """Each of `dissociated` is a task's (pairs with a high cosine, those of them that fail)."""
    counts = [Dissociation("task", *pair, 1.0, 1.0) for pair in dissociated]
    return Geometry([], counts, *map(Estimate, (cosine, norm, task, added)))


def tuned_lens(gain=None, r=0.0, layers=6):
    points = zip(*correlated(r, layers), strict=True)
    return TunedLens([], [Dialect(n, *point, 0.0) for n, point in enumerate(points)], Estimate(gain))


def dialects(r, layers=6):
    points = zip(*correlated(r, layers), strict=True)
    return Dialects([{"mse_reduction": x, "top10_change": y} for x, y in points], Protocol())
