"""Sequences and sampled windows at sizes that are known only at run time, against ONNX Runtime."""

import numpy as np
import pytest

import nnferry
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import check_import, written
from tests.helpers.oracles import READABLE, run_as, run_file

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "last": np.int64(-1), "yes": True}
# The element n has the first n + 1 rows of x.
PREFIXES = """
    rows = SplitToSequence <keepdims = 0> (x)
    count = SequenceLength(rows)
    empty = SequenceEmpty()
    s = Loop(count, yes, empty) <body = b (int64 i, bool c, seq(float) before) => (bool go, seq(float) after) {
        next = Add(i, one)
        places = Range(zero, next, one)
        part = Gather <axis = %d> (%s, places)
        after = SequenceInsert(before, part)
        go = Identity(c)
    }>
"""
SEQUENCES = {
    "joined": PREFIXES % (0, "x") + "y = ConcatFromSequence <axis = 0> (s)",
    "joined by columns": "xt = Transpose(x)" + PREFIXES % (1, "xt") + "y = ConcatFromSequence <axis = -1> (s)",
    "picked": PREFIXES % (0, "x") + "y = SequenceAt(s, last)",
    "edited": PREFIXES % (0, "x")
    + "u = SequenceInsert(s, x, zero)  v = SequenceErase(u, last)  y = ConcatFromSequence <axis = 0> (v)",
    "mapped": """s = SplitToSequence(x, two)
        m = SequenceMap(s, x) <body = b (float[] p, float[] all) => (float[3] sums) {
            total = ReduceSum <keepdims = 0> (all)
            scaled = Mul(p, total)
            sums = Einsum <equation = "ij->j"> (scaled)
        }>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (m)""",
    "restacked": "s = SplitToSequence <keepdims = 0> (x)  y = ConcatFromSequence <axis = 1, new_axis = 1> (s)",
    "side by side": "s = SplitToSequence(x)  y = ConcatFromSequence <axis = 1> (s)",
    "filtered": """rows = SplitToSequence <keepdims = 0> (x)
        count = SequenceLength(rows)
        first = SequenceAt(rows, zero)
        start = SequenceConstruct(first)
        s = Loop(count, yes, start) <body = b (int64 i, bool c, seq(float) before) => (bool go, seq(float) after) {
            row = SequenceAt(rows, i)
            a = Gather(row, zero)
            b = Gather(row, one)
            keeps = Less(a, b)
            after = If(keeps) <
                then_branch = t () => (seq(float) more) { more = SequenceInsert(before, row) },
                else_branch = e () => (seq(float) same) { same = Identity(before) }>
            go = Identity(c)
        }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (s)""",
}


def sequence_model(folder, name):
    return written(folder, f"g (float[n, 3] x) => (y) {{ {SEQUENCES[name]} }}", **NUMBERS)


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_sequence_of_free_length(name, tmp_path):
    for rows in (1, 5):
        check_import(sequence_model(tmp_path, name), noise(rows, 3))


@pytest.mark.parametrize("format", READABLE)
@pytest.mark.parametrize("name", ["joined by columns", "edited", "filtered"])
def test_a_sequence_in_each_runtime(name, format, tmp_path):
    path, x = sequence_model(tmp_path, name), noise(5, 3)
    np.testing.assert_allclose(run_as(nnferry.load(path), format, [x])[0], run_file(path, [x])[0], 1e-5, strict=True)


@pytest.mark.parametrize("format", READABLE)
def test_a_deformable_convolution_of_free_size(format, tmp_path):
    text = """g (float[n, 4, h, w] x) => (y) {
        offsets = Conv <strides = [2, 1], pads = [1, 0, 0, 1]> (x, shifts)
        y = DeformConv <strides = [2, 1], pads = [1, 0, 0, 1], offset_group = 2> (x, filters, offsets)
    }"""
    path = written(tmp_path, text, shifts=noise(24, 4, 3, 2) / 3, filters=noise(5, 4, 3, 2))
    for x in (noise(2, 4, 7, 5), noise(1, 4, 4, 6)):
        np.testing.assert_allclose(run_as(nnferry.load(path), format, [x])[0], run_file(path, [x])[0], atol=1e-4)


@pytest.mark.parametrize("format", READABLE)
def test_columns_to_an_image_of_free_size(format, tmp_path):
    text = """g (float[n, 12, places] x, int64[2] sides) => (y) {
        y = Col2Im <strides = [2, 3], dilations = [1, 2], pads = [1, 0, 0, 2]> (x, sides, block)
    }"""
    path = written(tmp_path, text, block=np.int64([3, 2]))
    for inputs in ([noise(2, 12, 9), np.int64([7, 9])], [noise(1, 12, 4), np.int64([4, 4])]):
        np.testing.assert_allclose(run_as(nnferry.load(path), format, inputs)[0], run_file(path, inputs)[0], atol=1e-5)
