"""`claims.html`: one file that needs nothing else, rendered from the report and its figures."""

import base64
import functools
import hashlib
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import jinja2

from mechkit.progress import printable
from mechkit.report import wording
from mechkit.report.figures.gallery import Drawn, Gallery
from mechkit.report.figures.plans import Plan
from mechkit.report.schema import Report, Result

_SIGNS = {"holds": "✓", "fails": "✗", "n/a": "–", "error": "!"}
_MOST_ROOMY_COLUMNS = 5


class Picture(NamedTuple):
    id: str
    plan: Plan
    width: str
    height: str
    base64: str


@dataclass(frozen=True)
class Line:
    """One claim across the checkpoints."""

    results: dict[str, Result]
    pictures: list[Picture]

    @property
    def first(self) -> Result:
        return next(iter(self.results.values()))


def render(report: Report, gallery: Gallery) -> str:
    pictures = [_picture(number, figure) for number, figure in enumerate(gallery.figures)]
    names = wording.subject_names(report)
    judged = {result.subject for result in report.claims}
    columns = [name for name in names if name in judged]
    script = _environment().get_template("filter.js").render()
    page = _environment().get_template("claims.html")
    return page.render(
        report=report,
        run=report.run,
        names=names,
        columns=columns,
        dense=len(columns) > _MOST_ROOMY_COLUMNS,
        papers=_papers(report, pictures),
        pictures=pictures,
        failures=gallery.failures,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _papers(report: Report, pictures: list[Picture]) -> dict[str, list[Line]]:
    """Claims by the work that they cite; those that cite none come last, by their id's first part."""
    claims: dict[str, dict[str, Result]] = {}
    for result in sorted(report.claims, key=lambda result: not result.source):
        claims.setdefault(result.id, {})[result.subject] = result
    bases = {subject.name: subject.base for subject in report.run.subjects}
    papers: dict[str, list[Line]] = {}
    for results in claims.values():
        shown = [
            picture
            for picture in pictures
            if any(picture.plan.illustrates(r, bases.get(r.subject)) for r in results.values())
        ]
        line = Line(results, shown)
        paper = (line.first.source or "").partition(",")[0] or line.first.id.partition(".")[0]
        papers.setdefault(paper, []).append(line)
    return papers


def _picture(number: int, figure: Drawn) -> Picture:
    """As an image and not inline, so that nothing in it can act on the page."""
    width, height = re.findall(r'viewBox="0 0 ([\d.]+) ([\d.]+)"', figure.svg)[0]
    encoded = base64.b64encode(figure.svg.encode()).decode()
    return Picture(f"figure-{number}", figure.plan, width, height, encoded)


def _as_text(value: Any) -> Any:
    if isinstance(value, str) and not hasattr(value, "__html__") and not value.isprintable():
        return printable(value)
    return "" if value is None else value


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mechkit.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"wording": wording, "signs": _SIGNS}
    return environment
