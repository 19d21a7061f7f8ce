"""What xdist's controller does differently in a claims run."""

import dataclasses
import os
import shlex
import sys
from collections.abc import Sequence
from typing import Any

import pytest
import xdist.plugin
from xdist.scheduler import LoadScopeScheduling

from mechkit.paths import as_text


class ByCheckpoint(LoadScopeScheduling):
    """Gives all of a checkpoint's claims to one worker, so that it holds one model."""

    def __init__(self, config: pytest.Config, log: Any) -> None:
        super().__init__(config, log)
        self._groups: dict[str, str | None] = {}
        # The claims across checkpoints must stay last, when their inputs are cached.
        config.option.loadscopereorder = False

    def add_node_collection(
        self, node: Any, collection: Sequence[str], group_names: Sequence[str | None] | None = None
    ) -> None:
        self._groups.update(zip(collection, group_names or (), strict=False))
        super().add_node_collection(node, collection)

    def remove_node(self, node: Any) -> str | None:
        """xdist would hand the test that killed a worker to each replacement, until none is left."""
        units = self.assigned_work[node].values()
        crashed = next((test for unit in units for test, done in unit.items() if not done), None)
        if crashed:
            self.assigned_work[node][self._split_scope(crashed)][crashed] = True
        super().remove_node(node)
        return crashed

    def _split_scope(self, nodeid: str) -> str:
        return self._groups.get(nodeid) or nodeid


def send_as_text(config: pytest.Config) -> None:
    """xdist and its workers tell each other their command and folders, and cannot send a surrogate."""
    if sys.getfilesystemencoding() != "ascii":
        return
    os.environ["PYTHONUTF8"] = "1"
    for words in (sys.argv, getattr(xdist.plugin, "_sys_path", [])):
        words[:] = map(as_text, words)
    for name, value in vars(config.option).items():
        if name.startswith("claims_") and isinstance(value, str | list):
            vars(config.option)[name] = as_text(value) if isinstance(value, str) else [*map(as_text, value)]
    given = config.invocation_params
    config.invocation_params = dataclasses.replace(given, args=tuple(map(as_text, given.args)))


def share_folders(config: pytest.Config, specs: Sequence[Any]) -> None:
    """Have remote workers run this command in this folder, which they mount, and on this cache.

    Left alone, xdist starts them in an empty folder and refuses every path that it has not copied there.
    """
    if all(spec.popen for spec in specs) or config.getoption("rsyncdir") or config.getini("rsyncdirs"):
        return
    given = config.invocation_params
    arguments = f"{os.environ.get('PYTEST_ADDOPTS', '')} {shlex.join(map(str, given.args))}"
    for spec in specs:
        spec.env.setdefault("PYTEST_ADDOPTS", arguments)
        if cache := os.environ.get("MECHKIT_CACHE"):
            spec.env.setdefault("MECHKIT_CACHE", cache)
        if spec.chdir == "pyexecnetcache":
            spec.chdir = str(given.dir)
    config.invocation_params = dataclasses.replace(given, args=())
    session: Any = config.pluginmanager.getplugin("dsession")
    session.nodemanager.roots = []
