import pytest
import torch

from mechkit.engine.edits import Add, Replace
from mechkit.store.digest import digest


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
