"""Whatever code can shape a cached value is in its key."""

import dataclasses
import dis
import functools
import importlib.util
import shutil
import sys
import types
from pathlib import Path

import pytest
from fixtures.measurement import MEASUREMENTS
from mechkit.studies.protocol import PROFILES, Protocol
from mechkit.studies.specimen import PRIMITIVE_CODE

import fixtures.framing
import fixtures.steering  # noqa: F401 - Both declare their measurements.
from fixtures import testbeds
from fixtures.framing import testbed
from mechkit.store import code
from mechkit.store.code import PACKAGE, code_digest, code_files

STEPS = {step.study: step for measurement in MEASUREMENTS.values() for step in measurement.steps}
CODE = 'class A:\n    size: int = 1\n    def f(self):\n        return "text"\n'
WITH_PROSE = '''"""A module."""
class A:
    """A class."""

    size: int = (1)  # A comment.
    """A field."""

    def f(self):
        """A method."""
        return 'text'
'''


@pytest.fixture
def version(tmp_path, monkeypatch):
    """The digest of some parts of a package in `tmp_path`, as a new process would find it."""

    def forget():
        for remembered in (code_digest, code._read, code._files_behind):
            remembered.cache_clear()

    def afresh(*parts):
        forget()
        return code_digest(*parts)

    monkeypatch.setattr(code, "PACKAGE", tmp_path)
    yield afresh
    forget()


def test_prose_does_not_count_but_code_does(tmp_path, version):
    def of(source):
        (tmp_path / "file.py").write_text(source)
        return version("file.py")

    assert of(CODE) == of(WITH_PROSE)
    assert len({of(s) for s in (CODE, CODE.replace("1", "2"), CODE.replace("text", "word"))}) == 3


@pytest.mark.parametrize(
    "source",
    [
        "import mechkit.far.away",
        "from mechkit.far import away",
        "from mechkit.far.away import x as y",
        "def f():\n    try:\n        pass\n    except OSError:\n        from mechkit.far.away import x",
        "from mechkit import public",
    ],
)
def test_every_form_of_import_is_followed(tmp_path, version, source):
    (tmp_path / "far").mkdir()
    (tmp_path / "__init__.py").write_text("from mechkit.far.away import x as public")
    (tmp_path / "near.py").write_text(source)
    seen = []
    for name, content in [("away", "x = 1"), ("away", "x = 2"), ("unused", "x = 3")]:
        (tmp_path / f"far/{name}.py").write_text(content)
        seen.append(version("near.py"))
    assert seen[0] != seen[1] == seen[2]


def test_a_change_to_how_prompts_are_built_is_a_new_version(tmp_path, version):
    shutil.copytree(PACKAGE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    before, tasks = version(*STEPS["steering"].code), tmp_path / "inputs/tasks.py"
    tasks.write_bytes(tasks.read_bytes().replace(b"def fill(self,", b"def fill(self, /,"))
    assert version(*STEPS["steering"].code) != before


def imported_by(compiled):
    """From the bytecode, so as not to share a mistake with the digest, which reads syntax trees."""
    for instruction in dis.get_instructions(compiled):
        if instruction.opname == "IMPORT_NAME":
            yield (module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module}.{instruction.argval}"
        elif isinstance(instruction.argval, types.CodeType):
            yield from imported_by(instruction.argval)


@functools.cache
def imports_of(file):
    return set(imported_by(compile(file.read_bytes(), file, "exec")))


@pytest.mark.parametrize("parts", [[PRIMITIVE_CODE], *(step.code for step in STEPS.values())], ids=str)
def test_no_module_that_is_imported_is_left_out(parts):
    files = code_files(*parts)
    names = {name for file in files for name in imports_of(file)}
    ours = {name for name in names if name.startswith(("mechkit.", "fixtures", "claims"))}
    specs = [importlib.util.find_spec(name) for name in ours if name.rpartition(".")[0] not in modules(ours)]
    assert PACKAGE / "engine/branch_attention.py" in files
    assert {Path(spec.origin) for spec in specs} <= files
    assert not any(file.is_relative_to(PACKAGE / part) for file in files for part in ("plugin", "report"))


def modules(names):
    return {name for name in names if (PACKAGE.parent / f"{name.replace('.', '/')}.py").is_file()}


def classes_in(value):
    if dataclasses.is_dataclass(value):
        yield type(value)
        value = list(vars(value).values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from classes_in(item)


def test_the_methods_of_all_that_a_step_is_handed_are_in_its_version():
    data = {
        "framing": testbed.Testbed(testbeds.bundled_triplets().triplets),
        "steering": testbeds.bundled_tasks(),
    }
    for study, step in STEPS.items():
        classes = set(classes_in([data[study], PROFILES["quick"], Protocol()]))
        assert len(classes) > 3
        assert {Path(sys.modules[kind.__module__].__file__) for kind in classes} <= code_files(*step.code)
