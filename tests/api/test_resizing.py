"""`--shape` on a model whose constants hold its size: resized properly, or refused."""

import numpy as np
import pytest

import nnferry
from tests.helpers.commands import write_onnx
from tests.helpers.graphs import noise
from tests.helpers.oracles import run_file

CONV = "c = Conv<pads=[1,1,1,1]>(x, w)"
# Each has the body of a graph, and its constants for a side of n.
MODELS = {
    "upsampling by reshapes": (
        f"""{CONV}  a = Reshape(c, column)  b = Concat<axis=1>(a, a)  d = Reshape(b, rows)
        e = Concat<axis=1>(d, d)  y = Reshape(e, picture)""",
        lambda n: {"column": [-1, 1], "rows": [-1, 2 * n], "picture": [-1, 4, 2 * n, 2 * n]},
    ),
    "resize to sizes": (f"{CONV}  y = Resize(c, , , sizes)", lambda n: {"sizes": [1, 4, 2 * n, 2 * n]}),
    "crop": (f"{CONV}  y = Slice(c, starts, stops, axes)", lambda n: {"starts": [1], "stops": [n - 1], "axes": [2]}),
    "slice of everything": (
        f"{CONV}  y = Slice(c, starts, stops, axes)",
        lambda n: {"starts": [0], "stops": [n], "axes": [2]},
    ),
    "every other row": (
        f"{CONV}  y = Slice(c, starts, stops, axes, steps)",
        lambda n: {"starts": [0], "stops": [n], "axes": [2], "steps": [2]},
    ),
    "global pool": (f"{CONV}  y = AveragePool<kernel_shape=[SIDE,SIDE]>(c)", lambda n: {}),
    "flattened positions": (f"{CONV}  y = Reshape(c, shape)", lambda n: {"shape": [1, 4, n * n]}),
}


def written(path, body, constants, side, batch=1):
    text = f"(float[{batch},3,{side},{side}] x) => (y) {{ {body.replace('SIDE', str(side))} }}"
    return write_onnx(path, text, w=(4, 3, 3, 3), **constants)


@pytest.mark.parametrize("asked", [[1, 3, 16, 16], [1, 3, "h", "w"]])
@pytest.mark.parametrize("name", MODELS)
def test_it_computes_what_an_export_at_the_new_size_does(name, asked, tmp_path):
    body, constants = MODELS[name]
    small, large = (written(tmp_path / f"{n}.onnx", body, constants(n), n) for n in (8, 16))
    result = nnferry.convert(small, tmp_path / "out.onnx", shapes={"x": asked}, verify=False)
    x = [noise(1, 3, 16, 16)]
    np.testing.assert_allclose(run_file(tmp_path / "out.onnx", x)[0], run_file(large, x)[0], atol=1e-5, strict=True)
    assert any("rewritten for the new" in notice for notice in result.notices)


def test_a_resized_model_is_verified_against_itself(tmp_path):
    body, constants = MODELS["upsampling by reshapes"]
    source = written(tmp_path / "m.onnx", body, constants(8), 8)
    verification = nnferry.convert(source, tmp_path / "m.tflite", shapes={"x": [1, 3, 16, 16]}).verification
    assert verification.status == "verified" and verification.weaker


def test_a_batch_is_never_flattened(tmp_path):
    source = written(tmp_path / "m.onnx", f"{CONV}  y = Reshape(c, shape)", {"shape": [1, -1]}, 8)
    with pytest.raises(nnferry.Error, match=r'Reshape "y_node" is written for the old size'):
        nnferry.load(source, shapes={"x": [3, 3, 8, 8]})


def test_a_sequence_whose_length_is_in_a_reshape_is_refused(tmp_path):
    text = "(float[2,6,4] x) => (y) { a = Relu(x)  y = Reshape(a, heads) }"
    source = write_onnx(tmp_path / "m.onnx", text, heads=[-1, 6, 2, 2])
    with pytest.raises(nnferry.Error, match=r'Reshape "y_node" is written for the old size'):
        nnferry.load(source, shapes={"x": [2, 12, 4]})
    assert nnferry.inspect(nnferry.load(source, shapes={"x": [5, 6, 4]})).outputs[0].shape == [5, 6, 2, 2]


def test_a_resize_at_the_start_keeps_its_size(tmp_path):
    source = written(tmp_path / "m.onnx", "r = Resize(x, , , sizes)  y = Conv(r, w)", {"sizes": [1, 3, 6, 6]}, 8)
    assert nnferry.inspect(nnferry.load(source, shapes={"x": [1, 3, 20, 20]})).outputs[0].shape == [1, 4, 4, 4]
