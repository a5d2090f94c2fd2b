"""StableHLO's operators: against LiteRT where it has a kernel, and else against NumPy or another built-in operator."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnferry
from tests.helpers.graphs import noise
from tests.helpers.oracles import READABLE, open_file, saved
from tests.helpers.tflite_files import (
    Operator,
    Subgraph,
    T,
    assert_close,
    const,
    fed,
    litert,
    options,
    samples,
    single,
    write,
)

GT, LT, TOTAL_ORDER = 3, 5, 2


def hlo(kind, inputs, outputs=None, **fields):
    settings = options(f"Stablehlo{kind.title().replace('_', '')}", **fields) if fields else None
    return single(f"STABLEHLO_{kind}", inputs, outputs or [T()], settings)


def body(kind, dtype="float32"):
    scalars = [T((1,), dtype), T((1,), dtype)]
    return hlo(kind, scalars, [T((1,), dtype)]) if kind else Subgraph(scalars, scalars[1:], [])


def gather(x, indices, offsets, collapsed, indexed, axis, sizes):
    fields = {"offsetDims": offsets, "collapsedSliceDims": collapsed, "startIndexMap": indexed}
    result = T((1,) * (np.ndim(indices) - 1 + len(offsets)))
    return [hlo("GATHER", [x, fed(indices, "int64")], [result], **fields, indexVectorDim=axis, sliceSizes=sizes)]


def scatter(kind, x, indices, updates, windows, inserted, indexed, axis):
    fields = {"updateWindowDims": windows, "insertedWindowDims": inserted, "scatterDimsToOperandDims": indexed}
    operands = [x, fed(indices, "int64"), updates]
    return [hlo("SCATTER", operands, **fields, indexVectorDim=axis, updateComputationSubgraphIndex=1), body(kind)]


def windows(kind, x, initial, kernel, strides, gaps, dilations, padding):
    fields = {"windowDimensions": kernel, "windowStrides": strides, "baseDilations": gaps, "windowDilations": dilations}
    return [hlo("REDUCE_WINDOW", [x, const([initial])], **fields, padding=padding, bodySubgraphIndex=1), body(kind)]


def random_bits(algorithm, state, dtype):
    results = [T((len(state),), "uint64"), T((3, 3), dtype)]
    return [hlo("RNG_BIT_GENERATOR", [fed(state, "uint64")], results, algorithm=algorithm)]


PAIRS = [[[0, 2], [1, 0], [2, 1]], [[0, 1], [1, 0], [0, 9]]]
STATE = [0x123456789ABCDEF0, 2**32 - 2, 2**63 + 5]
IN_LITERT = {
    "gather windows": gather(T((3, 4, 2)), PAIRS, [2, 3], [0], [1, 0], 2, [1, 2, 2]),
    "gather rows": gather(T((5, 4)), [[4], [0], [7]], [1], [0], [0], 1, [1, 3]),
    "gather columns": gather(T((3, 4)), [[3, 1]], [0], [1], [1], 0, [3, 1]),
    "scatter sum": scatter("ADD", T((3, 4, 2)), PAIRS, T((2, 3, 2, 2)), [2, 3], [0], [1, 0], 2),
    "scatter maximum": scatter("MAXIMUM", T((3, 4)), [[3], [1], [3]], T((2, 3)), [0], [1], [1], 1),
    "scatter replacing": scatter(None, T((4, 2)), [[2], [0]], T((2, 2)), [1], [0], [0], 1),
    "pool": windows(
        "MAXIMUM", T((1, 5, 6, 2)), -np.inf, [1, 3, 2, 1], [1, 2, 2, 1], [1] * 4, [1] * 4, [0, 0, 1, 1, 0, 1, 0, 0]
    ),
    "window sums": windows("ADD", T((5, 6)), 0.5, [2, 3], [2, 1], [2, 1], [1, 2], [1, -1, 0, 2]),
    "pad": [
        hlo("PAD", [T((3, 4)), const(0.5)], edgePaddingLow=[-1, 2], edgePaddingHigh=[1, -2], interiorPadding=[1, 0])
    ],
    "threefry": random_bits(2, STATE[:2], "uint32"),
    "philox": random_bits(1, STATE, "int64"),
    "philox of a short state": random_bits(0, STATE[:2], "int32"),
    **{
        f"case {index}": [
            hlo("CASE", [fed(index), T((2,))], [T((2,))], branchSubgraphIndices=[1, 2, 3]),
            *(single(kind, [T((2,))], [T((2,))]) for kind in ("NEG", "SIN", "EXP")),
        ]
        for index in (1, 7)
    },
}


def run(path, arrays):
    model = nnferry.load(path)
    return list(nnferry.run(model, {port.name: x for port, x in zip(model.inputs, arrays)}).values())


@pytest.mark.parametrize("name", IN_LITERT)
def test_against_litert(name, tmp_path):
    path, arrays = write(tmp_path, *IN_LITERT[name]), samples(IN_LITERT[name][0].inputs)
    expected = litert(path)(*arrays)
    assert_close(run(path, arrays), expected)
    assert_close(litert(saved(nnferry.load(path), "tflite", tmp_path))(*arrays), expected)


def arg_max():
    """The first of the greatest, as JAX writes it."""
    operands = x, i, y, j = T(), T((), "int32"), T(), T((), "int32")
    wins, value, index = T((), "bool"), T(), T((), "int32")
    operators = [
        Operator("STABLEHLO_COMPARE", [y, x], [wins], options("StablehloCompare", comparisonDirection=GT)),
        Operator("STABLEHLO_SELECT", [wins, y, x], [value]),
        Operator("STABLEHLO_SELECT", [wins, j, i], [index]),
    ]
    return Subgraph(list(operands), [value, index], operators)


def comparator(direction, kind=0):
    operands = [T(), T(), T((), "int32"), T((), "int32")]
    compared = hlo("COMPARE", operands[:2], [T((), "bool")], comparisonDirection=direction, compareType=kind)
    return Subgraph(operands, compared.outputs, compared.operators)


def sort(*settings):
    results = [T(), T(dtype="int32")]
    main = hlo("SORT", [fed(TIES), const(PLACES)], results, dimension=1, comparatorSubgraphIndex=1)
    return [main, comparator(*settings)]


def sorted_by(keys):
    order = np.argsort(keys, 1, kind="stable")
    return [np.take_along_axis(TIES, order, 1), order.astype(np.int32)]


def counted_down():
    n, goes_on, m, less = T((), "int32"), T((), "bool"), T((), "int32"), T((), "int32")
    return [
        hlo("WHILE", [fed(10)], [T((), "int32")], condSubgraphIndex=1, bodySubgraphIndex=2),
        hlo("COMPARE", [n, const(2)], [goes_on], comparisonDirection=GT),
        hlo("SUBTRACT", [m, const(3)], [less]),
    ]


X = noise(2, 3, 4)
TIES, PLACES = np.float32([[3, -1, 3, -2, 0.5], [1, 1, -7, 1, 2]]), np.tile(np.arange(5, dtype=np.int32), (2, 1))
DOT = {
    "lhsBatchingDimensions": [1],
    "rhsBatchingDimensions": [2],
    "lhsContractingDimensions": [2],
    "rhsContractingDimensions": [0],
}
Y, PATCH = noise(4, 5, 3, seed=1), noise(1, 2, 2, seed=2)
UPDATED = X.copy()
UPDATED[1:, :2, 2:] = PATCH
BY_NUMPY = {
    "reshape": ([hlo("RESHAPE", [fed(X)], [T((6, 4))])], X.reshape(6, 4)),
    "transpose": ([hlo("TRANSPOSE", [fed(X)], permutation=[2, 0, 1])], X.transpose(2, 0, 1)),
    "concatenate": ([hlo("CONCATENATE", [fed(X), const(-X)], dimension=1)], np.concatenate([X, -X], 1)),
    "broadcast": (
        [hlo("BROADCAST_IN_DIM", [fed(X)], [T((4, 5, 2, 3))], broadcastDimensions=[2, 3, 0])],
        X.transpose(2, 0, 1)[:, None].repeat(5, 1),
    ),
    "slice": (
        [hlo("SLICE", [fed(X)], startIndices=[0, 1, 1], limitIndices=[1, 3, 4], strides=[1, 1, 2])],
        X[:1, 1:, 1::2],
    ),
    "dynamic slice": ([hlo("DYNAMIC_SLICE", [fed(X), fed(0), fed(5), fed(-1)], sliceSizes=[2, 2, 3])], X[:, 1:, :3]),
    "dynamic update": ([hlo("DYNAMIC_UPDATE_SLICE", [fed(X), fed(PATCH), fed(1), fed(-3), fed(3)])], UPDATED),
    "iota": ([hlo("IOTA", [], [T((2, 5), "int32")], iotaDimension=1)], PLACES),
    "clamp": ([hlo("CLAMP", [const(-0.5), fed(X), fed(0.25)])], X.clip(-0.5, 0.25)),
    "convert": ([hlo("CONVERT", [fed(X * 3)], [T(dtype="int32")])], (X * 3).astype(np.int32)),
    "cbrt": ([hlo("CBRT", [fed(X)])], np.cbrt(X)),
    "dot": ([hlo("DOT_GENERAL", [fed(X), const(Y)], **DOT)], np.einsum("abc,cdb->bad", X, Y)),
    "sum": (
        [hlo("REDUCE", [fed(X), const(1.0)], dimensions=[0, 2], bodySubgraphIndex=1), body("ADD")],
        X.sum((0, 2)) + 1,
    ),
    "arg max": (
        [
            hlo(
                "REDUCE",
                [fed(TIES), const(PLACES), const(-99.0), const(0)],
                [T(), T(dtype="int32")],
                dimensions=[1],
                bodySubgraphIndex=1,
            ),
            arg_max(),
        ],
        [TIES.max(1), TIES.argmax(1).astype(np.int32)],
    ),
    "sort": (sort(GT), sorted_by(-TIES)),
    "while": (counted_down(), np.int32(1)),
    "call": ([single("CALL", [fed(X)], [T()], options("Call", subgraph=1)), single("NEG", [T()], [T()])], -X),
}


@pytest.mark.parametrize("name", BY_NUMPY)
def test_against_numpy_in_every_runtime(name, tmp_path):
    subgraphs, expected = BY_NUMPY[name]
    model = nnferry.load(write(tmp_path, *subgraphs))
    for format in READABLE:
        got = open_file(saved(model, format, tmp_path)).run(samples(subgraphs[0].inputs))
        assert_close(got, expected if isinstance(expected, list) else [expected])


def test_sort_by_any_comparator(tmp_path):
    assert_close(run(write(tmp_path, *sort(LT, TOTAL_ORDER)), [TIES]), sorted_by(TIES))


def test_the_total_order_tells_zeros_and_places_nan(tmp_path):
    rising = np.float32([-np.nan, -np.inf, -1, -0.0, 0, 1, np.inf, np.nan])
    less = hlo(
        "COMPARE",
        [fed(rising[:, None]), fed(rising)],
        [T(dtype="bool")],
        comparisonDirection=LT,
        compareType=TOTAL_ORDER,
    )
    assert_close(run(write(tmp_path, less), samples(less.inputs)), [np.triu(np.ones((8, 8), bool), 1)])


@pytest.mark.parametrize(("groups", "batch_groups"), [(1, 1), (2, 1), (1, 2)])
def test_convolution_against_its_definition(groups, batch_groups, tmp_path):
    x, filters = noise(4, 5, 2), noise(2, 4 // groups, 6, seed=1)  # features, places, batch; taps, inputs, outputs
    fields = dict.fromkeys(vars(schema.StablehloConvolutionOptionsT())) | {
        "windowStrides": [2],
        "padding": [2, -1],
        "lhsDilation": [2],
        "rhsDilation": [3],
        "windowReversal": [True],
        "inputFeatureDimension": 0,
        "inputSpatialDimensions": [1],
        "inputBatchDimension": 2,
        "kernelSpatialDimensions": [0],
        "kernelInputFeatureDimension": 1,
        "kernelOutputFeatureDimension": 2,
        "outputSpatialDimensions": [0],
        "outputBatchDimension": 1,
        "outputFeatureDimension": 2,
        "featureGroupCount": groups,
        "batchGroupCount": batch_groups,
    }
    spread = np.zeros((4, 11, 2), np.float32)
    spread[:, 2::2] = x
    taps = np.stack([spread[:, 3:10:2], spread[:, :7:2]])
    parts = np.split(taps, groups * batch_groups, 1 if groups > 1 else 3)
    products = [np.einsum("kipb,kio->pbo", *pair) for pair in zip(parts, np.split(filters, len(parts), 2))]
    path = write(tmp_path, hlo("CONVOLUTION", [fed(x), const(filters)], **fields))
    assert_close(run(path, [x]), [np.concatenate(products, 2)])
