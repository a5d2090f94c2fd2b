"""ONNX's protobuf classes, without the rest of the `onnx` package.

`import onnx` takes longer than converting a small model does, and a whole second on Python 3.11. So the package is
imported only inside the few functions that need its schemas or its rarer element types.
"""

from __future__ import annotations

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as _generated
else:
    # Protobuf makes one class for each message, so a later `import onnx` gets these same classes.
    _spec = PathFinder.find_spec("onnx.onnx_ml_pb2", find_spec("onnx").submodule_search_locations)
    _generated = module_from_spec(_spec)
    _spec.loader.exec_module(_generated)

AttributeProto = _generated.AttributeProto
FunctionProto = _generated.FunctionProto
GraphProto = _generated.GraphProto
ModelProto = _generated.ModelProto
NodeProto = _generated.NodeProto
OperatorSetIdProto = _generated.OperatorSetIdProto
SparseTensorProto = _generated.SparseTensorProto
StringStringEntryProto = _generated.StringStringEntryProto
TensorProto = _generated.TensorProto
TypeProto = _generated.TypeProto
ValueInfoProto = _generated.ValueInfoProto
