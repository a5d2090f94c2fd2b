"""Each workaround gives the right value in the real runtime, and the runtime still has the fault without it."""

import importlib
import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import numpy as np
import pytest

import nnferry
from nnferry.executor.scheduler import execute
from nnferry.exporters.workaround import Workaround
from tests.helpers.browser import run_in_browser
from tests.helpers.oracles import saved
from tests.helpers.workaround_cases import CASES


def workarounds_of(format):
    members = vars(importlib.import_module(f"nnferry.exporters.{format}.workarounds"))
    unwrapped = {
        name: member if isinstance(member, Workaround) else getattr(member, "function", None)
        for name, member in members.items()
    }
    return {name: member for name, member in unwrapped.items() if isinstance(member, Workaround)}


class Child:
    """A process for the runtimes to abort in. It is replaced only when they do."""

    pool = None

    def run(self, *call):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self.pool.submit(*call).result()
        except BrokenExecutor:
            self.pool = None
            raise


@pytest.fixture(scope="module")
def child():
    child = Child()
    yield child
    if child.pool:
        child.pool.shutdown()


def agree(results, expected, tolerance):
    return all(
        got.shape == wanted.shape
        and (np.allclose(got, wanted, 0, tolerance) if wanted.dtype.kind == "f" else np.array_equal(got, wanted))
        for got, wanted in zip(results, expected, strict=True)
    )


@pytest.mark.parametrize("format", CASES)
def test_every_workaround_has_its_case(format):
    assert workarounds_of(format).keys() == CASES[format].keys()


@pytest.mark.parametrize(
    ("format", "name"),
    [
        pytest.param(format, name, marks=[pytest.mark.browser] * (format == "webnn"))
        for format, cases in CASES.items()
        for name in cases
    ],
)
def test_the_fault_shows_only_without_the_workaround(format, name, child, monkeypatch, tmp_path):
    workaround, case = workarounds_of(format)[name], CASES[format][name]
    inputs, affected = list(case.inputs), workaround.affected
    expected = case.expected or execute(case.model().graph, inputs)

    def run(path):
        return run_in_browser(case.model(), inputs) if format == "webnn" else child.run(case.run, path, inputs)

    def write():
        return saved(case.model(), format, tmp_path, **case.options)

    if case.is_refused:
        with pytest.raises(nnferry.Error):
            write()
    else:
        assert agree(run(write()), expected, case.tolerance)

    if not affected.versions or affected.fixed_in:  # benchmarks/openvino_versions.py tries old versions
        return

    monkeypatch.setattr(workaround, "function", lambda *arguments: None)
    path = write()  # an error of ours is no fault of the runtime
    try:
        has_fault = not agree(run(path), expected, case.tolerance)
    except (nnferry.Error, BrokenExecutor):
        has_fault = True
    if affected.processor and not has_fault:
        pytest.skip(f"the fault was seen with {affected.processor}, and does not show here")
    seen = f"{affected.runtime} {', '.join(affected.versions)}"
    assert has_fault, f"the installed runtime lacks this fault of {seen}: {workaround.fault}"
