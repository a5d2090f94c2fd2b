"""What each pass of the pipeline does to a compilation."""

from __future__ import annotations

from dataclasses import replace

from nnferry.compiler.compilation import Compilation
from nnferry.executor.folding import FoldingBuilder
from nnferry.executor.registry import has_kernel
from nnferry.ir import DType, Layout, Model, Node, Value, ops
from nnferry.ir.copying import copy_graph
from nnferry.passes import canonical, half_weights, int64, interface, sizes
from nnferry.passes.caches import make_stateful
from nnferry.passes.common import merge_common
from nnferry.passes.custom_operators import keep_custom_operators
from nnferry.passes.engine import rewrite
from nnferry.passes.layout.selection import in_wrong_layout, settle_layout, switch_layout
from nnferry.passes.legalize import Legalizer
from nnferry.passes.lowering import precision
from nnferry.passes.quantization import removal
from nnferry.passes.quantization.fusion import graphs_in
from nnferry.passes.quantization.interface import set_io_type
from nnferry.passes.refusal import Cause, Refusal
from nnferry.passes.rules import rules_in
from nnferry.passes.sharing import share_rearranged
from nnferry.passes.target import Gap


def keep_custom(c: Compilation) -> None:
    keep_custom_operators(c.model.graph, c.target.refusal)


def simplify(c: Compilation) -> None:
    merge_common(c.model.graph)
    rewrite(c.model.graph, rules_in(canonical), c.log)
    turns = [node for node in c.model.graph.nodes() if isinstance(node.op, ops.RotaryEmbedding)]
    if any(node.output.shape != node.inputs[0].shape for node in turns):
        # The whole operator keeps free sizes that its written-out form lost by broadcasting.
        c.model.graph = copy_graph(c.model.graph, b=FoldingBuilder())
    if merge_common(c.model.graph):
        rewrite(c.model.graph, rules_in(canonical), c.log)


def stateful(c: Compilation) -> None:
    make_stateful(c.model)


def io_type(c: Compilation) -> None:
    assert c.options.io_type is not None
    set_io_type(c.model, DType(c.options.io_type))


def dequantize(c: Compilation) -> None:
    removal.dequantize(c.model)


def io_layout(c: Compilation) -> None:
    interface.move_interface(c.model, Layout.CHANNELS_LAST if c.options.io_layout == "nhwc" else Layout.CHANNELS_FIRST)


def has_unreadable_bfloat16(c: Compilation) -> bool:
    return not c.target.reads_bfloat16 and bool(half_weights.in_bfloat16(c.model))


def replace_bfloat16(c: Compilation) -> None:
    half_weights.replace_bfloat16(c.model, c.target.name)


def fp16(c: Compilation) -> None:
    half_weights.store_as_half(c.model)


def prepare(c: Compilation) -> None:
    assert c.target.prepare is not None
    c.target.prepare(c.model.graph, c.log)


def has_kernels_to_select(c: Compilation) -> bool:
    return bool(c.target.select_kernels) and any(isinstance(node.op, ops.Dequantize) for node in c.model.graph.walk())


def select_kernels(c: Compilation) -> None:
    """Only the kernels must be accepted as they are: what stands around them is legalized next."""
    target = c.target
    assert target.select_kernels is not None

    def refusal(node: Node) -> Refusal | None:
        is_kernel = isinstance(node.op, ops.Fused) or not has_kernel(node.op)
        return (target.base if target.base and target.falls_back else target).refusal(node) if is_kernel else None

    target.select_kernels(c.model.graph, c.log, refusal)


def narrow_int64(c: Compilation) -> None:
    int64.narrow_int64(c.model.graph, c.target.refusal, c.log, is_final=False)


def narrow_int64_again(c: Compilation) -> None:
    """What lowerings have made."""
    int64.narrow_int64(c.model.graph, c.target.refusal, c.log, is_final=True)


def widen_float16(c: Compilation) -> None:
    """A back end that cannot even cast to float16 gets the whole model in float32, without the model's own casts."""
    halves = (value for node in c.model.graph.walk() for value in node.outputs if value.dtype is DType.FLOAT16)
    half = next(halves, None)
    if half and c.refusal(Node(ops.Cast(DType.FLOAT16), [Value(half.type.with_dtype(DType.FLOAT32))])):
        c.model.graph = precision.in_float32(c.model.graph)
        c.log.notices.append(f"float16 is computed in float32, as {c.target.name} lacks it")


