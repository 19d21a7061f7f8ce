"""The `thesis` declaration."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mechkit.errors import InputError
from mechkit.verdicts.gate import Gate, as_gates, check_id


@dataclass(frozen=True)
class Thesis:
    id: str
    statement: str
    needs: tuple[str, ...]
    gates: tuple[Gate, ...]
    related: tuple[str, ...]
    source: str | None

    @property
    def claims(self) -> tuple[str, ...]:
        """`needs`, as a report calls them."""
        return self.needs


_declared: dict[tuple[str, str], Thesis] = {}
"""By file and id."""


def thesis(
    id: str,
    statement: str,
    *,
    needs: Sequence[str],
    gates: Sequence[Gate | str] = (),
    related: Sequence[str] = (),
    source: str | None = None,
) -> None:
    """Declare what some claims add up to, in any module that pytest imports. The report leads with it.

    It is supported where all the claims that it `needs` hold clearly, and untestable where one of its
    `gates` is not met. `related` claims are listed under it, and do not count.
    """
    check_id(id)
    if not isinstance(statement, str) or not statement.strip() or not isinstance(source, str | None):
        raise InputError(f"thesis {id}: its statement, and its source if it has one, must be text")
    for ids in (needs, related):
        if not isinstance(ids, list | tuple) or not needs:
            raise InputError(f'thesis {id}: needs and related are lists of claim ids, as in needs=["a.b"]')
        for claim in ids:
            check_id(claim)
    file = sys._getframe(1).f_code.co_filename
    _declared[file, id] = Thesis(
        id, statement, tuple(needs), as_gates(gates, f"thesis {id}"), tuple(related), source
    )


def theses_about(claims: Collection[str]) -> list[Thesis]:
    """Those that need one of these claims, in the order of their declaration."""
    found: dict[str, tuple[str, Thesis]] = {}
    for (file, id), declared in _declared.items():
        is_about = any(claim in claims for claim in declared.needs)
        if is_about and found.setdefault(id, (file, declared))[1] != declared:
            raise InputError(f"{found[id][0]} and {file} both declare the thesis {id}; rename one")
    return [declared for _, declared in found.values()]
