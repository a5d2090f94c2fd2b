"""A graph with its interface and everything else that a model file holds."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnferry.ir.graph import Graph
from nnferry.ir.source import Source
from nnferry.ir.types import Array, Perm
from nnferry.ir.weights import Weights
from nnferry.options import ImportOptions
from nnferry.support.records import frozen


@frozen
class Port:
    """The names of an input or output."""

    name: str
    aliases: tuple[str, ...] = ()  # OpenVINO's further tensor names
    signature_name: str | None = None  # its key in a TFLite signature
    moved: Perm | None = None  # how --io-layout transposed the source's tensor

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases, *([self.signature_name] if self.signature_name else []))


@frozen
class State:
    """A tensor that lasts from one call to the next."""

    name: str
    initial: Weights  # empty along an axis that grows
    ports: tuple[str, str] | None = None  # its names as an input and an output, where a format cannot hold it
    # The axes of `initial` that are broadcast to a size of an input: the axis, that input's name, and its axis.
    follows: tuple[tuple[int, str, int], ...] = ()
    is_exposed: bool = False  # a file is to take and return it, even in a format that could keep it

    def first_value(self, inputs: Mapping[str, Array]) -> Array:
        """Before a first call on these inputs."""
        sizes = {axis: inputs[name].shape[other] for axis, name, other in self.follows if name in inputs}
        shape = [sizes.get(axis, size) for axis, size in enumerate(self.initial.shape)]
        return np.array(np.broadcast_to(self.initial.array(), shape)) if sizes else self.initial.array()


@dataclass
class Model:
    """A neural network, as `nnferry.load` returns it.

    The graph has no side effects: after the inputs and outputs that `inputs` and `outputs` name, it takes
    and returns one tensor for each of `states`.
    """

    graph: Graph
    inputs: list[Port]
    outputs: list[Port]
    states: list[State] = field(default_factory=list)
    name: str = "model"
    format: str | None = None  # "onnx", "tflite" or "openvino"
    path: Path | None = None
    is_as_in_file: bool = False  # no option or pass has changed it, so a runtime may open `path` itself
    import_options: ImportOptions | None = None  # how `path` was read
    is_resized: bool = False  # an option has changed a size that the file fixes
    files: list[Path] = field(default_factory=list)  # every file that was read, weights too
    sources: list[Source] = field(default_factory=list)  # every node of the file, in its order
    properties: dict[str, str] = field(default_factory=dict)  # text metadata, which every format can carry
    attachments: dict[str, object] = field(default_factory=dict)  # what only `format` can carry, by description
    signature: str | None = None
    other_signatures: list[Model] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # what the user should know about the import
    # Imports the file again for given inputs, where a rank or an axis depends on them.
    specialize: Callable[[Mapping[str, Array]], Model] | None = None
    # Imports this signature again with these variables as state, if it holds any of them as a constant.
    sharing: Callable[[Collection[str]], Model | None] | None = None

    @property
    def label(self) -> str:
        """What to call this model in a message."""
        return self.path.name if self.path else self.name
