"""One pytest item for each claim and subject, in an order that loads each model once."""

import dataclasses
import os
from collections.abc import Generator
from fnmatch import fnmatch
from pathlib import Path

import pytest
from _pytest.mark.expression import Expression
from pydantic import BaseModel

from mechkit.plugin.claim import CASE_FIXTURE, Claim, claim_among
from mechkit.plugin.run import Run
from mechkit.plugin.selection import Case, Target
from mechkit.report.schema import Result

CASE = pytest.StashKey[Case]()
ROW = pytest.StashKey[Result]()
"""A claim's row as it stands until the claim has run."""


class Manifest(BaseModel):
    """What was collected, so that a claim that never reported, or no longer exists, is noticed."""

    selected: dict[str, Result] = {}
    """By node id."""
    deselected: set[tuple[str, str]] = set()
    order: list[str] = []
    """Every claim id that was collected, selected or not."""
    paths: list[str] = []
    """What the user asked pytest to collect, relative to its root."""
    ignored: list[str] = []
    """Patterns of what the user left out."""

    def was_due(self, old: Result) -> bool:
        """Whether this run should have had a baseline's row."""
        if (old.id, old.subject) in self.deselected:
            return False
        if old.id in self.order:
            return any(row.id == old.id and self._covers(row.test) for row in self.selected.values())
        return self._covers(old.test)

    def _covers(self, test: str | None) -> bool:
        if test is None:
            return True
        places = [str(place) for place in (Path(test), *Path(test).parents)]
        ignored = any(fnmatch(place, pattern) for place in places for pattern in self.ignored)
        return not ignored and any(place in self.paths for place in places)


