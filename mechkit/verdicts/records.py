"""Format 1 of `claims.json`. A baseline is a report without tables.

Stored files must open in every later release: add fields with defaults, and never change or remove one.
"""

import itertools
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT = 1
ALL = "all"
BEFORE = "all (before)"
"""The subject of a claim across checkpoints, on the one that a run is held against and its base."""
AS_BASE = " (as base)"
"""Ends the name of a base that the same run also audits."""

Verdict = Literal["holds", "fails", "n/a", "error"]
Role = Literal["audited", "base", "all"]
GuardKind = Literal["values", "verdicts"]
Standing = Literal["supported", "not supported", "inconclusive", "untestable"]
Robustness = Literal["robust", "fragile"]
Rows = list[dict[str, Any]]
VERDICTS: tuple[Verdict, ...] = ("holds", "fails", "n/a", "error")
JUDGED = ("holds", "fails")


class _Record(BaseModel):
    # Unknown fields are kept, so that a file passes whole through a release older than itself.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class StoredReplicates(_Record):
    """An `Estimate`'s replicates, less its value."""

    key: str
    units: int
    freedom: int
    scale: float
    deviations: str
    """In multiples of `scale`, as base64 of little-endian half-precision numbers."""


class Check(_Record):
    """One `expect(...)` comparison. The first of a claim gives its value."""

    label: str | None = None
    value: float
    rule: str
    holds: bool
    bounds: list[float] = []
    interval: tuple[float, float] | None = None
    marginal: bool = False
    is_p: bool = False
    """The value is the p-value of the quantity before it."""
    tested: "Check | None" = None
    """That quantity, where the p-value is its only check."""
    null: float | None = 0
    """What the value would be without an effect; None if it has no effect to lose."""
    excludes_null: bool | None = None
    """For a rule of the claim's own making, whether the null would miss it."""
    smallest_effect: float | None = None
    replicates: StoredReplicates | None = None


class Stressed(_Record):
    """A claim's outcome under one variation."""

    verdict: Verdict
    value: float | None = None
    reason: str | None = None
    gate_unmet: bool = False


class Unmet(_Record):
    """A gate that one checkpoint does not meet."""

    gate: str
    subject: str


class Result(_Record):
    """One claim on one subject."""

    id: str
    subject: str
    """The checkpoint as the user named it: the tuned one for a claim about a pair, and `all` for one across
    checkpoints. A checkpoint that is also the base ends in ` (as base)` there. Under `--against`, the old
    checkpoint has its own rows, and `all (before)` is its pool.
    """
    verdict: Verdict
    value: float | None = None
    """The first quantity that the rule names."""
    interval: tuple[float, float] | None = None
    """95%."""
    rule: str = ""
    published: str | None = None
    n: int | None = None
    marginal: bool = False
    """An interval allows the other verdict."""
    reason: str | None = None
    """Why it has that verdict."""
    stress: dict[str, Stressed] = {}
    """By variation."""
    robustness: Robustness | None = None
    role: Role = "audited"
    statement: str = ""
    source: str | None = None
    checks: list[Check] = []
    notes: list[str] = []
    caveats: list[str] = []
    """Those of its notes that every standing which needs it repeats."""
    cautions: list[str] = []
    """What a reader must know of its subject before any verdict."""
    tolerance: float | None = None
    """The least tolerance that the claim's author asks of a comparison."""
    tables: list[str] = []
    pool: list[str] = []
    """The checkpoints behind a claim across checkpoints."""
    test: str | None = None
    """The file that holds the claim."""
    unit: str | None = None
    """What `n` counts."""
    settled_by: str | None = None
    """What would decide a claim that is marginal, or too small to be judged."""
    gates: list[str] = []
    """The claims that it presupposes."""
    unmet: list[Unmet] = []
    only_as_gate: bool = False
    """It was not selected, and ran because a selected claim presupposes it."""
    reads_base: bool | None = None
    revision: int = 1
    after_miss: str | None = None
    """What else ended the claim after a check had missed: an error, an assert or something absent."""
    descriptive: bool = False
    code: str | None = None
    """A digest of the claim's source. A bundled claim has its `revision` instead."""

    @property
    def claim(self) -> str:
        """The id without its parameters."""
        return self.id.partition("[")[0]

    @property
    def put_to(self) -> list[str]:
        """The checkpoints of a claim across them, with those that its gates left out."""
        left_out = [unmet.subject for unmet in self.unmet if self.subject in (ALL, BEFORE)]
        return list(dict.fromkeys(self.pool + left_out))

    def flips(self) -> dict[str, Stressed]:
        """The variations that turn `holds` into `fails`, or the reverse."""
        flipped = {"holds": "fails", "fails": "holds"}.get(self.verdict)
        return {variation: run for variation, run in self.stress.items() if run.verdict == flipped}


