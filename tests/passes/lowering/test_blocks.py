import pytest

from nnferry.ir import Layout, ops
from tests.helpers.graphs import noise, tensor
from tests.helpers.rewriting import compiled_ops, conv, only_layout

FIRST, LAST = Layout
DCR, CRD = ops.BlockOrder
BLOCKS = ops.DepthToSpace | ops.SpaceToDepth | ops.SpaceToBatch | ops.BatchToSpace
DCR_ONLY = only_layout(LAST, lambda node: "CRD" if getattr(node.op, "order", None) is CRD else None)


def test_crd_permutes_the_producing_weights():
    def build(b, x):
        y = b.emit(ops.PRelu(), conv(b, x, 8, bias=True), b.constant(noise(8, 1, 1)))
        return b.emit(ops.DepthToSpace(FIRST, 2, CRD), b.add(y, conv(b, x, 8, 1)))

    assert "Gather" not in compiled_ops(DCR_ONLY, build, tensor(1, 3, 4, 4))


def test_crd_permutes_the_channels_where_the_convolution_has_another_user():
    def build(b, x):
        y = conv(b, x, 8)
        return y, b.emit(ops.DepthToSpace(FIRST, 2, CRD), y)

    counts = compiled_ops(DCR_ONLY, build, tensor(1, 3, 4, 4))
    assert (counts["Gather"], counts["Conv"]) == (1, 1)


def test_crd_space_to_depth_permutes_the_channels():
    counts = compiled_ops(DCR_ONLY, lambda b, x: b.emit(ops.SpaceToDepth(LAST, 2, CRD), x), tensor(1, 4, 6, 3))
    assert counts == {"SpaceToDepth": 1, "Gather": 1}


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize(
    ("make", "batch", "channels"),
    [
        *[(lambda layout, order=order: ops.DepthToSpace(layout, 2, order), 2, 12) for order in ops.BlockOrder],
        *[(lambda layout, order=order: ops.SpaceToDepth(layout, 3, order), 2, 2) for order in ops.BlockOrder],
        (lambda layout: ops.SpaceToBatch(layout, (2, 3), ((1, 1), (0, 3))), 2, 2),
        (lambda layout: ops.BatchToSpace(layout, (2, 3), ((1, 0), (0, 2))), 12, 2),
    ],
)
def test_expansion_with_free_sizes(layout, make, batch, channels):
    target = only_layout(layout, lambda node: "missing" if isinstance(node.op, BLOCKS) else None)
    counts = compiled_ops(target, lambda b, x: b.emit(make(layout), x), tensor(*layout.join(batch, channels, "hw")))
    assert counts["Transpose"] == 1
