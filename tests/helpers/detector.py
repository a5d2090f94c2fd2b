"""A small detector of the YOLOv8 and YOLO11 family, as onnx2tf lays it out and the TFLite converter quantizes it."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.helpers.tflite_files import Operator, Subgraph, T, const, describe, options, packed, write

SIDE, BINS, CLASSES, KEYPOINTS = 32, 4, 2, 3
# The type of the activations, and whether the input and the output have it too.
VARIANTS = {
    "int8 weights": (None, False),
    "integer": ("int8", False),
    "full integer": ("int8", True),
    "int16 activations": ("int16", False),
}


def picture():
    """Smooth, with a part that is white."""
    rows, columns = np.mgrid[:SIDE, :SIDE] / SIDE
    channels = [np.sin(7 * rows + n) * np.cos(5 * columns * (n + 1)) + 0.6 for n in range(3)]
    return np.stack(channels, -1).clip(0, 1).astype(np.float32)[None]


def detector(folder, variant):
    """The file's path, and `picture` in the type of its input."""
    plain = _Detector(None, None).subgraph(False)
    interpreter = Interpreter(
        model_content=packed(describe(plain)),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, picture())
    interpreter.invoke()
    seen = {each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_tensor_details()}
    dtype, is_full = VARIANTS[variant]
    graph = _Detector(dtype, seen).subgraph(is_full)
    return write(folder, graph), _integers(picture(), graph.inputs[0].q, dtype) if is_full else picture()


def _parameters(values, dtype):
    low, high = min(np.min(values), 0), max(np.max(values), 0)
    if dtype == "int16":
        return max(-low, high) / 32767, 0
    return (high - low) / 255, round(-128 - 255 * low / (high - low))


def _integers(values, q, dtype):
    return np.rint(np.divide(values, q[0]) + q[1]).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


