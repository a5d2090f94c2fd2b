"""The W3C's conformance cases, on the executor and through the exporter. Run with -s to see the counts."""

import pytest

import nnferry
from nnferry.executor.scheduler import execute
from tests.helpers.browser import run_in_browser
from tests.helpers.wpt import FOLDER, wpt_cases

pytestmark = pytest.mark.skipif(not FOLDER.exists(), reason="needs ../shared")

# Sums of products that nearly cancel: the processor's order of additions decides the last bits.
ROUNDING_DEPENDENT = ("gru", "gru_cell", "lstm", "lstm_cell", "subgraph")
MAX_ROUNDING_FAILURES = 10


def assert_conforms(cases, run):
    failures = []
    for case in cases:
        try:
            failure = case.failure(run(case))
        except nnferry.Error as error:
            failure = error.message
        if failure is not None:
            failures.append((case.file, case.name, failure))
    print(f"\n{len(cases) - len(failures)} of {len(cases)} pass", *failures, sep="\n")
    assert [each for each in failures if each[0] not in ROUNDING_DEPENDENT or "ULP" not in each[2]] == []
    assert len(failures) <= MAX_ROUNDING_FAILURES


def test_on_the_executor():
    assert_conforms(wpt_cases(), lambda case: execute(case.model().graph, case.inputs))


@pytest.mark.browser
def test_in_the_browser():
    cases = [case for case in wpt_cases() if case.passes_in_chromium]
    assert_conforms(cases, lambda case: run_in_browser(case.model(), case.inputs))
