"""Our executor as a target: it is fastest with channels last, and with the rewrites in `tuning`."""

from __future__ import annotations

from nnferry.compiler.diagnostics import refuse_gaps
from nnferry.compiler.pipeline import compile_model
from nnferry.engines import tuning
from nnferry.engines.exact_sums import sum_exactly_before_ties
from nnferry.executor.registry import has_kernel
from nnferry.ir import Graph, Layout, Model, Node, ops
from nnferry.ir.op import Spatial
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization.exact import fuse_exact_layers
from nnferry.passes.refusal import NO_SUCH_OPERATOR, Cause, Refusal, of_attribute, unreadable
from nnferry.passes.rules import RewriteLog, rules_in
from nnferry.passes.target import Target


def _kernel_refusal(node: Node) -> Refusal | None:
    if node.op.regions or has_kernel(node.op):
        return None
    return unreadable(node.op) if isinstance(node.op, ops.Opaque) else NO_SUCH_OPERATOR


def _slow_form(node: Node) -> Refusal | None:
    if isinstance(node.op, Spatial) and node.op.layout is not Layout.CHANNELS_LAST:
        return Refusal(Cause.LAYOUT, str(node.op.layout))
    if (
        isinstance(node.op, ops.DepthToSpace)
        and node.op.order is ops.BlockOrder.CRD
        and node.inputs[0].made_by(ops.Conv)
    ):
        return of_attribute("CRD order")  # it copies single elements, and reordering the filters costs nothing
    return _kernel_refusal(node)


def _fuse(graph: Graph, log: RewriteLog) -> None:
    rewrite(graph, [fuse_exact_layers], log)
    sum_exactly_before_ties(graph)


def compile_for_numpy(model: Model) -> Graph:
    # The kernels take either layout, so a node may stay in the slower one.
    kernels = Target("NumPy", _kernel_refusal)
    fast = Target("NumPy", _slow_form, tuning=rules_in(tuning), fuse=_fuse, base=kernels, falls_back=True)
    compiled = compile_model(model, fast)
    refuse_gaps(f"run {model.label}", compiled.model, compiled.gaps)
    return compiled.model.graph