def legalize(c: Compilation) -> None:
    model = c.model
    if any(value.dtype is DType.FLOAT16 for node in model.graph.walk() for value in node.outputs):
        c.float16_casts = precision.declared_roundings(model.graph)
    c.has_attention = any(isinstance(node.op, ops.ATTENTION_OPERATORS) for node in model.graph.walk())
    while True:
        loops, wrong = _loop_count(model), in_wrong_layout(model.graph, c.refusal)
        c.legalizer.run(model.graph, spared=wrong)
        switch_layout(model.graph, wrong, c.refusal)
        if _loop_count(model) >= loops:
            return
        # Unrolling a loop makes the sizes of its results known: infer the nodes after it again.
        model.graph = copy_graph(model.graph, b=FoldingBuilder())


def _loop_count(model: Model) -> int:
    return sum(isinstance(node.op, ops.While) for node in model.graph.walk())


def share_masks(c: Compilation) -> None:
    """The lowering of each layer has built the same masks, angles and sizes."""
    sizes.share_sizes(c.model.graph, trusts_names=True)
    merge_common(c.model.graph)


def reads_sizes(c: Compilation) -> bool:
    return any(isinstance(node.op, ops.ShapeOf) for node in c.model.graph.nodes())


def share_sizes(c: Compilation) -> None:
    sizes.share_sizes(c.model.graph)
    merge_common(c.model.graph)


def remove_casts(c: Compilation) -> None:
    precision.skip_roundings(c.model.graph, c.float16_casts or set())


def layout(c: Compilation) -> None:
    settle_layout(c.model.graph, c.refusal, c.log)


def legalize_again(c: Compilation) -> None:
    """Transposes have moved, and sizes have become known: the target may refuse what it took before."""
    c.gaps = c.legalizer.run(c.model.graph)


def fall_back(c: Compilation) -> None:
    """What the back end refuses must still be legal in its format."""
    graph, base = c.model.graph, c.target.base
    assert base is not None
    if all(gap.node is None or base.refusal(gap.node) is None for gap in c.gaps):
        return
    legalizer = Legalizer(base.refusal, base.lowerings, c.log)
    legalizer.run(graph)
    refused = {type(node.op) for node in graph.walk() if c.refusal(node)}

    def refusal(node: Node) -> Refusal | None:
        return base.refusal(node) if type(node.op) in refused else c.refusal(node)

    settle_layout(graph, refusal, c.log)
    legalizer.run(graph)

    def may_stay(node: Node) -> bool:
        """A delegate takes what it can of the format's lowerings, even what it computes wrongly."""
        found = c.refusal(node)
        return c.target.falls_back and (found is None or found.cause is not Cause.WRONG_RESULT)

    for _ in range(2):  # an operand that the first round makes a constant can change the verdict on its user
        c.legalizer.run(graph, spared={node for node in graph.nodes() if may_stay(node)})


def fuse(c: Compilation) -> None:
    if c.target.fuse is not None:
        c.target.fuse(c.model.graph, c.log)


def legalize_postponed(c: Compilation) -> None:
    legalizer = Legalizer(c.target.refusal, c.target.lowerings, c.log)
    for graph in graphs_in(c.model.graph):
        legalizer.run(graph, spared={node for node in graph.nodes() if not c.target.postpones(node)})


def expose_state(c: Compilation) -> None:
    c.model.states = [replace(state, is_exposed=True) for state in c.model.states]
    if c.model.states:
        c.log.notices.append(f"{c.target.name} keeps no state between calls, so the file takes and returns it")


def widen_weights(c: Compilation) -> None:
    if half_weights.store_as_float32(c.model):
        c.log.notices.append(f"stored the weights as float32, as {c.target.name} may not read float16")


def tune(c: Compilation) -> None:
    rewrite(c.model.graph, c.target.tuning, c.log, c.refusal)


def work_around(c: Compilation) -> None:
    rewrite(c.model.graph, c.target.workarounds, c.log, c.refusal)
    if c.target.finish is not None:
        c.target.finish(c.model.graph, c.log)


def share_weights(c: Compilation) -> None:
    share_rearranged(c.model.graph, c.refusal)


def check(c: Compilation) -> None:
    """Ask the back end about every node as it will be written."""
    target, base = c.target, c.target.base
    assert base is not None

    def stops_it(refusal: Refusal) -> bool:
        # What a delegate computes wrongly, it does not leave to the CPU.
        return refusal.is_certain and (not target.falls_back or refusal.cause is Cause.WRONG_RESULT)

    c.gaps = [
        Gap(node, refusal, is_fatal=stops_it(refusal) or bool(base.refusal(node)))
        for node in c.model.graph.walk()
        if (refusal := target.refusal(node))
    ]
