import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from nnferry.formats.onnx import NEWEST_OPSET, ir_version_for

MODEL = Path(__file__).parents[2] / "models" / "super_resolution_x2.onnx"


def test_each_opset_gets_the_file_version_that_onnx_gives_it():
    for opset in range(7, min(NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1):
        assert ir_version_for(opset) == max(
            4, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
        )


@pytest.mark.parametrize("implementation", ["upb", "python"])
def test_a_plain_conversion_does_without_the_package_which_still_loads_afterwards(implementation, tmp_path):
    program = """if True:
        import sys, nnferry
        nnferry.convert(*sys.argv[1:], verify=False)
        assert "onnx" not in sys.modules and "ml_dtypes" not in sys.modules
        import onnx
        from nnferry.formats.onnx_messages import ModelProto
        assert onnx.ModelProto is ModelProto
        onnx.checker.check_model(onnx.load(sys.argv[2]), full_check=True)
    """
    variables = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": implementation}
    subprocess.run([sys.executable, "-c", program, MODEL, tmp_path / "a.onnx"], env=variables, check=True)
