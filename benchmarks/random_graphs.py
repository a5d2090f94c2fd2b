"""Convert seeded random graphs in all directions, and compare each result with ONNX Runtime on the source.

Each graph runs at up to six sizes, among them 1, sides below a kernel and an empty axis, and with indices out of range.
Where a runtime fails on an empty tensor, that is counted apart: see docs/benchmarks.md.

python benchmarks/random_graphs.py                          # 2,000 graphs
python benchmarks/random_graphs.py --seeds 17 --keep DIR    # one graph, with its files
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

# In the child: the graph between its two checks.
directions = None


def seeds_in(text):
    ranges = [part.partition("-") for part in text.split(",")]
    return [seed for first, _, last in ranges for seed in range(int(first), int(last or first) + 1)]


def silence_runtimes():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def check(seed, folder):
    from tests.helpers.directions import Directions

    global directions
    directions = Directions(seed, folder)
    return directions.check(), directions.run_count, directions.has_empty_tensor


def check_empty():
    return directions.check_empty()


class Child:
    """A runtime may abort its process, so the work is done in a child, which is replaced when it dies."""

    pool = None

    def run(self, *call):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), silence_runtimes)
        try:
            return self.pool.submit(*call).result()
        except BrokenProcessPool:
            self.pool = None
            raise

    def run_or_retry(self, *call):
        """An empty tensor of an earlier graph may have made a runtime damage the process."""
        with contextlib.suppress(BrokenProcessPool):
            return self.run(*call)
        return self.run(*call)


def findings(child, seed, folder, counts):
    """The faults by direction, and where a runtime fails on an empty tensor."""
    try:
        faults, runs, has_empty_tensor = child.run_or_retry(check, seed, folder)
    except BrokenProcessPool:
        return {"some direction": "the process died"}, {}
    except Exception as error:
        return {"source": str(error)}, {}
    counts.update(runs=runs, empty=int(has_empty_tensor))
    try:
        return child.run(check_empty)
    except BrokenProcessPool:
        return faults, {"some direction": "the process died"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=seeds_in, default="0-1999", help="such as 0-99,250")
    parser.add_argument("--keep", type=Path, help="a folder to keep the files in")
    parser.add_argument("--empty", action="store_true", help="also list where a runtime fails on an empty tensor")
    args = parser.parse_args()
    child, counts = Child(), Counter()
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            folder = args.keep / str(seed) if args.keep else Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            faults, stops = findings(child, seed, folder, counts)
        counts.update(passed=int(not faults), stopped=int(bool(stops)))
        listed = {f"{direction} (empty)": why for direction, why in stops.items()} if args.empty else {}
        for direction, fault in (faults | listed).items():
            print(f"seed {seed}, {direction}: {' '.join(fault.split())[:300]}", flush=True)
    runs, empty, stopped = (counts[key] for key in ("runs", "empty", "stopped"))
    print(f"{runs} runs; {empty} graphs meet an empty tensor, and in {stopped} a runtime fails on it")
    print(f"{counts['passed']}/{len(args.seeds)} graphs pass in all directions")
    return 0 if counts["passed"] == len(args.seeds) else 1


if __name__ == "__main__":
    sys.exit(main())
