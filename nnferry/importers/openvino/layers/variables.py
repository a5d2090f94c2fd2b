"""Variables, which last from one call to the next."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.layers.recurrent import read_variable, zeros
from nnferry.importers.openvino.site import Site, modern
from nnferry.ir import State, TensorType, Value, Weights, free, ops


@modern("ReadValue")
def read_value(at: Site, initial: Value | None = None) -> Value:
    name, declared = at.text("variable_id"), at.text("variable_shape", "").replace(" ", "").split(",")
    if initial is None:
        if not "".join(declared).isdigit():
            raise UnsupportedError("a variable of free size with no first value")
        return read_variable(
            at, name, zeros(TensorType(at.dtype("variable_type"), tuple(at.integers("variable_shape"))))
        )
    weights = _first_value(initial)
    if name in at.context.read or (initial.type.is_static and 0 not in initial.shape):
        return read_variable(at, name, weights)
    # It starts empty and grows, or takes a size from the inputs.
    is_fixed = [size.isdigit() for size in declared] if len(declared) == initial.rank else initial.shape
    shape = [size if stays and isinstance(size, int) else free() for size, stays in zip(initial.shape, is_fixed)]
    session = at.context.session
    follows = [
        (axis, *session.input_with(size)) for axis, size in enumerate(initial.shape) if not isinstance(size, int)
    ]
    # OpenVINO names a variable after the input and the output that it replaced.
    names = at.layer.outputs[0].names
    ports = next(((one, name[len(one) :]) for one in names if name.startswith(one) and one != name), None)
    at.context.read[name] = session.add_free_state(State(name, weights, ports, tuple(follows)), shape)
    if 0 in initial.shape:
        at.context.caches.add(at.context.read[name])
    return at.context.read[name]


def _first_value(initial: Value) -> Weights:
    """A size that is free counts as 1."""
    if initial.weights is not None:
        return initial.weights
    # Folding leaves a large tensor of one value as an Expand.
    made = initial.made_by(ops.Expand)
    if made is None or not made[1][0].is_constant:
        raise UnsupportedError("a variable whose first value is computed at run time")
    shape, fill = tuple(size if isinstance(size, int) else 1 for size in initial.shape), made[1][0].array()
    return Weights(initial.dtype, shape, lambda: np.broadcast_to(fill, shape))


@modern("Assign")
def assign(at: Site, x: Value) -> Value:
    """The reader takes the variables' next values from these layers' operands."""
    return x
