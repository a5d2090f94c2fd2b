"""Layers that pick, place, sort or search."""

from __future__ import annotations

from nnferry.formats.openvino import COMBINATIONS
from nnferry.importers import composites
from nnferry.importers.openvino.site import Site, indices, modern, number, scalar
from nnferry.ir import Builder, Dim, DType, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.types import normalize_axis


def _merged(b: Builder, x: Value, count: int) -> Value:
    """With the first `count` axes as one."""
    return b.reshape(x, [-1, *b.dims(x)[count:]])


@modern("Gather")
def gather(at: Site, x: Value, picks: Value, axis_operand: Value) -> Value:
    """An index outside the axis gives zeros. Before opset 8, so does a negative one."""
    b, picks = at.b, indices(at.b, picks)
    axis, batch_axes = normalize_axis(number(axis_operand), x.rank), at.integer("batch_dims", 0)
    if (axis, batch_axes, picks.rank) == (0, 0, 1) and x in at.context.caches:
        # The order of the beams. OpenVINO makes it a part of its kernel for attention, which a guard would prevent.
        return b.gather(x, picks)
    # Where OpenVINO folds the layer, or makes it a slice, a negative index counts from the end in any opset.
    is_folded = picks.is_constant and (picks.rank == 0 or x.is_constant or x.type.contents is not None)
    wraps = at.opset >= 8 or is_folded
    if _are_inside(picks, x.shape[axis], wraps):
        return composites.gather_in_batches(b, x, picks, axis, batch_axes, wraps=wraps)
    if picks.is_constant and not wraps and picks.array().min() < 0:
        at.note("before opset 8, OpenVINO gives zeros for a negative index, and so does nnferry")
    size = b.cast(b.dim(x, axis), picks.dtype)
    is_late_enough = b.emit(ops.GreaterEqual(), picks, b.emit(ops.Neg(), size) if wraps else 0)
    is_inside = b.emit(ops.And(), is_late_enough, b.emit(ops.Less(), picks, size))
    y = composites.gather_in_batches(b, x, b.where(is_inside, picks, 0), axis, batch_axes, wraps=wraps)
    batch_axes += picks.rank if batch_axes < 0 else 0
    others = [*range(batch_axes, axis), *range(axis + picks.rank - batch_axes, y.rank)]
    return b.where(b.unsqueeze(is_inside, others), y, 0)


def _are_inside(picks: Value, size: Dim, wraps: bool) -> bool:
    """Whether no index can lie outside an axis of this size, unless the axis is empty."""
    if picks.type.size == 0:
        return True
    known = [int(picks.array().min()), int(picks.array().max())] if picks.is_constant else picks.type.contents
    if known is not None and None not in known:
        return all(_is_inside(pick, size, wraps) for pick in known if pick is not None)
    while picks.node is not None and (picks.node.op.moves_data or isinstance(picks.node.op, ops.Cast)):
        picks = picks.node.inputs[0]
    search = picks.node
    if search is None or not isinstance(search.op, ops.TopK | ops.ArgReduce) or picks is not search.outputs[-1]:
        return False
    return is_nonnegative(size - search.inputs[0].shape[search.op.axis])


def _is_inside(pick: Dim, size: Dim, wraps: bool) -> bool:
    if pick in (0, size - 1) or (wraps and pick == -1):
        return True
    return is_nonnegative(size - 1 - pick) and is_nonnegative(pick + size if wraps else pick)


@modern("GatherElements")
def gather_elements(at: Site, x: Value, picks: Value) -> Value:
    return at.b.emit(ops.GatherElements(at.axis(x), wraps=True), x, indices(at.b, picks))


@modern("GatherND")
def gather_nd(at: Site, x: Value, picks: Value) -> Value:
    batch_axes = at.integer("batch_dims", 0)
    picked = at.b.emit(ops.GatherND(batch_axes, wraps=True), x, indices(at.b, picks))
    return _merged(at.b, picked, batch_axes) if at.opset < 8 and batch_axes > 1 else picked


