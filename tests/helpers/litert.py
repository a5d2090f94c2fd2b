"""Writes models as TFLite, and looks at the files through LiteRT."""

import tempfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from nnferry.executor.scheduler import execute
from tests.helpers.graphs import sample_inputs
from tests.helpers.oracles import open_file, saved


def assert_runs_alike(model, inputs=None, sizes=(5,), tolerance=1e-4, **options):
    """With XNNPACK and without, one interpreter gives the executor's results at each of the free sizes."""
    is_static = all(value.type.is_static for value in model.graph.inputs)
    trials = (
        [inputs]
        if inputs
        else [list(sample_inputs(model, size).values()) for size in sizes[: 1 if is_static else None]]
    )
    with tempfile.TemporaryDirectory() as folder:
        path = saved(model, "tflite", folder, **options)
        for plain in (False, True):
            runtime = open_file(path, plain=plain)
            for arrays in trials:
                what = f"{[f'{array.dtype}{list(array.shape)}' for array in arrays]}, plain={plain}"
                for got, expected in zip(runtime.run(arrays), execute(model.graph, arrays), strict=True):
                    if expected.dtype.kind == "f" or tolerance >= 1:
                        relative = tolerance if tolerance < 1 else 0
                        np.testing.assert_allclose(got, expected, relative, tolerance, err_msg=what, strict=True)
                    else:
                        np.testing.assert_array_equal(got, expected, what, strict=True)


def operator_names(path):
    """The first subgraph's operators, in order."""
    return [details["op_name"] for details in Interpreter(str(path))._get_ops_details()]


def outside_xnnpack(path, interpreter=None):
    """The operators that the delegate leaves to the built-in kernels."""
    interpreter = interpreter or Interpreter(str(path))
    interpreter.allocate_tensors()
    # The delegate's nodes come last, and so win over those that they replace.
    producers = {int(index): op for op in interpreter._get_ops_details() for index in op["outputs"]}
    pending, reached = [details["index"] for details in interpreter.get_output_details()], {}
    while pending:
        op = producers.get(int(pending.pop()))
        if op is not None and op["index"] not in reached:
            reached[op["index"]] = op["op_name"]
            pending.extend(op["inputs"])
    return [name for _, name in sorted(reached.items()) if name != "DELEGATE"]
