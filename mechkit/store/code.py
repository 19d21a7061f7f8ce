"""The version of some of mechkit's code, and of all the code that it imports.

Derived and not declared, because a forgotten bump or module would let a guard pass on stale numbers.
"""

import ast
import functools
from pathlib import Path

from mechkit.store.digest import digest

PACKAGE = Path(__file__).parents[1]


@functools.cache
def code_digest(*parts: str) -> str:
    """Of these files or folders of mechkit and their imports. Comments, docstrings and layout don't count."""
    return digest({file.relative_to(PACKAGE).as_posix(): _read(file)[0] for file in code_files(*parts)})


def code_files(*parts: str) -> set[Path]:
    roots = [PACKAGE / part for part in parts]
    unread = [file for root in roots for file in (root.rglob("*.py") if root.is_dir() else [root])]
    found = set()
    while unread:
        if (file := unread.pop()) not in found:
            found.add(file)
            unread += _read(file)[1]
    return found


@functools.cache
def _read(file: Path) -> tuple[str, list[Path]]:
    """Its digest, and the files of mechkit that it imports, also inside functions."""
    tree = ast.parse(file.read_bytes())
    names: list[str] = []
    unseen: list[ast.AST] = [tree]
    while unseen:
        node = unseen.pop()
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            # Not only the first statement: fields have docstrings too.
            node.body = [s for s in node.body if not (isinstance(s, ast.Expr) and _is_text(s.value))]
        unseen += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return digest(ast.dump(tree)), [path for name in names for path in _files_behind(name)]


@functools.cache
def _files_behind(name: str) -> list[Path]:
    top, *parts = name.split(".")
    if top != "mechkit":
        return []
    stems = [PACKAGE.joinpath(*parts[: n + 1]) for n in range(len(parts))]
    files = [f for stem in stems for f in (stem.with_suffix(".py"), stem / "__init__.py") if f.is_file()]
    return files or [PACKAGE / "__init__.py"]  # A public name, which leads to all of them.


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