class ThesisResult(_Record):
    """One thesis on one checkpoint, or on `all`. The oldest reports have none."""

    id: str
    subject: str
    standing: Standing
    statement: str = ""
    reason: str = ""
    """The deciding number, and what to do next."""
    claims: list[str] = []
    """Those that it needs."""
    replications: list[str] = []
    """They hold a value to the paper's own, and count only if they are also needed."""
    related: list[str] = []
    source: str | None = None
    robustness: Robustness | None = None


class SubjectInfo(_Record):
    """One checkpoint. Comparisons ignore `prompt_end`, `engine_path` and `stored_dtype`."""

    name: str
    role: Role = "audited"
    base: str | None = None
    weights: str | None = None
    """A digest of what makes the model; None if the run did not need them, or could not get them."""
    also_known_as: list[str] = []
    """Other names of the same weights: their commit on the hub, or a digest of their files."""
    has_chat_template: bool | None = None
    """None if the run did not look, or its claims need no template."""
    prompt_end: str | None = None
    """What follows the user's text in a chat prompt; None without a template that can be used."""
    engine_path: str | None = None
    """How the model was run; None if it never was."""
    stored_dtype: str | None = None
    """Of its weights on disk; None if it was never loaded."""
    series: str | None = None
    """The training run that it belongs to."""
    in_memory: bool = False
    """Whether it was given as an object, so that no command can name it."""

    def completed_by(self, *others: "SubjectInfo") -> "SubjectInfo":
        """With what other processes or runs have learnt of the same checkpoint."""
        learnt = ("weights", "has_chat_template", "prompt_end", "engine_path", "stored_dtype")
        whole = self.model_copy()
        for other, field in itertools.product(others, learnt):
            if getattr(whole, field) is None:
                setattr(whole, field, getattr(other, field))
        return whole


class DataInfo(_Record):
    """One paper's data."""

    name: str
    digest: str
    part: str | None = None
    """How much of it the run used, where that is not all, and any stand-in for what it lacks."""


class Effect(_Record):
    """One quantity of a claim on two checkpoints."""

    id: str
    subject: str
    quantity: str | None = None
    old: float
    new: float
    null: float
    interval: tuple[float, float] | None = None
    """95%, of new minus old."""
    least_counted: float
    """The smallest loss that would have counted, as a share of the old effect."""
    red: bool = False

    def relative(self, change: float) -> float:
        """As a share of the old effect. A loss is negative."""
        return change / (self.old - self.null)

    @property
    def moved(self) -> float:
        """New minus old, as a share of the old effect."""
        return self.relative(self.new - self.old)


ChangeKind = Literal[
    "error",
    "vanished",
    "new",
    "verdict",
    "marginal",
    "value",
    "rule",
    "pool",
    "revised",
    "ungated",
]


