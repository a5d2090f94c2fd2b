"""The graph that the page draws has the file's nodes and edges, and each node's partition."""

import onnx
import pytest

import nnferry
from nnferry.backends.catalog import find_back_ends
from nnferry.gap_report.analysis import placed_on
from nnferry.ir import ops
from tests.helpers.commands import onnx_text, small_network, write_onnx
from tests.helpers.graphs import model_of, tensor


def placed(path, target="onnx", **options):
    return placed_on(nnferry.load(path, **options), "model", find_back_ends([target]))


def edges(model):
    vertices = model.graph.vertices
    return sorted(f"{vertices[a].name} {vertices[b].name}".replace("_node", "()") for a, b in model.graph.edges)


def test_nodes_that_the_importer_folds_away_keep_their_place(tmp_path):
    text = """(float[2,3] x) => (float[2,3] y) {
        two = Constant<value = float {2}>()
        a = Mul(x, two)
        same = Identity(a)
        size = Shape(x)
        y = Reshape(same, size)
    }"""
    model = placed(write_onnx(tmp_path / "m.onnx", text))
    assert edges(model) == ["a() same()", "same() y()", "size() y()", "x a()", "x size()", "y() y"]
    product = model.graph.vertices[1]
    operands = [(each.name, each.type, each.is_constant) for each in product.inputs]
    assert (product.op, operands) == ("Mul", [("x", "float32[2,3]", False), ("two", "float32[]", True)])


def test_a_functions_own_names_make_no_false_edge(tmp_path):
    source = onnx_text("(float[3] x) => (float[3] y) { a = Abs(x)  b = local.Twice(a)  y = Neg(b) }")
    function = '<domain: "local", opset_import: ["" : 18]> Twice (x) => (a) { a = Add(x, x) }'
    source.functions.append(onnx.parser.parse_function(function))
    source.functions[0].node[0].name = "sum"
    source.opset_import.add(domain="local", version=1)
    onnx.save(source, tmp_path / "m.onnx")
    assert edges(placed(tmp_path / "m.onnx")) == ["a() b()/sum", "b()/sum y()", "x a()", "y() y"]


def test_the_branches_lead_to_their_if(tmp_path):
    text = """(float[3] x, bool c) => (float[3] y) {
        a = Abs(x)
        y = If(c) <then_branch = g1 () => (float[3] p) { [root] p = Sqrt(a) },
                   else_branch = g2 () => (float[3] q) { [minus] q = Neg(a) }>
    }"""
    found = set(edges(placed(write_onnx(tmp_path / "m.onnx", text))))
    assert found >= {"x a()", "c y()", "a() root", "a() minus", "root y()", "minus y()", "y() y"}


@pytest.mark.parametrize("suffix", ["tflite", "xml"])
def test_every_format_gives_one_connected_graph(suffix, tmp_path):
    onnx.save(small_network(), tmp_path / "m.onnx")
    nnferry.save(nnferry.load(tmp_path / "m.onnx"), tmp_path / f"m.{suffix}")
    graph = placed(tmp_path / f"m.{suffix}").graph
    assert len(graph.vertices) > 3
    assert graph.edges == [(index, index + 1) for index in range(len(graph.vertices) - 1)]


def test_a_model_that_was_built_in_code_has_its_edges():
    model = model_of(lambda b, x: b.emit(ops.Pow(), b.emit(ops.Sqrt(), x), x), tensor(3))
    graph = placed_on(model, "model", find_back_ends(["onnx"])).graph
    assert [vertex.op for vertex in graph.vertices] == ["Input", "Sqrt", "Pow", "Output"]
    assert graph.edges == [(0, 1), (0, 2), (1, 2), (2, 3)]


def test_a_missing_node_parts_two_partitions(tmp_path):
    text = "(float[3] x) => (float[3] y) { a = Abs(x)  same = Identity(a)  p = Pow(same, x)  y = Neg(p) }"
    model = placed(write_onnx(tmp_path / "m.onnx", text), "webnn-2020")
    assert [each.partition for each in model.placements[0]] == [1, None, 0, 2]
    assert model.report.targets[0].partitions.after == 2
