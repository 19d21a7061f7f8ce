"""What was collected, so that a claim that never reported, or no longer exists, is noticed."""

from fnmatch import fnmatch
from pathlib import Path

from pydantic import BaseModel

from mechkit.verdicts.claim import Scope
from mechkit.verdicts.records import Result
from mechkit.verdicts.thesis import Thesis


class Manifest(BaseModel):
    selected: dict[str, Result] = {}
    """By node id."""
    deselected: set[tuple[str, str]] = set()
    order: list[str] = []
    """Every claim id that was collected, selected or not."""
    scopes: dict[str, Scope] = {}
    theses: list[Thesis] = []
    paths: list[str] = []
    """What the user asked pytest to collect, relative to its root."""
    ignored: list[str] = []
    """Patterns of what the user left out."""
    only_claims: bool = False
    """Whether every test runs on a subject."""
    hints: list[str] = []
    """Why the selection may not be the one that the user meant."""

    def was_due(self, old: Result) -> bool:
        """Whether this run should have had a baseline's row."""
        if (old.id, old.subject) in self.deselected:
            return False
        if old.id in self.order:
            asked = (row for row in self.selected.values() if not row.only_as_gate)
            return any(row.id == old.id and self._covers(row.test) for row in asked)
        return self._covers(old.test)

    def is_gone(self, old: Result) -> bool:
        """Whether a baseline's claim is no longer where it was, nor anywhere else that was collected."""
        return old.id not in self.order and self._covers(old.test)

    def _covers(self, test: str | None) -> bool:
        if test is None:
            return True
        places = [str(place) for place in (Path(test), *Path(test).parents)]
        ignored = any(fnmatch(place, pattern) for place in places for pattern in self.ignored)
        return not ignored and any(place in self.paths for place in places)
