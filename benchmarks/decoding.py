"""Tokens a second and peak memory of language models, with the loop of examples/chat.py on one thread.

python benchmarks/decoding.py source.onnx chat.onnx chat.tflite chat.xml
"""

import argparse
import multiprocessing
import resource
import runpy
import statistics
import time
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples" / "chat.py"


def serve(path, args, pipe):
    """Generate one token for each request, and answer with the token, the CPU time and the peak memory."""
    prompt = range(1000, 1000 + args.prompt)
    tokens = runpy.run_path(EXAMPLE)["generate"](path, prompt, (1, args.heads, 0, args.head_size), 1)
    while pipe.recv():
        start = time.process_time()
        token = next(tokens)
        pipe.send((token, time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--prompt", type=int, default=32, help="its length")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--heads", type=int, default=3, help="of the cache")
    parser.add_argument("--head-size", type=int, default=64)
    args = parser.parse_args()
    pipes = []
    for path in args.models:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=serve, args=(path, args, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    steps = [[] for _ in pipes]
    # In turns, so that a busy machine slows all alike.
    for _ in range(args.tokens):
        for pipe, taken in zip(pipes, steps):
            pipe.send(True)
            taken.append(pipe.recv())
    print("| File | MB | Tokens a second | Peak memory, MB | Tokens as the first's |\n| --- | --- | --- | --- | --- |")
    for path, taken in zip(args.models, steps):
        files = (
            [path, path.with_suffix(".bin")]
            if path.suffix == ".xml"
            else [path, *path.parent.glob(f"{path.name}.data")]
        )
        size, speed = sum(file.stat().st_size for file in files) / 1e6, 1 / statistics.median(s[1] for s in taken[1:])
        same = sum(ours[0] == first[0] for ours, first in zip(taken, steps[0]))
        print(f"| {path.name} | {size:.0f} | {speed:.1f} | {taken[-1][2]:.0f} | {same} of {len(taken)} |")


if __name__ == "__main__":
    main()
