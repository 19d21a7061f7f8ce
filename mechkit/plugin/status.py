"""The one progress line of a run, and each thesis as it is settled."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Generator, Sequence
from typing import Any

import pytest
from pydantic import BaseModel

from mechkit import progress
from mechkit.plan.text import duration
from mechkit.store.store import Store

_SECONDS_BETWEEN_DRAWINGS = 1
# A log's lines come ever more rarely.
_FIRST_LINE_AFTER, _MOST_SECONDS_BETWEEN_LINES = 30, 300
# The estimates count for as much as this share of the run, done at the pace that they promise.
_TRUST = 0.05
_SHORTEST_LOOP = 10
_BAR = 12


class Owed(BaseModel):
    seconds: float
    entries: list[str]
    """It is done once the cache has one of these."""


class Forecast(BaseModel):
    owed: dict[str, Owed] = {}
    dropped: list[str] = []
    """What no claim will ask for any more."""
    total: str = ""
    """The estimate in words, from a worker that prints nothing itself."""


class Clock:
    """The time left, from estimates and from how long those that are done have taken."""

    def __init__(self, now: float) -> None:
        self.started = self._last_done = now
        self.owed: dict[str, Owed] = {}
        self._known: set[str] = set()
        self._done = 0.0

    def hear(self, forecast: Forecast) -> None:
        self.owed |= {id: owed for id, owed in forecast.owed.items() if id not in self._known}
        self._known.update(forecast.owed, forecast.dropped)
        for id in forecast.dropped:
            self.owed.pop(id, None)

    def finish(self, id: str, now: float) -> None:
        self._done += self.owed.pop(id).seconds
        self._last_done = now

    def left(self, now: float, loops: Sequence[progress.Loop] = ()) -> float | None:
        """None once the estimates have run out, unless a loop under way has a pace of its own."""
        owed = sum(each.seconds for each in self.owed.values())
        prior = _TRUST * (owed + self._done) + 1
        pace = (self._last_done - self.started + prior) / (self._done + prior)
        left, share, step = owed * pace - (now - self._last_done), 0.0, 1.0
        for loop in loops:
            step /= max(1, loop.total)
            share += step * loop.done
        if share and (spent := now - loops[0].started) > _SHORTEST_LOOP:
            left = max(left, spent * (1 - share) / share)
        return left if left > 0 else None


def is_silent(config: pytest.Config) -> bool:
    """One worker's notices are enough."""
    return bool(getattr(config, "workerinput", {}).get("workerid", "gw0") != "gw0")


class Status:
    """It starts with the first forecast, so a run from the cache shows none."""

    def __init__(self, config: pytest.Config, store: Store) -> None:
        self._config, self._store = config, store
        self._clock: Clock | None = None
        self._doing, self._began = ("", ""), 0.0
        self._settled: list[str] = []
        self._is_open = self._is_alone = False
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def open(self, *, only_claims: bool) -> None:
        """Where there are `only_claims`, the line takes the place of pytest's dots."""
        if self._is_open or is_silent(self._config):
            return
        terminal: Any = self._config.pluginmanager.getplugin("terminalreporter")
        self._is_open, self._is_alone = True, only_claims and self._config.get_verbosity() <= 0
        if self._is_alone and terminal:
            terminal.showfspath = terminal._show_progress_info = False
        # pytest is not capturing between tests, so this is the real stream.
        stream = os.fdopen(os.dup(sys.__stderr__.fileno() if sys.__stderr__ else 2), "w", errors="replace")
        progress.show_on(stream, alone=self._is_alone)
        self._config.add_cleanup(stream.close)
        self._config.add_cleanup(lambda: progress.show_on(None))
        self._config.add_cleanup(self.close)

    def close(self) -> None:
        self._stop.set()
        if self._clock:
            self._ticker.join()
        progress.draw("")

    def hear(self, forecast: Forecast) -> None:
        with self._lock:
            if self._clock is None:
                self._clock = Clock(time.monotonic())
                self._ticker.start()
                self._settled[:0] = filter(None, [forecast.total])
            self._look()
            self._clock.hear(forecast)
        self.settle()

    def begin(self, checkpoint: str, claim: str) -> None:
        self._doing, self._began = (checkpoint, claim), time.monotonic()

    def settle(self, *lines: str) -> None:
        self._settled += lines
        while self._clock and self._settled:
            progress.notice(self._settled.pop(0))

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, Any]:
        status = yield
        return (status[0], "", status[2]) if status and self._is_alone else status

    def _tick(self) -> None:
        next_line = float(_FIRST_LINE_AFTER)
        while self._clock and not self._stop.wait(_SECONDS_BETWEEN_DRAWINGS):
            spent = time.monotonic() - self._clock.started
            with self._lock:
                self._look()
                line = self._line(self._clock)
            if progress.is_live():
                progress.draw(line)
            elif spent >= next_line:
                progress.notice(line[: shutil.get_terminal_size().columns - 1])
                next_line += min(2 * next_line, _MOST_SECONDS_BETWEEN_LINES)

    def _look(self) -> None:
        """At the cache, which also shows what workers have done, and what was computed ahead of its claim."""
        for id, owed in list(self._clock.owed.items()) if self._clock else ():
            if self._clock and any(map(self._store.has, owed.entries)):
                self._clock.finish(id, time.monotonic())

    def _line(self, clock: Clock) -> str:
        # An error's traceback may keep an earlier claim's loop from ending.
        now, loops = time.monotonic(), [loop for loop in list(progress.LOOPS) if loop.started >= self._began]
        spent, left, (checkpoint, claim) = now - clock.started, clock.left(now, loops), self._doing
        doing = ": ".join(
            filter(None, [checkpoint, next((each.label for each in loops if each.label), claim)])
        )
        if left is None:
            return f"{duration(spent)} so far; {doing}"
        share = spent / (spent + left)
        bar = f"[{'#' * int(share * _BAR):-<{_BAR}}] " * progress.is_live()
        return f"{bar}{int(100 * share)}%, about {duration(left)} left; {doing}"
