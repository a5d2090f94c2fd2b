"""One operator at a time, at each type, rank and kind of operand that back ends differ on."""

import itertools

import numpy as np

from nnferry.errors import Error
from nnferry.executor.scheduler import execute
from nnferry.ir import DType, Weights, ops
from nnferry.ir.queries import copied_operands
from nnferry.passes.quantization.parameters import dequantize, quantize
from tests.helpers.backend_files import graphs, tflite_operators
from tests.helpers.graphs import noise
from tests.helpers.neighbour_cases import neighbours
from tests.helpers.operator_cases import CASES, LAST, Case, Given, Kind, Window, case, given, ints, x
from tests.helpers.quantized import steps

PLAIN_TYPES = ("float32", "int32", "int64", "bool", "int8", "uint8", "int16")
SHAPES = (
    (),
    (5,),
    (1, 5),
    (3, 5),
    (1, 3, 5),
    (2, 3, 5),
    (1, 2, 3, 5),
    (2, 4, 3, 5),
    (2, 3, 2, 3, 5),
    (2, 1, 3, 2, 2, 3),
)
PICTURE = (1, 4, 6, 8)
_POSITIVE = (ops.Log, ops.Sqrt, ops.Rsqrt, ops.Pow)
_DIVIDING = (ops.Div, ops.FloorDiv, ops.Mod)
_FUNCTIONS = "Abs Neg Sign Floor Ceil Round Exp Log Sqrt Rsqrt Sin Cos Tanh Sigmoid Relu HardSwish Elu Gelu"
UNARY = (
    *(getattr(ops, name)() for name in _FUNCTIONS.split()),
    *(ops.Gelu(True), ops.LeakyRelu(0.2), ops.LeakyRelu(1.5), ops.Clip(0, 6), ops.Clip(-1, 1)),
)
_ARITHMETIC = "Add Sub Mul Div Max Min Pow FloorDiv Mod SquaredDifference"
_LOGIC = "Equal NotEqual Less LessEqual Greater GreaterEqual And Or"
BINARY = tuple(getattr(ops, name)() for name in f"{_ARITHMETIC} {_LOGIC}".split())


def values(op, shape, dtype="float32", seed=0):
    """Of both signs where the operator allows it, and with ties for comparisons."""
    array = noise(*shape, seed=seed, dtype=dtype)
    if array.dtype.kind == "i":
        array = np.asarray(array - 3, dtype)
    if isinstance(op, _POSITIVE):
        return np.asarray(np.abs(array) + 1, dtype)
    if isinstance(op, _DIVIDING) and dtype != "bool":
        return np.asarray(np.where(np.abs(array) < 0.2, 2, array), dtype)
    return np.asarray(np.rint(array), dtype) if op.name in _LOGIC.split() and dtype == "float32" else array


