"""Time the NumPy executor beside each model's own runtime on one thread, and against itself on two.

Example: python benchmarks/executor.py models/*.onnx
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import nnferry
from nnferry.engines.registry import engine_for
from nnferry.engines.runner import Runner

DEMO_MODELS = sorted((Path(__file__).parent.parent / "models").glob("*.onnx"))


def sample_inputs(model, free_size):
    rng = np.random.default_rng(0)

    def sample(value):
        shape = [size if isinstance(size, int) else free_size if axis else 1 for axis, size in enumerate(value.shape)]
        return rng.random(shape).astype(value.dtype.numpy)

    return {port.name: sample(value) for port, value in zip(model.inputs, model.graph.inputs)}


def best_times(runners, inputs, seconds, clock):
    """The least time of each runner. They take turns, so that a change in the machine's load meets them all."""
    for runner in runners:
        runner.run(inputs)
    times, deadline = [[] for _ in runners], time.perf_counter() + seconds
    while len(times[0]) < 2 or time.perf_counter() < deadline:
        for runner, found in zip(runners, times):
            start = clock()
            runner.run(inputs)
            found.append(clock() - start)
    return [min(found) for found in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=DEMO_MODELS)
    parser.add_argument("--size", type=int, default=256, help="for free dimensions other than the batch")
    parser.add_argument("--seconds", type=float, default=3, help="to spend on each model")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; two threads then show no gain")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter

    print("| Model | Runtime | Runtime, ms | Executor, ms | Ratio | Two threads, ms | Gain | Runtime's gain |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    ratios, gains, their_gains = [], [], []
    for path in args.models:
        model = nnferry.load(path)
        engine = engine_for(model.format).name
        runners = [Runner(model, name, threads=count) for name in ("numpy", engine) for count in (1, 2)]
        one, two, theirs, their_two = best_times(runners, sample_inputs(model, args.size), args.seconds, clock)
        ratios.append(one / theirs)
        gains.append(one / two)
        their_gains.append(theirs / their_two)
        figures = f"{theirs * 1e3:.1f} | {one * 1e3:.1f} | {ratios[-1]:.2f} | {two * 1e3:.1f} | {gains[-1]:.2f}"
        print(f"| {path.name} | {engine} | {figures} | {their_gains[-1]:.2f} |", flush=True)
    ratio, gain, their_gain = map(statistics.geometric_mean, (ratios, gains, their_gains))
    print(f"| geometric mean | | | | {ratio:.2f} | | {gain:.2f} | {their_gain:.2f} |")


if __name__ == "__main__":
    main()
