"""Cases for back ends that start from a file: TFLite's operators that nnferry never writes, and random graphs."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nnferry
from tests.helpers.random_graphs import random_graph


@dataclass(frozen=True)
class FileCase:
    name: str
    suffix: str
    data: bytes
    inputs: list

    def model(self):
        # Weights are mapped, so the file must outlive this call. The folder goes with the model.
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        path = Path(folder.name, "case" + self.suffix)
        path.write_bytes(self.data)
        model = nnferry.load(path)
        model.folder = folder
        return model


def graphs():
    """Back ends also rewrite graphs, and some faults take several operators."""
    for seed in range(600):
        proto, runs = random_graph(seed)
        if len(runs) == 1:
            yield FileCase(f"seed {seed}", ".onnx", proto.SerializeToString(), runs[0])


def tflite_operators():
    from tests.helpers.tflite_files import T, const, describe, fed, options, packed, samples, single

    def case(kind, inputs, outputs, settings=None):
        subgraph = single(kind, inputs, outputs, settings)
        data = packed(describe(subgraph, signatures=["serving_default"]))
        return FileCase(kind, ".tflite", data, samples(subgraph.inputs))

    for dtype in ("float32", "int32", "int8"):
        for shape in ((5,), (3, 5), (2, 3, 5), (1, 2, 3, 5)):
            x, rank = T(shape, dtype), len(shape)
            yield case("SQUARE", [x], [T(shape, dtype)])
            yield case("RELU_0_TO_1", [x], [T(shape, dtype)])
            yield case("ZEROS_LIKE", [x], [T(shape, dtype)])
            yield case("SHAPE", [x], [T((rank,), "int32")], options("Shape", outType=2))
            yield case("FILL", [const(shape), T((), dtype)], [T(shape, dtype)])
            yield case("SELECT", [T(shape, "bool"), x, T(shape, dtype)], [T(shape, dtype)])
            yield from (case("ADD_N", [T(shape, dtype) for _ in range(n)], [T(shape, dtype)]) for n in (2, 3))
            for axis in range(rank):
                rest, stacked = (*shape[:axis], *shape[axis + 1 :]), (*shape[:axis], 2, *shape[axis:])
                unit = (*shape[:axis], 1, *shape[axis:])
                yield case("PACK", [x, T(shape, dtype)], [T(stacked, dtype)], options("Pack", valuesCount=2, axis=axis))
                parts = [T(shape, dtype), T(shape, dtype)]
                yield case("UNPACK", [T(stacked, dtype)], parts, options("Unpack", num=2, axis=axis))
                yield case("EXPAND_DIMS", [x, const(axis)], [T(unit, dtype)])
                yield case("SQUEEZE", [T(unit, dtype)], [T(shape, dtype)], options("Squeeze", squeezeDims=[axis]))
                for kind in ("SUM", "MEAN", "REDUCE_MAX"):
                    yield case(kind, [x, const([axis - rank])], [T(rest, dtype)], options("Reducer"))
                yield case("ARG_MAX", [x, const(axis)], [T(rest, "int32")], options("ArgMax", outputType=2))
                yield case("ARG_MIN", [x, const(axis)], [T(rest, "int32")], options("ArgMin", outputType=2))
                bounds = [const([0] * rank), const(shape), const([1] * rank)]
                settings = options("StridedSlice", shrinkAxisMask=1 << axis)
                yield case("STRIDED_SLICE", [x, *bounds], [T(rest, dtype)], settings)
                if shape[axis] > 1:
                    sizes = [1, shape[axis] - 1]
                    parts = [T((*shape[:axis], size, *shape[axis + 1 :]), dtype) for size in sizes]
                    yield case("SPLIT_V", [x, const(sizes), const(axis)], parts, options("SplitV", numSplits=2))
    weights = const(np.linspace(-1, 1, 60, dtype=np.float32).reshape(4, 15))
    yield case("FULLY_CONNECTED", [T((2, 3, 5)), weights, None], [T((2, 4))], options("FullyConnected"))
    yield case("EMBEDDING_LOOKUP", [fed([3, 0, 1], "int32"), weights], [T((3, 15))])
    hot = [fed([[3, 0, 1]], "int32"), const(4), const(1.0), const(0.0)]
    yield case("ONE_HOT", hot, [T((1, 3, 4))], options("OneHot", axis=-1))
    pool = options("Pool2D", padding=1, strideW=2, strideH=2, filterWidth=2, filterHeight=2)
    yield case("L2_POOL_2D", [T((1, 4, 4, 3))], [T((1, 2, 2, 3))], pool)
