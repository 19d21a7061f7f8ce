"""Waking the rest of the plugin, once a run turns out to hold claims."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from mechkit.errors import MechkitError
from mechkit.paths import as_path
from mechkit.plugin.options import OPTIONS, project_file, read_settings
from mechkit.plugin.suite import SUITE, Suite

if TYPE_CHECKING:
    from mechkit.plugin.collection import Collection
    from mechkit.plugin.judging import Judging
    from mechkit.plugin.reporting import Reporting

FROM_REPORT = "--claims-from-report"
"""How `mechkit merge` has the claims across checkpoints judged. Not for users."""


class Session(NamedTuple):
    collection: Collection
    judging: Judging
    reporting: Reporting


_STATE = pytest.StashKey["Session | str"]()


def given_options(config: pytest.Config) -> dict[str, Any]:
    values = {option.attribute: config.getoption(f"--claims-{option.name}") for option in OPTIONS}
    return {name: value for name, value in values.items() if value is not None}


def may_hold_claims(config: pytest.Config) -> bool:
    """What can be known without collecting."""
    in_project = project_file(config.invocation_params.dir, config.rootpath)
    return bool(given_options(config) or SUITE in config.stash or in_project)


def guards_by_default(config: pytest.Config) -> bool:
    """Whether `pyproject.toml` names a baseline, whose claims may all have been deleted."""
    try:
        settings = read_settings({}, config.invocation_params.dir, config.rootpath)
    except MechkitError:
        return False
    return settings.compare is not None and settings.save is None


def activate(config: pytest.Config) -> Session | None:
    """None if the settings are bad; `refusal` then says why."""
    if _STATE not in config.stash:
        try:
            config.stash[_STATE] = _start(config)
        except MechkitError as error:
            config.stash[_STATE] = str(error)
    state = config.stash[_STATE]
    return None if isinstance(state, str) else state


def refusal(config: pytest.Config) -> str | None:
    state = config.stash.get(_STATE, None)
    return state if isinstance(state, str) else None


def _start(config: pytest.Config) -> Session:
    from mechkit.plugin.collection import Collection
    from mechkit.plugin.judging import Judging
    from mechkit.plugin.reporting import Reporting
    from mechkit.plugin.run import Run
    from mechkit.report.storage import load_report

    worker = getattr(config, "workerinput", {})
    directory = as_path(worker.get("mechkit_directory", config.invocation_params.dir))
    merged = config.getoption(FROM_REPORT)
    settings = read_settings(given_options(config), directory, config.rootpath)
    run = Run(
        settings,
        config.stash.get(SUITE, Suite),
        program=_program(config, directory),
        mark_expression=config.getoption("markexpr"),
        merged=load_report(merged) if merged else None,
        workers=worker.get("workercount", 0),
    )
    # A controller of remote workers may lack their GPUs.
    measures = bool(worker) or all("popen" in spec for spec in config.getoption("tx", []))
    run.check_settings(measures=measures, reports=not worker)
    collection = Collection(config, run)
    session = Session(collection, Judging(config, run, collection.gates), Reporting(config, run, collection))
    for part in session:
        config.pluginmanager.register(part)
    return session


def _program(config: pytest.Config, directory: Path) -> list[str]:
    """How to reach these claims again."""
    if SUITE not in config.stash:
        return ["pytest"]
    return ["pytest", "claims/"] if config.rootpath == directory else ["mechkit", "audit"]
