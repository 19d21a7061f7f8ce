"""The arguments of the methods, in one form. What could only give a false result is refused."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mechkit.arrays import as_number, as_plain, as_tensor
from mechkit.errors import InputError, NumericalError

if TYPE_CHECKING:
    from torch import Tensor

Array = NDArray[np.float64]

# A product of four numbers of this size is still finite.
_LARGEST = 1e70


def numbers(values: Any) -> Array:
    """In fp64 on the host, of any shape."""
    if np.ma.is_masked(values):
        raise InputError("a statistic was given masked values; drop those rows")
    try:
        # Through Python's numbers, which also serves tensors on a GPU or in bf16.
        x = np.asarray(values if type(values) is np.ndarray else as_plain(values))
        if x.dtype.kind in "biufO":
            return x.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"expected an array of real numbers, and got {values!r:.40}")


def row(values: Any, *, may_be_empty: bool = False) -> Array:
    x = numbers(values)
    if x.ndim != 1 or not (len(x) or may_be_empty):
        raise InputError(f"expected one row of numbers, and got the shape {list(x.shape)}")
    if not np.isfinite(x).all():
        raise NumericalError("a statistic was given NaN or infinity")
    if (np.abs(x) > _LARGEST).any():
        raise NumericalError(f"a statistic was given numbers beyond {_LARGEST:g}, which would overflow")
    return x


def paired_rows(*values: Any, may_be_empty: bool = False) -> list[Array]:
    rows = [row(each, may_be_empty=may_be_empty) for each in values]
    if len({*map(len, rows)}) > 1:
        lengths = " and ".join(str(len(x)) for x in rows)
        raise InputError(f"paired rows must be equally long, and these have {lengths} numbers")
    return rows


def whole_number(value: Any, what: str, least: int = 0) -> int:
    found = as_number(value, what)
    if not (found >= least and float(found).is_integer()):
        raise InputError(f"{what} is {found}; give a whole number of at least {least}")
    return int(found)


def finite_tensor(values: Any, what: str, *axes: str) -> Tensor:
    """With the named `axes`, if any are given."""
    x = as_tensor(values, what)
    if x.is_complex() or not x.ndim or not x.shape[-1] or (axes and x.ndim != len(axes)):
        expected = ", ".join(axes or ["...", "width"])
        raise InputError(f"{what} is {list(x.shape)}; expected real numbers [{expected}]")
    if not x.isfinite().all():
        raise NumericalError(f"there is NaN or infinity in {what}")
    return x
