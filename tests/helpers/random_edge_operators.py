"""Steps of random graphs that reach edges: ties of a resize, bounds and indices out of range, and empty tensors."""

import numpy as np
from onnx import TensorProto

from tests.helpers.random_graphs import INDICES, LAST, ONE, both, need
from tests.helpers.random_operators import channels_first, step


def size_of(g, x, axis):
    """As a vector of one element, computed in the graph."""
    return g.helper_node("Gather", g.helper_node("Shape", x), g.integers([axis]))


def replaced(x, axis, size):
    return [*x.shape[:axis], size, *x.shape[axis + 1 :]]


@channels_first(4)
def uneven_resize(g, x):
    need(x.rank == 4)
    attributes = {
        "mode": g.pick("nearest", "nearest", "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": g.pick("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"),
        "nearest_mode": g.pick("floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    if g.chance(0.6):
        scales = np.float32([1, 1, *(g.pick(0.5, 0.6, 0.75, 1, 1.1, 1.25, 1.5, 1.7, 2.5) for _ in range(2))])
        shape = x.resized({axis: lambda n, axis=axis: int(np.float32(n) * scales[axis]) for axis in (2, 3)})
        return g.node("Resize", shape, x, "", g.constant(scales), **attributes)
    factors, extras = ([0, 0, *(g.pick(*choices) for _ in range(2))] for choices in ((0, 1, 2, 3), (1, 2, 4, 6)))
    factors[:2] = 1, 1
    sizes = g.helper_node("Mul", g.helper_node("Shape", x), g.integers(factors))
    shape = x.resized({axis: lambda n, axis=axis: n * factors[axis] + extras[axis] for axis in (2, 3)})
    return g.node("Resize", shape, x, "", "", g.helper_node("Add", sizes, g.integers(extras)), **attributes)


@channels_first(1)
def response_norm(g, x):
    need(x.rank == 4)
    return g.node("LRN", x.shape, x, size=3, alpha=0.5, bias=g.pick(1.0, 2.0, 0.5, 1.5))


@step(2)
def cut_past_the_ends(g, x):
    """The slice may be empty, so it is joined to its operand."""
    axis, stride = g.axis(x), g.pick(1, 2, -1, -1, -2)
    start, stop = g.pick(-9, -3, -1, 0, 1, 2, 5, 9), g.pick(-LAST, -9, -3, -1, 0, 1, 3, 9)

    def length(size):
        return size + len(range(size)[max(start, -size) : stop : stride])

    part = g.helper_node("Slice", x, *(g.integers([n]) for n in (start, stop, axis, stride)))
    g.node("Concat", x.resized({axis: length}), *g.random.sample([x, part], 2), axis=axis)


@step(2)
def gather_at_run_time(g, x):
    axis = g.axis(x)
    g.node("Gather", replaced(x, axis, both(4)), x, INDICES, axis=axis)
    g.index_limit = min(g.index_limit, x.least(axis))


@step(1)
def one_hot(g, x):
    """An index outside the depth gives a row of zeros."""
    need(x.rank >= 2 and x.fixed(-1))
    rows = g.helper_node("OneHot", INDICES, g.integers(x.fixed(-1)), g.constant(np.float32([0, 1])), axis=0)
    g.node("MatMul", [*x.shape[:-1], both(4)], x, rows)


@step(1)
def sum_of_a_selection(g, x):
    """The data decides how many elements are selected, and that may be none."""
    axis = g.axis(x)
    places = g.helper_node("Range", g.integers(0), g.helper_node("Squeeze", size_of(g, x, axis)), g.integers(1))
    is_kept = g.helper_node("Less", places, g.helper_node("Gather", INDICES, g.integers(g.pick(0, 1))))
    kept = g.helper_node(g.pick("Tanh", "Relu"), g.helper_node("Compress", x, is_kept, axis=axis))
    g.node("ReduceSum", replaced(x, axis, ONE), kept, g.integers([axis]))


@step(3)
def recurrent(g, x):
    """Its sequences have lengths from 0 or 1 to all of the time axis."""
    need(x.rank == 3 and x.fixed(2))
    (op, gates), direction = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), g.pick("forward", "reverse", "bidirectional")
    count, lengths = 1 + (direction == "bidirectional"), ""
    if g.chance(0.7):
        places = g.helper_node("Range", g.integers(0), g.helper_node("Squeeze", size_of(g, x, 1)), g.integers(1))
        wanted = g.helper_node("Add", places, g.helper_node("Gather", INDICES, g.integers(0)))
        bounded = g.helper_node("Min", g.helper_node("Max", wanted, g.integers(g.pick(0, 1, 1))), size_of(g, x, 0))
        lengths = g.helper_node("Cast", bounded, to=TensorProto.INT32)
    weights = g.floats(count, 2 * gates, x.fixed(2), scale=x.fixed(2) ** -0.5), g.floats(count, 2 * gates, 2, scale=0.5)
    shape = [x.shape[0], both(count), x.shape[1], both(2)]
    y = g.node(op, shape, x, *weights, g.floats(count, 4 * gates), lengths, hidden_size=2, direction=direction)
    g.nodes[-1].output.append(f"{y.name}b")
    g.node("Identity", shape[1:], f"{y.name}b")
