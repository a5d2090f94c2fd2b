"""Look-ups by key, and of sparse lists of rows."""

from __future__ import annotations

from nnferry.importers.tflite.call import Call, converts
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_rank, require


@converts("HASHTABLE_LOOKUP")
def hashtable_lookup(call: Call, b: Builder) -> list[Value]:
    """The rows of the keys, with zeros for a key that the table lacks, and which keys it has."""
    wanted, keys, rows = call.raw(0), call.raw(1), call.raw(2)
    check_rank(keys.type, 1, "the list of keys")
    (count,) = keys.type.static_shape
    # The keys are sorted, so a binary search finds the last one that is not above each.
    places = b.full(b.shape(wanted), 0, DType.INT32)
    for power in reversed(range(max(count - 1, 0).bit_length())):
        further = b.minimum(b.add(places, 2**power), count - 1)
        places = b.where(b.emit(ops.LessEqual(), b.gather(keys, further), wanted), further, places)
    is_found = b.emit(ops.Equal(), b.gather(keys, places), wanted)
    return [b.where(b.along(is_found, 0, rows.rank), b.gather(rows, places), 0), b.cast(is_found, DType.UINT8)]


@converts("EMBEDDING_LOOKUP_SPARSE")
def embedding_lookup_sparse(call: Call, b: Builder) -> Value:
    """Weighted rows, combined along the last axis of a sparse tensor of their numbers."""
    ids, indices, weights, table = call.raw(0), call.raw(1), call.input(3), call.input(4)
    check_rank(indices.type, 2, "the list of positions")
    sizes, combiner = b.elements(call.sizes(2))[:-1], call.option("combiner", "SUM")
    require(combiner in ("SUM", "MEAN", "SQRTN"), f"the combiner {combiner} is unknown")
    strides = b.vector([*(b.product(sizes[axis + 1 :]) for axis in range(len(sizes))), 0])
    targets = b.reduce(ops.Reduction.SUM, b.mul(indices, b.cast(strides, indices.dtype)), [1])

    def total(terms: Value) -> Value:
        zeros = b.full([b.product(sizes), *b.sizes(terms)[1:]], 0, terms.dtype)
        return b.emit(ops.ScatterND(ops.Combine.ADD), zeros, targets, terms)

    y = total(b.mul(b.gather(table, ids), b.along(weights, 0, table.rank)))
    if combiner != "SUM":
        norms = total(weights) if combiner == "MEAN" else b.emit(ops.Sqrt(), total(b.mul(weights, weights)))
        is_empty = b.emit(ops.Equal(), total(b.full(b.shape(weights), 1, weights.dtype)), 0)
        y = b.div(y, b.along(b.where(is_empty, 1, norms), 0, table.rank))
    return b.reshape(y, [*sizes, *b.sizes(table)[1:]])
