"""Makes a classifier's ONNX graph give tensors of numbers, as nnferry's importer has it."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nnferry.formats.onnx import PASSING_LABELS_ON

_INTEGER_LABELS = {
    "TreeEnsembleClassifier": "classlabels_int64s",
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
}


def leave_off_labels(graph: onnx.GraphProto) -> None:
    """A ZipMap passes its scores on, and labels that are text become their positions."""
    changed: set[str] = set()
    constants = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.STRING}
    for node in graph.node:
        texts = next((each for each in node.attribute if each.name == "classlabels_strings" and each.strings), None)
        if node.op_type == "ZipMap":
            # A Scaler, as the model need not import the standard domain.
            node.CopyFrom(
                helper.make_node("Scaler", node.input, node.output, domain=node.domain, offset=[0.0], scale=[1.0])
            )
        elif node.op_type in _INTEGER_LABELS and texts:
            texts.CopyFrom(helper.make_attribute(_INTEGER_LABELS[node.op_type], list(range(len(texts.strings)))))
        elif node.op_type == "ArrayFeatureExtractor" and (table := constants.get(node.input[0])):
            table.CopyFrom(numpy_helper.from_array(np.arange(np.prod(table.dims), dtype=np.int64), table.name))
        elif node.op_type not in PASSING_LABELS_ON or node.input[0] not in changed:
            continue
        changed.add(node.output[0])
    for declared in (*graph.output, *graph.value_info):
        if declared.name in changed:
            declared.ClearField("type")
