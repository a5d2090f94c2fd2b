"""The steps that random graphs are made of. Each takes the generator and a tensor, and adds nodes."""

import math

import numpy as np

from tests.helpers.random_graphs import LAST, ONE, Tensor, both, need, product

OPERATORS = []


def step(weight):
    def register(function):
        OPERATORS.extend([function] * weight)
        return function

    return register


def channels_first(weight):
    """A step for NCHW tensors, which at times stands between transpositions, as in a model from NHWC."""

    def register(function):
        @step(weight)
        def either_layout(g, x):
            need(3 <= x.rank <= 5)
            is_last = g.chance(0.35)
            y = function(g, g.transposed(x, (0, x.rank - 1, *range(1, x.rank - 1))) if is_last else x)
            if g.chance(0.8 if is_last else 0.1):
                g.transposed(y, (0, *range(2, y.rank), 1))

    return register


@step(6)
def activation(g, x):
    op, attributes = g.pick(
        *((name, {}) for name in ("Relu", "Relu", "Sigmoid", "Tanh", "Neg", "Abs", "HardSwish", "Gelu", "Identity")),
        ("LeakyRelu", {"alpha": g.pick(0.1, 1.5, -0.3)}),
        ("Elu", {"alpha": g.pick(1.0, 0.5)}),
        ("HardSigmoid", {"alpha": g.pick(0.2, 1 / 6)}),
        ("Clip", {}),
    )
    bounds = map(g.scalar, g.pick((0, 6), (-1, 1), (-0.5, 2))) if op == "Clip" else ()
    g.node(op, x.shape, x, *bounds, **attributes)


@step(1)
def idiom(g, x):
    match g.pick("swish", "root", "where"):
        case "swish":
            g.node("Mul", x.shape, x, g.node("Sigmoid", x.shape, x))
        case "root":
            positive = g.node("Add", x.shape, g.node("Pow", x.shape, x, g.scalar(2)), g.scalar(0.5))
            g.node("Pow", x.shape, positive, g.scalar(g.pick(0.5, -0.5, -1)))
        case "where":
            g.node("Where", x.shape, g.helper_node("Greater", x, g.scalar(0)), x, g.node("Tanh", x.shape, x))


@step(5)
def with_constant(g, x):
    kept = {g.axis(x)} if g.chance(0.7) else {n for n in range(x.rank) if g.chance(0.4)}
    shape = [x.fixed(n) or 1 if n in kept else 1 for n in range(x.rank)]
    while shape and shape[0] == 1 and g.chance(0.7):
        del shape[0]
    op = g.pick("Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min", "PRelu")
    operands = [x, g.positives(*shape) if op == "Div" else g.floats(*shape)]
    g.node(op, x.shape, *(operands[::-1] if op not in ("Div", "PRelu") and g.chance(0.3) else operands))


def broadcast(first, second):
    rank = max(first.rank, second.rank)
    pairs = list(zip(*((ONE,) * (rank - x.rank) + x.shape for x in (first, second))))
    return [b if a == ONE else a for a, b in pairs] if all(a == b or ONE in (a, b) for a, b in pairs) else None


@step(6)
def with_another(g, x):
    other = g.pick(*(y for y in g.tensors if broadcast(x, y) is not None))
    g.node(g.pick("Add", "Add", "Mul", "Sub", "Max", "Min"), broadcast(x, other), *g.random.sample([x, other], 2))


@step(3)
def transpose(g, x):
    need(x.rank >= 2)
    g.transposed(x, g.random.sample(range(x.rank), x.rank))


