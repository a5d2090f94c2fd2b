"""Small models of our own in each format, and seeded ways to damage them."""

import random
import struct
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import onnx

import nnferry
from nnferry.formats.registry import FORMATS
from nnferry.ir import DType, Layout, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.legacy_ir import LegacyNet
from tests.helpers.operator_cases import CASES

FIRST = Layout.CHANNELS_FIRST
INTEGERS = (-(2**63), -(2**31), -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 64, 255, 65536, 2**24, 2**31 - 1, 2**40, 2**63 - 1)
TEXTS = ("", " ", "?", "...", "1,", "0,0", "1,2,3", "-1,-1", "nan", "inf", "1e40", "0,5", "true", "9" * 30, "\u0663")


def _convolutional(b, x):
    window = ops.Window.of([3, 3], [2, 2], pads=[(1, 1), (1, 1)])
    y = b.emit(ops.Conv(FIRST, window, 2), x, b.constant(noise(4, 1, 3, 3)), b.constant(noise(4)))
    y = b.emit(ops.MaxPool(FIRST, ops.Window.of([2, 2])), b.emit(ops.Relu(), y))
    y = b.emit(ops.ConvTranspose(FIRST, window), y, b.constant(noise(4, 4, 3, 3)))
    return b.emit(ops.DepthToSpace(FIRST, 2, ops.BlockOrder.DCR), b.emit(ops.AveragePool(FIRST, window), y))


def _moving(b, x):
    y = b.pad(b.transpose(x, [0, 2, 1]), [0, 1, 0], [0, 0, 2], ops.PadMode.REFLECT)
    left, right = b.split(b.slice(y, [1], [1], [5]), 1, [1, 3])
    y = b.concat([b.emit(ops.Tile(), left, b.vector([1, 2, 1])), b.gather(right, [2, 0], 1)], 1)
    return b.reshape(y, [b.dim(x, 0), -1]), b.expand(left, [2, 1, 1, 1]), b.cast(b.arange(b.dim(x, 0)), DType.INT32)


def _reducing(b, x):
    y = b.emit(ops.Linear(), x, b.constant(noise(4, 3)), b.constant(noise(4)))
    y = b.emit(ops.LayerNorm((1,), 1e-5), b.emit(ops.Softmax(1), y), b.constant(noise(4)), b.constant(noise(4)))
    best = b.emit_all(ops.TopK(1), b.emit(ops.Accumulate(0), y), b.constant(2, DType.INT64))
    return *best, b.reduce(ops.Reduction.MEAN, y, [0]), b.where(b.emit(ops.Less(), y, 0), y, 1)


def _resampling(b, x):
    y = b.emit(ops.Resize((2, 3), ops.Interpolation.LINEAR), x, b.vector([4, 6]))
    y = b.emit(ops.Resize((2, 3), ops.Interpolation.NEAREST, scales=(2.0, 2.0)), b.emit(ops.Clip(0, 6), y))
    return b.emit(ops.LocalResponseNorm(1, 3, 0.1, 0.75, 1.0), y)


def _quantized(b, x):
    parameters = b.constant(0.05, DType.FLOAT32), b.constant(3, DType.INT8)

    def snapped(y):
        return b.emit(ops.Dequantize(), b.emit(ops.Quantize(), y, *parameters), *parameters)

    stored = noise(2, 2, 1, 1, dtype="int8"), np.float32([0.1, 0.2]), np.int8([0, 0])
    filters = b.emit(ops.Dequantize(0), *map(b.constant, stored))
    return snapped(b.emit(ops.Conv(FIRST, ops.Window.of([1, 1])), snapped(x), filters))


def _recurrent(b, x):
    op = ops.Lstm(ops.Direction.FORWARD, (ops.Sigmoid(), ops.Tanh(), ops.Tanh()))
    operands = noise(1, 8, 3), noise(1, 8, 2), noise(1, 16), noise(1, 1, 2), noise(1, 1, 2)
    return b.emit_all(op, x, *map(b.constant, operands))


