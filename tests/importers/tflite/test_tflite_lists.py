"""The tensor lists of Keras' recurrent layers, against NumPy: LiteRT has no Flex delegate."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import nnferry
from tests.helpers.graphs import noise
from tests.helpers.oracles import READABLE, open_file, saved
from tests.helpers.tflite_files import Operator, Subgraph, T, assert_close, const, options, write

GROWS = b"\x2a\x23\x0a\x1dresize_if_index_out_of_bounds\x12\x02\x28\x01"


class Graph(Subgraph):
    """Adds each operator as it is called, and gives its result."""

    def __init__(self, *inputs):
        super().__init__(list(inputs), [], [])

    def __call__(self, kind, *operands, dtype="float32", settings=None):
        self.operators.append(Operator(kind, list(operands), [T(dtype=dtype)], settings))
        return self.operators[-1].outputs[0]

    def list(self, kind, *operands, settings=None):
        return self(f"FlexTensorList{kind}", *operands, dtype="variant", settings=settings)

    def loop(self, operands, condition, body):
        results = [T(dtype=operand.dtype) for operand in operands]
        settings = options("While", condSubgraphIndex=condition, bodySubgraphIndex=body)
        self.operators.append(Operator("WHILE", operands, results, settings))
        return results

    def giving(self, *outputs):
        self.outputs = list(outputs)
        return self


def carried():
    """The step, the number of steps, the list, the state and the sequence."""
    return [T((), "int32"), T((), "int32"), T(dtype="variant"), T(), T()]


def recurrence(write_state, reserved=None, read=lambda g, tensors: g("FlexTensorListStack", tensors, const(-1))):
    """state = tanh(state + x[step]), over a free number of steps and a free batch."""
    main = Graph(T((-1, -1, 3), name="x"))
    (x,) = main.inputs
    steps = main("GATHER", main("SHAPE", x, dtype="int32"), const(0), dtype="int32")
    tensors = main.list("Reserve", const([-1, 3]), reserved or steps)
    zeros = main("ZEROS_LIKE", main("GATHER", x, const(0)))
    main.giving(read(main, main.loop([const(0), steps, tensors, zeros, x], 1, 2)[2]))
    condition = Graph(*carried())
    condition.giving(condition("LESS", *condition.inputs[:2], dtype="bool"))
    body = Graph(*carried())
    step, steps, tensors, state, x = body.inputs
    item = body("FlexTensorListGetItem", body.list("FromTensor", x, const(-1)), step, const(-1))
    state = body("TANH", body("ADD", state, item))
    body.giving(body("ADD", step, const(1), dtype="int32"), steps, write_state(body, tensors, step, state), state, x)
    return main, condition, body


def states(x):
    found = [np.zeros_like(x[0])]
    for row in x:
        found.append(np.tanh(found[-1] + row))
    return np.stack(found[1:])


def at_step(g, tensors, step, state):
    return g.list("SetItem", tensors, step, state)


def growing(g, tensors, step, state):
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String("TensorListSetItem")
        builder.String(GROWS.decode())
    return g.list("SetItem", tensors, step, state, settings=bytes(builder.Finish()))


def of_hidden_size(g, tensors, step, state):
    """Only the run shows that every row is picked."""
    rows = g(
        "WHERE",
        g("LESS", g("GATHER", state, const(0), settings=options("Gather", axis=1)), const(9.0), dtype="bool"),
        dtype="int64",
    )
    return at_step(g, tensors, step, g("GATHER_ND", state, rows))


def in_a_branch():
    def write_state(g, tensors, step, state):
        settings = options("If", thenSubgraphIndex=3, elseSubgraphIndex=4)
        return g(
            "IF", g("LESS", const(0), step, dtype="bool"), tensors, step, state, dtype="variant", settings=settings
        )

    then, otherwise = (Graph(T(dtype="variant"), T((), "int32"), T()) for _ in range(2))
    return *recurrence(write_state), then.giving(at_step(then, *then.inputs)), otherwise.giving(otherwise.inputs[0])


CASES = {
    "every step": (recurrence(at_step), states),
    "last step": (
        recurrence(lambda g, tensors, _, y: at_step(g, tensors, const(0), y), const(1)),
        lambda x: states(x)[-1:],
    ),
    "growing": (recurrence(growing, const(0)), states),
    "pushed": (recurrence(lambda g, tensors, _, y: g.list("PushBack", tensors, y), const(0)), states),
    "hidden size": (recurrence(of_hidden_size), states),
    "in a branch": (in_a_branch(), lambda x: np.concatenate([np.zeros_like(x[:1]), states(x)[1:]])),
}


@pytest.mark.parametrize("format", READABLE)
@pytest.mark.parametrize("name", CASES)
def test_a_list_that_a_loop_fills(name, format, tmp_path):
    subgraphs, expected = CASES[name]
    path = saved(nnferry.load(write(tmp_path, *subgraphs)), format, tmp_path)
    assert b"Flex" not in path.read_bytes()
    runtime = open_file(path)
    for x in (noise(4, 2, 3), noise(1, 1, 3), noise(2, 5, 3)):
        assert_close(runtime.run([x]), [expected(x)])


def test_the_result_has_the_free_sizes_of_the_input(tmp_path):
    graph = nnferry.load(write(tmp_path, *recurrence(at_step))).graph
    assert graph.outputs[0].type == graph.inputs[0].type


def test_one_element_of_a_list_of_uncertain_sizes_is_refused(tmp_path):
    subgraphs = recurrence(
        of_hidden_size, read=lambda g, tensors: g("FlexTensorListGetItem", tensors, const(0), const(-1))
    )
    assert "may differ in size" in str(nnferry.inspect(nnferry.load(write(tmp_path, *subgraphs))).unsupported)


def test_lists_outside_loops(tmp_path):
    g, any_shape, x = Graph(T((2, 2, 3), name="x")), const(-1), noise(2, 2, 3)
    spread = g.list("ScatterV2", g.inputs[0], const([2, 0]), any_shape, const(4))
    longer = g.list("Resize", g.list("ScatterIntoExistingList", spread, g.inputs[0], const([4, 1])), const(6))
    rest, last, joined, lengths = T(dtype="variant"), T(), T(), T(dtype="int64")
    g.operators.append(Operator("FlexTensorListPopBack", [g.list("Resize", spread, const(3)), any_shape], [rest, last]))
    g.operators.append(Operator("FlexTensorListConcatV2", [rest, any_shape, any_shape], [joined, lengths]))
    g.giving(
        g("FlexTensorListStack", longer, any_shape),
        g("FlexTensorListGather", spread, const([2, 3]), any_shape),
        g("FlexTensorListLength", spread, dtype="int32"),
        g("FlexTensorListStack", g.list("Reserve", const([3]), const(2)), const([3])),
        g("FlexReluGrad", const(x + 5), g.inputs[0]),
        *(last, joined, lengths),
    )
    zeros = np.zeros_like(x[0])
    expected = [
        np.stack([x[1], x[1], x[0], zeros, x[0], zeros]),
        np.stack([x[0], zeros]),
        np.int32(4),
        zeros,
        (x + 5) * (x > 0),
        *(x[0], np.concatenate([x[1], zeros]), np.int64([2, 2])),
    ]
    assert_close(list(nnferry.run(nnferry.load(write(tmp_path, g)), {"x": x}).values()), expected)
