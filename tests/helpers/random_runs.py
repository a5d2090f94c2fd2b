"""The inputs of a random graph that are valid, with ONNX Runtime's results for them."""

import faulthandler
import multiprocessing
import warnings
from contextlib import suppress
from dataclasses import dataclass

import onnx
import onnxruntime


@dataclass(frozen=True)
class Run:
    inputs: list
    expected: list
    has_empty_tensor: bool = False

    def __str__(self):
        return " ".join(str(x.tolist() if x.dtype.kind == "i" else list(x.shape)) for x in self.inputs)


def valid_runs(model, candidates):
    """The inputs that ONNX Runtime takes, and for which ONNX defines every node's result. The first must be so."""
    session = _with_every_tensor(model)
    runs = [_run(session, model, candidates[0])[0]]
    pending = candidates[1:]
    while pending:
        # ONNX Runtime crashes on some invalid sizes, so it tries them in a copy of this process.
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=_send_runs, args=(sender, session, model, pending))
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the child needs no other thread
            child.start()
        sender.close()
        with receiver, suppress(EOFError):
            while pending:
                inputs = pending.pop(0)
                if (run := receiver.recv()) is not None:
                    runs.append(Run(inputs, run.expected, run.has_empty_tensor))
        child.join()
    return runs


def _with_every_tensor(model):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    outputs = [output.name for output in model.graph.output]
    inner = [name for node in model.graph.node for name in node.output if name not in outputs]
    exposed.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, inner))
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(exposed.SerializeToString(), settings)


def _run(session, model, inputs):
    """The run, and whether it is defined."""
    tensors = {port.name: x for port, x in zip(model.graph.input, inputs)}
    tensors |= zip([output.name for output in session.get_outputs()], session.run(None, tensors))
    run = Run(inputs, [tensors[y.name] for y in model.graph.output], any(x.size == 0 for x in tensors.values()))
    return run, all(_is_defined(node, tensors) for node in model.graph.node)


def _send_runs(sender, session, model, candidates):
    faulthandler.disable()
    for inputs in candidates:
        try:
            run, is_defined = _run(session, model, inputs)
        except Exception:  # its errors have no other common base
            run, is_defined = None, False
        sender.send(run if is_defined else None)


def _is_defined(node, tensors):
    """Not so for a window that does not fit, and for a mean or an extreme of no elements."""
    x, y = tensors.get(node.input[0]), tensors[node.output[0]]
    if x is None:
        return True
    if x.size == 0 and y.size > 0 and node.op_type.startswith(("Reduce", "Global")):
        return node.op_type in ("ReduceSum", "ReduceL2")
    given = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    if "kernel_shape" not in given:
        return True
    if 0 in x.shape[2:] or 0 in y.shape[2:]:
        return False
    if node.op_type == "ConvTranspose" or "pads" not in given:
        return True
    sides = zip(x.shape[2:], given["pads"], given["pads"][x.ndim - 2 :], given["strides"])
    spans = [size + before + after + (stride - 1) * given.get("ceil_mode", 0) for size, before, after, stride in sides]
    return all(span > (k - 1) * d for span, k, d in zip(spans, given["kernel_shape"], given["dilations"]))
