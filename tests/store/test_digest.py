import pytest
import torch

from mechkit.engine.edits import Add, Replace
from mechkit.store import digest as digests
from mechkit.store.digest import code_digest, digest

CODE = 'class A:\n    size: int = 1\n    def f(self):\n        return "text"\n'
WITH_PROSE = '''"""A module."""
class A:
    """A class."""

    size: int = (1)  # A comment.
    """A field."""

    def f(self):
        """A method."""
        return 'text'
'''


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


def test_the_code_digest_ignores_prose_but_not_code(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "PACKAGE", tmp_path)
    (tmp_path / "part/inner").mkdir(parents=True)

    def version(source):
        (tmp_path / "part/inner/file.py").write_text(source)
        return code_digest.__wrapped__("part")

    assert version(CODE) == version(WITH_PROSE)
    assert len({version(s) for s in (CODE, CODE.replace("1", "2"), CODE.replace("text", "word"))}) == 3
