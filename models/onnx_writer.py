"""Write an ONNX graph node by node, so that the demo models keep the forms of real exports."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Writer:
    def __init__(self):
        self.nodes, self.weights = [], []

    def __call__(self, op_type, *operands, **attributes):
        name = f"{op_type.lower()}_{len(self.nodes)}"
        inputs = [self._operand(f"{name}.{n}", operand) for n, operand in enumerate(operands)]
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def _operand(self, name, operand):
        if isinstance(operand, str):
            return operand
        array = operand.detach().numpy() if hasattr(operand, "detach") else np.asarray(operand)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.weights.append(numpy_helper.from_array(array, name))
        return name

    def save(self, path, input_shape, output_shape):
        """The first node reads "image"; the last node's result becomes "result"."""
        self.nodes[-1].output[0] = "result"
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, input_shape)
        result = helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, output_shape)
        graph = helper.make_graph(self.nodes, path.stem, [image], [result], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6)
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, path)
