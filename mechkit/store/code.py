"""The version of some code, and of the code that it imports.

Derived and not declared, because a forgotten bump or module would let a guard pass on stale numbers. Imports
are followed into mechkit, the file's own package, and whatever else is not an installed library, for which
the version stands.
"""

import ast
import functools
import sys
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from mechkit.exports import home_of
from mechkit.store.digest import digest, library_versions

PACKAGE = Path(__file__).parents[1]
# By import name: those that every key covers, and those that measure nothing.
_COVERED = {*library_versions(), "sklearn", "matplotlib", "filelock", "pytest", "_pytest"}


@functools.cache
def code_digest(*files: Path) -> str:
    """Comments, docstrings and layout do not count, and nor does the place of the files."""
    found = code_files(*files)
    libraries = {name for file in found if not file.is_relative_to(PACKAGE) for name in _read(file)[2]}
    return digest(sorted((file.name, _read(file)[0]) for file in found), [*map(_version, sorted(libraries))])


def code_files(*files: Path) -> set[Path]:
    unread, found = list(files), set()
    while unread:
        if (file := unread.pop()) not in found:
            found.add(file)
            unread += _read(file)[1]
    return found


@functools.cache
def _read(file: Path) -> tuple[str, list[Path], set[str]]:
    """Its digest, and the files and the libraries that it imports, also inside functions."""
    tree = ast.parse(file.read_bytes())
    imports: list[tuple[int, str]] = []
    unseen: list[ast.AST] = [tree]
    while unseen:
        node = unseen.pop()
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(node.level, ".".join(filter(None, [node.module, a.name]))) for a in node.names]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            # Not only the first statement: fields have docstrings too.
            node.body = [s for s in node.body if not (isinstance(s, ast.Expr) and _is_text(s.value))]
        unseen += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]

    files, libraries = [], set()
    for level, name in imports:
        top = name.partition(".")[0]
        if folder := file.parents[level - 1] if level else _folder_of(top, file.parent):
            files += _files_behind(folder, name) + [folder / "__init__.py"] * _in_init(folder, name, level)
        elif top not in sys.stdlib_module_names and top not in _COVERED:
            libraries.add(top)
    return digest(ast.dump(tree)), files, libraries


def _in_init(folder: Path, name: str, level: int) -> bool:
    return bool(level) and not _files_behind(folder, name) and (folder / "__init__.py").is_file()


@functools.cache
def _folder_of(top: str, importer: Path) -> Path | None:
    """Where a top-level module lies, unless it is an installed library."""
    if top == "mechkit":
        return PACKAGE.parent
    if top in sys.stdlib_module_names or top in _COVERED or importer.is_relative_to(PACKAGE):
        return None
    for package in (importer, *importer.parents):
        if package.name == top and (package / "__init__.py").is_file():
            return package.parent
    spec = getattr(sys.modules.get(top), "__spec__", None) or PathFinder.find_spec(top) or find_spec(top)
    places = [*(spec.submodule_search_locations or filter(None, [spec.origin]))] if spec else []
    installed = {"site-packages", "dist-packages"}
    return Path(places[0]).parent if places and installed.isdisjoint(Path(places[0]).parts) else None


@functools.cache
def _files_behind(folder: Path, name: str) -> list[Path]:
    parts = home_of(name).split(".")
    stems = [folder.joinpath(*parts[: n + 1]) for n in range(len(parts))]
    files = [f for stem in stems for f in (stem.with_suffix(".py"), stem / "__init__.py") if f.is_file()]
    # These two only name what others define, and a bare `import mechkit` may use any of it.
    indexes = () if name in ("mechkit", "mechkit.methods") else (PACKAGE, PACKAGE / "methods")
    return [file for file in files if file.name != "__init__.py" or file.parent not in indexes]


@functools.cache
def _version(library: str) -> list[str]:
    return sorted(metadata.version(name) for name in _distributions().get(library, ()))


_distributions = functools.cache(metadata.packages_distributions)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
