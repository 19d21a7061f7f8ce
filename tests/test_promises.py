"""What users rely on, pinned in promises.txt, and the direction of imports.

After adding to the interface, run `python -m tests.test_promises`. It only adds lines: a line that has to go
is a broken promise, and is removed by hand.
"""

import ast
import dataclasses
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from mechkit.studies.protocol import CHOICES

import mechkit
from mechkit import cli
from mechkit.cli import packaged
from mechkit.plugin.expect import Expectation
from mechkit.plugin.options import OPTIONS
from tests.harness import ROOT

SNAPSHOT = Path(__file__).with_name("promises.txt")
FOR_THE_ENGINE = ("affine", "apply", "persists")

# What each part may import, beside itself and the modules that all share.
SHARED = {"arrays", "errors", "paths", "progress"}
LAYERS = {
    "arrays": set(),
    "errors": set(),
    "paths": set(),
    "progress": set(),
    "inputs": set(),
    "store": set(),
    "methods": set(),
    "models": {"store"},
    "engine": {"models"},
    "studies": {"methods", "engine", "store", "models", "inputs"},
    "report": {"store", "inputs"},
    "plugin": {"report", "studies", "methods", "models", "store"},
    "cli": {"plugin", "report", "models", "store"},
    "fixtures": {"plugin", "report", "studies", "methods", "models", "store", "inputs"},
    "claims": {"mechkit", "studies"},
}


def signature(function):
    """Names, kinds and defaults. Annotations print differently from one Python to the next."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([p for p in parameters if p.name != "self"]))


def described(name, value):
    if not inspect.isclass(value):
        yield f"function {name}{signature(value)}"
        return
    built_by_users = dataclasses.is_dataclass(value) or issubclass(value, tuple)
    yield f"class {name}{signature(value) if built_by_users else ''}"
    for member, attribute in vars(value).items():
        if member in FOR_THE_ENGINE or (member.startswith("_") and member != "__call__"):
            continue
        if inspect.isfunction(attribute):
            yield f"method {name}.{member}{signature(attribute)}"
        elif isinstance(attribute, property):
            yield f"property {name}.{member}"


def fixture_names():
    import fixtures.framing
    import fixtures.steering
    import mechkit.plugin.fixtures

    for module in (mechkit.plugin.fixtures, fixtures.framing, fixtures.steering):
        for value in vars(module).values():
            if type(value) is type(mechkit.plugin.fixtures.subject) and not value.name.startswith("_"):
                yield f"fixture {value.name} ({'general' if module is mechkit.plugin.fixtures else 'papers'})"


def interface():
    lines = {line for name in mechkit.__all__ for line in described(name, getattr(mechkit, name))}
    lines |= {*described("Expectation", Expectation), *fixture_names()}
    lines |= {f"claim {claim.id}" for claim in packaged.claims()}
    lines |= {f"variation {name}={value}" for name, values in CHOICES.items() for value in values}
    lines |= {f"function cli.main{signature(cli.main)}"}
    for option in OPTIONS:
        value = f"={option.metavar}" if option.metavar else ""
        lines.add(f"option --claims-{option.name}{value}{' ...' * option.repeatable}")
    return lines


def promised():
    return set(SNAPSHOT.read_text("utf-8").splitlines())


def keeps(today, promise):
    """A signature may gain parameters with defaults at its end."""
    if today == promise or not promise.endswith(")"):
        return today == promise
    added = today.removeprefix(promise[:-1])[:-1].split(", ")
    return not added[0] and all(parameter == "*" or "=" in parameter for parameter in added[1:])


def test_nothing_promised_is_gone_or_changed():
    today = interface()
    assert [line for line in sorted(promised()) if not any(keeps(each, line) for each in today)] == []


@pytest.mark.parametrize(
    ("today", "kept"),
    [("f(a, b=1, *, c=2)", True), ("f(a, b=1, *, c)", False), ("f(a, b=12)", False), ("f(a)", False)],
)
def test_only_a_new_default_extends_a_promised_signature(today, kept):
    assert keeps(today, "f(a, b=1)") == kept


def test_everything_public_is_promised():
    assert sorted(interface() - promised()) == [], "if these are meant, run: python -m tests.test_promises"


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file}: write imports in full"
            public = node.module == "mechkit" and all(alias.name in mechkit.__all__ for alias in node.names)
            yield from ["mechkit"] if public else (f"{node.module}.{alias.name}" for alias in node.names)


def part_of(module):
    return module.removeprefix("mechkit.").partition(".")[0]


@pytest.fixture(scope="module")
def imports():
    """For each part, pairs of one of its modules and a name that it imports."""
    found = {}
    for file in (file for top in ("mechkit", "fixtures", "claims") for file in (ROOT / top).rglob("*.py")):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        if module != "mechkit.__init__":
            found.setdefault(part_of(module), set()).update((module, name) for name in imported_by(file))
    return found


def test_every_part_has_a_place_among_the_layers(imports):
    assert imports.keys() == LAYERS.keys()


@pytest.mark.parametrize("part", LAYERS)
def test_imports_run_one_way(imports, part):
    forbidden = {*LAYERS, "mechkit", "tests"} - {part, *SHARED, *LAYERS[part]}
    ours = [
        (module, name)
        for module, name in imports[part]
        if name.startswith(("mechkit", "fixtures", "claims", "tests"))
    ]
    assert sorted((module, name) for module, name in ours if part_of(name) in forbidden) == []


def test_claims_hold_rules_only(imports):
    outside = {name.partition(".")[0] for _, name in imports["claims"]} - {"claims", "mechkit"}
    assert outside <= {"math", "pytest"}


def test_collecting_the_claims_imports_no_torch():
    code = (
        "import sys, fixtures.papers, fixtures.framing, fixtures.steering; from mechkit.cli import packaged\n"
        "packaged.claims(); print(*{'torch', 'transformers'} & set(sys.modules), end='none')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "none"


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | interface())), "utf-8")
