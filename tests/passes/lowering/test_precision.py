import numpy as np

from nnferry.compiler.pipeline import compile_model
from nnferry.executor.scheduler import execute
from nnferry.ir import DType, ops
from nnferry.options import ExportOptions
from nnferry.passes.target import Target
from tests.helpers.graphs import model_of, noise, op_counts, tensor

NO_HALVES = Target(
    "no halves", lambda node: "float16" if node.output.dtype is DType.FLOAT16 and node.op.name != "Cast" else None
)


def test_float16_is_widened_once():
    model = model_of(lambda b, x: b.emit(ops.Tanh(), b.emit(ops.Exp(), b.add(x, x))), tensor(3, dtype="float16"))
    assert op_counts(compile_model(model, NO_HALVES).model.graph)["Cast"] <= 3


def test_the_models_own_rounding_stays():
    model = model_of(lambda b, x: b.cast(b.emit(ops.Neg(), b.cast(x, DType.FLOAT16)), DType.FLOAT32), tensor(1))
    assert execute(compile_model(model, NO_HALVES).model.graph, [np.float32([2049])])[0] == -2048


def test_fp16_option_spares_settings_and_large_values():
    def build(b, x):
        return [b.emit(ops.Max(), x, b.constant(data)) for data in (noise(32), noise(32) * 1e6, noise(2, 1))]

    fitted = compile_model(model_of(build, tensor(32)), NO_HALVES, ExportOptions(fp16=True)).model
    assert [bool(value.weights.half) for value in fitted.graph.constants()] == [True, False, False]
    assert "too large for float16" in fitted.notices[0]
