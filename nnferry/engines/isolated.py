"""Keeps an engine in a child process, where an abort or an endless loop cannot take this one with it."""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from operator import attrgetter, methodcaller
from typing import TYPE_CHECKING, Any, Concatenate

from nnferry.engines.base import Engine, EngineError, EngineUnavailable, P, T, TensorInfo
from nnferry.errors import Error

if TYPE_CHECKING:
    from nnferry.ir import Array

TIME_LIMIT = 120.0  # seconds for one request

_Process = subprocess.Popen[bytes]
_kept: list[dict[str, list[_Process]]] = []  # idle children by title, for each `reusing_children` that is open


class TimeLimitError(EngineUnavailable):
    """The child did not answer in time."""


@contextmanager
def reusing_children() -> Iterator[None]:
    """Within this, a child that is done waits for the next job, which saves loading its library again."""
    if _kept:
        yield
        return
    _kept.append({})
    try:
        yield
    finally:
        for processes in _kept.pop().values():
            for process in processes:
                _end(process)


class IsolatedEngine(Engine):
    """The engine that `open` gives, in a child that starts at once, and again after it died.

    `open`, and what is given to `apply`, must pickle. If opening fails, the first use raises.
    """

    def __init__(self, title: str, open: Callable[[], Engine]) -> None:
        self.title, self._open = title, open
        self._process: _Process | None = None
        self._is_open = self._is_busy = False
        self._start()

    @cached_property
    def inputs(self) -> list[TensorInfo]:  # type: ignore[override]
        return list(self.apply(attrgetter("inputs")))

    @cached_property
    def outputs(self) -> list[TensorInfo]:  # type: ignore[override]
        return list(self.apply(attrgetter("outputs")))

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        return list(self.apply(methodcaller("run", arrays)))

    def reset(self) -> None:
        self.apply(methodcaller("reset"))

    def apply(self, function: Callable[Concatenate[Engine, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._process is None:
            self._start()
        if not self._is_open:
            try:
                self._receive()
            except Error:
                self.close()
                raise
            self._is_open = True
        self._send((function, args, kwargs))
        result: T = self._receive()
        return result

    def close(self) -> None:
        if self._process is not None and _kept and not self._is_busy:
            self._send(None)
            _kept[-1].setdefault(self.title, []).append(self._process)
        elif self._process is not None:
            _end(self._process)
        self._process = None

    def _start(self) -> None:
        idle = _kept[-1].get(self.title) if _kept else None
        self._process = idle.pop() if idle and idle[-1].poll() is None else _spawn(self.title)
        self._is_open = False
        self._send((self._open, (), {}))

    def _send(self, request: object) -> None:
        assert self._process is not None and self._process.stdin is not None
        self._is_busy, self._sent_at = True, time.monotonic()
        with suppress(OSError):  # a dead child shows when its answer is due
            pickle.dump((request, TIME_LIMIT), self._process.stdin, pickle.HIGHEST_PROTOCOL)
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
            return TimeLimitError(f"{self.title} took more than {TIME_LIMIT:g} s")
        if status < 0 and -status == signal.SIGKILL:
            return EngineUnavailable(f"{self.title} was killed, which suggests a lack of memory")
        return EngineError(f"{self.title} crashed ({signal.strsignal(-status) if status < 0 else status})")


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
    """The child: opens an engine, applies functions to it and closes it, until the parent ends the pipe or dies."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints is no answer
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    engine: Engine | None = None
    with suppress(EOFError):
        while True:
            request, limit = pickle.load(sys.stdin.buffer)
            if request is None:
                if engine is not None:
                    engine.close()
                engine = None
                continue
            function, args, kwargs = request
            # This watchdog needs neither the interpreter's lock nor a living parent.
            faulthandler.dump_traceback_later(limit, exit=True)
            answer, failure = None, None
            try:
                if engine is None:
                    engine = function()
                else:
                    answer = function(engine, *args, **kwargs)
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
