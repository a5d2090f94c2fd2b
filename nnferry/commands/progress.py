"""Shows how far work has come, once it has lasted a second."""

from __future__ import annotations

import sys
import threading
import time

import click

_DELAY, _LINE_INTERVAL = 1.0, 5.0  # in seconds


class Watcher(threading.Thread):
    """Draws a bar on a terminal, and elsewhere prints lines. It is a thread, as one call of a runtime can take long."""

    def __init__(self, stage: str) -> None:
        super().__init__(daemon=True)
        self.has_ended, self._state, self._began = threading.Event(), (stage, 0, 0), time.monotonic()

    def advance(self, stage: str, done: int, total: int) -> None:
        self._state = stage, done, total

    def run(self) -> None:
        if not self.has_ended.wait(_DELAY):
            (self._draw_bar if sys.stderr.isatty() else self._print_lines)()

    def _print_lines(self) -> None:
        while not self.has_ended.is_set():
            stage, done, total = self._state
            share = f"{done / total:.0%}, " if total > 1 else ""
            click.echo(f"{stage}: {share}{time.monotonic() - self._began:.0f} s", err=True)
            self.has_ended.wait(_LINE_INTERVAL)

    def _draw_bar(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(self._state[0], total=None)
            while not self.has_ended.wait(0.1):
                stage, done, total = self._state
                bar.update(task, description=stage, completed=done, total=total if total > 1 else None)
