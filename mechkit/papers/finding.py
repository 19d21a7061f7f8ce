"""Where papers come from: imported by the project, bundled with mechkit, or installed beside it."""

import functools
import importlib
import importlib.util
import sys
from importlib import metadata
from pathlib import Path
from types import ModuleType

from mechkit.errors import InputError
from mechkit.papers.paper import DECLARED, Paper

ENTRY_POINTS = "mechkit.papers"
_PACKAGE = Path(__file__).parents[1]
ROOT = _PACKAGE / "_suite" if (_PACKAGE / "_suite").is_dir() else _PACKAGE.parent
"""Holds `conftest.py`, `claims/` and `fixtures/`: a folder of the wheel, or else the checkout."""
_ALIAS = "_mechkit_fixtures"


def known_papers() -> list[Paper]:
    """All that have been declared, after the bundled ones, whose options and families serve any project."""
    bundled = _bundled()
    for name, folder in bundled.items():
        if name not in DECLARED:
            _import_bundled(f"{folder}.paper")
    # One that may be absent comes last, or its choices and sizes would rename those of the others.
    return sorted(DECLARED.values(), key=lambda p: (p._only_when_named, [*bundled, p.name].index(p.name)))


def is_bundled(paper: Paper) -> bool:
    file = getattr(sys.modules.get(paper._module), "__file__", None)
    return file is not None and Path(file).is_relative_to(ROOT / "fixtures")


def is_in_project(paper: Paper) -> bool:
    """Whether the run's own files have imported it."""
    return not paper._module.startswith(_ALIAS)


def installed() -> list[ModuleType]:
    """The modules that other packages name under the entry point `mechkit.papers`."""
    modules = []
    for entry in sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
        try:
            modules.append(importlib.import_module(entry.module))
        except Exception as error:
            package = entry.dist.name if entry.dist else entry.module
            raise InputError(
                f"the paper {entry.name} cannot be imported ({type(error).__name__}: {error}); "
                f"mend or uninstall {package}"
            ) from None
    return list(dict.fromkeys(modules))


def place_of(module: ModuleType) -> Path:
    """Where an installed paper's claims are: in its package, or else in its one file."""
    file = Path(str(module.__file__))
    return file.parent if module.__package__ else file


@functools.cache
def _bundled() -> dict[str, str]:
    """The folders, by their papers' names."""
    folders = sorted(file.parent.name for file in ROOT.glob("fixtures/*/paper.py"))
    return {folder.replace("_", "-"): folder for folder in folders}


def _import_bundled(name: str) -> None:
    """Under another name, since a user's project may have a `fixtures` of its own."""
    if _ALIAS not in sys.modules:
        spec = importlib.util.spec_from_file_location(_ALIAS, ROOT / "fixtures/__init__.py")
        assert spec is not None
        sys.modules[_ALIAS] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_ALIAS}.{name}")
