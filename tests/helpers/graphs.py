"""Small graphs and models for tests."""

from collections import Counter

import numpy as np

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import DType, Graph, Model, Port, TensorType, Value, free


def tensor(*shape, dtype="float32"):
    """A type; text stands for a free size, and equal texts within it for the same one."""
    named = {size: free(size) for size in shape if isinstance(size, str)}
    return TensorType(DType(dtype), tuple(named.get(size, size) for size in shape))


def model_of(build, *types):
    """The model of `build(b, x0, x1, ...)`, with the inputs x0, x1... and the outputs y0, y1..."""
    b = FoldingBuilder()
    inputs = [Value(type, f"x{n}") for n, type in enumerate(types)]
    results = build(b, *inputs)
    outputs = [results] if isinstance(results, Value) else list(results)
    graph = Graph(inputs, outputs)
    b.discard_unused()
    return Model(graph, [Port(value.name) for value in inputs], [Port(f"y{n}") for n in range(len(outputs))])


def noise(*shape, seed=0, dtype="float32"):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    return np.asarray(rng.integers(0, 2 if dtype == "bool" else 8, shape), dtype)


def sample_inputs(model, free_size=6, seed=0):
    return {
        port.name: noise(
            *(size if isinstance(size, int) else free_size for size in value.shape),
            seed=seed + n,
            dtype=value.dtype.numpy.name,
        )
        for n, (port, value) in enumerate(zip(model.inputs, model.graph.inputs))
    }


def op_counts(graph):
    return Counter(node.op.name for node in graph.walk())
