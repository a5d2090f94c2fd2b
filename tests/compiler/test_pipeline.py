"""--dump-passes and --skip-pass."""

import numpy as np
import pytest

import nnferry
from nnferry.compiler.pipeline import PIPELINE
from nnferry.engines.base import EngineOptions
from nnferry.engines.litert import LiteRTEngine
from nnferry.ir import DType, ops
from tests.helpers.commands import nnferry_command, write_onnx
from tests.helpers.graphs import model_of, noise, sample_inputs, tensor
from tests.helpers.mutations import seed_files
from tests.helpers.oracles import READABLE, run_as, run_file, saved

OPTIONAL = sorted({each.name for each in PIPELINE if each.is_optional})


@pytest.fixture
def source(tmp_path):
    text = "(float[1,3,8,8] x) => (float[1,4,6,6] y) { c = Conv(x, w)  a = Abs(c)  y = Pow(a, half) }"
    return write_onnx(tmp_path / "m.onnx", text, w=(4, 3, 3, 3), half=np.float32(0.5))


def test_each_pass_that_runs_leaves_the_ir_and_its_rules(source, tmp_path):
    result = nnferry_command("convert", source, tmp_path / "m.tflite", "--no-verify", "--dump-passes", tmp_path / "ir")
    dumps = {file.stem[3:]: file.read_text() for file in sorted((tmp_path / "ir").iterdir())}
    assert result.exit_code == 0
    assert list(dumps)[:4] == ["import", "simplify", "legalize", "layout"]
    assert "Pow(" in dumps["import"] and "Pow(" not in dumps["simplify"]
    assert dumps["simplify"].startswith("# 1 x pow-half-to-sqrt\n")
    assert "channels_last" in dumps["legalize"] and "channels_last" not in dumps["simplify"]


@pytest.mark.parametrize("name", ["simplify", "pow-half-to-sqrt", "POW_HALF_TO_SQRT"])
def test_a_skipped_pass_or_rule_is_not_applied(name, source, tmp_path):
    result = nnferry.convert(source, tmp_path / "out.onnx", verify=False, skip_passes=name)
    assert result.rewrites == {}
    assert "Pow" in nnferry.inspect(nnferry.load(tmp_path / "out.onnx")).operators
    x = [noise(1, 3, 8, 8)]
    np.testing.assert_allclose(run_file(tmp_path / "out.onnx", x), run_file(source, x), atol=1e-5)


@pytest.mark.parametrize("format", READABLE)
@pytest.mark.parametrize("skipped", [*([name] for name in OPTIONAL), OPTIONAL], ids=" ".join)
def test_the_result_is_right_without_the_optional_passes(skipped, format, tmp_path):
    for path in seed_files("onnx", tmp_path):
        model = nnferry.load(path)
        inputs = list(sample_inputs(model).values())
        for got, want in zip(run_as(model, format, inputs, skip_passes=skipped), run_file(path, inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4, err_msg=path.name)


@pytest.mark.parametrize(
    ("name", "message"), [("legalize", "cannot be skipped"), ("simplfy", 'did you mean "simplify"')]
)
def test_only_what_is_optional_can_be_skipped(name, message, source, tmp_path):
    result = nnferry_command("convert", source, tmp_path / "m.tflite", "--skip-pass", name)
    assert (result.exit_code, message in result.stderr, (tmp_path / "m.tflite").exists()) == (1, True, False)


def test_sizes_after_an_unrolled_loop_are_known(tmp_path):
    """A GPU's buffers have the sizes that the file declares."""

    def build(b, x):
        def body(carried):
            return [b.add(carried[0], 1), b.concat([carried[1], x], 0)]

        _, rows = b.loop([b.scalar(0, DType.INT32), x], lambda carried: b.emit(ops.Less(), carried[0], 3), body)
        return b.emit(ops.Exp(), b.emit(ops.Tanh(), rows))

    path = saved(model_of(build, tensor(1, 4)), "tflite", tmp_path, target="litert-gpu")
    assert LiteRTEngine(path, EngineOptions()).outputs[0].shape == (4, 4)


def test_each_stage_of_a_conversion_is_reported(source, tmp_path):
    stages = []
    nnferry.convert(source, tmp_path / "m.tflite", progress=lambda stage, done, total: stages.append(stage))
    assert stages[:4] == ["reading", "converting", "verifying: starting LiteRT", "verifying: input 1"]
