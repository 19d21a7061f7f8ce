"""What a source file says and imports. Parsing them all would be a quarter of a warm run, so it is kept."""

import ast
import contextlib
import functools
import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mechkit.store.digest import digest, file_digest
from mechkit.store.files import write_atomically

FILE = "mechkit-syntax.json"
_MOST_KEPT = 1000


class Syntax(NamedTuple):
    digest: str
    """Comments, docstrings and layout do not count."""
    imports: list[tuple[int, str]]
    """Each one's leading dots and its name, also inside functions."""


# By a hash of the source, so that none can be stale. The last used comes last.
_known: dict[str, Syntax] = {}


def syntax_of(source: bytes) -> Syntax:
    key = hashlib.sha256(source).hexdigest()
    found = _known[key] = _known.pop(key) if key in _known else _parse(source)
    return found


@contextlib.contextmanager
def kept_in(cache: Path) -> Iterator[None]:
    """A file that is missing, damaged or unwritable costs only time."""
    stored: dict[str, Syntax] = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        checksum, content = json.loads((cache / FILE).read_bytes())
        if checksum == digest(_parser(), content):
            stored = {key: Syntax(text, [*map(tuple, imports)]) for key, (text, imports) in content.items()}
    _known.update(stored)
    yield
    if _known.keys() - stored.keys() and cache.is_dir():
        content = dict(list(_known.items())[-_MOST_KEPT:])
        with contextlib.suppress(OSError):
            write_atomically(cache / FILE, json.dumps([digest(_parser(), content), content]).encode())


@functools.cache
def _parser() -> str:
    return digest(sys.version, file_digest(Path(__file__)))


def _parse(source: bytes) -> Syntax:
    tree = ast.parse(source)
    imports: list[tuple[int, str]] = []
    unseen: list[ast.AST] = [tree]
    while unseen:
        node = unseen.pop()
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(node.level, f"{node.module or ''}.{a.name}".strip(".*")) for a in node.names]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            # Not only the first statement: fields have docstrings too.
            node.body = [s for s in node.body if not (isinstance(s, ast.Expr) and _is_text(s.value))]
        unseen += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return Syntax(digest(ast.dump(tree)), imports)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