@modern("ScatterUpdate")
def scatter_update(at: Site, x: Value, places: Value, updates: Value, axis_operand: Value) -> Value:
    b, axis = at.b, normalize_axis(number(axis_operand), x.rank)
    sizes = b.dims(x)
    updates = b.move_axis(b.reshape(updates, [*sizes[:axis], -1, *sizes[axis + 1 :]]), axis, 0)
    places = b.reshape(indices(b, places), [-1, 1])
    return b.move_axis(b.emit(ops.ScatterND(wraps=True), b.move_axis(x, axis, 0), places, updates), 0, axis)


@modern("ScatterNDUpdate")
def scatter_nd(at: Site, x: Value, places: Value, updates: Value) -> Value:
    if at.word("reduction", "none") == "sub":
        combine, updates = ops.Combine.ADD, at.b.emit(ops.Neg(), updates)
    else:
        combine = at.choice("reduction", COMBINATIONS, "none")
    if places.rank == 1 and places.shape[0] == x.rank:
        updates = at.b.reshape(updates, [])
    return at.b.emit(ops.ScatterND(combine, wraps=True), x, indices(at.b, places), updates)


@modern("ScatterElementsUpdate")
def scatter_elements(at: Site, x: Value, places: Value, updates: Value, axis_operand: Value) -> Value:
    b, axis, places = at.b, normalize_axis(number(axis_operand), x.rank), indices(at.b, places)

    def scattered(into: Value, items: Value, combine: ops.Combine) -> Value:
        return b.emit(ops.ScatterElements(axis, combine, wraps=True), into, places, items)

    def filled(like: Value, fill: float) -> Value:
        return b.full(b.shape(like), fill, x.dtype)

    averages, keeps = at.word("reduction", "none") == "mean", at.flag("use_init_val", True)
    combine = ops.Combine.ADD if averages else at.choice("reduction", COMBINATIONS, "none")
    if not keeps and combine is not ops.Combine.REPLACE:
        # An update is as good a start for a maximum as its absence would be.
        neutral = {ops.Combine.ADD: 0, ops.Combine.MUL: 1}.get(combine)
        x = scattered(x, updates if neutral is None else filled(updates, neutral), ops.Combine.REPLACE)
    result = scattered(x, updates, combine)
    if not averages:
        return result
    counts = b.maximum(scattered(filled(x, int(keeps)), filled(updates, 1), combine), 1)
    if x.dtype.is_integer:
        at.note("OpenVINO rounds an integer mean towards zero and not down, and so does nnferry")
    return b.div(result, counts)


@modern("OneHot")
def one_hot(at: Site, picks: Value, depth: Value, on: Value, off: Value) -> Value:
    b, picks = at.b, indices(at.b, picks)
    if at.word("negative_indices_mode", "ignore_negative") == "normalize":
        picks = b.where(b.emit(ops.Less(), picks, 0), b.add(picks, scalar(b, depth, picks.dtype)), picks)
    is_hot = composites.is_hot(b, picks, scalar(b, depth, DType.INT64), at.integer("axis"))
    return b.where(is_hot, b.reshape(on, []), b.reshape(off, []))


@modern("TopK")
def top_k(at: Site, x: Value, k: Value) -> list[Value]:
    b, axis, largest = at.b, at.axis(x, -1), at.word("mode", "max") == "max"
    k = scalar(b, k, DType.INT64)
    if isinstance(x.shape[axis], int) or not k.is_constant:
        k = b.minimum(k, b.dim(x, axis))
    if k.is_constant and number(k) == 1:
        values = b.reduce(ops.Reduction.MAX if largest else ops.Reduction.MIN, x, [axis])
        places = b.emit(ops.ArgReduce(axis, largest), x)
    else:
        values, places = b.emit_all(ops.TopK(axis, largest), x, k)
        if at.word("sort", "value") == "index":
            places, order = b.emit_all(ops.TopK(axis, largest=False), places, k)
            values = b.emit(ops.GatherElements(axis), values, order)
    places = b.cast(places, at.dtype("index_element_type", "i32"))
    # An old converter left out the port that nobody used.
    (first, *others) = at.layer.outputs
    gives_places = not others and (first.precision or at.layer.element.get("precision")) in ("I32", "I64")
    return [places] if gives_places and x.dtype.is_float else [values, places]


@modern("NonZero")
def non_zero(at: Site, x: Value) -> Value:
    places = at.b.emit(ops.NonZero(), at.b.with_rank(x, 1))
    return at.b.cast(at.b.transpose(places, [1, 0]), at.dtype("output_type", "i64"))


