"""Convert seeded random graphs in all directions, and compare each result with ONNX Runtime on the source.

python benchmarks/random_graphs.py                          # 2,000 graphs
python benchmarks/random_graphs.py --seeds 17 --keep DIR    # one graph, with its files
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.helpers.directions import faults_of


def seeds_in(text):
    ranges = [part.partition("-") for part in text.split(",")]
    return [seed for first, _, last in ranges for seed in range(int(first), int(last or first) + 1)]


def results(seeds, keep):
    """A runtime may abort its process, so the work is done in a child, which is replaced when it dies."""
    pending = seeds[::-1]
    while pending:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            while pending:
                seed = pending.pop()
                folder = keep and keep / str(seed)
                if folder:
                    folder.mkdir(parents=True, exist_ok=True)
                try:
                    yield seed, child.submit(faults_of, seed, folder).result()
                except BrokenProcessPool:
                    yield seed, {"some direction": "the process died"}
                    break
                except Exception as error:
                    yield seed, {"source": str(error)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=seeds_in, default="0-1999", help="such as 0-99,250")
    parser.add_argument("--keep", type=Path, help="a folder to keep the files in")
    args = parser.parse_args()
    passed = 0
    for seed, faults in results(args.seeds, args.keep):
        passed += not faults
        for direction, fault in faults.items():
            print(f"seed {seed}, {direction}: {' '.join(fault.split())[:300]}", flush=True)
    print(f"{passed}/{len(args.seeds)} graphs pass in all directions")
    return 0 if passed == len(args.seeds) else 1


if __name__ == "__main__":
    sys.exit(main())
