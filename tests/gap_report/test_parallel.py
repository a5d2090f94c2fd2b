"""Reports that are spread over workers all arrive, whatever becomes of a worker."""

import multiprocessing
import os
import signal
import subprocess
import sys

import pytest

from nnferry.errors import UnsupportedError
from nnferry.gap_report import parallel

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has workers"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
WAITING_WORKERS = """
import os, signal, time
from nnferry.gap_report import parallel
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
parallel.PATIENCE_SECONDS = 0
os.sched_getaffinity = lambda pid: {0, 1}
parallel.in_order(lambda index: (os.write(1, b"started\\n"), time.sleep(600)), 2)
"""


@pytest.fixture(autouse=True)
def _with_two_workers(monkeypatch):
    monkeypatch.setattr(parallel, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})


def test_workers_make_the_results_and_then_end():
    results = parallel.in_order(lambda index: (index, os.getpid()), 5)
    assert [index for index, _ in results] == [0, 1, 2, 3, 4]
    assert os.getpid() not in [pid for _, pid in results]
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize("victim", [0, 3, 5])
def test_the_parent_finishes_the_work_of_a_killed_worker(victim):
    parent = os.getpid()

    def make(index):
        if index == victim and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return index, os.getpid()

    results = parallel.in_order(make, 6)
    assert [index for index, _ in results] == [0, 1, 2, 3, 4, 5]
    assert results[victim] == (victim, parent)
    assert multiprocessing.active_children() == []


def test_an_error_in_a_worker_reaches_the_caller():
    def make(index):
        raise UnsupportedError("no luck", "try again")

    with pytest.raises(UnsupportedError, match="no luck\nhint: try again"):
        parallel.in_order(make, 3)


def test_without_spare_processes_the_parent_does_it_all(monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert parallel.in_order(lambda index: index * index, 3) == [0, 1, 4]


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_busy_workers_end_with_their_parent(name, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", WAITING_WORKERS]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert [process.stdout.readline(), process.stdout.readline()] == [b"started\n"] * 2
    process.send_signal(getattr(signal, name))
    # The pipe closes only when the workers, which hold it too, have gone.
    assert process.communicate(timeout=60)[0] == b""
