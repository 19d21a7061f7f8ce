"""A published range runs over the paper's six checkpoints."""

from claims.steering.theses import PAPER

__all__ = ["PAPER"]
