"""From a pattern or a training run's folder to its checkpoints, in the order of their numbers."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from mechkit.models.folder import holds_model
from mechkit.paths import as_path, as_text

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def series(names: Sequence[str], directory: Path) -> list[str]:
    """Folders or revisions whose names differ only in numbers are sorted. All others keep their places."""
    names = [
        step for name in names for found in _matches(name, directory) for step in _steps(found, directory)
    ]
    places: dict[tuple[str, ...], list[int]] = {}
    for place, name in enumerate(names):
        if os.path.isdir(_path(name, directory)):  # noqa: PTH112 (Path's raises for a name that is too long.)
            places.setdefault(_stem(name), []).append(place)
        elif "@" in name:
            repo, _, revision = name.partition("@")
            places.setdefault((repo, *_stem(revision)), []).append(place)
    for group in places.values():
        for place, name in zip(group, sorted((names[place] for place in group), key=_by_number), strict=True):
            names[place] = name
    return names


def _matches(name: str, directory: Path) -> list[str]:
    """The folders that a pattern stands for, as no shell expands one after `=`. Else the name itself."""
    if not re.search(r"[*?[]", name) or os.path.lexists(_path(name, directory)):
        return [name]
    found = glob.glob(str(as_path(name).expanduser()), root_dir=directory)  # noqa: PTH207 (May be absolute.)
    return sorted((as_text(path) for path in found if (directory / path).is_dir()), key=_by_number) or [name]


def _steps(name: str, directory: Path) -> list[str]:
    """The numbered checkpoints in a folder that holds no model itself, and a final one beside them."""
    folder = _path(name, directory)
    try:
        inside = [] if holds_model(folder) else [path for path in folder.iterdir() if holds_model(path)]
    except OSError:
        return [name]  # It is explained when the checkpoint is resolved.
    children = sorted((as_text(path.name) for path in inside), key=_by_number)
    steps = [child for child in children if re.fullmatch(r"checkpoint-\d+", child)]
    steps = steps or [child for child in children if child[-1].isdigit()]
    if len(set(map(_stem, steps))) != 1:
        return [name]
    steps += [child for child in children if "final" in child and child not in steps]
    return [f"{name.rstrip('/')}/{step}" for step in steps]


def _path(name: str, directory: Path) -> Path:
    return directory / as_path(name).expanduser()


def _stem(name: str) -> tuple[str, ...]:
    return tuple(_NUMBER.split(name.rstrip("/"))[::2])


def _by_number(name: str) -> list[str | float]:
    return [float(part) if place % 2 else part for place, part in enumerate(_NUMBER.split(name))]
