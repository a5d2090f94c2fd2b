"""A headless browser, and the page in it that runs models on command. Both stay on the loopback address."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nnferry.engines.base import EngineError, EngineUnavailable
from nnferry.support.records import frozen

FLAGS = (
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_START_SECONDS = 60
_COMMAND_SECONDS = 600
_POLL_SECONDS = 0.1
_MEDIA_TYPES = {".html": "text/html", ".mjs": "text/javascript"}
Message = tuple[dict[str, Any], list[memoryview]]


@frozen
class WebApi:
    """What the page runs models on."""

    name: str
    commands: str  # a module in this package
    flags: tuple[str, ...]


WEBNN = WebApi("WebNN", "browser_webnn.mjs", ("--enable-features=WebMachineLearningNeuralNetwork", "--disable-gpu"))


def _pack(header: dict[str, Any], buffers: Sequence[bytes]) -> bytes:
    text = json.dumps({**header, "lengths": [len(buffer) for buffer in buffers]}).encode()
    return b"".join([len(text).to_bytes(4, "little"), text, *buffers])


def _unpack(data: bytes) -> Message:
    offset = 4 + int.from_bytes(data[:4], "little")
    header, buffers = json.loads(data[4:offset]), []
    for length in header["lengths"]:
        buffers.append(memoryview(data)[offset : offset + length])
        offset += length
    return header, buffers


class _Server(ThreadingHTTPServer):
    """Serves only the files that it was told of, under a path that other programs cannot guess."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = f"/{secrets.token_urlsafe()}/"
        self.files = {self.root: Path(__file__).with_name("browser.html")}
        self.commands: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that is closed breaks its connections."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path = self.server.files.get(self.path)
        if path is None or not path.is_file():
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        self._begin(_MEDIA_TYPES.get(path.suffix.lower(), "application/octet-stream"), path.stat().st_size)
        with path.open("rb") as file:
            shutil.copyfileobj(file, self.wfile)

    def do_POST(self) -> None:
        if self.path != f"{self.server.root}next":
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        self.server.answers.put(self.rfile.read(int(self.headers["Content-Length"])))
        command = self.server.commands.get()
        self._begin("application/octet-stream", len(command))
        self.wfile.write(command)

    def _begin(self, media_type: str, length: int) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(length))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class BrowserSession:
    """Starts a browser with a profile of its own. Raises EngineUnavailable unless the API works in it."""

    def __init__(self, program: Path, api: WebApi = WEBNN) -> None:
        self._program, self._api = program, api
        self._modules = 0
        with contextlib.ExitStack() as stack:
            try:
                self._start(stack)
            except OSError as error:
                raise EngineUnavailable(f"cannot start {program}: {error.strerror}") from error
            self._receive(_START_SECONDS)
            try:
                self.ask("start")
            except EngineError as error:
                hint = "name a browser that has it with --browser"
                cause = error.message.rstrip(".")
                raise EngineUnavailable(f"{program} cannot run {api.name}: {cause}", hint) from error
            self.close = weakref.finalize(self, stack.pop_all().close)

    def _start(self, stack: contextlib.ExitStack) -> None:
        profile = stack.enter_context(tempfile.TemporaryDirectory(prefix="nnferry-", ignore_cleanup_errors=True))
        self._server = server = stack.enter_context(_Server())
        server.files[f"{server.root}commands.mjs"] = Path(__file__).with_name(self._api.commands)
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        stack.callback(server.shutdown)
        stack.callback(server.commands.put, b"")  # frees the request that waits for a command
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox does not start as root
        flags = [*FLAGS, *self._api.flags, *["--no-sandbox"] * is_root]
        command = [str(self._program), "--headless", f"--user-data-dir={profile}", *flags]
        if os.name == "posix":
            # The browser ends when this pipe closes, so neither it nor its profile outlives us if we are killed.
            script = """trap 'rm -rf "$0"' EXIT; "$@" 3<&0 4>/dev/null"""
            command = ["/bin/sh", "-c", script, profile, *command, "--remote-debugging-pipe"]
        self._process = subprocess.Popen(
            [*command, f"http://127.0.0.1:{server.server_port}{server.root}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        stack.callback(_stop, self._process)

    def serve(self, module: Path) -> str:
        """The address, new each time, at which the page finds a module and its weights."""
        self._modules += 1
        folder = f"{self._server.root}{self._modules}/"
        for file in (module.with_suffix(".bin"), module):
            address = folder + quote(file.name, errors="surrogateescape")
            self._server.files[address] = file
        return address

    def ask(self, command: str, buffers: Sequence[bytes] = (), **arguments: object) -> Message:
        self._server.commands.put(_pack({"command": command, **arguments}, buffers))
        header, results = self._receive(_COMMAND_SECONDS)
        if "error" in header:
            raise EngineError(str(header["error"]))
        return header, results

    def _receive(self, seconds: float) -> Message:
        deadline = time.monotonic() + seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(queue.Empty):
                return _unpack(self._server.answers.get(timeout=_POLL_SECONDS))
        status = self._process.poll()
        cause = f"gave no answer in {seconds} s" if status is None else f"ended with status {status}"
        raise EngineUnavailable(f"{self._program} {cause}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    """The browser and the helpers that it started, which are all in its own process group."""
    with contextlib.suppress(ProcessLookupError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
    process.communicate()