def one_operand(shape, dtype):
    """The operators of one computed operand, along each axis."""
    rank, data = len(shape), Given(values(ops.Neg(), shape, dtype))
    yield case(ops.Reshape(), data, ints(1, -1))
    yield case(ops.Reshape(), data, ints(-1, 1, 1))
    yield case(ops.Reshape(), data, ints(*shape[::-1], 1)[-max(rank, 1) :] if not rank else ints(*shape[::-1]))
    yield case(ops.Expand(), Given(values(ops.Neg(), shape[1:], dtype)), ints(2, *shape[1:]))
    for axis, size in enumerate(shape):
        unit = np.eye(rank, dtype=np.int64)[axis]
        other = Given(values(ops.Neg(), shape, dtype, 1))
        yield from (case(ops.Concat(axis), data, second) for second in (other, other.array, data))
        yield case(ops.Tile(), data, 1 + unit)
        yield case(ops.Expand(), Given(np.take(data.array, [0], axis)), ints(*np.maximum(shape, 2 * unit)))
        yield case(ops.Reverse((axis,)), data)
        yield from (case(ops.Pad(), data, unit, 2 * unit, np.array(fill, dtype)) for fill in (0, 1))
        yield from (
            case(ops.Reduce((axis,), kind), data) for kind in (Kind.SUM, Kind.MEAN, Kind.MAX, Kind.MIN, Kind.PROD)
        )
        yield from (case(ops.ArgReduce(axis, largest), data) for largest in (True, False))
        yield case(ops.Accumulate(axis, Kind.SUM), data)
        for picks in (np.int32(size - 1), np.int32([size - 1, 0, 0]), np.int32([[0, size - 1]] * 2)):
            yield case(ops.Gather(axis), data, picks)
            yield case(ops.Gather(axis), data, Given(np.array(picks)))
            yield case(ops.Gather(axis), data.array, Given(np.array(picks)))
        if axis:
            yield case(ops.Transpose((axis, *range(axis), *range(axis + 1, rank))), data)
        if size > 1:
            for step, start, stop in ((1, 1, size), (2, 0, size), (-1, -1, -99), (-2, -1, 0)):
                yield case(ops.Slice((axis,), (step,)), data, ints(start), ints(stop))
            yield case(ops.Split(axis, (size // 2, size - size // 2)), data)
            for mode in (ops.PadMode.REFLECT, ops.PadMode.SYMMETRIC):
                yield case(ops.Pad(mode), data, unit, unit, np.array(0, dtype))
    if rank:
        yield from (case(op, data) for op in (ops.Softmax(rank - 1), ops.LogSoftmax(rank - 1)))
        yield case(ops.L2Normalize(rank - 1, 1e-6), data)
        yield case(ops.TopK(rank - 1), data, np.int64(2))
        yield case(ops.Linear(), data, noise(4, shape[-1]), noise(4))
        yield case(ops.Linear(), data, noise(4, shape[-1]))
        yield case(ops.Linear(), data, x(4, shape[-1]), noise(4))
        yield case(ops.Linear(), data, noise(4, shape[-1]), x(4))
        yield from (case(ops.PRelu(), data, noise(*shape[n:])) for n in (-1, -2, -3, rank))
        yield case(ops.GatherND(), data, given([[0], [shape[0] - 1]], "int32"))
        yield case(ops.ScatterND(), data, given([[0]], "int32"), Given(values(ops.Neg(), (1, *shape[1:]), dtype, 2)))
        yield from (case(ops.Accumulate(rank - 1, Kind.SUM, *flags), data) for flags in ((True, False), (False, True)))
    if rank > 1:
        yield from (case(ops.Reduce(axes, Kind.MEAN), data) for axes in {tuple(range(rank)), (rank - 2, rank - 1)})
        yield case(ops.Reduce(tuple(range(1, max(rank - 1, 2))), Kind.SUM), data)
        for flags, lead in itertools.product(itertools.product((False, True), repeat=2), {shape[:-2], ()}):
            inner = shape[-2] if flags[0] else shape[-1]
            other = x(*lead, *((4, inner) if flags[1] else (inner, 4)))
            yield from (
                case(ops.MatMul(*flags), *pair) for pair in ((data, other), (data, other.array), (data.array, other))
            )


def elementwise():
    forms = [*((shape, "float32") for shape in SHAPES), *((PICTURE, dtype) for dtype in PLAIN_TYPES[1:])]
    for shape, dtype in forms:
        functions = {"float32": UNARY, "bool": [ops.Not()]}.get(dtype, UNARY[:3])
        yield from (case(op, Given(values(op, shape, dtype))) for op in functions)
        for op in BINARY:
            if (dtype == "bool") != isinstance(op, ops.And | ops.Or) and not isinstance(op, ops.Equal | ops.NotEqual):
                continue
            first, second = (values(op, shape, dtype, seed) for seed in (0, 1))
            number = values(op, (), dtype, 2)
            pairs = [(Given(first), Given(second)), (Given(first), second), (first, Given(second))]
            yield from (case(op, *pair) for pair in (*pairs, (Given(first), number), (number, Given(first))))
        parts = x(*shape, dtype="bool"), x(*shape, dtype=dtype), x(*shape, dtype=dtype, seed=1)
        for constant in range(4):
            yield case(ops.Where(), *(part.array if n == constant else part for n, part in enumerate(parts)))
        yield case(ops.Where(), *parts[:2], np.array(1, dtype))
    for source, result in itertools.permutations((*PLAIN_TYPES, "float16"), 2):
        numbers = np.abs(noise(*PICTURE)) if "uint8" in (source, result) else noise(*PICTURE)
        yield case(ops.Cast(DType(result)), Given((numbers * 3).astype(source)))
    yield from (case(ops.Cast(DType.FLOAT32), x(*shape, dtype="int32")) for shape in SHAPES)


def broadcasting():
    for full in ((3, 5), (1, 3, 5), (2, 3, 5), (1, 2, 3, 5), (2, 4, 3, 5)):
        stretched = {
            tuple(size if kept else 1 for size, kept in zip(full, mask)) for mask in np.ndindex(*[2] * len(full))
        }
        shorter = {shape[n:] for shape in stretched for n in range(1, len(full) + 1) if set(shape[:n]) == {1}}
        pairs = [pair for shape in sorted((stretched | shorter) - {full}) for pair in ((full, shape), (shape, full))]
        pairs += [((*full[:-1], 1), (*[1] * (len(full) - 1), full[-1])), ((*full[:-1], 1), full[-1:])]
        for (first, second), op in itertools.product(pairs, (ops.Add(), ops.Sub(), ops.Mul(), ops.Less())):
            a, b = Given(values(op, first)), Given(values(op, second, seed=1))
            yield from (case(op, *pair) for pair in ((a, b), (a, b.array), (a.array, b)))
        for first, second in pairs:
            yield case(ops.Where(), x(*first, dtype="bool"), x(*second), x(*second, seed=1))
            yield case(ops.Where(), x(*full, dtype="bool"), x(*first), x(*second, seed=1))


def single():
    for shape in SHAPES:
        yield from one_operand(shape, "float32")
    for dtype in PLAIN_TYPES[1:]:
        yield from one_operand((1, 3, 5), dtype)


def pictures(batch=1, dtype="float32"):
    data, same = x(batch, *PICTURE[1:], dtype=dtype), ops.Padding.SAME_UPPER
    yield from (case(op(LAST, 2, ops.BlockOrder.DCR), data) for op in (ops.DepthToSpace, ops.SpaceToDepth))
    yield case(ops.SpaceToBatch(LAST, (2, 2), ((0, 0), (1, 1))), data)
    yield case(ops.BatchToSpace(LAST, (2, 2), ((0, 0), (1, 1))), x(4 * batch, 2, 3, 4, dtype=dtype))
    yield case(ops.LocalResponseNorm(3, 3, 0.1, 0.75, 2), data)
    yield case(ops.Reduce((1, 2), Kind.MEAN), data)
    kinds, places, rounds = ops.Interpolation, ops.Coordinates, ops.NearestRounding
    for place, size in itertools.product(
        (places.ASYMMETRIC, places.HALF_PIXEL, places.ALIGN_CORNERS),
        ((8, 12), (12, 18), (7, 11), (3, 4), (1, 1), (2, 3)),
    ):
        rounding = rounds.FLOOR if place is places.ASYMMETRIC else rounds.ROUND_PREFER_CEIL
        yield from (
            case(ops.Resize((1, 2), kind, place, rounding), data, ints(*size)) for kind in (kinds.LINEAR, kinds.NEAREST)
        )
    for window in (
        *(Window([1, 1]), Window([1, 1], [2, 2]), Window([2, 2], [2, 2]), Window([2, 2], [3, 3]), Window([4, 6])),
        *(Window([3, 3], padding=same), Window([3, 3], [2, 2], padding=same), Window([2, 3], [1, 2], padding=same)),
        *(Window([3, 3], [2, 2], pads=[(1, 1), (1, 1)]), Window([4, 4], [2, 2], pads=[(1, 1), (1, 1)])),
        *(Window([2, 2], [1, 1], [2, 2], padding=same), Window([2, 2], [2, 2], [2, 3]), Window([5, 7], padding=same)),
    ):
        yield from (case(op, data) for op in (ops.MaxPool(LAST, window), ops.AveragePool(LAST, window, False)))
        for groups, count in ((1, 3), (1, 8), (2, 8), (2, 6), (4, 4), (8, 8), (8, 16)):
            filters = noise(count, *window.kernel, 8 // groups) / 4
            yield case(ops.Conv(LAST, window, groups), data, filters, noise(count))
            if groups in (1, 8) and window.kernel == (3, 3):
                yield case(ops.Conv(LAST, window, groups), data, Given(filters), noise(count))
                yield case(ops.Conv(LAST, window, groups), data, filters, x(count))
        if window.padding is not same:
            filters = noise(3, *window.kernel, 8) / 4
            yield from (case(ops.ConvTranspose(LAST, window), data, w, noise(3)) for w in (filters, Given(filters)))
    yield case(
        ops.ConvTranspose(LAST, Window([3, 3], [2, 2], pads=[(0, 1), (0, 1)])), data, noise(3, 3, 3, 8), noise(3)
    )
    yield case(
        ops.ConvTranspose(LAST, Window([3, 3], [2, 2], pads=[(0, -1), (0, -1)])), data, noise(3, 3, 3, 8), noise(3)
    )


def transposed():
    """Back ends have kernels of their own for the usual sizes."""
    for size, stride, count in itertools.product((2, 3, 4, 5), (1, 2, 3, 4), (1, 4, 9)):
        spare = max(size - stride, 0)
        for pads in {(0, 0), (spare // 2, spare - spare // 2)}:
            window = Window([size] * 2, [stride] * 2, pads=[pads] * 2)
            yield case(ops.ConvTranspose(LAST, window), x(*PICTURE), noise(count, size, size, 8) / 4, noise(count))


def windows():
    yield from pictures(batch=1)
    yield from pictures(batch=2)
    for dtype in ("int8", "int32"):
        for candidate in filter(is_valid, pictures(dtype=dtype)):
            if copied_operands(candidate.model().graph.nodes()[0]):
                yield candidate


def followed_by(base, activation):
    return Case(f"{base.name} {activation.name}", lambda b, *xs: b.emit(activation, *base.build(b, *xs)), base.given)


def activations():
    data, window = x(*PICTURE), Window([2, 2], [2, 2])
    layers = [
        *(case(op, data, Given(values(op, PICTURE, seed=1))) for op in BINARY[:4]),
        *(case(op, data) for op in (ops.MaxPool(LAST, window), ops.AveragePool(LAST, window, False))),
        *(
            case(op, data, noise(8, 2, 2, 8), noise(8))
            for op in (ops.Conv(LAST, window), ops.ConvTranspose(LAST, window))
        ),
        case(ops.Conv(LAST, window, 8), data, noise(8, 2, 2, 1), noise(8)),
        case(ops.Linear(), data, noise(3, 8), noise(3)),
    ]
    yield from itertools.starmap(followed_by, itertools.product(layers, (ops.Relu(), ops.Clip(0, 6), ops.Clip(-1, 1))))


def fitted(array, dtype, axis=None, is_symmetric=False):
    """The quantization that spans the array."""
    low, high = DType(dtype).limits
    others = None if axis is None else tuple(n for n in range(array.ndim) if n != axis)
    scale = np.maximum(np.abs(array).max(others), 0.1) / ((high - low) // 2 - 8)
    middle = (low + high + 1) // 2 + (0 if is_symmetric or dtype == "int16" else 5)
    return steps(scale, np.full(np.shape(scale), middle), dtype, axis)


def quantized():
    """Each float operator between Dequantize and Quantize, and each layer with only its weights quantized."""

    def variant(node, inputs, dtype, per_channel):
        is_layer = isinstance(node.op, ops.Filtering | ops.Linear)
        results = execute(base.model().graph, inputs)
        keeps_scale = node.op.moves_data or isinstance(node.op, _KEEP_SCALE)

        def build(b, *xs):
            fed, operands, scales = iter(zip(xs, inputs)), [], []
            everything = np.concatenate([a.ravel() for a in inputs])
            for n, value in enumerate(node.inputs):
                operand, array = (b.constant(value.weights), value.array()) if value.is_constant else next(fed)
                if value.dtype is DType.FLOAT32 and value.rank:
                    if is_layer and n == 1:
                        q = fitted(
                            array, "uint8" if dtype == "uint8" else "int8", 0 if per_channel else None, dtype != "uint8"
                        )
                    elif is_layer and n == 2 and dtype:
                        product = np.squeeze(np.multiply(*scales))
                        q = steps(product, np.zeros(product.shape), "int32", 0 if per_channel else None)
                    else:
                        q = dtype and fitted(everything if keeps_scale else array, dtype)
                    if q:
                        scales.append(q.scales)
                        operand = dequantize(
                            b, quantize(b, operand, q) if not value.is_constant else stored(b, array, q), q
                        )
                operands.append(operand)
            ys = b.emit_all(node.op, *operands)
            for n, (y, array) in enumerate(zip(ys, results)):
                if dtype and y.dtype is DType.FLOAT32:
                    q = _fixed(node.op, dtype) or fitted(everything if keeps_scale else array, dtype)
                    ys[n] = dequantize(b, quantize(b, y, q), q)
            return ys

        return Case(f"{base.name} {dtype or 'weights'}{' per channel' * per_channel}", build, base.given)

    data = x(*PICTURE)
    bases = [
        *(case(op, Given(values(op, PICTURE))) for op in UNARY),
        *(
            case(op, Given(values(op, PICTURE)), second)
            for op in BINARY[:7] + BINARY[9:13]
            for second in (Given(values(op, PICTURE, seed=1)), values(op, (8,), seed=1))
        ),
        *one_operand((1, 3, 5), "float32"),
        *pictures(),
        case(ops.PRelu(), data, noise(8)),
    ]
    for base in filter(is_valid, bases):
        nodes = base.model().graph.nodes()
        if len(nodes) == 1:
            is_layer = isinstance(nodes[0].op, ops.Filtering | ops.Linear)
            if is_layer and len(base.given) > 1:
                continue
            forms = [("int8", False), ("uint8", False), ("int16", False)]
            forms += [("int8", True), ("int16", True), (None, False), (None, True)] * is_layer
            yield from (variant(nodes[0], base.inputs, *form) for form in forms)


_KEEP_SCALE = (ops.Concat, ops.Pad, ops.MaxPool, ops.AveragePool, ops.Resize, ops.Max, ops.Min, ops.Split)


def stored(b, array, q):
    shape = [-1 if n == q.axis else 1 for n in range(array.ndim)]
    integers = np.rint(array / np.reshape(q.scales, shape)) + np.reshape(q.zero_points, shape)
    return b.constant(np.clip(integers, *q.dtype.limits), q.dtype)


def _fixed(op, dtype):
    """The result's parameters that TFLite's integer kernel demands."""
    low, count = DType(dtype).limits[0], 2 ** DType(dtype).bits
    if isinstance(op, ops.Softmax | ops.Sigmoid):
        return steps(2 / count, 0, dtype) if dtype == "int16" else steps(1 / count, low, dtype)
    if isinstance(op, ops.Tanh | ops.L2Normalize):
        return steps(2 / count, low + count // 2, dtype)
    return steps(16 / 256, low + 255, dtype) if isinstance(op, ops.LogSoftmax) and dtype != "int16" else None


def is_valid(candidate):
    """The families cross every operator with every type, and type inference says which pairs exist."""
    try:
        return bool(candidate.model().graph.nodes())
    except Error:
        return False


def forms():
    """Without NaN, which a GPU need not keep."""
    return (each for each in CASES.values() if not any(np.isnan(array).any() for array in each.inputs))


def integers():
    """Broadcasting, positions, values that float32 does not hold, and quantized inputs and outputs."""
    shapes = ((1, 2, 3, 5), (2, 4, 3, 5), (3, 5), (2, 3, 5), (5,), (3, 1), (1, 1, 3, 1), (1, 1, 1, 5), (1, 5), ())
    for first, second in itertools.product(shapes[:5], shapes):
        if len(first) >= len(second) and (len(second) < 4 or first[:2] == second[:2] or second[:2] == (1, 1)):
            a, b = Given(values(ops.Sub(), first, "int32")), Given(values(ops.Sub(), second, "int32", 1))
            yield from (case(ops.Sub(), *pair) for pair in ((a, b), (a, b.array), (a.array, b), (b.array, a)))
    for shape, dtype in itertools.product(SHAPES[1:8], ("float32", "int32")):
        for axis, largest in itertools.product(range(len(shape)), (True, False)):
            ties = Given(values(ops.Less(), shape, dtype))
            yield followed_by(case(ops.ArgReduce(axis, largest), ties), ops.Cast(DType.INT32))
    large = given([[2**31 - 1, -(2**31), 2**24 + 1], [-65537, 65536, -1]], "int32")
    yield from (case(op, large) for op in (ops.Transpose((1, 0)), ops.Reverse((1,))))
    yield case(ops.Gather(1), large, given([2, 0], "int32"))
    yield case(ops.Div(), large, np.int32(7))
    yield case(ops.Where(), x(2, 3, dtype="bool"), large, np.int32(2**24 + 3))
    for source, result in itertools.product(("int8", "uint8", "int16"), repeat=2):

        def requantized(b, v, source=source, result=result):
            before, after = (fitted(np.float32([limit]), dtype) for limit, dtype in ((3, source), (4, result)))
            return quantize(b, b.emit(ops.Relu(), dequantize(b, v, before)), after)

        yield Case(f"Quantize {source} {result}", requantized, (Given((np.abs(noise(*PICTURE)) * 40).astype(source)),))
    yield Case("Cast of steps", lambda b, v: b.cast(quantize(b, v, steps(0.1, 3)), DType.FLOAT32), (x(*PICTURE),))
    yield Case("Other steps", lambda b, v: dequantize(b, quantize(b, v, steps(0.1)), steps(0.2, 9)), (x(*PICTURE),))


def oddities():
    """One tensor used twice, many operands, and outputs that no operator computes."""
    square = x(1, 2, 4, 4)
    for op in (*BINARY[:6], ops.SquaredDifference(), ops.MatMul(), ops.MatMul(transpose_b=True)):
        yield Case(f"{op.name} twice", lambda b, v, op=op: b.emit(op, v, v), (square,))
    yield Case("Where twice", lambda b, v: b.where(b.emit(ops.Less(), v, 0), v, b.mul(v, v)), (square,))
    yield from (
        case(ops.Concat(axis), *(x(1, 2, 2, 3, seed=n) for n in range(count)))
        for axis in (1, 3)
        for count in (9, 12, 40)
    )
    yield from (case(ops.MatMul(), x(*a), x(*b)) for a, b in (((2, 1, 3, 4), (1, 3, 4, 2)), ((1, 3, 4), (2, 4, 2))))
    yield from (case(ops.LeakyRelu(alpha), square) for alpha in (-0.2, -1.5, 1))
    yield case(ops.Pow(), x(*PICTURE), given(np.arange(8) - 3))
    yield Case("Input as output", lambda b, v: [v, b.add(v, 1)], (square,))
    yield Case("Constant output", lambda b, v: [b.constant(noise(2, 3)), b.add(v, 1)], (square,))
    yield Case("Output twice", lambda b, v: [b.add(v, 1)] * 2, (square,))
    yield Case("Unused input", lambda b, v, _: b.add(v, 1), (square, x(3)))
    yield Case("Inner output", lambda b, v: [y := b.add(v, 1), b.emit(ops.Relu(), y), b.mul(y, 2)], (square,))


def halves():
    """Each operator with its constants stored as float16."""

    def halved(base):
        def build(b, *xs):
            results = base.build(b, *xs)
            for value in (v for y in results if y.node for v in y.node.inputs):
                if value.is_constant and value.dtype is DType.FLOAT32:
                    value.weights = Weights.of(value.array().astype(np.float16).astype(np.float32), half=True)
            return results

        return Case(base.name, build, base.given)

    shapes = ((1, 3, 5), (1, 2, 3, 5))
    bases = [*(c for shape in shapes for c in one_operand(shape, "float32")), *itertools.islice(pictures(), 0, None, 3)]
    for op, shape in itertools.product((*BINARY[:7], ops.Less()), ((), (8,), (6, 1), PICTURE)):
        data, constant = Given(values(op, PICTURE)), values(op, shape, seed=1)
        bases += [case(op, data, constant), case(op, constant, data)]
    bases.append(case(ops.Where(), x(*PICTURE, dtype="bool"), x(*PICTURE), noise(*PICTURE, seed=1)))
    for base in filter(is_valid, bases):
        if any(value.dtype is DType.FLOAT32 for value in base.model().graph.constants()):
            yield halved(base)


_OF_ONE_OPERATOR = (
    forms,
    elementwise,
    broadcasting,
    single,
    windows,
    transposed,
    activations,
    quantized,
    integers,
    halves,
)
FAMILIES = {family.__name__: family for family in (*_OF_ONE_OPERATOR, oddities, tflite_operators, neighbours, graphs)}
