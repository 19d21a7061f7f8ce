import dataclasses

import pytest
import torch

from mechkit.engine.edits import Add, Replace
from mechkit.store.digest import data_digest, digest


def test_whatever_differs_gets_another_digest():
    x = torch.zeros(4)
    tensors = [x, x + 1e-30, x.view(2, 2), x.int(), x.bfloat16(), x.half()]
    edits = [Add("heads.1", x), Add("heads.2", x), Add("heads.1", x, 2.0), Replace("heads.1", x)]
    values = [1, 1.0, "1", True, None, [1], ["a", "b"], ["ab"], {"a": 1}, *tensors, *edits]
    assert len({digest(value) for value in values}) == len(values)


def test_strides_and_the_order_of_keys_do_not_count():
    x = torch.arange(6.0).view(2, 3)
    assert digest({"a": x.T, "b": x[:, 1]}) == digest({"b": x[:, 1].clone(), "a": x.T.contiguous()})


@pytest.mark.parametrize("value", [{1, 2}, object(), len], ids=["set", "object", "function"])
def test_a_value_without_a_stable_form_is_refused(value):
    with pytest.raises(TypeError, match="cannot be part of a cache key"):
        digest(value)


@dataclasses.dataclass(frozen=True)
class Frozen:
    part: object


@dataclasses.dataclass
class Open:
    part: object


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ([1], list.clear),
        ({"a": 1}, dict.clear),
        (Open(1), lambda part: setattr(part, "part", 2)),
        (torch.ones(2), torch.Tensor.zero_),
    ],
)
def test_data_that_can_change_anywhere_inside_is_digested_anew(part, change):
    data = (Frozen((1, part)),)
    before = data_digest(data)
    change(part)
    assert data_digest(data) != before


def test_data_that_cannot_change_is_digested_once_and_never_taken_for_other_data(monkeypatch):
    assert all(data_digest(Frozen((n, "a"))) == digest(Frozen((n, "a"))) for n in [*range(200), 1.0, True])
    first = data_digest(data := Frozen((None, "a")))
    monkeypatch.setattr("json.dumps", None)
    assert data_digest(data) == first
