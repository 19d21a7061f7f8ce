"""Joining the reports of a CI matrix's shards."""

from collections.abc import Mapping

from mechkit.errors import InputError
from mechkit.report.compare import refuse_incomparable
from mechkit.report.schema import Report, Result, SubjectInfo
from mechkit.report.tables import TableSet


def join(shards: Mapping[str, Report]) -> Report:
    """All shards' claims and tables. Claims across checkpoints still show one shard's view."""
    run = next(iter(shards.values())).run.model_copy(deep=True, update={"comparison": None, "model_loads": 0})
    subjects: dict[str, SubjectInfo] = {}
    results: dict[tuple[str, str], Result] = {}
    tables = TableSet()
    for name, shard in shards.items():
        refuse_incomparable(shard.run, run, name)
        if shard.run.dtype != run.dtype:
            raise InputError(f"{name} was made in {shard.run.dtype}, not {run.dtype}; use one --claims-dtype")
        run.data = shard.run.data | run.data
        run.model_loads += shard.run.model_loads
        run.stand_in &= shard.run.stand_in
        run.command = _shared_command(run.command, shard.run.command)
        for subject in shard.run.subjects:
            known = subjects.setdefault(subject.name, subject.model_copy())
            if len({known.weights, subject.weights} - {None}) > 1 or known.role != subject.role:
                raise InputError(
                    f"{name}: {subject.name} has other weights, or another role, in another shard"
                )
            known.weights, known.base = known.weights or subject.weights, known.base or subject.base
        for result in shard.claims:
            kept = results.setdefault((result.id, result.subject), result)
            # An error must not hide behind another shard's verdict, nor a verdict behind an n/a.
            if result.verdict == "error" or kept.verdict == "n/a":
                results[result.id, result.subject] = result
        tables.add_all(shard.tables)
    run.subjects = list(subjects.values())
    return Report(run=run, claims=list(results.values()), tables=tables.tidy(list(subjects)))


def _shared_command(first: list[str], second: list[str]) -> list[str]:
    """A command that covers both shards' subjects."""
    command = first + [word for word in second if word.startswith("--claims-") and word not in first]
    if "-m" in first and "-m" in second:
        at = first.index("-m") + 1
        command[at] = " or ".join(
            dict.fromkeys([*first[at].split(" or "), *second[second.index("-m") + 1].split(" or ")])
        )
    return command