class _Detector:
    """Without the values `seen` in a run, it builds the float model that gives them."""

    def __init__(self, dtype, seen):
        self.dtype, self.seen = dtype, seen
        self.operators, self.count, self.rng = [], 0, np.random.default_rng(0)

    def apply(self, kind, inputs, shape, settings=None, q=None):
        self.count += 1
        name = f"y{self.count}"
        y = T(tuple(shape), name=name)
        if self.dtype:
            y.dtype, y.q = self.dtype, q or _parameters(self.seen[name], self.dtype)
        self.operators.append(Operator(kind, inputs, [y], settings))
        return y

    def converted(self, kind, x, dtype, q):
        self.operators.append(Operator(kind, [x], [y := T(x.shape, dtype, q)]))
        return y

    def constant(self, values):
        if not self.dtype:
            return const(values, "float32")
        q = _parameters(values, self.dtype)
        return const(_integers(values, q, self.dtype), q=q)

    def binary(self, kind, x, other):
        other = other if isinstance(other, T) else self.constant(other)
        return self.apply(kind, [x, other], np.broadcast_shapes(x.shape, other.shape), options(kind.title()))

    def unit_range(self, kind, x, settings=None):
        return self.apply(kind, [x], x.shape, settings, (2**-8, -128) if self.dtype == "int8" else (2**-15, 0))

    def transpose(self, x, perm):
        return self.apply("TRANSPOSE", [x, const(perm)], [x.shape[axis] for axis in perm], q=x.q)

    def reshape(self, x, shape):
        shape = np.empty(x.shape).reshape(shape).shape
        return self.apply("RESHAPE", [x, const(shape)], shape, q=x.q)

    def split(self, x, axis, size):
        for start, stop in ((0, size), (size, x.shape[axis])):
            starts, stops = [0] * len(x.shape), list(x.shape)
            starts[axis], stops[axis] = start, stop
            operands = [x, const(starts), const(stops), const([1] * len(stops))]
            yield self.apply(
                "STRIDED_SLICE", operands, np.subtract(stops, starts).tolist(), options("StridedSlice"), x.q
            )

    def concat(self, parts, axis):
        shape = np.concatenate([np.empty(x.shape) for x in parts], axis).shape
        q = self.dtype and _parameters(self.seen[f"y{self.count + 1}"], self.dtype)
        parts = [self.converted("QUANTIZE", x, x.dtype, q) if x.q != q else x for x in parts]
        return self.apply("CONCATENATION", parts, shape, options("Concatenation", axis=axis))

    def pad(self, x, margin):
        _, height, width, channels = x.shape
        amounts = const([[0, 0], [margin] * 2, [margin] * 2, [0, 0]])
        return self.apply("PAD", [x, amounts], (1, height + 2 * margin, width + 2 * margin, channels), q=x.q)

    def filtered(self, x, weights, bias, stride=1):
        shape, padding = (1, x.shape[1] // stride, x.shape[2] // stride, len(weights)), schema.Padding.SAME
        if stride > 1:
            x, padding = self.pad(x, 1), schema.Padding.VALID
        operands, scales = [const(weights, "float32"), const(bias, "float32")], np.abs(weights).max((1, 2, 3)) / 127
        if self.seen:
            operands[0] = const(np.rint(weights / scales.reshape(-1, 1, 1, 1)), "int8", (scales, 0, 0))
        if self.dtype:
            wide = "int32" if self.dtype == "int8" else "int64"
            operands[1] = const(np.rint(bias / scales / x.q[0]), wide, (scales * x.q[0], 0, 0))
        settings = options("Conv2D", padding=padding, strideH=stride, strideW=stride)
        return self.apply("CONV_2D", [x, *operands], shape, settings)

    def linear(self, x, channels, size=1, stride=1):
        weights = self.rng.standard_t(4, (channels, size, size, x.shape[3])) / size / x.shape[3] ** 0.5
        return self.filtered(x, weights, self.rng.normal(0, 0.3, channels), stride)

    def conv(self, x, channels, size=1, stride=1):
        y = self.linear(x, channels, size, stride)
        return self.binary("MUL", y, self.unit_range("LOGISTIC", y))

    def c2f(self, x, channels):
        first, second = self.split(self.conv(x, channels), 3, channels // 2)
        third = self.binary("ADD", second, self.conv(self.conv(second, channels // 2, 3), channels // 2, 3))
        return self.conv(self.concat([first, second, third], 3), channels)

    def sppf(self, x):
        parts = [self.conv(x, x.shape[3] // 2)]
        window = {"filterHeight": 5, "filterWidth": 5, "strideH": 1, "strideW": 1, "padding": schema.Padding.VALID}
        for _ in range(3):
            padded = self.pad(parts[-1], 2)
            parts.append(self.apply("MAX_POOL_2D", [padded], parts[0].shape, options("Pool2D", **window), padded.q))
        return self.conv(self.concat(parts, 3), x.shape[3])

    def psa(self, x):
        """YOLO11's attention over the cells, whose first layer is the 1x1 convolution of a slice."""
        kept, y = self.split(self.conv(x, x.shape[3]), 3, x.shape[3] // 2)
        keys, values = self.split(self.flat(self.linear(y, 2 * y.shape[3])), 1, y.shape[3])
        scores = self.product(self.transpose(keys, [0, 2, 1]), keys)
        shares = self.unit_range("SOFTMAX", self.binary("MUL", scores, 0.25), options("Softmax", beta=1))
        mixed = self.transpose(self.product(values, self.transpose(shares, [0, 2, 1])), [0, 2, 1])
        y = self.binary("ADD", y, self.linear(self.reshape(mixed, y.shape), y.shape[3]))
        return self.conv(self.concat([kept, y], 3), x.shape[3])

    def product(self, a, b):
        return self.apply("BATCH_MATMUL", [a, b], (1, a.shape[1], b.shape[2]), options("BatchMatMul"))

    def upsampled(self, x):
        side = 2 * x.shape[1]
        operands, settings = [x, const([side, side])], options("ResizeNearestNeighbor")
        return self.apply("RESIZE_NEAREST_NEIGHBOR", operands, (1, side, side, x.shape[3]), settings, x.q)

    def flat(self, x):
        return self.reshape(self.transpose(x, [0, 3, 1, 2]), [1, x.shape[3], -1])

    def head(self, features):
        def branch(channels):
            return self.concat([self.flat(self.linear(self.conv(x, 8, 3), channels)) for x in features], 2)

        sides = [x.shape[1] for x in features]
        cells = np.concatenate([np.mgrid[:side, :side].reshape(2, -1) + 0.5 for side in sides], 1)[None]
        pitches = np.concatenate([np.full((1, 2, side**2), 1 / side) for side in sides], 2)
        bins = self.transpose(self.reshape(branch(4 * BINS), [1, 4, BINS, -1]), [0, 1, 3, 2])
        shares = self.unit_range("SOFTMAX", bins, options("Softmax", beta=1))
        distances = self.filtered(shares, np.arange(BINS).reshape(1, 1, 1, -1), np.zeros(1))
        before, after = self.split(self.reshape(distances, [1, 4, -1]), 1, 2)
        low = self.binary("SUB", self.constant(cells * pitches), self.binary("MUL", before, pitches))
        high = self.binary("ADD", self.binary("MUL", after, pitches), cells * pitches)
        boxes = [self.binary("MUL", self.binary("ADD", low, high), 0.5), self.binary("SUB", high, low)]
        points = self.binary("ADD", self.reshape(branch(2 * KEYPOINTS), [1, KEYPOINTS, 2, -1]), cells[None])
        # The range between the two negations is symmetric, so that both have the same parameters.
        points = self.apply("MUL", [points, self.constant(-1.0)], points.shape, options("Mul"), self.mirrored(points))
        points = self.binary("MUL", self.binary("MUL", points, -1.0), pitches[None])
        scores = self.unit_range("LOGISTIC", branch(CLASSES))
        return self.concat([*boxes, scores, self.reshape(points, [1, 2 * KEYPOINTS, -1])], 1)

    def mirrored(self, x):
        if self.dtype:
            x.q = _parameters([self.seen[x.name], -self.seen[x.name]], self.dtype)
        return x.q

    def subgraph(self, is_full):
        q = self.dtype and _parameters([0, 1], self.dtype)
        given = T((1, SIDE, SIDE, 3), *((self.dtype, q) if is_full else ()), name="images")
        x = self.converted("QUANTIZE", given, self.dtype, q) if self.dtype and not is_full else given
        fine = self.c2f(self.conv(self.conv(x, 8, 3, 2), 16, 3, 2), 16)
        coarse = self.psa(self.sppf(self.conv(fine, 16, 3, 2)))
        y = self.head([self.c2f(self.concat([self.upsampled(coarse), fine], 3), 16), coarse])
        y = self.converted("DEQUANTIZE", y, "float32", None) if self.dtype and not is_full else y
        return Subgraph([given], [y], self.operators)
