"""Our executor as a target: it is fastest with channels last, and with the rewrites in `tuning`."""

from __future__ import annotations

from nnferry.compiler.blockers import blocked
from nnferry.compiler.pipeline import fit
from nnferry.engines import tuning
from nnferry.engines.exact_sums import sum_exactly_before_ties
from nnferry.executor.registry import has_kernel
from nnferry.ir import Graph, Layout, Model, Node, ops
from nnferry.ir.op import Spatial
from nnferry.passes.engine import rewrite
from nnferry.passes.legalize import Target
from nnferry.passes.quantization.exact import fuse_exact_layers
from nnferry.passes.rules import RewriteLog, rules_in


def _refusal(node: Node) -> str | None:
    if not (node.op.regions or has_kernel(node.op)):
        return "no such operator"
    if isinstance(node.op, Spatial) and node.op.layout is not Layout.CHANNELS_LAST:
        return str(node.op.layout)
    if (
        isinstance(node.op, ops.DepthToSpace)
        and node.op.order is ops.BlockOrder.CRD
        and node.inputs[0].made_by(ops.Conv)
    ):
        return "CRD order"  # it copies single elements, and reordering the filters costs nothing
    return None


def _fuse(graph: Graph, log: RewriteLog) -> None:
    rewrite(graph, [fuse_exact_layers], log)
    sum_exactly_before_ties(graph)


def compile_for_numpy(model: Model) -> Graph:
    fitted = fit(model, Target("NumPy", _refusal, tuning=rules_in(tuning), fuse=_fuse))
    # The kernels take either layout, so a node that stayed in the slower one is no gap.
    gaps = [gap for gap in fitted.gaps if not has_kernel(gap.node.op)]
    if gaps:
        raise blocked(f"run {model.path.name if model.path else model.name}", fitted.model, gaps)
    return fitted.model.graph
