"""What pictures cost, and whether embedded preprocessing gives what `run` gives.

    python benchmarks/pictures.py large STYLE_MODEL [--keep result.png]
    python benchmarks/pictures.py embedded MODEL[=PRESET]...

`large` sends a 12-megapixel photograph through `nnferry run`, and sets its time against that of each runtime for as
many pixels in tiles of the model's own size, with no overlap. `embedded` converts with --embed-preprocessing to each
format, and feeds raw pixels to that format's runtime alone.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import nnferry
from nnferry.engines.registry import RUN_ENGINES, engine_for, open_engine
from nnferry.engines.runner import Runner
from nnferry.executor.threads import available
from nnferry.formats.registry import format_of
from nnferry.images.ports import picture_input

PHOTO = Path(__file__).parents[1] / "models" / "photo.jpg"
LARGE = 4000, 3000
MAX_RATIO, MAX_BYTES, MAX_LEVELS = 1.5, 10**9, 2
TIMED_TILES = 8


def plain_tiles(path, engine):
    """The seconds on the clock and of the processors for the large picture's pixels, from a few tiles."""
    model = nnferry.load(path)
    port, runner = picture_input(model, 0), Runner(model, engine, threads=available())
    size = tuple(length or 256 for length in port.size)
    inputs = {port.name: np.random.default_rng(0).uniform(0, 255, port.shape_at(size)).astype(port.type.dtype.numpy)}
    runner.run(inputs)
    wall, processor = time.perf_counter(), time.process_time()
    for _ in range(TIMED_TILES):
        runner.run(inputs)
    factor = math.prod(LARGE) / math.prod(size) / TIMED_TILES
    return (time.perf_counter() - wall) * factor, (time.process_time() - processor) * factor


def large(args, folder):
    # A child starts with its parent's peak memory, so this comes before any runtime is loaded here.
    Image.open(args.photo).convert("RGB").resize(LARGE, Image.Resampling.LANCZOS).save(folder / "in.jpg", quality=95)
    command = [sys.executable, "-m", "nnferry", "run", args.model, "-i", folder / "in.jpg", "-o"]
    began = time.perf_counter()
    child = subprocess.Popen([*command, args.keep or folder / "out.png"])
    _, status, usage = os.wait4(child.pid, 0)
    ours = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    plain = {engine: plain_tiles(args.model, engine) for engine in RUN_ENGINES}
    for engine, (wall, processor) in plain.items():
        print(f"plain tiles on {engine}: {wall:.1f} s, {processor:.1f} s of CPU")
    ratios = [seconds / min(each[n] for each in plain.values()) for n, seconds in enumerate(ours)]
    print(f"nnferry run: {ours[0]:.1f} s, {ours[1]:.1f} s of CPU, {peak / 1e6:.0f} MB")
    print(f"over the fastest: {ratios[0]:.2f} by the clock, {ratios[1]:.2f} by CPU time")
    return status == 0 and peak < MAX_BYTES and max(ratios) <= MAX_RATIO


def embedded(args, folder):
    worst = 0
    for item in args.models:
        path, _, preset = item.partition("=")
        expected, differences = None, []
        for suffix in (".onnx", ".tflite", ".xml"):
            written = folder / f"model{suffix}"
            nnferry.convert(path, written, embed_preprocessing=True, preset=preset or None, verify=args.verify)
            port = picture_input(nnferry.load(written), 0)
            height, width = (length or 96 for length in port.size)
            photo = Image.open(args.photo).convert("RGB").resize((width, height))
            if expected is None:
                result = nnferry.run_picture(nnferry.load(path), photo, preset=preset or None, engine="auto", tile=0)
                expected = np.asarray(result.image, int)
            pixels = np.moveaxis(np.asarray(photo), -1, port.channel_axis - 1)[None]
            (output,) = open_engine(engine_for(format_of(written)).name, written).run([np.ascontiguousarray(pixels)])
            assert output.dtype == pixels.dtype == np.uint8
            differences.append(np.abs(np.moveaxis(output[0], port.channel_axis - 1, -1).squeeze() - expected).max())
        worst = max(worst, *differences)
        print(f"{Path(path).name}: at most {', '.join(map(str, differences))} levels in ONNX, TFLite, OpenVINO")
    return worst <= MAX_LEVELS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photo", default=PHOTO)
    checks = parser.add_subparsers(required=True)
    first, second = checks.add_parser("large"), checks.add_parser("embedded")
    first.add_argument("model")
    first.add_argument("--keep", help="write the result here")
    first.set_defaults(check=large)
    second.add_argument("models", nargs="+")
    second.add_argument("--verify", action="store_true", help="also verify each conversion")
    second.set_defaults(check=embedded)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return int(not args.check(args, Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
