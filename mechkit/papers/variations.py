"""The choices and sizes of all the papers of a run, under the names that options and reports use."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mechkit.errors import InputError
from mechkit.papers.paper import Paper


class Variations:
    """Papers share a choice whose name and values agree. Any other namesake is called `PAPER.NAME`."""

    def __init__(self, papers: Sequence[Paper]) -> None:
        self._papers = papers
        self._owners: dict[str, tuple[Paper, str]] = {}
        self._names: dict[tuple[str, str], str] = {}
        for paper in papers:
            for own, values in paper._choices.values.items():
                first, _ = self._owners.get(own, (paper, own))
                name = own if list(first._choices.values[own]) == list(values) else f"{paper.name}.{own}"
                self._owners.setdefault(name, (paper, own))
                self._names[paper.name, own] = name

    def name(self, paper: Paper, choice: str) -> str:
        return self._names[paper.name, choice]

    def values(self, name: str) -> list[str]:
        """The default comes first."""
        paper, own = self._owners[name]
        return list(paper._choices.values[own])

    def protocol(self, variations: Iterable[str] = (), *, strict: bool = True) -> dict[str, str]:
        """The defaults, with each `NAME=VALUE` or preset applied in turn. Only `strict` refuses a name."""
        found = {name: self.values(name)[0] for name in self._owners}
        for variation in variations:
            name, _, value = (part.strip() for part in variation.partition("="))
            if presets := [
                (p, p._presets[f"{name}={value}"]) for p in self._papers if f"{name}={value}" in p._presets
            ]:
                found |= {
                    self.name(paper, own): text for paper, values in presets for own, text in values.items()
                }
            elif name in self._owners:
                paper, own = self._owners[name]
                found[name] = paper._choices.spelt(own, value)
            elif strict:
                named = dict.fromkeys(preset for paper in self._papers for preset in paper._presets)
                known = ", or ".join([", ".join(self._owners), *named])
                raise InputError(f"unknown variation {variation!r}; vary one of {known}")
        return found

    def others(self, protocol: Mapping[str, str], names: Iterable[str]) -> list[str]:
        """Every other value of these choices, as `NAME=VALUE`."""
        wanted = set(names)
        pairs = ((name, value) for name in self._owners if name in wanted for value in self.values(name))
        return [f"{name}={value}" for name, value in pairs if value != protocol[name]]

    def of_paper(self, paper: Paper, protocol: Mapping[str, str]) -> dict[str, str]:
        """Under the paper's own names. A stored protocol may lack a newer choice."""
        named = {own: self.name(paper, own) for own in paper._choices.values}
        return {own: protocol[name] for own, name in named.items() if name in protocol}


def sizes_of(papers: Sequence[Paper], profile: str) -> dict[str, Any]:
    """As JSON holds them. A name that an earlier paper has becomes `PAPER.NAME`."""
    found: dict[str, Any] = {}
    for paper in papers:
        sizes = paper._profiles.get(profile, {})
        named = vars(sizes) if dataclasses.is_dataclass(sizes) else sizes
        for name, size in (named if isinstance(named, Mapping) else {paper.name: named}).items():
            found[f"{paper.name}.{name}" if name in found else name] = (
                list(size) if isinstance(size, tuple) else size
            )
    return found