@step(3)
def reshape(g, x):
    axis, shape = g.axis(x), list(x.shape)
    match g.pick("merge", "flatten", "split", "unsqueeze", "squeeze", "like"):
        case "merge":
            g.reshaped(x, [*shape[:axis], product(shape[axis : axis + 2]), *shape[axis + 2 :]])
        case "flatten":
            g.node("Flatten", [product(shape[:axis]), product(shape[axis:])], x, axis=axis)
        case "split":
            need(size := x.fixed(axis))
            part = g.pick(*(n for n in range(1, size + 1) if size % n == 0))
            g.reshaped(x, [*shape[:axis], both(part), both(size // part), *shape[axis + 1 :]])
        case "unsqueeze":
            g.node("Unsqueeze", [*shape[:axis], ONE, *shape[axis:]], x, g.integers([axis]))
        case "squeeze":
            need(shape.pop(axis) == ONE)
            g.node("Squeeze", shape, x, g.integers([axis - x.rank]))
        case "like":
            other = g.pick(*(y for y in g.tensors if y.rank and product(y.shape) == product(shape)))
            g.node("Reshape", other.shape, x, g.helper_node("Shape", other))


@step(3)
def concat(g, x):
    axis = g.axis(x)
    rest = x.resized({axis: lambda _: 0})
    fitting = [y for y in g.tensors if y.rank == x.rank and y.resized({axis: lambda _: 0}) == rest]
    parts = [x, *g.random.choices(fitting, k=g.pick(1, 1, 2))]
    total = tuple(sum(part.shape[axis][run] for part in parts) for run in (0, 1))
    g.node("Concat", [*x.shape[:axis], total, *x.shape[axis + 1 :]], *parts, axis=axis - g.pick(0, x.rank))


@step(1)
def split(g, x):
    axis = g.axis(x)
    need((x.fixed(axis) or 0) >= 2)
    first = g.random.randrange(1, x.fixed(axis))
    rest = x.fixed(axis) - first
    y = g.node("Split", x.resized({axis: lambda _: first}), x, g.integers([first, rest]), axis=axis)
    g.nodes[-1].output.append(f"{y.name}b")
    g.tensors.append(Tensor(f"{y.name}b", x.resized({axis: lambda _: rest})))


@step(2)
def cut(g, x):
    axes = g.axes(x)
    bounds = [g.pick((0, LAST, 2), (1, LAST, 1), (0, -1, 1), (-2, LAST, 1), (-1, -LAST, -1), (0, 2, 1)) for _ in axes]
    shape = x.resized({axis: lambda n, b=b: len(range(n)[slice(*b)]) for axis, b in zip(axes, bounds)})
    starts, stops, steps = map(g.integers, zip(*bounds))
    g.node("Slice", shape, x, starts, stops, g.integers(axes), steps)


@step(1)
def gather(g, x):
    axis = g.axis(x)
    picks = g.numbers.integers(-x.least(axis), x.least(axis), g.pick((), (1,), (3,), (2, 2)))
    g.node("Gather", [*x.shape[:axis], *map(both, picks.shape), *x.shape[axis + 1 :]], x, g.integers(picks), axis=axis)


@step(2)
def pad(g, x):
    mode, axes = g.pick("constant", "constant", "reflect", "edge"), g.axes(x)
    most = [min(2, x.least(n) - 1) if mode == "reflect" else 2 for n in range(x.rank)]
    before, after = ([g.random.randint(0, most[n]) * (n in axes) for n in range(x.rank)] for _ in range(2))
    shape = x.resized({n: lambda size, n=n: size + before[n] + after[n] for n in axes})
    g.node("Pad", shape, x, g.integers(before + after), g.scalar(g.pick(0, 0, 0.5)), mode=mode)


@step(1)
def tile(g, x):
    axis = g.axis(x)
    counts = g.integers([2 if n == axis else 1 for n in range(x.rank)])
    g.node("Expand" if x.shape[axis] == ONE else "Tile", x.resized({axis: lambda n: 2 * n}), x, counts)


@step(3)
def reduce(g, x):
    axes, keeps = g.axes(x), g.chance(0.6)
    shape = [ONE if n in axes else size for n, size in enumerate(x.shape) if keeps or n not in axes]
    op = g.pick("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2")
    g.node(op, shape, x, g.integers(axes), keepdims=keeps)


@step(2)
def along_axis(g, x):
    axis, op = g.axis(x), g.pick("Softmax", "Softmax", "LogSoftmax", "CumSum", "LayerNormalization")
    if op == "CumSum":
        g.node(op, x.shape, x, g.integers(axis), reverse=g.pick(0, 1), exclusive=g.pick(0, 1))
    elif op == "LayerNormalization":
        need(all(sizes := [x.fixed(n) for n in range(axis, x.rank)]))
        g.node(op, x.shape, x, g.floats(*sizes), g.floats(*sizes), axis=axis, epsilon=0.1)
    else:
        g.node(op, x.shape, x, axis=axis)


@step(2)
def matrix_product(g, x):
    need(x.rank >= 2)
    width, outputs = x.fixed(-1), g.pick(2, 4, x.least(-1))
    if not width or g.chance(0.25):
        other = g.transposed(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))
        g.node("MatMul", [*x.shape[:-1], x.shape[-2]], g.node("Tanh", x.shape, x), other)
    elif x.rank == 2:
        g.node(
            "Gemm",
            [x.shape[0], both(outputs)],
            x,
            g.floats(outputs, width, scale=width**-0.5),
            g.floats(outputs),
            transB=1,
        )
    else:
        g.node("MatMul", [*x.shape[:-1], both(outputs)], x, g.floats(width, outputs, scale=width**-0.5))


def window(g, x, may_dilate):
    """Attributes, and for each spatial axis the reach, the stride and the sum of the padding."""
    kernel, strides = ([g.pick(*choices) for _ in range(2, x.rank)] for choices in ((1, 2, 3, 3), (1, 1, 2)))
    dilations = [g.pick(1, 1, 1, 2) if may_dilate else 1 for _ in kernel]
    pads = [g.pick(size // 2, g.random.randrange(size)) for size in kernel * 2]
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    geometry = {n + 2: (reaches[n], strides[n], pads[n] + pads[n + len(kernel)]) for n in range(len(kernel))}
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}, geometry


def slid(g, x, attributes, geometry):
    """The shape after a sliding window. This may replace its padding, or round up."""
    overhangs = {axis: (stride - 1) * attributes.get("ceil_mode", 0) for axis, (_, stride, _) in geometry.items()}
    need(all(x.least(axis) + padding + overhangs[axis] >= reach for axis, (reach, _, padding) in geometry.items()))
    if g.chance(0.2) and max(attributes["dilations"]) == 1 and all(r >= s for r, s, _ in geometry.values()):
        del attributes["pads"]
        attributes["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER")
        attributes.pop("ceil_mode", None)
        return x.resized({axis: lambda n, s=s: -(-n // s) for axis, (_, s, _) in geometry.items()})

    def count(size, axis):
        reach, stride, padding = geometry[axis]
        windows = (size + padding - reach + overhangs[axis]) // stride + 1
        return windows - ((windows - 1) * stride >= size + attributes["pads"][axis - 2])

    return x.resized({axis: lambda n, axis=axis: count(n, axis) for axis in geometry})


@channels_first(10)
def convolution(g, x):
    need(channels := x.fixed(1))
    groups = g.pick(1, 1, 1, channels, math.gcd(channels, 2))
    outputs = groups * g.pick(1, 2, 3, 4, channels // groups, channels // groups)
    attributes, geometry = window(g, x, may_dilate=True)
    kernel, bias = attributes["kernel_shape"], [g.floats(outputs)] if g.chance(0.7) else []
    scale = (channels // groups * math.prod(kernel)) ** -0.5
    if g.chance(0.8):
        op, shape = "Conv", slid(g, x, attributes, geometry)
        filters = g.floats(outputs, channels // groups, *kernel, scale=scale)
    else:
        extras = attributes["output_padding"] = [g.random.randrange(stride) for stride in attributes["strides"]]
        grown = {
            a: lambda n, a=a, r=r, s=s, p=p: (n - 1) * s + r - p + extras[a - 2] for a, (r, s, p) in geometry.items()
        }
        op, shape, filters = (
            "ConvTranspose",
            x.resized(grown),
            g.floats(channels, outputs // groups, *kernel, scale=scale),
        )
    return g.node(op, [shape[0], both(outputs), *shape[2:]], x, filters, *bias, group=groups, **attributes)


@channels_first(4)
def pool(g, x):
    op = g.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool")
    if op == "GlobalAveragePool":
        return g.node(op, [*x.shape[:2], *[ONE] * (x.rank - 2)], x)
    attributes, geometry = window(g, x, may_dilate=False)
    attributes["ceil_mode"] = g.pick(0, 1)
    if op == "AveragePool":
        attributes["count_include_pad"] = g.pick(0, 1)
    return g.node(op, slid(g, x, attributes, geometry), x, **attributes)


@channels_first(2)
def normalization(g, x):
    need(channels := x.fixed(1))
    scale, bias = g.floats(channels), g.floats(channels)
    if g.chance(0.5):
        return g.node("InstanceNormalization", x.shape, x, scale, bias, epsilon=0.1)
    return g.node("BatchNormalization", x.shape, x, scale, bias, g.floats(channels), g.positives(channels))


@channels_first(2)
def resize(g, x):
    need(x.rank == 4)
    mode, scales = g.pick("nearest", "linear", "linear", "cubic"), [g.pick(2, 2, 3, 1), g.pick(2, 2, 4)]
    if mode == "nearest":
        coordinates, rounding = g.pick(("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil"))
    else:
        coordinates, rounding = g.pick("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"), "floor"
    shape = x.resized({2: lambda n: n * scales[0], 3: lambda n: n * scales[1]})
    factors = g.constant(np.array([1, 1, *scales], np.float32))
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    return g.node("Resize", shape, x, "", factors, **attributes)


@channels_first(3)
def blocks(g, x):
    need(x.rank == 4 and x.fixed(1))
    if all(size % 2 == 0 for sizes in x.shape[2:] for size in sizes) and g.chance(0.4):
        shape = x.resized({1: lambda n: n * 4, 2: lambda n: n // 2, 3: lambda n: n // 2})
        return g.node("SpaceToDepth", shape, x, blocksize=2)
    need(x.fixed(1) % 4 == 0)
    shape = x.resized({1: lambda n: n // 4, 2: lambda n: n * 2, 3: lambda n: n * 2})
    if g.chance(0.5):
        return g.node("DepthToSpace", shape, x, blocksize=2, mode=g.pick("DCR", "CRD"))
    # Spelled out, in either order or as a near miss.
    parts = g.random.sample([shape[1], both(2), both(2)], 3)
    deep = g.reshaped(x, [x.shape[0], *parts, *x.shape[2:]])
    return g.reshaped(g.transposed(deep, g.pick((0, 1, 4, 2, 5, 3), (0, 3, 4, 1, 5, 2))), shape)
