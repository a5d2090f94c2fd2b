"""The intermediate representation. It knows nothing of formats, passes or kernels."""

from nnferry.ir import ops
from nnferry.ir.builder import Builder
from nnferry.ir.dims import Dim, Free, free
from nnferry.ir.graph import Graph, Node, Value
from nnferry.ir.model import Model, Port, State
from nnferry.ir.op import Op
from nnferry.ir.source import Source, SourceTensor
from nnferry.ir.types import UNKNOWN, Array, DType, Layout, Perm, Shape, TensorType
from nnferry.ir.weights import Weights

__all__ = [
    "UNKNOWN",
    "Array",
    "Builder",
    "DType",
    "Dim",
    "Free",
    "Graph",
    "Layout",
    "Model",
    "Node",
    "Op",
    "Perm",
    "Port",
    "Shape",
    "Source",
    "SourceTensor",
    "State",
    "TensorType",
    "Value",
    "Weights",
    "free",
    "ops",
]
