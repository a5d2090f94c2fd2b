"""IR files that OpenVINO itself writes and runs, as an oracle for the importer."""

import functools

import numpy as np

import nnferry
from nnferry.formats.openvino_library import openvino

ov = openvino()


@functools.cache
def core():
    return ov.Core()


def layer(name, opset, *inputs, **attributes):
    """A node of any opset. Inputs that are no nodes become constants, and a float one float32."""
    factory = openvino("utils.node_factory").NodeFactory(f"opset{opset}")
    return factory.create(name, [as_output(x) for x in inputs], attributes)


def as_output(x):
    if not isinstance(x, ov.Node | ov.Output):
        array = np.asarray(x)
        x = ov.op.Constant(array.astype(np.float32) if array.dtype == np.float64 else array)
    return x.output(0) if isinstance(x, ov.Node) else x


def parameter(like, free=()):
    shape = [-1 if axis in free else size for axis, size in enumerate(like.shape)]
    return ov.op.Parameter(ov.Type(like.dtype), ov.PartialShape(shape))


def written(folder, build, *inputs, free=(), half=False):
    """The path of the model `build(x0, x1, ...)`, for inputs like these arrays."""
    parameters = [parameter(array, free) for array in inputs]
    for n, each in enumerate(parameters):
        each.output(0).set_names({f"x{n}"})
    built = build(*parameters)
    outputs = built.outputs() if isinstance(built, ov.Node) else [as_output(x) for x in built]
    ov.save_model(ov.Model(outputs, parameters), folder / "source.xml", compress_to_fp16=half)
    return folder / "source.xml"


def request_for(path, **config):
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, **config}
    return core().compile_model(core().read_model(path), "CPU", config).create_infer_request()


def in_openvino(path, inputs, **config):
    return list(request_for(path, **config).infer(list(inputs)).to_tuple())


def in_executor(path, inputs, **options):
    model = nnferry.load(path, **options)
    return list(nnferry.run(model, {port.name: x for port, x in zip(model.inputs, inputs, strict=True)}).values())


def assert_same(actual, expected, tolerance=1e-4):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)
