"""Seeded random ONNX graphs, written without nnferry.

A size is a pair: its value in the first and in the second run. The two differ where a dimension is free.
Further runs have harder sizes, for which the generator does not plan: the source's runtime says which are valid.
Every operator is continuous in its floats, so that rounding cannot turn into a large difference.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

MAX_ELEMENTS = 20_000
MAX_RANK = 6
ONE = (1, 1)
LAST = 2**63 - 1
INDICES = "indices"  # an input of four int64


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)

    def fixed(self, axis):
        """The size, or None if it is free."""
        first, second = self.shape[axis]
        return first if first == second else None

    def least(self, axis):
        return min(self.shape[axis])

    def resized(self, changes):
        """The shape after applying a function to each axis that `changes` has one for."""
        return tuple(tuple(map(changes[n], size)) if n in changes else size for n, size in enumerate(self.shape))


class Unfit(Exception):
    """The operator does not suit the tensor that was drawn."""


def need(condition):
    if not condition:
        raise Unfit


def both(size):
    return size, size


def product(sizes):
    return tuple(math.prod(size[run] for size in sizes) for run in (0, 1))


class Generator:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.tensors = [], [], []
        self.index_limit = 9  # the indices lie in -limit..limit-1
        self.has_equal_sides = self.chance(0.4)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def axis(self, x):
        need(x.rank)
        return self.random.randrange(x.rank)

    def axes(self, x):
        need(x.rank)
        return self.random.sample(range(x.rank), self.random.randint(1, min(x.rank, 3)))

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(array, f"c{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, *shape, scale=1.0):
        return self.constant(np.asarray(scale * self.numbers.standard_normal(shape), np.float32))

    def positives(self, *shape):
        return self.constant(np.asarray(self.numbers.uniform(0.5, 1.5, shape), np.float32))

    def scalar(self, number):
        return self.constant(np.array(number, np.float32))

    def integers(self, numbers):
        return self.constant(np.array(numbers, np.int64))

    def helper_node(self, op, *inputs, **attributes):
        """A node whose result is not offered to later operators."""
        name = f"t{len(self.nodes)}"
        operands = [x.name if isinstance(x, Tensor) else x for x in inputs]
        self.nodes.append(helper.make_node(op, operands, [name], f"{op}_{len(self.nodes)}", **attributes))
        return name

    def node(self, op, shape, *inputs, **attributes):
        need(len(shape) <= MAX_RANK and all(min(size) > 0 for size in shape) and max(product(shape)) <= MAX_ELEMENTS)
        self.tensors.append(Tensor(self.helper_node(op, *inputs, **attributes), tuple(shape)))
        return self.tensors[-1]

    def transposed(self, x, perm):
        return self.node("Transpose", [x.shape[n] for n in perm], x, perm=list(perm))

    def reshaped(self, x, shape):
        free = [n for n, (first, second) in enumerate(shape) if first != second]
        copied = [n for n in free if n < x.rank and x.shape[n] == shape[n]]
        need(len(free) - len(copied) <= 1)
        sizes = [0 if n in copied else -1 if n in free else size[0] for n, size in enumerate(shape)]
        return self.node("Reshape", shape, x, self.integers(sizes))

    def input(self, name):
        side, rank = self.pick(3, 4, 6), self.pick(2, 3, 3, 4, 4, 4, 4, 4, 4, 5)
        sizes = [
            self.pick(1, 1, 2, side),
            *(side if self.has_equal_sides else self.pick(1, 2, 3, 4, 5, 8) for _ in range(rank - 1)),
        ]
        is_free = self.chance(0.6)
        shape = [(n, n + self.pick(1, 2, 4)) if is_free and self.chance(0.5) else both(n) for n in sizes]
        if self.tensors and self.chance(0.6):
            shape = self.tensors[0].shape
        self.tensors.append(Tensor(name, tuple(shape)))
        return self.tensors[-1]

    def harder_sizes(self, free_sizes):
        """For each further run, what stands for each free size: 1, small ones, larger ones, and one 0."""
        if not free_sizes:
            return []
        return [
            dict.fromkeys(free_sizes, 1),
            {size: self.pick(1, 2, 2, 3) for size in free_sizes},
            {size: self.random.randint(2, size[1] + 6) for size in free_sizes},
            {size: size[0] for size in free_sizes} | {self.pick(*free_sizes): 0},
        ]

    def grow(self, steps):
        from tests.helpers import random_edge_operators  # noqa: F401
        from tests.helpers.random_operators import OPERATORS

        while steps:
            x = self.tensors[-1] if self.chance(0.65) else self.random.choice(self.tensors)
            counts = len(self.nodes), len(self.weights), len(self.tensors)
            try:
                self.random.choice(OPERATORS)(self, x)
                steps -= 1
            except Unfit:
                del self.nodes[counts[0] :], self.weights[counts[1] :], self.tensors[counts[2] :]


def random_graph(seed):
    """A model, and lists of inputs for it. Only the first is sure to be valid."""
    g = Generator(seed)
    inputs = [g.input(f"x{n}") for n in range(g.pick(1, 1, 2))]
    g.grow(g.random.randint(3, 14))
    used = {name for node in g.nodes for name in node.input}
    inputs = [x for x in inputs if x.name in used]
    computed = [x for x in g.tensors if x.name.startswith("t")]
    outputs = [x for x in computed if x.name not in used or g.chance(0.08)]
    g.random.shuffle(outputs)

    def declared(x, is_input):
        shape = [x.fixed(n) or (f"d{a}_{b}" if is_input else None) for n, (a, b) in enumerate(x.shape)]
        return helper.make_tensor_value_info(x.name, TensorProto.FLOAT, shape if is_input else [None] * x.rank)

    ports = [declared(x, True) for x in inputs], [declared(x, False) for x in outputs]
    if INDICES in used:
        ports[0].append(helper.make_tensor_value_info(INDICES, TensorProto.INT64, [4]))
    graph = helper.make_graph(g.nodes, f"random_{seed}", *ports, g.weights)
    # Only from opset 22 does shape inference drop a last window that starts in the padding, as the kernels do.
    rounds_up = any(item.name == "ceil_mode" and item.i for node in graph.node for item in node.attribute)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22 if rounds_up else 20)], ir_version=10)
    free_sizes = sorted({size for x in inputs for size in x.shape if size[0] != size[1]})
    planned = [{size: size[run] for size in free_sizes} for run in ((0, 1) if free_sizes else (0,))]

    def arrays(sizes, limit=g.index_limit):
        floats = [g.numbers.standard_normal([sizes.get(size, size[0]) for size in x.shape], np.float32) for x in inputs]
        return [*floats, g.numbers.integers(-limit, limit, 4)] if INDICES in used else floats

    runs = [arrays(sizes) for sizes in (*planned, *g.harder_sizes(free_sizes))]
    return model, [*runs, arrays(planned[0], limit=16)] if INDICES in used else runs
