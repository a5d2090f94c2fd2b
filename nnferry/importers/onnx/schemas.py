"""What the `onnx` package's schemas tell: function bodies, attributes, and the result types of any node."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx import ELEMENT_CODES, MICROSOFT, ML, NEWEST_OPSET
from nnferry.formats.onnx_messages import FunctionProto, NodeProto, TypeProto
from nnferry.importers.onnx.call import Call
from nnferry.importers.onnx.scope import Item
from nnferry.importers.onnx.unread import why_unread
from nnferry.ir import DType, Value

if TYPE_CHECKING:
    from onnx.defs import OpSchema

OLDEST_OPSET = 7
# Common attributes that change nothing here. Knowing them saves loading the schemas.
_IDLE_ATTRIBUTES = {
    "BatchNormalization": {"momentum", "spatial"},
    "Cast": {"saturate"},
    "Dropout": {"ratio", "seed"},
    "Gemm": {"beta"},
    "MaxPool": {"storage_order"},
    "Split": {"num_outputs"},
    "TopK": {"sorted"},
}


def schema_of(call: Call, version: int | None = None) -> OpSchema | None:
    from onnx import defs

    try:
        return defs.get_schema(call.op, version or call.version, call.domain)
    except (defs.SchemaError, TypeError):
        return None


def check_attributes_are_known(call: Call) -> None:
    """An attribute that the converter did not need must be one that it was written to know."""
    if call.unread <= _IDLE_ATTRIBUTES.get(call.op, set()):
        return
    schema = schema_of(call, min(call.version, NEWEST_OPSET))
    for name in sorted(call.unread):
        if not (schema and name in schema.attributes) and not name.startswith("_"):
            raise UnsupportedError(f'the unknown attribute "{name}"')


def check_is_unchanged(call: Call) -> None:
    """In an older opset, only the operators that the oldest supported one still has can be read."""
    schema = schema_of(call, OLDEST_OPSET)
    if schema is not None and schema.since_version > call.version:
        raise UnsupportedError(f"opset {call.version}; upgrade the model to {OLDEST_OPSET} with onnx.version_converter")


def has_function_body(call: Call) -> bool:
    schema: Any = schema_of(call)
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)


def why_unknown(call: Call) -> str:
    """For an operator without a converter."""
    from onnx import defs

    is_standard = call.domain in (ML, MICROSOFT) or defs.has(call.op, call.domain)
    return why_unread(call.domain, call.op) or ("not implemented" if is_standard else "unknown operator")


def function_body(call: Call) -> FunctionProto:
    """The operator's definition by other operators, with the defaults of its attributes."""
    from onnx import checker, shape_inference

    schema: Any = schema_of(call)  # the package's stubs lack the functions
    if schema is None:
        raise UnsupportedError(why_unknown(call))
    if schema.has_context_dependent_function:
        version = _newest(schema.context_dependent_function_opset_versions, call.version)
        types = [_type_proto(item).SerializeToString() for item in call.items]
        try:
            encoded = schema.get_context_dependent_function_with_opset_version(
                version, resolved_node(call).SerializeToString(), types
            )
        except (RuntimeError, checker.ValidationError, shape_inference.InferenceError) as error:
            raise InvalidModelError(f"its attributes or operands are not valid ({error})") from error
    elif schema.has_function:
        version = _newest(schema.function_opset_versions, call.version)
        encoded = schema.get_function_with_opset_version(version)
    else:
        raise UnsupportedError(why_unknown(call))
    if not encoded:
        raise UnsupportedError("these attributes or operand types")
    body: FunctionProto = FunctionProto.FromString(encoded)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            body.attribute_proto.append(attribute.default_value)
            body.attribute_proto[-1].name = name
    if not body.opset_import:
        body.opset_import.add(domain=call.domain, version=version)
    return body


def inferred_types(call: Call) -> dict[str, TypeProto]:
    from onnx import checker, shape_inference

    schema = schema_of(call)
    operands = {name: item for name, item in zip(call.step.inputs, call.items) if name}
    if schema is None or not all(isinstance(item, Value) and item.type.is_known for item in operands.values()):
        return {}
    types = {name: _type_proto(item) for name, item in operands.items()}
    try:
        return shape_inference.infer_node_outputs(schema, resolved_node(call), types)
    except (RuntimeError, ValueError, LookupError, checker.ValidationError, shape_inference.InferenceError):
        return {}


def resolved_node(call: Call) -> NodeProto:
    """The node without references to the attributes and omitted operands of an enclosing function."""
    inputs = ["" if item is None else name for name, item in zip(call.step.inputs, call.items)]
    node = NodeProto(op_type=call.op, input=inputs, output=call.step.outputs, name=call.step.name, domain=call.domain)
    for name, attribute in call.attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name
    return node


def _newest(versions: list[int], limit: int) -> int:
    return max((version for version in versions if version <= limit), default=min(versions))


def _type_proto(item: Item | None) -> TypeProto:
    from onnx import helper

    if not isinstance(item, Value) or item.dtype is DType.UNKNOWN:
        return TypeProto()
    shape = [size if isinstance(size, int) else size.name for size in item.shape]
    return helper.make_tensor_type_proto(ELEMENT_CODES[item.dtype], shape)
