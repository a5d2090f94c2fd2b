"""Run the int8 IR that nnferry writes in other versions of OpenVINO, against ONNX Runtime on the same model.

pip install --no-deps --target old/2024.6 openvino==2024.6.0
python benchmarks/openvino_versions.py old/2024.6      # any number of such folders; the installed version is added
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MAX_STEPS = 1
STEP = 0.05
MODES = {"as by default": {}, "without integer kernels": {"LP_TRANSFORMS_MODE": "NO"}}


def models():
    """Weights have 7 bits, so that no processor saturates."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from nnferry.ir import DType, Layout, ops
    from tests.helpers.graphs import model_of, tensor
    from tests.helpers.quantized import snap

    def conv(kernel, groups=1, kind=ops.Conv):
        return kind(Layout.CHANNELS_FIRST, ops.Window.of(kernel), groups)

    layers = {
        "convolution": (conv([3, 3]), (1, 8, 8, 8), (16, 8, 3, 3)),
        "pointwise": (conv([1, 1]), (1, 24, 8, 8), (58, 24, 1, 1)),
        "depthwise": (conv([3, 3], 24), (1, 24, 8, 8), (24, 1, 3, 3)),
        "grouped": (conv([3, 3], 2), (1, 8, 8, 8), (8, 4, 3, 3)),
        "transposed": (conv([2, 2], kind=ops.ConvTranspose), (1, 8, 8, 8), (16, 8, 2, 2)),
        "linear": (ops.Linear(), (1, 256), (100, 256)),
        "linear on a sequence": (ops.Linear(), (1, 5, 64), (32, 64)),
    }
    weight_kinds = (("int8", 0), ("int8", 3), ("uint8", 128))
    for (name, (op, shape, sizes)), by_channel, (dtype, zero), activation in itertools.product(
        layers.items(), (False, True), weight_kinds, (("int8", -5), ("uint8", 120), ("float32", 0))
    ):
        rng, count = np.random.default_rng(0), sizes[:1] if by_channel else ()
        integers = (rng.integers(-60, 61, sizes) + zero).astype(dtype)
        scales = np.float32(rng.uniform(0.5, 1, count) / 30 / np.prod(sizes[1:]) ** 0.5)
        weights = integers, scales, np.full(count, zero, dtype)

        def build(b, x, op=op, weights=weights, axis=0 if by_channel else None, activation=activation):
            filters = b.emit(ops.Dequantize(axis), *map(b.constant, weights))
            bias = b.constant(np.linspace(-1, 1, len(weights[0])), DType.FLOAT32)
            if activation[0] == "float32":
                return b.emit(op, x, filters, bias)
            y = b.emit(op, snap(b, x, STEP, activation[1], activation[0]), filters, bias)
            return snap(b, y, STEP, activation[1], activation[0])

        scaled = "by channel" if by_channel else "by tensor"
        title = f"{name}, {activation[0]} data, {dtype} weights {scaled} with the zero point {zero}"
        yield title, model_of(build, tensor(*shape)), rng.standard_normal(shape, np.float32)


def write_cases(folder):
    cases = list(models())
    from tests.helpers.oracles import run_as, saved

    for number, (title, model, x) in enumerate(cases):
        (place := folder / str(number)).mkdir()
        saved(model, "openvino", place)
        np.savez(place / "run.npz", title=title, x=x, y=run_as(model, "onnx", [x], plain=True)[0])


def measure(folder):
    """In a child, which finds the version to try first on its path."""
    sys.modules["openvino_telemetry"] = None  # it would report usage over the network
    import openvino

    core, steps = openvino.Core(), {}
    for place, (mode, settings) in itertools.product(sorted(folder.iterdir()), MODES.items()):
        run, config = np.load(place / "run.npz"), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
        y = core.compile_model(place / "model.xml", "CPU", config | settings)(run["x"])[0]
        steps[f"{run['title']}, {mode}"] = float(np.abs(y - run["y"]).max() / STEP)
    print(json.dumps([openvino.__version__.partition("-")[0], steps]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("versions", type=Path, nargs="*", help="folders that hold an openvino package")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args, is_right = parser.parse_args(), True
    if args.measure:
        return measure(args.measure)
    for version in args.versions:
        if not (version / "openvino").is_dir():
            parser.error(f"{version} holds no openvino package")
    with tempfile.TemporaryDirectory() as folder:
        write_cases(Path(folder))
        for version in (*args.versions, ""):
            command, environment = [sys.executable, __file__, "--measure", folder], {"PYTHONPATH": str(version)}
            child = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
            name, steps = json.loads(child.stdout)
            wrong = {title: error for title, error in steps.items() if not error < MAX_STEPS + 0.5}
            for title, error in wrong.items():
                print(f"  {title}: {error:.0f} steps")
            print(f"OpenVINO {name}: {len(steps) - len(wrong)}/{len(steps)} runs are within one step")
            is_right &= not wrong
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
