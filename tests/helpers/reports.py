"""Small models that give a gap report something to say."""

import onnx

import nnferry
from tests.helpers.commands import onnx_text, small_network, write_onnx

HOSTILE = '</script><!--<img src=x onerror="document.title=1">|[a](http://b) @c \x1b[2J\n$x'
_IMAGE = "float[1,3,16,16] image"
_CONV = "Conv<pads = [1,1,1,1]>"
_MODELS = {
    "gamma": f"""({_IMAGE}, float[1,8,1,1] gamma) => (float[1,8,16,16] y) {{
        features = {_CONV}(image, w)
        level = Sigmoid(features)
        corrected = Pow(level, gamma)
        mixed = {_CONV}(corrected, inner)
        sum = Add(mixed, features)
        y = Relu(sum)
    }}""",
    "any_size": f"(float[1,3,h,w] image) => (float[1,8,h,w] y) {{ c = {_CONV}(image, w)  y = Relu(c) }}",
    "upscale": f"({_IMAGE}) => (float[1,2,32,32] y) {{ c = {_CONV}(image, w)  y = DepthToSpace<blocksize = 2>(c) }}",
    "classify": f"({_IMAGE}) => (int64[1,1,1,1] y) {{ p = GlobalAveragePool(image)  y = ArgMax<axis = 1>(p) }}",
    "embedding": "(int64[4] ids) => (float[4,3,3,3] y) { rows = Gather(w, ids)  y = Tanh(rows) }",
    "normalize": "(float[2,8] x) => (float[2,8] y) { e = Erf(x)  y = Softmax(e) }",
    "half": "(float16[2,8] x) => (float16[2,8] y) { s = Sigmoid(x)  y = Mul(s, x) }",
}


def write_hostile(path):
    """Its last node has HOSTILE for its name and its operator."""
    model = onnx_text("(float[3] x) => (float[3] y) { r = Relu(x)  p = Pow(r, x)  y = Neg(p) }")
    last = model.graph.node[-1]
    last.name, last.op_type, last.domain = HOSTILE, HOSTILE, "z"
    model.opset_import.add(domain="z", version=1)
    onnx.save(model, path)
    return path


def write_model(folder, name):
    return write_onnx(folder / f"{name}.onnx", _MODELS[name], w=(8, 3, 3, 3), inner=(8, 8, 3, 3))


def write_ten_models(folder):
    """In all three formats."""
    plain = [folder / f"plain.{suffix}" for suffix in ("onnx", "tflite", "xml")]
    onnx.save(small_network(), plain[0])
    for path in plain[1:]:
        nnferry.save(nnferry.load(plain[0]), path)
    return [*(write_model(folder, name) for name in _MODELS), *plain]
