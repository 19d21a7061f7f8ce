"""A kind of figure, and what one drawing of it is made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Sheet:
    """All that a drawing depends on, and so its cache key. Rows name their `subject` as it is shown."""

    title: str
    subtitle: str
    rows: list[dict[str, Any]]
    beside: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Figure:
    """As `Paper.figure` describes it."""

    name: str
    draw: Callable[[Any, Sheet], None]
    title: str
    caption: str
    table: str = ""
    needs: tuple[str, ...] = ()
    some_of: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    beside: tuple[str, ...] = ()
    claims: tuple[str, ...] = ()
    scope: Literal["each", "pair", "all"] = "each"
    is_pure: bool = True
    """It reads nothing but its sheet, and so may be cached."""
