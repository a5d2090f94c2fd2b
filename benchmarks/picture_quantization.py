"""What `quantize --min-psnr` gives on a photograph that was not in the calibration, in each format's own runtime.

    python benchmarks/picture_quantization.py --calibrate A.png B.png C.png --photo D.png [--corpus DIR]

PSNR is against the float model's picture, on the whole photograph as `nnferry run` makes it, with the runtime at its
default settings. Latency is the least CPU time of one call at the model's own size, on one thread. The exit status
is 1 if a file of --min-psnr misses the figure.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nnferry
from nnferry.engines.base import EngineOptions
from nnferry.engines.registry import open_engine

DEMOS = sorted((Path(__file__).parents[1] / "models").glob("*.onnx"))
CORPUS_MODEL = "sr_1033_v10_fp32.xml"
ENGINES = {"tflite": "litert", "onnx": "onnxruntime", "xml": "openvino"}
MODES = ("int8", "min-psnr", "int16")
CALLS = 4


def milliseconds(path, engine):
    runtime = open_engine(engine, path, EngineOptions(threads=1))
    rng, times = np.random.default_rng(0), []
    inputs = [rng.random(port.shape, np.float32) for port in runtime.inputs]
    for _ in range(CALLS):
        start = time.process_time()
        runtime.run(inputs)
        times.append(time.process_time() - start)
    return 1000 * min(times)


def picture(path, photo, engine):
    return np.asarray(nnferry.run_picture(nnferry.load(path), photo, engine=engine).image, float)


def row(*cells):
    print("{:22}{:8}{:10}{:>9}{:>10}{:>9}{:>9}{:>9}".format(*cells), flush=True)


def measure(source, suffix, args, folder):
    """Prints a row for float and for each mode, and gives the PSNR of each mode."""
    engine, path, found = ENGINES[suffix], folder / f"float.{suffix}", {}
    size = nnferry.convert(source, path, verify=False).size_after
    exact = picture(source, args.photo, engine)
    row(source.stem, suffix, "float", "", "", "", f"{size / 1000:.0f}", f"{milliseconds(path, engine):.0f}")
    options = {"int8": {}, "min-psnr": {"min_psnr": args.min_psnr}, "int16": {"activations": "int16"}}
    for mode in args.modes:
        path = folder / f"{mode}.{suffix}"
        result = nnferry.quantize(source, path, args.calibrate, verify=False, **options[mode])
        found[mode] = 10 * np.log10(255**2 / np.mean((picture(path, args.photo, engine) - exact) ** 2))
        expected = f"{result.held_out_psnr - result.psnr_margin:.1f}" if mode == "min-psnr" else ""
        figures = f"{found[mode]:.1f}", f"{result.size_after / 1000:.0f}", f"{milliseconds(path, engine):.0f}"
        row(source.stem, suffix, mode, f"{result.quantized_layers}/{result.layers}", expected, *figures)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calibrate", type=Path, nargs="+", required=True, help="pictures, or folders of them")
    parser.add_argument("--photo", type=Path, required=True, help="a picture that is not among those")
    parser.add_argument("--corpus", type=Path, help=f"a folder with {CORPUS_MODEL}")
    parser.add_argument("--only", default="*", help="a pattern for the models' names")
    parser.add_argument("--formats", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--min-psnr", type=float, default=35)
    args = parser.parse_args()
    models = [
        path for path in (*DEMOS, *([args.corpus / CORPUS_MODEL] if args.corpus else [])) if path.match(args.only)
    ]
    row("model", "format", "mode", "integer", "expected", "dB", "kB", "ms")
    with tempfile.TemporaryDirectory() as folder:
        found = [measure(source, suffix, args, Path(folder)) for source in models for suffix in args.formats]
    return int(any(each.get("min-psnr", np.inf) < args.min_psnr for each in found))


if __name__ == "__main__":
    sys.exit(main())
