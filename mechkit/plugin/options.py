"""The options, declared once for pytest, `mechkit audit` and `[tool.mechkit]`."""

import contextlib
import glob
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from mechkit.errors import InputError
from mechkit.papers.parts import Option
from mechkit.paths import as_path, as_text, is_utf8


def argparse_settings(option: Option) -> dict[str, Any]:
    if option.metavar is None:
        return {"action": "store_true", "default": None, "help": option.help}
    action = "append" if option.repeatable else "store"
    return {"action": action, "metavar": option.metavar, "help": option.help, "choices": option.choices}


def as_words(options: Iterable[Option], values: Mapping[str, Any]) -> list[str]:
    """`values`, by name, as a command line for pytest."""
    return [
        f"--claims-{option.name}" + ("" if each is True else f"={each}")
        for option in options
        if (value := values.get(option.name)) not in (None, False)
        for each in (value if option.repeatable else [value])
    ]


def options_of_papers(*, with_installed: bool = False) -> list[Option]:
    """Importing the papers takes a moment, so this is for runs that have a use for them."""
    from mechkit.papers.finding import installed, known_papers

    if with_installed:
        installed()
    found = {option.name: (option, "mechkit") for option in OPTIONS}
    for paper in known_papers():
        for option in paper._options:
            first, owner = found.setdefault(option.name, (option, paper.name))
            if first != option:
                raise InputError(f"{owner} and {paper.name} both have the option {option.name}; rename one")
    return [option for option, _ in found.values() if option not in OPTIONS]


OPTIONS = (
    Option(
        "model",
        "ID_OR_DIR[@REV]",
        "audit this checkpoint; for a series repeat it, or give a pattern or a training run's folder",
        repeatable=True,
    ),
    Option(
        "base", "ID_OR_DIR[@REV]", "its pretrained counterpart; without it, claims about the pair are n/a"
    ),
    Option(
        "profile",
        "quick|paper",
        "sizes; paper for a named model on CUDA, else quick",
        choices=("quick", "paper"),
    ),
    Option(
        "vary",
        "NAME=VALUE",
        "change one of a paper's choices, or several by a preset; repeatable",
        repeatable=True,
    ),
    Option("stress", None, "also try each variation on the claims that it can affect"),
    Option("ungated", None, "also judge the claims whose gate is not met"),
    Option("published", None, "run no model: judge the papers' printed figures by the same rules"),
    Option("plan", None, "load no weights: say what the run would download, and its memory and time"),
    Option("save", "FILE", "record a baseline"),
    Option("compare", "FILE", "compare with a baseline"),
    Option("guard", "values|verdicts", "what makes a comparison red", choices=("values", "verdicts")),
    Option("trust-remote-code", None, "allow a checkpoint's own code and pickled weights"),
    Option("report", "DIR", "where the report goes (default: reports/latest)"),
    Option("cache", "DIR", "where the cache lives (default: MECHKIT_CACHE, else the user's cache folder)"),
    Option("device", "DEVICE", "cpu, cuda, cuda:N or mps (default: cuda if there is one)"),
    Option("dtype", "DTYPE", "float32, bfloat16 or float16 (default: bfloat16 on CUDA, else float32)"),
)
_UNMEASURED = ("plan", "save", "compare", "guard", "report", "cache", "device")


@dataclass(frozen=True)
class Settings:
    directory: Path
    """Where the user ran the command."""
    model: list[str] = field(default_factory=list)
    base: str | None = None
    profile: str | None = None
    vary: list[str] = field(default_factory=list)
    stress: bool = False
    ungated: bool = False
    published: bool = False
    plan: bool = False
    save: str | None = None
    compare: str | None = None
    guard: Literal["values", "verdicts"] | None = None
    trust_remote_code: bool = False
    report: str = "reports/latest"
    cache: str | None = None
    device: str | None = None
    dtype: str | None = None
    tolerances: dict[str, float] = field(default_factory=dict)
    of_papers: dict[str, Any] = field(default_factory=dict)
    """The papers' own options, by name."""

    def path(self, given: str) -> Path:
        return self.directory / as_path(given).expanduser()

    @property
    def saves_over_its_baseline(self) -> bool:
        if not (self.save and self.compare):
            return False
        return os.path.realpath(self.path(self.save)) == os.path.realpath(self.path(self.compare))

    def as_arguments(self) -> list[str]:
        """The options that decide what is measured."""
        own = {name.replace("_", "-"): value for name, value in vars(self).items()}
        options = [option for option in OPTIONS if option.name not in _UNMEASURED]
        return as_words(options + options_of_papers(), own | self.of_papers)


