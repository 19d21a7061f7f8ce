"""`mechkit audit`: from its arguments to pytest's."""

import argparse
from collections.abc import Iterable
from typing import Any

from mechkit.cli import packaged
from mechkit.plugin.options import OPTIONS, Option

_EXAMPLES = """\
examples:
  mechkit audit Qwen/Qwen2.5-3B-Instruct --base Qwen/Qwen2.5-3B
  mechkit audit run/step-100 run/step-200 --base run/start      a series
  mechkit audit my-lora                                         its base is in its config
  mechkit audit my-model --behaviour reviews.toml -m framing    another behaviour
  mechkit audit my-model --save baseline.json                   then --compare baseline.json
  mechkit audit -m gemma3 -n 2                                  the papers' checkpoints

Options also work with pytest's `--claims-` prefix, and under [tool.mechkit] in
pyproject.toml. All others go to pytest; write their values with =."""

# pytest's options whose value, as a word of its own, must not be taken for a model.
_WITH_VALUE = {
    "-k": ("EXPRESSION", "only the claims or checkpoints that match, as in -k it-shift-positive"),
    "-m": ("EXPRESSION", "framing, steering, controls, or a family of the papers' checkpoints"),
    "-n": ("N", "use N workers, each with one checkpoint at a time"),
    "--junitxml": ("FILE", "also write value, rule and verdict as JUnit XML"),
}
_WITH_VALUE_UNLISTED = (
    "-o -p -r -W --basetemp --capture --color --deselect --dist --durations --junit-prefix --junit-xml "
    "--log-file --log-level --max-worker-restart --maxfail --maxprocesses --numprocesses --override-ini "
    "--tb --tx"
)


def add_commands(commands: Any) -> None:
    summary = "put the papers' claims to a checkpoint, and write the report"
    parser = commands.add_parser(
        "audit",
        help=summary,
        description=f"{summary.capitalize()}.",
        usage="mechkit audit [MODEL ...] [--base BASE] [options]",
        epilog=_EXAMPLES,
    )
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        help="a hub id, ID@REV, or the folder of a model or LoRA adapter (default: a small stand-in pair)",
    )
    add_options(parser, OPTIONS)
    group = parser.add_argument_group("pytest's options")
    unlisted = dict.fromkeys(_WITH_VALUE_UNLISTED.split(), (None, argparse.SUPPRESS))
    for name, (metavar, text) in (_WITH_VALUE | unlisted).items():
        group.add_argument(name, action=_PassOn, dest="passed", default=[], metavar=metavar, help=text)


def add_options(parser: argparse.ArgumentParser, options: Iterable[Option]) -> None:
    """The prefixed names are those of a report's command to run a claim again."""
    for option in options:
        parser.add_argument(f"--{option.name}", **option.for_argparse())
        unlisted: dict[str, Any] = option.for_argparse() | {"help": argparse.SUPPRESS}
        parser.add_argument(f"--claims-{option.name}", dest=option.attribute, **unlisted)


def plugin_arguments(arguments: argparse.Namespace) -> list[str]:
    """What `add_options` read, in the plugin's words."""
    words = []
    for option in OPTIONS:
        if (given := getattr(arguments, option.attribute, None)) is not None:
            values = given if option.repeatable else [given]
            words += [f"--claims-{option.name}" + ("" if value is True else f"={value}") for value in values]
    return words


def run(arguments: argparse.Namespace, unknown: list[str]) -> int:
    # argparse leaves a model after an option among the unknown, and takes an option with a space for a model.
    words = [*arguments.models, *unknown]
    models = [f"--claims-model={word}" for word in words if not word.startswith("-")]
    options = [word for word in words if word.startswith("-")]
    return packaged.run_pytest([*models, *plugin_arguments(arguments), *arguments.passed, *options])


class _PassOn(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, name: str | None = None) -> None:
        # Apart from its option, a value that is also a path would have pytest load the conftest.py there.
        joined = [f"{name}={value}"] if str(name).startswith("--") else [f"{name}{value}"] if value else []
        namespace.passed = [*namespace.passed, *joined]
