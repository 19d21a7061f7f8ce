"""A record comes back as it was made, or is refused."""

import enum
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mechkit import Estimate, Undefined
from mechkit.methods.estimate import Replicates
from mechkit.store.records import Unstorable, from_json, to_json
from mechkit.store.store import Store
from mechkit.store.upkeep import entries


@dataclass
class Gap:
    value: float


@dataclass
class Loss:
    value: float


@dataclass
class GapAtLayer(Gap):
    layer: int = 0


@dataclass
class Percent:
    value: float = field(compare=False)

    def __post_init__(self):
        self.value *= 100


class Head(NamedTuple):
    layer: int
    number: int


class Side(enum.Enum):
    LEFT = "left"


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "é", "#tuple", "#pairs"])
)
KEYS = SCALARS | st.tuples(st.integers(), st.integers())
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES)
def test_built_in_values_need_no_annotation(value):
    # Two keys that are NaN become one, as JSON reads every NaN as one object.
    try:
        text = to_json(value, Any)
    except Unstorable:
        assert repr(value).count("nan") > 1
    else:
        assert repr(from_json(text, Any)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "record"),
    [
        (dict, {10: 0.5, 1: math.nan, 2: math.inf, "2": -math.inf}),
        (list[dict[str, Any]], [{"gap": math.nan, "head": (9, 6)}]),
        (dict[tuple[int, int], float | None], {(9, 6): math.inf, (0, 1): None}),
        (dict[int | str, Gap], {1: Gap(math.nan), "1": Gap(2.0)}),
        (dict[Side, list[Head]], {Side.LEFT: [Head(9, 6)]}),
        (frozenset[int], frozenset([3])),
    ],
)
def test_it_comes_back_as_it_was_made(tmp_path, kind, record):
    cold = Store(tmp_path).record("a/b/c", kind, lambda: record)
    assert repr(cold) == repr(Store(tmp_path).record("a/b/c", kind, list)) == repr(record)


def test_an_estimate_keeps_its_replicates():
    replicates, kind = Replicates("key", (1 / 3, None, -2.0), 8, 7), list[Estimate | Undefined]
    made = [Estimate(0.5, (0.0, 1.0), replicates=replicates), Undefined("no rows")]
    read = from_json(to_json(made, kind), kind)
    assert (read, read[0].replicates) == (made, replicates)


@pytest.mark.parametrize(
    ("kind", "record", "read"),
    [
        (tuple[float, ...], [1, np.float64(0.5), np.float64("nan")], "(1.0, 0.5, nan)"),
        (dict[str, Any], {"gap": np.float64(0.5)}, "{'gap': 0.5}"),
    ],
)
def test_equal_numbers_take_the_annotated_type(kind, record, read):
    assert repr(from_json(to_json(record, kind), kind)) == read


@pytest.mark.parametrize(
    ("kind", "record", "message"),
    [
        (dict, {"a": [Gap(1.0)]}, r"record\['a'\]\[0\] is of type Gap, and would come back as dict"),
        (list, [Head(9, 6)], "type Head, and would come back as tuple"),
        (Any, {1}, "type set, and would come back as list"),
        (Gap | Loss, Loss(1.0), "type Loss, and would come back as Gap"),
        (Gap, GapAtLayer(1.0, 3), "type GapAtLayer, and would come back as Gap"),
        (Percent, Percent(0.5), "record.value is 50.0, and would come back as 5000.0"),
        (dict[int, float], {"1": 0.5}, "other keys"),
        (float, "0.5", "type str, and would come back as float"),
        (list[int], [1, 2.5], r"record\[1\] does not fit its annotation"),
        (dict, {"x": torch.zeros(2)}, "Tensor"),
        (np.ndarray, np.zeros(2), "ndarray"),
    ],
)
def test_what_would_change_is_refused_and_not_stored(tmp_path, kind, record, message):
    with pytest.raises(Unstorable, match=message):
        Store(tmp_path).record("a/b/c", kind, lambda: record)
    assert entries(tmp_path) == []
