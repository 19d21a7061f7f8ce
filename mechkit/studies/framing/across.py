"""What holds across tuned checkpoints, from their rows of the table `framing.checkpoints`."""

from dataclasses import dataclass
from typing import Any

from mechkit.errors import NotApplicable
from mechkit.methods.estimate import Estimate, Quantity, Undefined
from mechkit.methods.sample import counting
from mechkit.methods.stats import correlation
from mechkit.studies.protocol import Protocol

TABLE = "framing.checkpoints"


@dataclass(frozen=True)
class Checkpoints:
    rows: list[dict[str, Any]]
    protocol: Protocol

    @property
    def share_with_positive_shift(self) -> Quantity:
        if len(set(self._column("lineage"))) < 2:
            return Undefined("it needs tuned checkpoints of two families")
        shifting = sum(low > 0 for low in self._column("low"))
        return Estimate(shifting / len(self.rows), n=len(self.rows), unit="checkpoints")

    @property
    def peak_against_shift(self) -> Quantity:
        r = correlation(self._column("peak_cosine"), self._column("shift"), "checkpoints", ranks=True)
        return counting("checkpoints", r)

    def _column(self, name: str) -> list[Any]:
        if any(row.get(name) is None for row in self.rows):
            raise NotApplicable(f"`{name}` is not known for every checkpoint")
        return [row[name] for row in self.rows]
