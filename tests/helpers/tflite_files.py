"""Writes small TFLite files with LiteRT's own schema classes, so that no code of ours has a say in them."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


@dataclass(eq=False)
class T:
    """A tensor. `q` is (scale, zero point), or (scales, zero points, axis)."""

    shape: tuple = ()
    dtype: str = "float32"
    q: tuple | None = None
    data: np.ndarray | None = None
    name: str | None = None
    fields: dict = field(default_factory=dict)


def const(data, dtype=None, q=None):
    array = np.asarray(data, dtype or getattr(data, "dtype", None) or ("float32" if _has_floats(data) else "int32"))
    return T(array.shape, array.dtype.name, q, array)


def _has_floats(data):
    return np.asarray(data).dtype.kind == "f"


def variable(shape, dtype="float32", q=None):
    return T(shape, dtype, q, fields={"isVariable": True})


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    assert set(fields) <= set(vars(table)), fields
    vars(table).update(fields)
    return table


@dataclass
class Operator:
    """`options` is a table for a built-in operator, and bytes for a custom one."""

    kind: str
    inputs: list
    outputs: list
    options: object = None
    intermediates: tuple = ()


@dataclass
class Subgraph:
    inputs: list
    outputs: list
    operators: list


def describe(*subgraphs, signatures=()):
    """The model as an object that a test may still change. `signatures` are the keys of the first subgraphs."""
    model = schema.ModelT()
    model.version, model.buffers, model.operatorCodes, model.signatureDefs = 3, [schema.BufferT()], [], []
    model.subgraphs = [_subgraph(model, subgraph, n) for n, subgraph in enumerate(subgraphs)]
    for n, key in enumerate(signatures):
        signature, graph = schema.SignatureDefT(), model.subgraphs[n]
        signature.signatureKey, signature.subgraphIndex = key, n
        signature.inputs = [_entry(f"in{k}", index) for k, index in enumerate(graph.inputs)]
        signature.outputs = [_entry(f"out{k}", index) for k, index in enumerate(graph.outputs)]
        model.signatureDefs.append(signature)
    return model


def _entry(name, index):
    entry = schema.TensorMapT()
    entry.name, entry.tensorIndex = name, index
    return entry


def _subgraph(model, given, number):
    graph, indices = schema.SubGraphT(), {}
    graph.tensors, graph.operators = [], []

    def index(tensor):
        if tensor is None:
            return -1
        if tensor not in indices:
            indices[tensor] = len(graph.tensors)
            graph.tensors.append(_tensor(model, tensor, f"t{number}_{len(indices)}"))
        return indices[tensor]

    graph.inputs = [index(tensor) for tensor in given.inputs]
    for each in given.operators:
        operator, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, each.kind, schema.BuiltinOperator.CUSTOM)
        code.version = 2 if each.kind == "BROADCAST_TO" else 1
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = each.kind, list(each.options or b"")
        elif each.options is not None:
            name = type(each.options).__name__[:-1]
            union = "" if hasattr(schema.BuiltinOptions, name) else "2"
            setattr(operator, f"builtinOptions{union}Type", getattr(getattr(schema, f"BuiltinOptions{union}"), name))
            setattr(operator, f"builtinOptions{union}", each.options)
        operator.opcodeIndex = len(model.operatorCodes)
        operator.inputs, operator.outputs = list(map(index, each.inputs)), list(map(index, each.outputs))
        operator.intermediates = list(map(index, each.intermediates))
        model.operatorCodes.append(code)
        graph.operators.append(operator)
    graph.outputs = [index(tensor) for tensor in given.outputs]
    return graph


def _tensor(model, given, name):
    tensor = schema.TensorT()
    tensor.name, tensor.type = given.name or name, getattr(schema.TensorType, given.dtype.upper())
    tensor.shape = [abs(size) for size in given.shape]
    tensor.shapeSignature = list(given.shape) if -1 in given.shape else None
    if given.q is not None:
        tensor.quantization = q = schema.QuantizationParametersT()
        q.scale, q.zeroPoint = (np.ravel(side).tolist() for side in np.broadcast_arrays(*given.q[:2]))
        q.quantizedDimension = given.q[2] if len(given.q) > 2 else 0
    if given.data is not None:
        tensor.buffer, buffer = len(model.buffers), schema.BufferT()
        buffer.data = np.frombuffer(given.data.tobytes(), np.uint8)
        model.buffers.append(buffer)
    vars(tensor).update(given.fields)
    return tensor


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write(folder, *subgraphs, **facts):
    path = folder / "source.tflite"
    path.write_bytes(packed(describe(*subgraphs, **facts)))
    return path


def single(kind, inputs, outputs, settings=None, intermediates=()):
    """A subgraph of one operator, whose operands are inputs unless they are constants or variables."""
    fed = [x for x in inputs if x is not None and x.data is None and not x.fields.get("isVariable")]
    return Subgraph(list(dict.fromkeys(fed)), outputs, [Operator(kind, inputs, outputs, settings, intermediates)])


def litert(path, *, delegates=False):
    """A function that calls the file in LiteRT, keeping its state."""
    resolver = OpResolverType.AUTO if delegates else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=resolver)
    shapes = []

    def call(*arrays):
        details = interpreter.get_input_details()
        if shapes != [[array.shape for array in arrays]]:
            shapes[:] = [[array.shape for array in arrays]]
            for detail, array in zip(details, arrays, strict=True):
                interpreter.resize_tensor_input(detail["index"], np.array(array.shape, np.int32))
            interpreter.allocate_tensors()
        for detail, array in zip(details, arrays, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return call


def samples(tensors, seed=0, free_size=3):
    rng = np.random.default_rng(seed)

    def sample(tensor):
        shape, dtype = [free_size if size < 0 else size for size in tensor.shape], np.dtype(tensor.dtype)
        if "values" in tensor.fields:
            return np.asarray(tensor.fields["values"], dtype)
        if dtype.kind == "f":
            return np.asarray(rng.standard_normal(shape) * 2, dtype)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if tensor.q else (dtype.kind == "u", 9)
        low, high = (0, 1) if dtype.kind == "b" else (-9, 9) if dtype.kind == "i" and not tensor.q else (low, high)
        return np.asarray(rng.integers(low, high + 1, shape), dtype)

    return [sample(tensor) for tensor in tensors]


def fed(values, dtype=None, q=None):
    """An input that is given these values."""
    tensor = const(values, dtype, q)
    return T(tensor.shape, tensor.dtype, q, fields={"values": tensor.data})


def assert_close(got, expected, steps=1):
    """Floats agree closely, 8- and 16-bit integers within `steps`, and everything else exactly."""
    assert len(got) == len(expected)
    for ours, theirs in zip(got, expected):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-5)
        elif ours.dtype.itemsize > 2:
            np.testing.assert_array_equal(ours, theirs)
        else:
            allowed = steps if ours.dtype.kind != "b" else 0
            assert np.abs(ours.astype(np.int64) - theirs).max(initial=0) <= allowed


def handle(name="total"):
    resource = T(dtype="resource")
    return resource, Operator("VAR_HANDLE", [], [resource], options("VarHandle", container="", sharedName=name))


def initializer(*names):
    handles = [handle(name) for name in names]
    assignments = [Operator("ASSIGN_VARIABLE", [resource, const([1.0, 2.0])], []) for resource, _ in handles]
    return Subgraph([], [], [*(operator for _, operator in handles), *assignments])
