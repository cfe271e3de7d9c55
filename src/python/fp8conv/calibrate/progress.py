"""One line on standard error that says how far the work is."""

from __future__ import annotations

import sys
import time

_SECONDS_BETWEEN_UPDATES = 1 / 6


class Progress:
    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._stage = ""
        self._done = 0
        self._total = 1
        self._started = self._drawn = 0.0

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def start(self, stage: str, total: int) -> None:
        self._stage, self._done, self._total = stage, 0, total
        self._started = time.monotonic()
        self._draw(stage)

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        now = time.monotonic()
        if now - self._drawn >= _SECONDS_BETWEEN_UPDATES:
            share = min(self._done / self._total, 1)
            minutes, seconds = divmod(round((now - self._started) * (1 / share - 1)), 60)
            self._draw(f"{self._stage}  {share:4.0%}  {minutes}:{seconds:02} left")
            self._drawn = now

    def _draw(self, line: str) -> None:
        if self._shown:
            print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)
