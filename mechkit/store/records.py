"""A record as JSON, from which it comes back as it was made."""

import dataclasses
import functools
import json
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar, cast

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from mechkit.errors import InputError

T = TypeVar("T")

_SCALARS = {str, int, float, bool, type(None)}
# JSON has neither tuples nor keys that are not text, so each is an object with one of these keys.
_TUPLE, _PAIRS = "#tuple", "#pairs"


class Unstorable(InputError):
    """A record would not come back as it was made."""


def to_json(record: T, kind: type[T]) -> str:
    try:
        text = json.dumps(_tagged(_adapter(cast(Hashable, kind)).dump_python(record, warnings=False)))
        change = _change(record, from_json(text, kind))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{part!r}]" for part in first["loc"])
        raise Unstorable(f"record{place} does not fit its annotation ({first['msg']})") from None
    except (PydanticUserError, TypeError, ValueError) as error:
        raise Unstorable(str(error).partition("\n")[0].partition(". ")[0]) from None
    if change:
        raise Unstorable(f"record{change}")
    return text


def from_json(text: str, kind: type[T]) -> T:
    record: T = _adapter(cast(Hashable, kind)).validate_python(json.loads(text, object_hook=_untagged))
    return record


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _tagged(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        items = value if _SCALARS.issuperset(map(type, value)) else [*map(_tagged, value)]
        return {_TUPLE: items} if isinstance(value, tuple) else items
    if not isinstance(value, Mapping):
        return to_jsonable_python(value)  # Such as a set or an enum, which its annotation restores.
    if all(isinstance(key, str) and key not in (_TUPLE, _PAIRS) for key in value):
        return {key: _tagged(item) for key, item in value.items()}
    return {_PAIRS: [[_tagged(key), _tagged(item)] for key, item in value.items()]}


def _untagged(value: dict[str, Any]) -> Any:
    if _TUPLE in value:
        return tuple(value[_TUPLE])
    return dict(value[_PAIRS]) if _PAIRS in value else value


def _change(made: Any, read: Any) -> str | None:
    """The first one, with its place. An annotation may make a list a tuple, or 1 a float."""
    if type(made) in _SCALARS and (made == read or (made != made and read != read)):
        return None
    if isinstance(made, Mapping) and isinstance(read, Mapping):
        if _change([*made], [*read]):
            return " would come back with other keys"
        place, parts = "[{!r}]", zip(made, made.values(), read.values(), strict=True)
    elif isinstance(made, list | tuple) and isinstance(read, list | tuple) and _fields(made) == _fields(read):
        if _SCALARS.issuperset(map(type, made)) and [*made] == [*read]:
            return None
        place, parts = "[{}]", zip(range(len(made)), made, read, strict=True)
    elif (names := _fields(made)) and type(made) is type(read):
        values = ([getattr(each, name) for name in names] for each in (made, read))
        place, parts = ".{}", zip(names, *values, strict=True)
    elif not names and ((made == read) is True or _equal_numbers(made, read)):
        return None
    elif type(made) is type(read):
        return f" is {made!r:.40}, and would come back as {read!r:.40}"
    else:
        return f" is of type {type(made).__name__}, and would come back as {type(read).__name__}"
    for name, ours, theirs in parts:
        if change := _change(ours, theirs):
            return place.format(name) + change
    return None


def _equal_numbers(made: Any, read: Any) -> bool:
    """For numpy's, whose `==` gives no bool."""
    return isinstance(read, int | float) and bool(made == read or (made != made and read != read))


def _fields(value: Any) -> list[str]:
    """All of them, as `==` leaves out those with `compare=False`."""
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return [*(type(value).model_fields if isinstance(value, BaseModel) else getattr(value, "_fields", ()))]