class Collection:
    def __init__(self, config: pytest.Config, run: Run) -> None:
        self.manifest = Manifest()
        self._config, self._run = config, run
        self._collected: list[pytest.Item] = []

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        run, claim = self._run, claim_among(metafunc.definition.iter_markers())
        cases = run.subjects.cases(claim)
        if claim and run.settings.stress:
            cases += [
                dataclasses.replace(case, variation=variation)
                for case in cases
                if not case.out_of_scope
                for variation in run.protocol.variations(run.suite.choices(metafunc.fixturenames, case))
            ]

        def marks(case: Case) -> list[pytest.MarkDecorator]:
            return [getattr(pytest.mark, word) for word in run.subjects.marks(claim, case)] if claim else []

        metafunc.parametrize(
            CASE_FIXTURE, [pytest.param(c, id=c.id, marks=marks(c)) for c in cases], indirect=True
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        ours = [
            item for item in items if CASE_FIXTURE in getattr(getattr(item, "callspec", None), "params", {})
        ]
        for item in ours:
            self._label(item)
        self._refuse_duplicates(ours)
        self._collected = ours
        if ours and hasattr(self._config, "workerinput"):
            self._config.option.loadgroup = True  # The worker then tells the scheduler each item's group.
        yield  # pytest applies -k, -m and --deselect.

        remaining = [item for item in items if CASE in item.stash]
        for item in remaining:
            if item.stash[CASE].pooled:
                self._narrow_pool(item)
        kept = [item for item in remaining if item.stash[CASE].targets]
        judged = {_key(item) for item in kept if not item.stash[CASE].variation}
        kept = [item for item in kept if _key(item) in judged]
        dropped = set(remaining) - set(kept)
        self._config.hook.pytest_deselected(items=[item for item in remaining if item in dropped])
        items[:] = [item for item in items if CASE not in item.stash] + sorted(kept, key=self._rank)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Only now is the selection final: `--lf` and other plugins narrow it after us."""
        kept = [item for item in session.items if CASE in item.stash]
        self._record(self._collected, kept)
        for item in kept:
            if not item.stash[CASE].out_of_scope:
                fixtures = getattr(item, "fixturenames", ())
                self._run.preflight.need(involved(item), self._run.suite.data_kinds(fixtures))
                self._run.suite.plan(fixtures, item.stash[CASE])

    def _label(self, item: pytest.Item) -> None:
        assert isinstance(item, pytest.Function)
        case = item.callspec.params[CASE_FIXTURE]
        assert isinstance(case, Case)
        item.stash[CASE] = case
        # Under `-W error`, a damaged cache entry would otherwise be an error for ever.
        item.add_marker(pytest.mark.filterwarnings("default::mechkit.store.store.CacheWarning"))
        if hasattr(self._config, "workerinput"):
            item.add_marker(pytest.mark.xdist_group(case.subject))
        if claim := claim_among(item.iter_markers()):
            item.extra_keyword_matches.add(claim.id)
            if case.variation:  # So that `-k "not vary-seed"` leaves out a costly stress run.
                item.extra_keyword_matches.add(f"vary-{case.variation.replace('=', '-')}")
            item.stash[ROW] = _blank_row(claim, case, item)

    def _narrow_pool(self, item: pytest.Item) -> None:
        """`-k "not 12b"` drops that checkpoint from the claims across checkpoints too."""
        if keywords := self._config.getoption("keyword").strip():
            case, expression = item.stash[CASE], Expression.compile(keywords)
            own = [*item.keywords, *item.listextrakeywords()]

            def matches(target: Target) -> bool:
                names = [name.lower() for name in (*own, target.name)]
                return expression.evaluate(lambda word, /, **_: any(word.lower() in name for name in names))

            item.stash[CASE] = dataclasses.replace(case, targets=tuple(filter(matches, case.targets)))
        item.stash[ROW].pool = [target.name for target in item.stash[CASE].targets]

    def _rank(self, item: pytest.Item) -> tuple[int, str, str]:
        case, targets = item.stash[CASE], self._run.subjects.targets
        place = len(targets) + 1 if case.pooled else [*targets, case.targets[0]].index(case.targets[0])
        return place, case.subject, case.variation or ""

    def _refuse_duplicates(self, items: list[pytest.Item]) -> None:
        seen: dict[tuple[str, str], str] = {}
        for item in filter(_has_row, items):
            if (first := seen.setdefault(_key(item), item.nodeid)) != item.nodeid:
                raise pytest.UsageError(f"{first} and {item.nodeid} have one claim id, {_key(item)[0]}")

    def _record(self, collected: list[pytest.Item], kept: list[pytest.Item]) -> None:
        manifest, config = self.manifest, self._config
        manifest.selected = {item.nodeid: item.stash[ROW] for item in filter(_has_row, kept)}
        manifest.deselected = set(map(_key, collected)) - set(map(_key, filter(_has_row, kept)))
        as_written = sorted(filter(_has_row, collected), key=lambda item: (item.path, item.location[1] or 0))
        manifest.order = list(dict.fromkeys(item.stash[ROW].id for item in as_written))

        def from_root(paths: list[str]) -> list[str]:
            here, root = config.invocation_params.dir, config.rootpath.resolve()
            return [os.path.relpath((here / path).resolve(), root) for path in paths]

        if not config.getoption("lf", False):  # It hides the tests that passed from collection.
            manifest.paths = from_root([argument for argument in config.args if "::" not in argument])
        manifest.ignored = from_root(
            (config.getoption("ignore") or []) + (config.getoption("ignore_glob") or [])
        )


def involved(item: pytest.Item) -> list[Target]:
    """The checkpoints that an item reads."""
    case, claim = item.stash[CASE], claim_among(item.iter_markers())
    reads_base = (claim and claim.scope == "pair") or "base" in getattr(item, "fixturenames", ())
    return [*case.targets, *(target.base for target in case.targets if target.base and reads_base)]


def _has_row(item: pytest.Item) -> bool:
    return ROW in item.stash and not item.stash[CASE].variation


def _key(item: pytest.Item) -> tuple[str, str]:
    return item.stash[ROW].id if ROW in item.stash else item.nodeid, item.stash[CASE].subject


def _blank_row(claim: Claim, case: Case, item: pytest.Function) -> Result:
    return Result(
        id=claim.id + _own_parameters(item),
        subject=case.subject,
        verdict="error",
        reason="the claim did not run to its end; a worker may have died",
        role="all" if case.pooled or not case.targets else case.targets[0].role,
        rule=claim.rule or "",
        published=claim.published,
        statement=claim.statement,
        source=claim.source,
        tolerance=claim.tolerance,
        test=item.nodeid.partition("::")[0],
    )


def _own_parameters(item: pytest.Function) -> str:
    """A claim that its author parametrises gets a row for each value."""
    own = [
        # Other objects may print an address, which no baseline could match.
        str(value) if _is_plain(value) else f"{name}{item.callspec.indices[name]}"
        for name, value in item.callspec.params.items()
        if name != CASE_FIXTURE
    ]
    return f"[{'-'.join(own)}]" if own else ""


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)
