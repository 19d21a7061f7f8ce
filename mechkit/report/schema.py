"""Format 1 of `claims.json`. A baseline is a report without tables.

Stored files must open in every later release: add fields with defaults, and never change or remove one.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT = 1
ALL = "all"

Verdict = Literal["holds", "fails", "n/a", "error"]
Role = Literal["audited", "base", "all"]
GuardKind = Literal["values", "verdicts"]
Rows = list[dict[str, Any]]
VERDICTS: tuple[Verdict, ...] = ("holds", "fails", "n/a", "error")
JUDGED = ("holds", "fails")


class _Record(BaseModel):
    # Unknown fields are kept, so that a file passes whole through a release older than itself.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class Check(_Record):
    """One `expect(...)` comparison. The first of a claim gives its value."""

    label: str | None = None
    value: float
    rule: str
    holds: bool
    bounds: list[float] = []


class Stressed(_Record):
    verdict: Verdict
    value: float | None = None
    reason: str | None = None


class Result(_Record):
    id: str
    subject: str
    verdict: Verdict
    value: float | None = None
    interval: tuple[float, float] | None = None
    rule: str = ""
    published: str | None = None
    n: int | None = None
    marginal: bool = False
    reason: str | None = None
    stress: dict[str, Stressed] = {}
    robustness: Literal["robust", "fragile"] | None = None
    role: Role = "audited"
    statement: str = ""
    source: str | None = None
    checks: list[Check] = []
    notes: list[str] = []
    tolerance: float | None = None
    """The least tolerance that the claim's author asks of a comparison."""
    tables: list[str] = []
    pool: list[str] = []
    """The checkpoints behind a claim across checkpoints."""
    test: str | None = None
    """The file that holds the claim."""

    def flips(self) -> dict[str, Stressed]:
        """The variations that turn `holds` into `fails`, or the reverse."""
        flipped = {"holds": "fails", "fails": "holds"}.get(self.verdict)
        return {variation: run for variation, run in self.stress.items() if run.verdict == flipped}


class SubjectInfo(_Record):
    name: str
    role: Role = "audited"
    base: str | None = None
    weights: str | None = None
    """A commit hash or a digest of files; None if the run did not need them, or could not get them."""


class DataInfo(_Record):
    name: str
    digest: str


class Change(_Record):
    id: str
    subject: str
    kind: Literal["error", "vanished", "new", "verdict", "marginal", "value", "pool"]
    """`pool`: a claim across checkpoints was judged on only some of the baseline's."""
    red: bool
    old_verdict: Verdict | None = None
    new_verdict: Verdict | None = None
    old_value: float | None = None
    new_value: float | None = None
    tolerance: float | None = None


class Comparison(_Record):
    baseline: str
    guard: GuardKind
    differences: list[str] = []
    """In weights, dtype, device and library versions."""
    changes: list[Change] = []

    @property
    def red(self) -> bool:
        return any(change.red for change in self.changes)


class TableFile(_Record):
    """A table too large for the report, stored beside it as CSV."""

    name: str
    sha256: str
    text_columns: list[str] = []


class RunInfo(_Record):
    profile: str
    device: str | None = None
    dtype: str | None = None
    model_loads: int = 0
    published: bool = False
    """The values are the papers' printed figures, and no model was run."""
    partial: bool = False
    stand_in: bool = False
    """The subjects are the default small pair."""
    seed: int = 42
    protocol: dict[str, str] = {}
    sizes: dict[str, Any] = {}
    versions: dict[str, str] = {}
    data: dict[str, DataInfo] = {}
    subjects: list[SubjectInfo] = []
    command: list[str] = []
    """Runs the same claims again; add `-k CLAIM-ID` for one."""
    comparison: Comparison | None = None
    table_files: dict[str, TableFile] = {}


class Report(_Record):
    format: int = FORMAT
    run: RunInfo
    claims: list[Result]
    tables: dict[str, Rows] = {}

    def count(self, verdict: Verdict) -> int:
        return sum(result.verdict == verdict for result in self.claims)

    def rows(self, table: str, subject: str) -> Rows:
        return [row for row in self.tables.get(table, []) if row.get("subject") == subject]
