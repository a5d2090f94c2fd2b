"""Time `nnferry gaps MODEL` for all targets, in a new process for each model.

    python benchmarks/gap_reports.py MODEL...

Exits 1 if a report fails or takes longer than the limit.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--limit", type=float, default=5, help="in seconds")
    arguments = parser.parse_args()
    passed = 0
    for path in arguments.models:
        start = time.perf_counter()
        result = subprocess.run([sys.executable, "-m", "nnferry", "gaps", path], capture_output=True, text=True)
        seconds = time.perf_counter() - start
        passed += result.returncode == 0 and seconds < arguments.limit
        print(f"{seconds:5.1f} s  {path.name}", result.stderr.strip() if result.returncode else "", flush=True)
    print(f"{passed}/{len(arguments.models)} reports in under {arguments.limit:g} s")
    return int(passed < len(arguments.models))


if __name__ == "__main__":
    sys.exit(main())