@modern("Unique")
def unique(at: Site, x: Value, axis: Value | None = None) -> list[Value]:
    b = at.b
    x, along = (b.reshape(x, [-1]), 0) if axis is None else (x, normalize_axis(number(axis), x.rank))
    values, firsts, owners, counts = b.emit_all(ops.Unique(along, at.flag("sorted", True)), x)
    index = at.dtype("index_element_type", "i64")
    return [values, b.cast(firsts, index), b.cast(owners, index), b.cast(counts, at.dtype("count_element_type", "i64"))]


def _insertion_points(b: Builder, edges: Value, x: Value, *, after_equal: bool) -> Value:
    edges = b.unsqueeze(edges, [-2]) if edges.rank > 1 else edges
    passed = b.emit(ops.LessEqual() if after_equal else ops.Less(), edges, b.unsqueeze(x, [-1]))
    return b.reduce(ops.Reduction.SUM, b.cast(passed, DType.INT32), [-1], keep=False)


@modern("Bucketize")
def bucketize(at: Site, x: Value, edges: Value) -> Value:
    b, dtype = at.b, x.dtype if x.dtype.is_float else edges.dtype
    after_equal = not at.flag("with_right_bound", True)
    points = _insertion_points(b, b.cast(edges, dtype), b.cast(x, dtype), after_equal=after_equal)
    return b.cast(points, at.dtype("output_type", "i64"))


@modern("SearchSorted")
def search_sorted(at: Site, edges: Value, x: Value) -> Value:
    points = _insertion_points(at.b, edges, x, after_equal=at.flag("right_mode"))
    return at.b.cast(points, at.dtype("output_type", "i64"))


def _looked_up(b: Builder, table: Value, picks: Value, weights: Value | None) -> Value:
    rows = b.gather(table, picks)
    return rows if weights is None else b.mul(rows, b.unsqueeze(weights, range(weights.rank, rows.rank)))


@modern("EmbeddingBagPackedSum", "EmbeddingBagPacked")
def embedding_bag_packed(at: Site, table: Value, picks: Value, weights: Value | None = None) -> Value:
    kind = at.member("reduction", ops.Reduction, "sum")
    return at.b.reduce(kind, _looked_up(at.b, table, picks, weights), [1], keep=False)


def _summed_bags(at: Site, table: Value, rows: Value, owners: Value, count: Value, default: Value | None) -> Value:
    b, owners = at.b, at.b.reshape(owners, [-1, 1])
    add = ops.ScatterND(ops.Combine.ADD)
    sums = b.emit(add, b.full([count, *b.dims(table)[1:]], 0, table.dtype), owners, rows)
    sizes = b.emit(add, b.full([count], 0, table.dtype), owners, b.full([b.dim(rows, 0)], 1, table.dtype))
    sizes = b.along(sizes, 0, table.rank)
    if at.word("reduction", "sum") == "mean":
        sums = b.div(sums, b.maximum(sizes, 1))
    if default is None or number(default) < 0:
        return sums
    return b.where(b.emit(ops.Equal(), sizes, 0), b.gather(table, number(default)), sums)


@modern("EmbeddingBagOffsetsSum", "EmbeddingBagOffsets")
def embedding_bag_offsets(
    at: Site, table: Value, picks: Value, offsets: Value, default: Value | None = None, weights: Value | None = None
) -> Value:
    b = at.b
    places = b.cast(b.arange(b.dim(picks, 0)), offsets.dtype)
    owners = b.sub(_insertion_points(b, offsets, places, after_equal=True), 1)
    rows = _looked_up(b, table, picks, weights)
    # Indices before the first offset belong to no bag.
    rows = b.mul(rows, b.along(b.cast(b.emit(ops.GreaterEqual(), owners, 0), rows.dtype), 0, rows.rank))
    return _summed_bags(at, table, rows, b.maximum(owners, 0), b.dim(offsets, 0), default)


@modern("EmbeddingSegmentsSum")
def embedding_segments(at: Site, table: Value, picks: Value, owners: Value, count: Value, *optional: Value) -> Value:
    default, weights = (*optional, None, None)[:2]
    rows = _looked_up(at.b, table, picks, weights)
    return _summed_bags(at, table, rows, owners, scalar(at.b, count, DType.INT64), default)
