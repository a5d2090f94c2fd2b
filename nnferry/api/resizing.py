"""Reads a model at other sizes than its file fixes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nnferry.compiler.pipeline import simplified
from nnferry.errors import ArgumentError, Error
from nnferry.executor.folding import FoldingBuilder
from nnferry.importers.reading import read_model
from nnferry.ir import Model, Port, Shape, TensorType, free
from nnferry.ir.copying import copy_graph
from nnferry.options import ImportOptions
from nnferry.passes.fixed_sizes import fixed_node


def read_at_size(path: Path, options: ImportOptions) -> Model:
    """As `read_model`, but where constants hold the old size they are rewritten, or else the model is refused."""
    failure = None
    try:
        model = read_model(path, options)
        if not model.is_resized:
            return model
    except Error as error:
        if not options.shapes:
            raise
        failure = error
    try:
        own = _at_own_size(path, options)
    except Error:
        if failure is None:
            return model
        raise failure from None
    if failure is None:
        node = fixed_node(own.graph, model.graph)
        if node is None:
            return model
        op = node.sources[0].qualified_op if node.sources else node.op.name
        failure = ArgumentError(
            f'cannot resize {own.label}: {op} "{node.label}" is written for the old size',
            "export the model again at the new size, or with free dimensions",
        )
    with suppress(Error):
        if resized := _with_other_sides(own, options):
            return resized
    raise failure


def _asked(port: Port, options: ImportOptions) -> list[int | str] | None:
    return next((list(options.shapes[name]) for name in port.names if name in options.shapes), None)


def _at_own_size(path: Path, options: ImportOptions) -> Model:
    """With the sizes that the file fixes, and for its free dimensions those that are asked for."""
    plain = read_model(path, replace(options, shapes={}))
    shapes = dict(options.shapes)
    for port, value in zip(plain.inputs, plain.graph.inputs):
        if (asked := _asked(port, options)) and len(asked) == value.rank:
            sizes = [size if isinstance(size, int) else other for size, other in zip(value.shape, asked)]
            shapes.update((name, sizes) for name in port.names if name in shapes)
    return read_model(path, replace(options, shapes=shapes))


def _with_other_sides(own: Model, options: ImportOptions) -> Model | None:
    """The model for pictures of another height and width, made as `run` makes it, if that takes every node along."""
    from nnferry.images.stretching import stretched

    unknowns = {
        size: options.dims.get(size) or free(size)
        for s in options.shapes.values()
        for size in s
        if isinstance(size, str)
    }
    types = [value.type for value in own.graph.inputs]
    for index, port in enumerate(own.inputs):
        if asked := _asked(port, options):
            shape: Shape = tuple(unknowns[size] if isinstance(size, str) else size for size in asked)
            types[index] = TensorType(types[index].dtype, shape)
    model = simplified(own)
    graph = stretched(model.graph, types)
    before, after = copy_graph(graph, b=FoldingBuilder()), copy_graph(graph, types, FoldingBuilder())
    if fixed_node(before, after):
        return None
    notice = "the model has its size in constants, which were rewritten for the new one"
    # Without a path, verification knows that the file itself is no reference at this size.
    return replace(
        model,
        graph=after,
        path=None,
        import_options=None,
        specialize=None,
        other_signatures=[],
        notices=[*own.notices, notice],
    )
