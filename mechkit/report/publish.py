"""Writing a report's folder."""

from pathlib import Path

from mechkit.report import html, markdown
from mechkit.report.figures import gallery
from mechkit.report.schema import Report
from mechkit.report.storage import save_report
from mechkit.store.files import write_atomically
from mechkit.store.store import Store


def publish(report: Report, folder: Path, store: Store | None = None) -> None:
    """`claims.json` first, as everything else is rendered from it. `store` spares redrawing figures."""
    save_report(report, folder)
    write_atomically(folder / "claims.md", markdown.render(report).encode())
    figures = gallery.draw_all(report, store)
    write_atomically(folder / "claims.html", html.render(report, figures).encode())
    gallery.save(figures, folder)
