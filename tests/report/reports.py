"""Small reports made by hand."""

from fixtures.framing.plugin import PAPER as FRAMING
from fixtures.steering.plugin import PAPER as STEERING
from mechkit.verdicts.records import Check, Report, Result, RunInfo, SubjectInfo

FIGURES = [(paper.name, figure) for paper in (FRAMING, STEERING) for figure in paper._figures.values()]


def row(claim="a.b", value=1.0, verdict=None, subject="model", **fields):
    """A claim whose rule is `> 0`."""
    checks = [] if value is None else [Check(value=value, rule="> 0", holds=value > 0, bounds=[0])]
    verdict = verdict or ("holds" if value > 0 else "fails")
    return Result(id=claim, subject=subject, verdict=verdict, value=value, **{"checks": checks} | fields)


def report(*rows, weights="w", tables=None, **run):
    roles = {result.subject: result.role for result in rows if result.subject != "all"}
    subjects = [SubjectInfo(name=name, role=role, weights=weights) for name, role in roles.items()]
    info = RunInfo(**{"profile": "quick", "dtype": "float32", "subjects": subjects} | run)
    return Report(run=info, claims=list(rows), tables=tables or {})
