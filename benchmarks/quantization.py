"""The error of `nnferry quantize` beside that of ONNX Runtime's quantize_static (QDQ, per channel, MinMax).

    python benchmarks/quantization.py --pictures DIR [--corpus DIR]

Both calibrate on the same crops of half of the pictures, and are judged on crops of the other half. The error is
the L2 norm of the difference from the float model's outputs, over their norm. Every file runs in its own runtime:
ONNX Runtime without its fused int8 kernels, which overflow on x86 processors that lack VNNI, unless --fused is given.
"""

import argparse
import logging
import statistics
import string
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import tflite
from onnxruntime.quantization import CalibrationDataReader, CalibrationMethod, QuantFormat, quantize_static
from PIL import Image, ImageDraw

import nnferry
from nnferry.engines.base import EngineOptions
from nnferry.engines.registry import open_engine
from nnferry.images.files import is_picture_file
from nnferry.images.ports import picture_input
from nnferry.images.preprocessing import Preprocessing

DEMOS = Path(__file__).parents[1] / "models"
# Each with the range of its input.
DEMO_MODELS = {"stained_glass.onnx": (0, 255), "super_resolution_x2.onnx": (0, 1)}
CORPUS_MODELS = {
    "mobilenet_v2_035.onnx": (-1, 1),
    "yolox_nano.onnx": (0, 255),
    "ppocr_v3_det.onnx": (-2, 2),
    "quicksrnet_small_fp32.tflite": (0, 1),
}
# Words are written on these models' pictures: without any, the output is all zeros.
READS_TEXT = ("ppocr_v3_det.onnx",)
FREE_SIDE = 160
CALIBRATION_CROPS, TEST_CROPS = 12, 8


class Feeds(CalibrationDataReader):
    def __init__(self, name, arrays):
        self._feeds = ({name: array} for array in arrays)

    def get_next(self):
        return next(self._feeds, None)


def crops(model, value_range, files, count, seed, has_text):
    rng, port = np.random.default_rng(seed), picture_input(model, 0)
    height, width = (size or FREE_SIDE for size in port.size)
    for n in range(count):
        picture = Image.open(files[n % len(files)]).convert("RGB")
        side = int(min(picture.size) * rng.uniform(0.5, 1))
        left, top = (int(rng.integers(extent - side + 1)) for extent in picture.size)
        crop = picture.resize((width, height), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
        if has_text:
            words = "\n".join("".join(rng.choice(list(string.ascii_letters), 9)) for _ in range(3))
            ImageDraw.Draw(crop).text((8, 20), words, "white", font_size=22, spacing=16, stroke_width=1, stroke_fill=0)
        yield port.encode(np.asarray(crop, np.float32) / 255, Preprocessing(value_range))


def outputs_of(path, arrays, is_fused=False):
    engine = "litert" if path.suffix == ".tflite" else "onnxruntime"
    runtime = open_engine(engine, path, EngineOptions(threads=1, plain=engine == "onnxruntime" and not is_fused))
    return np.concatenate([np.ravel(output) for array in arrays for output in runtime.run([array])], dtype=np.float64)


def integer_convolutions(path):
    """For each convolution in the file, whether its input and its weights are int8."""
    if path.suffix == ".onnx":
        nodes = onnx.load(path).graph.node
        dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        return [set(node.input[:2]) <= dequantized for node in nodes if node.op_type in ("Conv", "ConvTranspose")]
    model = tflite.Model.GetRootAs(path.read_bytes())
    graph, found = model.Subgraphs(0), []
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        if "CONV" in tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()):
            tensors = (graph.Tensors(operator.Outputs(0)), graph.Tensors(operator.Inputs(1)))
            found.append(all(tensor.Type() == tflite.TensorType.INT8 for tensor in tensors))
    return found


def measure(source, value_range, pictures, args, folder):
    """The errors of ONNX Runtime's file and of our ONNX and TFLite files, and our files' integer convolutions."""
    model = nnferry.load(source)
    name = model.inputs[0].name
    calibration = list(crops(model, value_range, pictures[::2], CALIBRATION_CROPS, 0, source.name in READS_TEXT))
    held_out = list(crops(model, value_range, pictures[1::2], TEST_CROPS, 1, source.name in READS_TEXT))
    exported, theirs, ours = folder / "float.onnx", folder / "peer.onnx", [folder / "a.onnx", folder / "a.tflite"]
    nnferry.save(model, exported, opset=13)
    settings = {"quant_format": QuantFormat.QDQ, "per_channel": True, "calibrate_method": CalibrationMethod.MinMax}
    quantize_static(exported, theirs, Feeds(name, calibration), **settings)
    for path in ours:
        nnferry.quantize(source, path, [{name: array} for array in calibration], method=args.method, reduce_range=False)
    exact = outputs_of(source, held_out)
    differences = (outputs_of(path, held_out, args.fused) - exact for path in (theirs, *ours))
    errors = [np.linalg.norm(difference) / np.linalg.norm(exact) for difference in differences]
    return errors, [integer_convolutions(path) for path in ours]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder with at least two pictures")
    parser.add_argument("--corpus", type=Path, help=f"a folder with {', '.join(CORPUS_MODELS)}")
    parser.add_argument("--only", default="*", help="a pattern for the models' names")
    parser.add_argument("--method", default="mse")
    parser.add_argument("--fused", action="store_true", help="run ONNX Runtime with its default settings")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    models = {DEMOS / name: bounds for name, bounds in DEMO_MODELS.items()}
    models |= {args.corpus / name: bounds for name, bounds in CORPUS_MODELS.items() if args.corpus}
    models = {path: bounds for path, bounds in models.items() if path.match(args.only)}
    print(f"{'model':30}{'ONNX Runtime':>14}{'ours, ONNX':>14}{'ours, TFLite':>14}  convolutions in int8")
    pictures = sorted(filter(is_picture_file, args.pictures.glob("[!.]*")))
    rows, are_all_integer = [], True
    for source, value_range in models.items():
        with tempfile.TemporaryDirectory() as folder:
            errors, found = measure(source, value_range, pictures, args, Path(folder))
        rows.append(errors)
        are_all_integer &= all(each and all(each) for each in found)
        counts = ", ".join(f"{sum(each)}/{len(each)}" for each in found)
        print(f"{source.name:30}{''.join(f'{error:14.4f}' for error in errors)}  {counts}", flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*rows)]
    print(f"{'geometric mean':30}{''.join(f'{mean:14.4f}' for mean in means)}")
    return 0 if are_all_integer and max(means[1:]) <= means[0] else 1


if __name__ == "__main__":
    sys.exit(main())
