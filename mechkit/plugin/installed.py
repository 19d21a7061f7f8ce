"""A plugin of `mechkit audit` that keeps installed papers apart, whatever names they share."""

import os
from pathlib import Path
from types import ModuleType

import pytest
from _pytest.fixtures import getfixturemarker

from mechkit.papers.finding import installed, place_of


class InstalledModule(pytest.Module):
    paper: ModuleType

    def _getobj(self) -> ModuleType:
        """A plugin's fixtures are everyone's, and the last of a name wins. A module's own come first."""
        module: ModuleType = super()._getobj()
        for name, value in vars(self.paper).items():
            if getfixturemarker(value):
                vars(module).setdefault(name, value)
        return module


_PAPERS = pytest.StashKey[list[ModuleType]]()


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_PAPERS] = installed()


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    for paper in parent.config.stash[_PAPERS]:
        if module_path.is_relative_to(place_of(paper)):
            # pytest would name a file outside its root without its package.
            nodeid = Path(os.path.relpath(module_path, parent.config.rootpath)).as_posix()
            module = InstalledModule.from_parent(parent, path=module_path, nodeid=nodeid)
            module.paper = paper
            return module
    return None