def _branching(b, x):
    def is_small(y):
        return b.emit(ops.Less(), b.reduce(ops.Reduction.SUM, y, [0]), 9)

    (y,) = b.branch(is_small(x), lambda: [b.emit(ops.Exp(), x)], lambda: [b.mul(x, x)])
    return b.loop([y], lambda carried: is_small(carried[0]), lambda carried: [b.add(carried[0], y)])


def _suppressing(b, boxes, scores):
    settings = b.constant(2, DType.INT64), b.constant(0.5, DType.FLOAT32), b.constant(0.1, DType.FLOAT32)
    return b.emit(ops.NonMaxSuppression(), boxes, scores, *settings)


def _legacy():
    net = LegacyNet()
    picture = net.input(1, 2, 6, 6)
    blobs = {"weights": noise(4, 2, 3, 3), "biases": noise(4)}
    x = net.add("Convolution", [picture], (1, 4, 4, 4), kernel=[3, 3], strides=[1, 1], output=4, blobs=blobs)
    x = net.add("ScaleShift", [net.add("ReLU", [x], x.shape)], x.shape, blobs={"weights": noise(4)})
    x = net.add("Pooling", [x], (1, 4, 2, 2), kernel=[2, 2], strides=[2, 2], pool__method="avg")
    net.add("Interp", [x], (1, 4, 3, 3), align_corners=1)
    priors = net.add("PriorBox", [x, picture], (1, 2, 16), min_size=2.0, variance=[0.1, 0.1, 0.2, 0.2], offset=0.5)
    offsets = net.add("Flatten", [net.add("Permute", [x], (1, 2, 2, 4), order=[0, 2, 3, 1])], (1, 16), axis=1)
    scores = net.add("FullyConnected", [x], (1, 8), out__size=8, blobs={"weights": noise(8, 16)})
    net.add("DetectionOutput", [offsets, scores, priors], (1, 1, 3, 7), keep_top_k=3, top_k=4, nms_threshold=0.4)
    return net


def seed_files(format, folder):
    """Writes the models that mutations start from, and returns their paths."""
    models = {
        _convolutional: [tensor(1, 2, 6, 6)],
        _moving: [tensor("batch", 3, 4)],
        _reducing: [tensor(2, 3)],
        _resampling: [tensor(1, 3, 2, 3)],
        _quantized: [tensor(1, 2, 2, 2)],
        _recurrent: [tensor(2, 1, 3)],
        _branching: [tensor(2)],
        _suppressing: [tensor(1, 3, 4), tensor(1, 1, 3)],
    }
    paths = [folder / f"seed{build.__name__}{FORMATS[format].suffix}" for build in models]
    for path, (build, types) in zip(paths, models.items()):
        nnferry.save(model_of(build, *types), path, fp16=build is _reducing)
    return [*paths, _legacy().save(folder / "seed_legacy.xml")] if format == "openvino" else paths


def operator_files(format, folder):
    """Writes one model for each operator that the format has, and returns their paths."""
    paths = {}
    for case in CASES.values():
        path = folder / f"seed_{case.name}{FORMATS[format].suffix}"
        if case.name not in paths:
            with suppress(nnferry.Error):
                nnferry.save(case.model(), path)
                paths[case.name] = path
    return list(paths.values())


def _damaged_bytes(data, rng):
    data, place = bytearray(data), rng.randrange(max(len(data), 1))
    kind = rng.random()
    if kind < 0.03:
        del data[place:]
    elif kind < 0.06:
        start = rng.randrange(max(len(data), 1))
        data[place : place + rng.choice([0, 16])] = data[start : start + 16]
    elif kind < 0.45:
        data[place : place + 1] = bytes([rng.choice([rng.randrange(256), rng.randrange(8)])])
    else:
        place -= place % 4
        data[place : place + 4] = struct.pack("<q", rng.choice(INTEGERS))[:4]
    return bytes(data)


