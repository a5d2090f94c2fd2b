"""Whenever writing stops, the destination holds the old model, the new one, or none: never parts of both."""

import itertools
import os
import subprocess
import sys
import threading

import pytest

from nnferry.formats.destination import staged
from tests.helpers.commands import contents

PAIRS = [("m.xml", "m.bin"), ("m.onnx", "m.onnx.data")]


def write(folder, names, text):
    with staged(folder / names[0]) as stage:
        for name in names:
            stage.with_name(name).write_text(text)


@pytest.mark.parametrize("names", [*PAIRS, ("m.tflite",)])
def test_every_moment_is_consistent(tmp_path, monkeypatch, names):
    write(tmp_path, names, "old")
    moments, replace = [], os.replace

    def watched(*move):
        replace(*move)
        moments.append([(tmp_path / name).read_text() if (tmp_path / name).exists() else None for name in names])

    monkeypatch.setattr(os, "replace", watched)
    write(tmp_path, names, "new")
    assert all(moment[0] is None or len(set(moment)) == 1 for moment in moments)
    assert moments[-1] == ["new"] * len(names)


@pytest.mark.parametrize(("step", "is_done"), list(itertools.product(range(4), [False, True])))
def test_an_interruption_between_the_moves_is_undone(tmp_path, monkeypatch, step, is_done):
    write(tmp_path, PAIRS[0], "old")
    before, replace, steps = contents(tmp_path), os.replace, itertools.count()

    def interrupted(*move):
        is_last = next(steps) == step
        if is_done or not is_last:
            replace(*move)
        if is_last:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, PAIRS[0], "new")
    assert contents(tmp_path) == before


WRITER = """
import pathlib, sys
from nnferry.formats.destination import staged
with staged(pathlib.Path(sys.argv[1])) as stage:
    stage.write_text("half")
    print(flush=True)
    input()
"""


def test_what_a_kill_leaves_goes_with_the_next_run_but_not_before(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "killed.onnx"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write(tmp_path, ["m.onnx"], "new")
        assert len(list(tmp_path.iterdir())) == 2
        writer.kill()
    write(tmp_path, ["m.onnx"], "new")
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]


def test_two_runs_at_once_leave_a_pair_that_belongs_together(tmp_path, monkeypatch):
    """The first is held between its two files, and the second is given time to overtake it."""
    is_halfway, replace = threading.Event(), os.replace

    def write(text):
        with staged(tmp_path / "m.xml") as stage:
            stage.write_text(text)
            stage.with_suffix(".bin").write_text(text)

    def slowly(before, after):
        replace(before, after)
        if not is_halfway.is_set():
            is_halfway.set()
            second.start()
            second.join(0.3)

    second = threading.Thread(target=write, args=["second"])
    monkeypatch.setattr(os, "replace", slowly)
    write("first")
    second.join()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["second", "second"]