def read_settings(given: dict[str, Any], directory: Path, root: Path | None = None) -> Settings:
    """`given` are the command line's options, by name. They override those of `pyproject.toml`."""
    for name, value in given.items():
        if "" in (value if isinstance(value, list) else [value]):
            raise InputError(f"--claims-{name} is empty; give it a value after the =")
    given = {name: _as_text(name, value) for name, value in given.items()}
    file = project_file(directory, root)
    values = (_from_project(file, directory) if file else {}) | given
    own = {"tolerances", *(option.name for option in OPTIONS)}
    of_papers = {name: value for name, value in values.items() if name not in own}
    settings = Settings(
        directory, of_papers=of_papers, **{n.replace("-", "_"): v for n, v in values.items() if n in own}
    )
    if settings.saves_over_its_baseline and len(asked := {"save", "compare"} & given.keys()) == 1:
        # The command line says which of the two is meant this time.
        settings = replace(settings, save=None) if "compare" in asked else replace(settings, compare=None)
    if settings.published and (settings.model or settings.stress):
        raise InputError("--claims-published runs no model; drop --claims-model and --claims-stress")
    if settings.plan and (settings.published or "plan" not in given):
        raise InputError("give --claims-plan on the command line, and without --claims-published")
    if settings.base and not settings.model:
        raise InputError("--claims-base needs --claims-model, the checkpoint that was tuned from it")
    for option in options_of_papers() if of_papers else ():
        if values.get(option.name) and (other := next(filter(values.get, option.excludes), None)):
            raise InputError(f"--claims-{option.name} cannot go with --claims-{other}; drop one")
    return settings


def _as_text(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(name, each) for each in value]
    if not isinstance(value, str):
        return value
    if not is_utf8(text := as_text(value)) and name not in ("save", "report", "cache"):
        raise InputError(f"--claims-{name} is {value!r}, which no report can hold; give it a name in UTF-8")
    return text


def project_file(directory: Path, root: Path | None = None) -> Path | None:
    """The `pyproject.toml` with a `[tool.mechkit]` table: here, in pytest's root, or above."""
    for folder in (directory, *([root] if root else []), *directory.parents):
        with contextlib.suppress(OSError):
            if b"tool.mechkit" in (folder / "pyproject.toml").read_bytes():
                return folder / "pyproject.toml"
    return None


def _from_project(file: Path, directory: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {}).get("mechkit", {})
    except ValueError as error:
        raise InputError(f"{file}: not valid TOML ({error})") from None
    if not isinstance(table, dict):
        raise InputError(f"{file}: tool.mechkit must be a table of options, headed [tool.mechkit]")
    known = {option.name: option for option in OPTIONS}
    found: dict[str, Any] = {}
    for key, value in table.items():
        name, where = key.replace("_", "-").removeprefix("claims-"), f"{file}: [tool.mechkit] {key}"
        if name == "tolerances":
            found[name] = _tolerances(value, where)
            continue
        if name not in known:
            known |= {option.name: option for option in options_of_papers(with_installed=True)}
        if (option := known.get(name)) is None:
            raise InputError(f"{where} is unknown; the keys are {', '.join(known)} and tolerances")
        values = value if option.repeatable and isinstance(value, list) else [value]
        kind = bool if option.metavar is None else str
        if any(type(v) is not kind or v == "" or v not in (option.choices or [v]) for v in values):
            raise InputError(f"{where} cannot be {value!r}; expected {option.metavar or 'true or false'}")
        if file.parent != directory and kind is str:
            values = [as_text(file.parent / v) if _is_path(option, v, file.parent) else v for v in values]
        found[option.name] = values if option.repeatable else values[0]
    return found


def _is_path(option: Option, value: str, folder: Path) -> bool:
    """A checkpoint is one only if it is there, as it may be a hub id."""
    forms = str(option.metavar).split("|")
    if value.startswith("~") or value in forms:
        return False
    if option.name in ("model", "base"):
        return (folder / as_path(value)).exists() or bool(glob.glob(value, root_dir=folder))  # noqa: PTH207
    return not {"PATH", "FILE", "DIR"}.isdisjoint(forms)


def _tolerances(table: Any, where: str, prefix: str = "") -> dict[str, float]:
    """An id written without quotes is a dotted key, which TOML reads as nested tables."""
    if not isinstance(table, dict):
        raise InputError(f'{where} must be a table, such as {{ "my.claim" = 0.05 }}')
    found: dict[str, float] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            found |= _tolerances(value, where, f"{prefix}{key}.")
        elif type(value) in (int, float) and 0 <= value < float("inf"):
            found[prefix + key] = float(value)
        else:
            raise InputError(f"{where}: {prefix}{key} must be a number of at least 0")
    return found
