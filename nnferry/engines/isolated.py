"""Keeps an object in a child process, where an abort or an endless loop cannot take this one with it."""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from nnferry.engines.base import EngineError, EngineUnavailable
from nnferry.errors import Error

TIME_LIMIT = 120.0  # seconds for one request

_Process = subprocess.Popen[bytes]
_kept: list[dict[str, list[_Process]]] = []  # idle children by title, for each `reusing_children` that is open


class TimeLimitError(EngineUnavailable):
    """The child did not answer in time."""


@contextmanager
def reusing_children() -> Iterator[None]:
    """Within this, a child that is done waits for the next job, which saves loading its library again."""
    _kept.append({})
    try:
        yield
    finally:
        for processes in _kept.pop().values():
            for process in processes:
                _end(process)


class Isolated:
    """`build(*arguments)` in a child, which starts at once, and again after it died."""

    def __init__(self, title: str, build: Callable[..., object], *arguments: object) -> None:
        self._title = title
        self._construction = (build, arguments)
        self._process: _Process | None = None
        self._is_built = self._is_busy = False
        self._start()

    def call(self, method: str, *arguments: object) -> Any:
        if self._process is None:
            self._start()
        if not self._is_built:
            try:
                self._receive()
            except Error:
                self.close()
                raise
            self._is_built = True
        self._send(method, arguments)
        return self._receive()

    def close(self) -> None:
        if self._process is not None and _kept and not self._is_busy:
            self._send(None, ())
            _kept[-1].setdefault(self._title, []).append(self._process)
        elif self._process is not None:
            _end(self._process)
        self._process = None

    def _start(self) -> None:
        idle = _kept[-1].get(self._title) if _kept else None
        self._process = idle.pop() if idle and idle[-1].poll() is None else _spawn(self._title)
        self._is_built = False
        self._send(*self._construction)

    def _send(self, action: object, arguments: tuple[object, ...]) -> None:
        assert self._process is not None and self._process.stdin is not None
        self._is_busy, self._sent_at = True, time.monotonic()
        with suppress(OSError):  # a dead child shows when its answer is due
            pickle.dump((action, arguments, TIME_LIMIT), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process is not None and self._process.stdout is not None
        try:
            answer, error = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            self.close()
            raise self._death(status) from None
        self._is_busy = False
        if error is not None:
            raise error
        return answer

    def _death(self, status: int) -> EngineError:
        if status == 1 and time.monotonic() - self._sent_at >= TIME_LIMIT:
            return TimeLimitError(f"{self._title} took more than {TIME_LIMIT:g} s")
        if status < 0 and -status == signal.SIGKILL:
            return EngineUnavailable(f"{self._title} was killed, which suggests a lack of memory")
        return EngineError(f"{self._title} crashed ({signal.strsignal(-status) if status < 0 else status})")


def _spawn(title: str) -> _Process:
    # The child finds the modules that this process finds, and none in the working folder by accident.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    try:
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
        )
    except OSError as error:
        raise EngineUnavailable(f"cannot start a process for {title}: {error.strerror}") from error


def _end(process: _Process) -> None:
    process.kill()
    with suppress(OSError), process:  # closes the pipes, and waits
        pass


def serve() -> None:
    """The child: builds an object, calls its methods, or drops it, until the parent closes the pipe or dies."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints is no answer
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    held: object = None
    with suppress(EOFError):
        while True:
            action, arguments, limit = pickle.load(sys.stdin.buffer)
            if action is None:
                held = None
                continue
            # This watchdog needs neither the interpreter's lock nor a living parent.
            faulthandler.dump_traceback_later(limit, exit=True)
            answer, failure = None, None
            try:
                if isinstance(action, str):
                    answer = getattr(held, action)(*arguments)
                else:
                    held = action(*arguments)
            except Error as error:
                failure = error
            except MemoryError:
                failure = EngineUnavailable("there is not enough memory")
            except Exception as error:
                failure = EngineError(f"{type(error).__name__}: {error}")
                failure.add_note(traceback.format_exc())
            faulthandler.cancel_dump_traceback_later()
            pickle.dump((answer, failure), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
