"""The packaged claims: where they are, what they say, and running them from any folder."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mechkit.plugin.claim import Claim

_PACKAGE = Path(__file__).parents[1]
ROOT = _PACKAGE / "_suite" if (_PACKAGE / "_suite").is_dir() else _PACKAGE.parent
"""Holds `conftest.py`, `claims/` and `fixtures/`: a folder of the wheel, or else the checkout."""


def run_pytest(arguments: Sequence[str]) -> int:
    """The working directory stays the user's, and with it the meaning of every relative path."""
    import pytest

    own = ["-c", str(Path(__file__).with_name("pytest.ini")), f"--rootdir={ROOT}", f"--confcutdir={ROOT}"]
    hidden = {
        name: os.environ.pop(name) for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS") if name in os.environ
    }
    try:
        return int(pytest.main([str(ROOT / "claims"), *own, *arguments]))
    finally:
        os.environ.update(hidden)


def claims() -> list[Claim]:
    """In the order of a report."""
    from mechkit.plugin.claim import claim_among

    names = [path.relative_to(ROOT).with_suffix("").parts for path in (ROOT / "claims").rglob("test_*.py")]
    modules = [_imported(".".join(name)) for name in sorted(names)]
    tests = [test for module in modules for name, test in vars(module).items() if name.startswith("test_")]
    return [claim for test in tests if (claim := claim_among(getattr(test, "pytestmark", ())))]


def terms() -> dict[str, str]:
    return dict(_imported("fixtures.wording").TERMS)


def _imported(name: str) -> ModuleType:
    sys.path.insert(0, str(ROOT))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(str(ROOT))
