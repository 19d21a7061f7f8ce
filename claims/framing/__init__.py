"""Published values are Gemma-3-4B's unless they say otherwise."""

from claims.framing.theses import PAPER

__all__ = ["PAPER"]