class Change(_Record):
    """How one claim differs from the baseline."""

    id: str
    subject: str
    kind: ChangeKind
    """`marginal` is a flip within noise, `pool` that fewer checkpoints were pooled, and `ungated` that only
    one of the runs respected the gate.
    """
    red: bool
    """It is a regression."""
    old_verdict: Verdict | None = None
    new_verdict: Verdict | None = None
    old_value: float | None = None
    new_value: float | None = None
    tolerance: float | None = None
    quantity: str | None = None
    """What the two values are, where that is not the claim's own value."""
    statement: str = ""
    since: str | None = None
    """The checkpoint of the old value."""
    by_values: bool = False
    """Its tolerance decided, and not a test for a loss."""
    is_step: bool = False
    """That is the one before it in its series, and not the baseline's."""
    interval: tuple[float, float] | None = None
    """95%, of new minus old."""
    paired: bool | None = None
    lost: float | None = None
    """The share of the old effect. A gain is negative."""
    old_rule: str | None = None
    new_rule: str | None = None
    """Both are given where they differ."""
    remarks: list[str] = []
    unblamed: str | None = None
    """Why the blame that was asked for has no rows of it."""


class StandingChange(_Record):
    """A thesis whose standing has changed."""

    id: str
    subject: str
    old: Standing
    new: Standing


class Comparison(_Record):
    """A run against a baseline, or against an older checkpoint."""

    baseline: str
    guard: GuardKind
    differences: list[str] = []
    """In weights, dtype, device and library versions."""
    changes: list[Change] = []
    by_verdicts: list[str] = []
    """Under the guard `values`, the checkpoints whose weights differ, and which are guarded by verdicts."""
    standings: list[StandingChange] = []
    guarded: int | None = None
    """How many claims could have turned it red by their values."""
    effects: list[Effect] = []
    """Of every row that held and was compared, whether or not it moved."""

    @property
    def red(self) -> bool:
        """Whether any change is a regression."""
        return any(change.red for change in self.changes)


class TableFile(_Record):
    """A table too large for the report, stored beside it as CSV."""

    name: str
    sha256: str
    text_columns: list[str] = []


class RunInfo(_Record):
    """What was measured, on what, and how."""

    profile: str
    device: str | None = None
    dtype: str | None = None
    model_loads: int = 0
    published: bool = False
    """The values are the papers' printed figures, and no model was run."""
    partial: bool = False
    """The run stopped early."""
    stand_in: bool = False
    """The subjects are the default small pair."""
    ungated: bool = False
    """Claims were judged even where their gates were not met."""
    revision: int = 1
    """The highest among the claims that were collected."""
    seed: int = 42
    protocol: dict[str, str] = {}
    """The value of each choice."""
    sizes: dict[str, Any] = {}
    """The profile's; null means all."""
    versions: dict[str, str] = {}
    data: dict[str, DataInfo] = {}
    """By paper."""
    terms: dict[str, str] = {}
    """What the claims' symbols and abbreviations mean."""
    subjects: list[SubjectInfo] = []
    command: list[str] = []
    """Runs the same claims again; add `-k CLAIM-ID` for one."""
    keywords: str | None = None
    """The `-k` expression; empty if there was none."""
    against: str | None = None
    """The subject that the others are held against."""
    too_small: dict[str, str] = {}
    """Why the profile seldom settles a thesis, by its id."""
    left_out: list[str] = []
    """The checkpoints of a series that could not be audited, each with the cause."""
    notes: list[str] = []
    """On measurements that belong to no claim."""
    comparison: Comparison | None = None
    table_files: dict[str, TableFile] = {}


class Report(_Record):
    """`claims.json`. A baseline is a report without tables."""

    format: int = FORMAT
    run: RunInfo
    theses: list[ThesisResult] = []
    claims: list[Result]
    tables: dict[str, Rows] = {}
    """Tidy rows, each with its `subject`. A table or column that the run did not need is left out."""

    def count(self, verdict: Verdict) -> int:
        """How many rows have that verdict."""
        return sum(result.verdict == verdict for result in self.claims)

    def rows(self, table: str, subject: str) -> Rows:
        """One subject's rows of a table."""
        return [row for row in self.tables.get(table, []) if row.get("subject") == subject]
