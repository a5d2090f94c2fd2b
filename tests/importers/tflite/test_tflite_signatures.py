"""Signatures that share variables or cannot be read, unknown ranks, and operators that only TFLite can keep."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnferry
from tests.helpers.graphs import noise
from tests.helpers.litert import operator_names
from tests.helpers.onnx_files import written
from tests.helpers.tflite_files import (
    Operator,
    Subgraph,
    T,
    assert_close,
    const,
    fed,
    handle,
    initializer,
    litert,
    options,
    samples,
    single,
    write,
)

RANKED = {"hasRank": True}


def call_once():
    return Operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=2))


def infer():
    (gain, of_gain), x, factor, y = handle("gain"), T((2,)), T((2,)), T((2,))
    operators = [Operator("READ_VARIABLE", [gain], [factor]), Operator("MUL", [x, factor], [y], options("Mul"))]
    return Subgraph([x], [y], [call_once(), of_gain, *operators])


def load(*first, writer="ASSIGN_VARIABLE"):
    (gain, of_gain), x, y = handle("gain"), T((2,)), T((2,))
    return Subgraph([x], [y], [*first, of_gain, Operator(writer, [gain, x], []), Operator("NEG", [x], [y])])


def trainable(folder, second):
    return write(folder, infer(), second, initializer("gain"), signatures=["infer", "load"])


def test_a_variable_that_only_another_signature_assigns_is_a_constant(tmp_path):
    source = trainable(tmp_path, load(call_once()))
    done = nnferry.convert(source, tmp_path / "infer.onnx")
    result = nnferry.load(tmp_path / "infer.onnx")
    assert (len(result.inputs), len(result.outputs), done.verification.status) == (1, 1, "verified")
    assert 'left out "load"' in done.notices[0]
    nnferry.save(nnferry.load(source, signature="infer"), tmp_path / "infer.tflite")
    assert operator_names(tmp_path / "infer.tflite") == ["MUL"]


@pytest.mark.parametrize("first", [[call_once()], []], ids=["initializes", "does not initialize"])
def test_signatures_in_one_file_still_share_it(first, tmp_path):
    done = nnferry.convert(trainable(tmp_path, load(*first)), tmp_path / "copy.tflite")
    assert done.verification.status == "verified"
    interpreter, x = Interpreter(str(done.destination)), np.float32([10, 10])
    run_infer, run_load = map(interpreter.get_signature_runner, ("infer", "load"))
    assert run_infer(in0=x)["out0"].tolist() == [10, 20]
    run_load(in0=np.float32([3, 4]))
    assert run_infer(in0=x)["out0"].tolist() == [30, 40]


def test_what_a_signature_that_is_left_out_assigns_is_a_constant(tmp_path):
    source = trainable(tmp_path, load(call_once(), writer="Scramble"))
    with pytest.warns(nnferry.ConversionWarning, match='left out the signature "load": custom::Scramble'):
        nnferry.save(nnferry.load(source), tmp_path / "copy.tflite")
    assert operator_names(tmp_path / "copy.tflite") == ["MUL"]


def test_every_signature_has_the_users_definitions(tmp_path):
    """The first is read again when the second turns out to assign its variable."""
    definition = written(tmp_path, "Double (float[2] x) => (float[2] y) { y = Add(x, x) }")
    first, second = infer(), load(call_once())
    for subgraph in (first, second):
        subgraph.operators.append(Operator("Double", subgraph.outputs[:], [result := T((2,))]))
        subgraph.outputs[:] = [result]
    source = write(tmp_path, first, second, initializer("gain"), signatures=["infer", "load"])
    nnferry.save(nnferry.load(source, operators=definition), tmp_path / "out.tflite")
    run_infer, run_load = map(Interpreter(str(tmp_path / "out.tflite")).get_signature_runner, ("infer", "load"))
    assert run_load(in0=np.float32([3, 4]))["out0"].tolist() == [-6, -8]
    assert run_infer(in0=np.float32([1, 1]))["out0"].tolist() == [6, 8]


def relu():
    return single("RELU", [T((-1, 6), fields=RANKED)], [T((-1, 6))])


def gradient():
    x, shape, axes, unused, total, y = (
        T((-1, 6)),
        T((2,), "int32"),
        T((-1,), "int32"),
        T((-1,), "int32"),
        T(),
        T((-1, 6)),
    )
    operators = [
        Operator("SHAPE", [x], [shape], options("Shape", outType=2)),
        Operator("FlexBroadcastGradientArgs", [shape, shape], [axes, unused]),
        Operator("SUM", [x, axes], [total], options("Reducer")),
        Operator("RESHAPE", [total, shape], [y]),
    ]
    return Subgraph([x], [y], operators)


def malformed():
    return single("ADD", [T((2,)), T((3,))], [T((3,))], options("Add"))


@pytest.mark.parametrize(("train", "cause"), [(gradient, "FlexBroadcastGradientArgs"), (malformed, "do not broadcast")])
def test_an_unreadable_signature_does_not_hide_the_others(train, cause, tmp_path):
    source = write(tmp_path, relu(), train(), signatures=["infer", "train"])
    found = nnferry.inspect(nnferry.load(source))
    assert (found.signatures, found.unsupported) == (["infer", "train"], {})
    assert cause in str(found.unsupported_signatures["train"])
    with pytest.warns(nnferry.ConversionWarning, match=f'left out the signature "train": .*{cause}'):
        nnferry.save(nnferry.load(source), tmp_path / "copy.tflite")
    assert list(Interpreter(str(tmp_path / "copy.tflite")).get_signature_list()) == ["infer"]

    model = nnferry.load(write(tmp_path, train(), relu(), signatures=["train", "infer"]))
    assert cause in str(nnferry.inspect(model).unsupported)
    with pytest.raises(nnferry.Error, match='choose "infer" with --signature'):
        nnferry.save(model, tmp_path / "copy.onnx")


def test_an_input_of_unknown_rank_is_no_scalar(tmp_path):
    one = const(1.0)
    one.fields = RANKED
    source, x = write(tmp_path, single("ADD", [T(name="x"), one], [T(name="y")], options("Add"))), noise(2, 3)
    model = nnferry.load(source)
    assert nnferry.inspect(model).inputs[0].shape is None
    np.testing.assert_array_equal(nnferry.run(model, {"x": x})["y"], x + 1)
    with pytest.raises(nnferry.Error, match="--shape x="):
        nnferry.save(model, tmp_path / "model.onnx")
    done = nnferry.convert(source, tmp_path / "model.onnx", shapes={"x": ["n", 3]})
    assert done.verification.status == "verified"


def computed_axes():
    x, axes, total, y = T((2, 3, 4)), fed([0, 2]), T(), T()
    operators = [Operator("SUM", [x, axes], [total], options("Reducer")), Operator("NEG", [total], [y])]
    return Subgraph([x, axes], [y], operators)


KEPT = {
    "computed axes": computed_axes(),
    "options": single("CUMSUM", [T((2, 3)), fed(1)], [T((2, 3))], options("Cumsum", exclusive=True, reverse=True)),
    "no converter": single(
        "LSH_PROJECTION",
        [const(noise(3, 2)), T((4,), "int32")],
        [T((3,), "int32")],
        options("LSHProjection", type=1),
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_built_in_operator_that_cannot_be_read_goes_back_to_tflite(name, tmp_path):
    source, arrays = write(tmp_path, KEPT[name]), samples(KEPT[name].inputs)
    model = nnferry.load(source)
    assert nnferry.inspect(model).unsupported
    nnferry.save(model, tmp_path / "copy.tflite", fp16=True)
    assert_close(litert(tmp_path / "copy.tflite")(*arrays), litert(source)(*arrays), steps=0)


def test_an_omitted_operand_keeps_its_place(tmp_path):
    nnferry.save(nnferry.load(write(tmp_path, single("Warp", [None, T((2,))], [T((2,))]))), tmp_path / "copy.tflite")
    assert [x is None for x in nnferry.load(tmp_path / "copy.tflite").sources[0].inputs] == [True, False]


def test_a_file_with_strings_is_copied_unless_a_change_is_asked_for(tmp_path):
    source = write(tmp_path, single("GATHER", [T((2,), "string"), const([0])], [T((1,), "string")]))
    done = nnferry.convert(source, tmp_path / "copy.tflite")
    assert done.destination.read_bytes() == source.read_bytes()
    assert "copied the model as it is" in done.notices[0]
    assert nnferry.gaps(nnferry.load(source), "tflite").status == "native"
    with pytest.raises(nnferry.Error, match="string"):
        nnferry.convert(source, tmp_path / "half.tflite", fp16=True)
