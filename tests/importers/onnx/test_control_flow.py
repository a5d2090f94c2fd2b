import numpy as np
import pytest

import nnferry
from tests.helpers.graphs import noise, op_counts
from tests.helpers.onnx_files import check_import, written

SQUEEZE_IF_ONE = """
    shape = Shape<start=1, end=2>(x)  one = Constant<value_ints=[1]>()  is_one = Equal(shape, one)
    z = If(is_one) <then_branch = a () => (p) { p = Squeeze(x, one) }, else_branch = b () => (q) { q = Identity(x) }>
"""


def test_if_captures_outer_values(tmp_path):
    text = """g (bool c, float[N] x) => (float[N] y) { r = Relu(x)
        y = If(c) <then_branch = a () => (p) { p = Add(r, x) }, else_branch = b () => (q) { q = Identity(r) }> }"""
    for condition in (True, False):
        assert op_counts(check_import(written(tmp_path, text), np.array(condition), noise(4)).graph)["If"] == 1


def test_a_condition_on_known_sizes_is_folded(tmp_path):
    path = written(tmp_path, f"g (float[N,1,3] x) => (z) {{ {SQUEEZE_IF_ONE} }}")
    assert "If" not in op_counts(check_import(path, noise(2, 1, 3)).graph)


def test_of_two_ranks_the_one_that_later_nodes_accept_is_taken(tmp_path):
    path = written(tmp_path, f"g (float[2,N,3] x) => (y) {{ {SQUEEZE_IF_ONE} y = Transpose<perm=[1,0]>(z) }}")
    model = nnferry.load(path)
    np.testing.assert_array_equal(nnferry.run(model, {"x": noise(2, 1, 3)})["y"], noise(2, 1, 3)[:, 0].T)
    assert "always takes its then branch" in model.notices[0]


def test_two_workable_ranks_both_stay(tmp_path):
    path = written(tmp_path, f"g (float[2,N,3] x) => (y) {{ {SQUEEZE_IF_ONE} s = Softmax<axis=1>(z) y = Flatten(s) }}")
    for size in (1, 4):
        assert not check_import(path, noise(2, size, 3)).notices


def test_an_output_of_either_rank_is_refused(tmp_path):
    model = nnferry.load(written(tmp_path, f"g (float[2,N,3] x) => (z) {{ {SQUEEZE_IF_ONE} }}"))
    with pytest.raises(nnferry.Error, match="differ in rank"):
        nnferry.save(model, tmp_path / "model.tflite")


@pytest.mark.parametrize("width", ["3", "N"])
@pytest.mark.parametrize("goes_on", ["Identity(c)", "Less(i, two)"])
def test_loop_stacks_its_rows(tmp_path, width, goes_on):
    text = f"""g (int64 n, float[{width}] x) => (last, rows) {{ yes = Constant<value=bool{{1}}>()
        last, rows = Loop(n, yes, x) <body = b (int64 i, bool c, float[{width}] v) => (bool d, w, r) {{
            d = {goes_on}  w = Add(v, x)  r = Mul(w, w) }}> }}"""
    for rounds in (1, 5):
        model = check_import(written(tmp_path, text, two=np.int64(2)), np.array(rounds), noise(3))
    assert [source.op for source in model.sources].count("Add") == 1


def test_a_loop_that_builds_a_sequence_is_written_out(tmp_path):
    text = """g (float[2] x) => (y) { empty = SequenceEmpty()
        v, all = Loop(n, yes, x, empty) <body = b (int64 i, bool c, float[2] p, seq(float[2]) s)
            => (bool d, float[2] q, seq(float[2]) t) { d = Identity(c)  q = Tanh(p)  t = SequenceInsert(s, q) }>
        y = ConcatFromSequence<axis=0, new_axis=1>(all) }"""
    model = check_import(written(tmp_path, text, n=np.int64(3), yes=np.array(True)), noise(2))
    assert op_counts(model.graph)["Tanh"] == 3


def test_scan_follows_axes_and_directions(tmp_path):
    text = """g (float[2] h, float[2,T] x) => (last, ys) {
        last, ys = Scan(h, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
            body = b (float[2] s, float[2] e) => (float[2] t, float[2] y) { t = Add(s, e)  y = Tanh(t) }> }"""
    check_import(written(tmp_path, text), noise(2), noise(2, 5))


def test_local_functions_take_attributes_and_defaults(tmp_path):
    text = """g (float[4] x) => (y) { a = local.Outer<slope=0.3>(x)  y = local.Inner(a) }
        <domain: "local", opset_import: ["": 20, "local": 1]> Outer <slope> (p) => (q) {
            q = local.Inner<alpha: float = @slope>(p) }
        <domain: "local", opset_import: ["": 20]> Inner <alpha: float = 0.5> (p) => (q) {
            q = LeakyRelu<alpha: float = @alpha>(p) }"""
    x = noise(4)
    model = nnferry.load(written(tmp_path, text))
    np.testing.assert_allclose(nnferry.run(model, {"x": x})["y"], np.where(x < 0, x * 0.15, x), rtol=1e-6)
    assert [source.name for source in model.sources] == ["a/q/q", "y/q"]


def test_a_function_that_calls_itself_is_an_error(tmp_path):
    text = """g (float[4] x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (p) => (q) { q = local.F(p) }"""
    with pytest.raises(nnferry.Error, match="nested deeper than the limit"):
        nnferry.load(written(tmp_path, text))


def test_an_unknown_operator_in_a_body_is_named(tmp_path):
    text = """g (int64 n, float[3] x) => (y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, v) => (d, w) { d = Identity(c)  w = local.Warp(v) }> }"""
    with pytest.raises(nnferry.Error, match="local::Warp"):
        nnferry.save(nnferry.load(written(tmp_path, text)), tmp_path / "model.tflite")


def test_a_damaged_branch_is_an_error_and_is_not_given_up(tmp_path):
    text = """g (bool c, float[3] x) => (y) { y = If(c) <
        then_branch = a () => (p) { p = Relu(r)  r = Tanh(p) }, else_branch = b () => (q) { q = Relu(x) }> }"""
    with pytest.raises(nnferry.Error, match="cycle"):
        nnferry.load(written(tmp_path, text))
