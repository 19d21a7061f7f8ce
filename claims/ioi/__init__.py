"""docs/circuits.md derives the bands."""

from claims.ioi.theses import PAPER

__all__ = ["PAPER"]
