"""`mechkit list`: the packaged claims and the papers' checkpoints, for the terminal or as docs/claims.md."""

from __future__ import annotations

import argparse
import shutil
import textwrap
from typing import TYPE_CHECKING, Any

from mechkit.cli import packaged
from mechkit.models.registry import CHECKPOINTS

if TYPE_CHECKING:
    from mechkit.plugin.claim import Claim
    from mechkit.report.wording import Table

_EXAMPLES = """\
examples:
  mechkit list
  mechkit list --markdown > claims.md"""

_JUDGED_ON = {
    "audited": "each audited checkpoint",
    "base": "the base",
    "pair": "each checkpoint with its base",
    "each": "each checkpoint, bases too",
    "all": "all checkpoints together",
    "all_audited": "all audited checkpoints together",
}
_GROUPS = ("framing", "steering", "controls")

_INTRODUCTION = """\
<!-- Generated: mechkit list --markdown > docs/claims.md -->
# The claims

`-k CLAIM-ID` runs one claim, and `-m framing`, `-m steering` or `-m controls` a group. The rule decides the
verdict, and the published figure stands beside it. A claim whose precondition is absent is `n/a`."""

_ABOUT_CHECKPOINTS = "`-m FAMILY` runs a family's checkpoints, with the papers' claims about each."


def add_commands(commands: Any) -> None:
    summary = "show the claims with their rules and sources, and the papers' checkpoints"
    parser = commands.add_parser(
        "list", help=summary, description=f"{summary.capitalize()}.", epilog=_EXAMPLES
    )
    parser.add_argument("--markdown", action="store_true", help="as a Markdown page")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    claims = sorted(packaged.claims(), key=lambda claim: [*_GROUPS, claim.group].index(claim.group))
    print(_markdown(claims) if arguments.markdown else _text(claims))
    return 0


def _text(claims: list[Claim]) -> str:
    from mechkit.report.terminal import table

    width, blocks = shutil.get_terminal_size((120, 24)).columns, []
    for claim in claims:
        lines = [claim.statement, *(f"{name}: {text}" for name, text in _details(claim).items() if text)]
        wrapped = (
            textwrap.fill(line, width, initial_indent="  ", subsequent_indent="    ") for line in lines
        )
        blocks.append("\n".join([claim.id, *wrapped]))
    return "\n\n".join([*blocks, _ABOUT_CHECKPOINTS, table(_checkpoints(), width)])


def _markdown(claims: list[Claim]) -> str:
    from mechkit.report.markdown import table
    from mechkit.report.wording import Table

    parts = [_INTRODUCTION]
    for group in dict.fromkeys(claim.group for claim in claims):
        rows = [[c.id, c.statement, *_details(c).values()] for c in claims if c.group == group]
        parts += [
            f"## {group.capitalize()}",
            table(Table(["claim", "statement", *_details(claims[0])], rows)),
        ]
    return "\n\n".join([*parts, "## Checkpoints", _ABOUT_CHECKPOINTS, table(_checkpoints())])


def _details(claim: Claim) -> dict[str, str]:
    return {
        "rule": claim.rule or "",
        "published": claim.published or "",
        "source": claim.source or "",
        "judged on": _JUDGED_ON[claim.scope],
    }


def _checkpoints() -> Table:
    from mechkit.report.wording import Table

    rows = []
    for entry in CHECKPOINTS.values():
        named = [f"{start}*" if start.endswith(".") else start for start in entry.claims]
        rows.append([entry.name, entry.family, entry.base or "", ", ".join(named)])
    return Table(["checkpoint", "family", "base", "claims"], rows)
