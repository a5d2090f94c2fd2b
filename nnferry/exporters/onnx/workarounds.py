"""Ways around the faults of ONNX Runtime's CPU provider: rules, and tests that make a writer choose another form."""

from __future__ import annotations

from dataclasses import replace

from nnferry.exporters.workaround import Affected, workaround
from nnferry.ir import Builder, DType, Graph, Node, Perm, Value, ops
from nnferry.ir.queries import gives_no_elements
from nnferry.passes.quantization.matrices import with_other_sign
from nnferry.passes.rules import rule

_CPU = Affected("ONNX Runtime", ("1.32",))
_WITHOUT_VNNI = replace(_CPU, processor="AVX2 without VNNI")
_UNCONFIRMED = replace(_CPU, versions=())


OUTPUT_DTYPE_OPSET = 21  # from which QuantizeLinear has `output_dtype`
_LAYOUT_CHANGES = {(0, 2, 3, 1), (0, 3, 1, 2)}
_MAX_SEARCHED = 64


@workaround(_CPU, "Some operators, such as MaxPool, fail on an empty tensor.")
def has_empty_results(node: Node) -> bool:
    return gives_no_elements(node)


@workaround(_CPU, "From opset 21, its own change of int8 activations to uint8 makes a graph that it rejects.")
def rejects_signed_activations(opset: int) -> bool:
    """It overlooks the `output_dtype` of nodes that it has added."""
    return opset >= OUTPUT_DTYPE_OPSET


@workaround(_WITHOUT_VNNI, "With session.x64quantprecision, int8 weights that share a zero point do not load.")
def needs_own_initializers(node: Node) -> bool:
    """That mode converts each pair to uint8 in place, and fails on meeting one again."""
    x, _, zero_point = node.inputs
    return x.is_constant and zero_point.is_constant and x.dtype is DType.INT8


@rule(ops.Dequantize)
@workaround(_WITHOUT_VNNI, "With session.x64quantprecision, int8 weights that have several users do not load.")
def shared_weights_as_unsigned(node: Node, b: Builder) -> Value | None:
    """It copies the DequantizeLinear for each user first. That mode leaves uint8 alone."""
    x, _, zero_point = node.inputs
    if not (x.dtype is DType.INT8 and x.is_constant and zero_point.is_constant and len(node.output.uses) > 1):
        return None
    return with_other_sign(b, node)


@workaround(_UNCONFIRMED, "Mod with fmod=1 takes int64 through float64.")
def rounds_its_remainder(dtype: DType) -> bool:
    return dtype is DType.INT64


@workaround(_CPU, "With auto_pad, the windows are shifted if a stride is larger than the kernel.")
def shifts_its_windows(window: ops.Window) -> bool:
    return any(stride > size for stride, size in zip(window.strides, window.kernel))


@workaround(_UNCONFIRMED, "An RNN numbers its activations' parameters otherwise than the standard.")
def misreads_activations(op: ops.Recurrent, node: Node) -> bool:
    return isinstance(op, ops.Rnn) and any(map(vars, op.activations))


@workaround(_CPU, "A Resize copies its input along an axis whose scale leaves the size as it is.")
def ignores_a_scale(op: ops.Resize, node: Node) -> bool:
    before, after = node.inputs[0].shape, node.output.shape
    return any(scale != 1 and before[axis] == after[axis] for axis, scale in zip(op.axes, op.scales or ()))


@rule(ops.Resize)
@workaround(_CPU, "The optimizer moves a Transpose across a 4-D Resize, to axes that it cannot interpolate.")
def resize_out_of_reach_of_transposes(node: Node, b: Builder) -> Value | None:
    op, (x, *sizes) = node.op_as(ops.Resize), node.inputs
    if x.rank != 4 or op.interpolation is ops.Interpolation.NEAREST:
        return None
    is_cubic = op.interpolation is ops.Interpolation.CUBIC
    kernels = [{2, 3}] if is_cubic else [{2, 3}, {1, 2}]
    moved = [{perm[axis] for axis in op.axes} for perm in _layout_changes_before(x)]
    if all(any(axes <= kernel for kernel in kernels) for axes in moved):
        return None
    if is_cubic:
        planes = b.emit(ops.Reshape(), x, b.vector([-1, 1, *b.dims(x)[2:]]))
        resized = b.emit(op, planes, *sizes)
        return b.reshape(resized, [*b.dims(x)[:2], *b.dims(resized)[2:]])
    deeper = replace(op, axes=tuple(axis + 1 for axis in op.axes))
    return b.squeeze(b.emit(deeper, b.unsqueeze(x, [1]), *sizes), [1])


def _layout_changes_before(x: Value) -> set[Perm]:
    """Those that could sink to x, through operators that work in any order of axes."""
    found: set[Perm] = set()
    reached = [x]
    for value in reached:
        node = value.node
        if node is None or value.rank != 4 or len(reached) > _MAX_SEARCHED:
            continue
        if isinstance(node.op, ops.Transpose):
            found.add(node.op.perm)
        elif node.op.permuted((1, 0, 3, 2), node.input_types) is not None:
            reached += [operand for operand in node.inputs if operand not in reached]
    return found & _LAYOUT_CHANGES


@workaround(_CPU, "It has no kernels for the random operators of opset 22 and later.")
def last_opset_with_noise(graph: Graph) -> int | None:
    return 21 if any(isinstance(node.op, ops.Random) for node in graph.walk()) else None