def _damaged_xml(data, rng, words):
    root = ElementTree.fromstring(data)
    parent, element = rng.choice(
        [(parent, child) for parent in root.iter() for child in parent if _matters(child, rng)]
    )
    kind = rng.random()
    if kind < 0.08:
        parent.remove(element)
    elif kind < 0.12:
        parent.append(element)
    elif element.tag == "dim":
        element.text = str(rng.choice(INTEGERS + TEXTS[:3]))
    elif element.tag == "layer" and kind < 0.8:
        element.set("type", rng.choice(words))
    elif element.attrib:
        name = rng.choice(list(element.attrib))
        items = element.get(name).split(",")
        items[rng.randrange(len(items))] = str(rng.choice(INTEGERS))
        others = [each.get(name) for each in root.iter() if name in each.attrib]
        element.set(name, rng.choice([",".join(items), ",".join(items), rng.choice(TEXTS), rng.choice(others)]))
    return ElementTree.tostring(root)


def _matters(element, rng):
    """Most elements are sizes of ports, which say little."""
    return element.tag not in ("dim", "port") or rng.random() < 0.1


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(child)


def _damaged_onnx(data, rng, words):
    model = onnx.load_from_string(data)
    everything = list(_messages(model))
    message = rng.choice(everything)
    fields = [field for field, _ in message.ListFields()] if rng.random() < 0.9 else []
    field = rng.choice(fields or list(message.DESCRIPTOR.fields))
    old = getattr(message, field.name)
    if field.message_type is not None or rng.random() < 0.1:
        message.ClearField(field.name)
        return model.SerializeToString()
    if field.name == "op_type":
        new = rng.choice(words)
    elif field.type == field.TYPE_STRING:
        new = rng.choice([name for node in model.graph.node for name in (*node.input, *node.output)] + list(TEXTS))
    elif field.type == field.TYPE_BYTES:
        new = _damaged_bytes(old if isinstance(old, bytes) else b"", rng)
    else:
        new = rng.choice([*INTEGERS, *range(30)])
    with suppress(TypeError, ValueError):  # a number that the field cannot hold
        if not hasattr(old, "append"):
            setattr(message, field.name, new)
        elif len(old) and rng.random() < 0.8:
            old[rng.randrange(len(old))] = new
        else:
            old.append(new)
    return model.SerializeToString()


class Mutator:
    """File number n is the same on every run."""

    def __init__(self, format, folder, every_operator=False):
        self._format = format
        self.path = folder / f"mutated{FORMATS[format].suffix}"
        paths = seed_files(format, folder) + (operator_files(format, folder) if every_operator else [])
        self._seeds = [
            (path.read_bytes(), path.with_suffix(".bin").read_bytes() if format == "openvino" else None)
            for path in paths
        ]
        self._words = _operator_names(format, folder)

    def write(self, number):
        rng = random.Random(f"{self._format} {number}")
        data, weights = rng.choice(self._seeds)
        damage = {"onnx": _damaged_onnx, "openvino": _damaged_xml}.get(self._format)
        is_blind = damage is None or rng.random() < 0.1
        for _ in range(rng.choice([1, 1, 2, 3, 6])):
            if weights is not None and rng.random() < 0.25:
                weights = _damaged_bytes(weights, rng)
            else:
                with suppress(IndexError):  # nothing is left to damage
                    data = _damaged_bytes(data, rng) if is_blind else damage(data, rng, self._words)
        self.path.write_bytes(data)
        if weights is not None:
            self.path.with_suffix(".bin").write_bytes(weights)
        return self.path


def _operator_names(format, folder):
    if format == "onnx":
        return sorted(schema.name for schema in onnx.defs.get_all_schemas())
    if format != "openvino":
        return []
    from nnferry.importers.openvino.site import legacy, modern

    nnferry.load(folder / "seed_legacy.xml")  # fills the tables
    return sorted({*legacy, *modern, "Parameter", "Result", "Input", "Const"})
