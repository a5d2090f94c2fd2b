"""Recurrent layers, variables and control flow, over five consecutive calls against LiteRT."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import nnferry
from nnferry.executor.scheduler import execute
from tests.helpers.graphs import noise, op_counts
from tests.helpers.oracles import READABLE, open_file, saved
from tests.helpers.tflite_files import (
    Operator,
    Subgraph,
    T,
    assert_close,
    const,
    handle,
    initializer,
    litert,
    options,
    samples,
    single,
    variable,
    write,
)

BATCH, TIME, WIDTH, CELLS = 2, 3, 4, 5
RELU, TANH = 1, 4
_seeds = itertools.count()


def weights(*shape):
    return const(noise(*shape, seed=next(_seeds)) / 2)


def in_onnx_runtime(path):
    """State that does not start at zero is an input with a default."""
    names, session = [value.name for value in onnx.load(path).graph.input], onnxruntime.InferenceSession(path)
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def check_five_calls(folder, *subgraphs, formats=(), steps=1):
    path = write(folder, *subgraphs)
    model, reference = nnferry.load(path), litert(path)
    count, first = len(model.outputs), [state.initial.array() for state in model.states]
    calls = [samples(subgraphs[0].inputs, seed) for seed in range(5)]
    expected = [reference(*arrays) for arrays in calls]
    runners = [(lambda arrays: execute(model.graph, arrays), first)]
    for format in formats:
        path = saved(model, format, folder)
        runners.append((in_onnx_runtime(path), first) if format == "onnx" else (open_file(path).run, []))
    for run, states in runners:
        for arrays, wanted in zip(calls, expected):
            results = run([*arrays, *states])
            assert_close(results[:count], wanted, steps)
            states = [np.array(state) for state in results[count:]]
    return model


def lstm_weights(*, coupled=False, peepholes=False, projection=False):
    size = 3 if projection else CELLS

    def gates(*shape, count=4):
        return [None if coupled and n == 0 else weights(*shape) for n in range(count)]

    return [
        *gates(CELLS, WIDTH),
        *gates(CELLS, size),
        *(gates(CELLS, count=3) if peepholes else [None] * 3),
        *gates(CELLS),
        *([weights(size, CELLS), weights(size)] if projection else [None] * 2),
    ], [variable((BATCH, size)), variable((BATCH, CELLS))]


VARIANTS = [{}, {"peepholes": True}, {"coupled": True, "peepholes": True}, {"projection": True}]


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_sequence_lstm(variant, time_major, tmp_path):
    x, (layer, states) = T((TIME, BATCH, WIDTH) if time_major else (BATCH, TIME, WIDTH)), lstm_weights(**variant)
    settings = options(
        "UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, timeMajor=time_major, cellClip=0.8, projClip=0.6
    )
    subgraph = single("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *layer, *states], [T()], settings)
    check_five_calls(tmp_path, subgraph, formats=() if time_major else READABLE)


def test_lstm_with_layer_norm(tmp_path):
    layer, states = lstm_weights(peepholes=True)
    operands = [T((BATCH, WIDTH)), *layer, *states, *(weights(CELLS) for _ in range(4))]
    check_five_calls(tmp_path, single("LSTM", operands, [T()], options("LSTM", fusedActivationFunction=TANH)))


def test_basic_lstm(tmp_path):
    states = variable((BATCH, CELLS)), variable((BATCH, CELLS))
    operands = [T((BATCH, WIDTH)), states[0], weights(4 * CELLS, WIDTH + CELLS), weights(4 * CELLS), states[1]]
    settings = options("LSTM", fusedActivationFunction=TANH, kernelType=1)
    check_five_calls(tmp_path, single("LSTM", operands, [T() for _ in range(4)], settings))


def integer_lstm():
    def quantized(tensor, scale, dtype="int8"):
        return const(
            np.clip(np.rint(tensor.data / scale), -127, 127) if dtype == "int8" else tensor.data / scale,
            dtype,
            (scale, 0),
        )

    layer, _ = lstm_weights()
    scales = [0.012, 0.011, 0.013, 0.014]
    matrices = [quantized(tensor, scale) for tensor, scale in zip(layer[:8], scales * 2)]
    biases = [quantized(tensor, scale * 0.02, "int32") for tensor, scale in zip(layer[11:15], scales)]
    hidden = (1 / 128, 0)
    states = [variable((BATCH, CELLS), "int8", hidden), variable((BATCH, CELLS), "int16", (2**-11, 0))]
    operands = [T((BATCH, TIME, WIDTH), "int8", (0.02, 5)), *matrices, *[None] * 3, *biases, None, None, *states]
    settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)
    intermediates = [*(T((0,), "int16", (2**-12, 0)) for _ in range(4)), T((0,), "int8", hidden)]
    return single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", [*operands, *[None] * 4], [T((), "int8", hidden)], settings, intermediates
    )


def test_integer_lstm(tmp_path):
    model = check_five_calls(tmp_path, integer_lstm(), formats=READABLE, steps=2)
    assert op_counts(model.graph)["Lstm"] == 1


@pytest.mark.parametrize("merged", [False, True])
def test_bidirectional_lstm(merged, tmp_path):
    (ahead, held), (back, held_back) = lstm_weights(), lstm_weights(peepholes=True)
    # Merged and batch-major, LiteRT's kernel agrees with its own unmerged results only for a batch of one.
    x = T((TIME, BATCH, WIDTH) if merged else (BATCH, TIME, WIDTH))
    operands = [x, *ahead, *back, *held, *held_back, *[None] * 9]
    settings = options("BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=merged, timeMajor=merged)
    check_five_calls(tmp_path, single("BIDIRECTIONAL_SEQUENCE_LSTM", operands, [T(), T()][merged:], settings))


def rnn_weights():
    return [weights(CELLS, WIDTH), weights(CELLS, CELLS), weights(CELLS), variable((BATCH, CELLS))]


@pytest.mark.parametrize("activation", [0, RELU, TANH])
def test_rnn(activation, tmp_path):
    settings = options("RNN", fusedActivationFunction=activation)
    check_five_calls(tmp_path, single("RNN", [T((BATCH, WIDTH)), *rnn_weights()], [T()], settings))
    x, settings = T((BATCH, TIME, WIDTH)), options("SequenceRNN", fusedActivationFunction=activation)
    check_five_calls(tmp_path, single("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *rnn_weights()], [T()], settings))


def test_bidirectional_rnn_with_states_of_one_name(tmp_path):
    operands = [T((BATCH, TIME, WIDTH)), *rnn_weights(), *rnn_weights(), None, None, None]
    operands[4].name = operands[8].name = "state"
    settings = options("BidirectionalSequenceRNN", fusedActivationFunction=TANH)
    check_five_calls(tmp_path, single("BIDIRECTIONAL_SEQUENCE_RNN", operands, [T(), T()], settings), formats=READABLE)


def test_svdf(tmp_path):
    operands = [T((BATCH, WIDTH)), weights(6, WIDTH), weights(6, 3), weights(3), variable((BATCH, 18))]
    subgraph = single("SVDF", operands, [T()], options("SVDF", rank=2, fusedActivationFunction=RELU))
    check_five_calls(tmp_path, subgraph, formats=READABLE)


CALL_ONCE = Operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))


def accumulate(resource, x):
    before, after = T((2,)), T((2,))
    return after, [
        Operator("READ_VARIABLE", [resource], [before]),
        Operator("ADD", [before, x], [after], options("Add")),
        Operator("ASSIGN_VARIABLE", [resource, after], []),
    ]


def test_variables_that_are_only_read_are_constants(tmp_path):
    (total, first), (gain, second), x, factor, y = handle(), handle("gain"), T((2,)), T((2,)), T((2,))
    after, operators = accumulate(total, x)
    operators += [Operator("READ_VARIABLE", [gain], [factor]), Operator("MUL", [after, factor], [y], options("Mul"))]
    main = Subgraph([x], [y], [CALL_ONCE, first, second, *operators])
    model = check_five_calls(tmp_path, main, initializer("total", "gain"), formats=READABLE)
    assert [state.name for state in model.states] == ["total"]


def test_a_variable_that_no_output_depends_on_is_left_out(tmp_path):
    (counter, of_counter), x, y = handle(), T((2,)), T((2,))
    main = Subgraph([x], [y], [CALL_ONCE, of_counter, *accumulate(counter, x)[1], Operator("NEG", [x], [y])])
    assert not check_five_calls(tmp_path, main, initializer("total")).states


def test_a_branch_assigns_a_variable(tmp_path):
    (outer, of_outer), (inner, of_inner) = handle(), handle()
    flag, x, picked, y, given, passed, negated = T((1,), "bool"), *(T((2,)) for _ in range(6))
    after, operators = accumulate(inner, given)
    branch = Operator("IF", [flag, x], [picked], options("If", thenSubgraphIndex=2, elseSubgraphIndex=3))
    main = Subgraph([flag, x], [picked, y], [CALL_ONCE, of_outer, branch, Operator("READ_VARIABLE", [outer], [y])])
    then = Subgraph([given], [after], [of_inner, *operators])
    otherwise = Subgraph([passed], [negated], [Operator("NEG", [passed], [negated])])
    check_five_calls(tmp_path, main, initializer("total"), then, otherwise, formats=READABLE)


def test_a_loop_assigns_a_variable_whose_handle_it_carries(tmp_path):
    def carried():
        return [T((), "int32"), T(dtype="resource"), T((2,))]

    (resource, of_resource), x, y, last, tested, given = handle(), T((2,)), T((2,)), carried(), carried(), carried()
    loop = Operator("WHILE", [const(0), resource, x], last, options("While", condSubgraphIndex=2, bodySubgraphIndex=3))
    main = Subgraph([x], [y, last[0]], [CALL_ONCE, of_resource, loop, Operator("READ_VARIABLE", [resource], [y])])
    goes_on, count = T((), "bool"), T((), "int32")
    condition = Subgraph(tested, [goes_on], [Operator("LESS", [tested[0], const(3)], [goes_on])])
    step = Operator("ADD", [given[0], const(1)], [count], options("Add"))
    body = Subgraph(given, [count, *given[1:]], [step, *accumulate(*given[1:])[1]])
    check_five_calls(tmp_path, main, initializer("total"), condition, body, formats=READABLE)


def test_an_unknown_operator_on_a_variable_blocks_conversion(tmp_path):
    (resource, of_resource), x = handle(), T((2,))
    after, operators = accumulate(resource, x)
    main = Subgraph([x], [after], [CALL_ONCE, of_resource, *operators, Operator("Scramble", [resource], [])])
    with pytest.raises(nnferry.Error, match="Scramble"):
        nnferry.save(nnferry.load(write(tmp_path, main, initializer("total"))), tmp_path / "model.onnx")
