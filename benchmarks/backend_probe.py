"""Hold a target file against its real back end, one operator at a time.

    python benchmarks/backend_probe.py --target tflite-micro
    python benchmarks/backend_probe.py --target litert-gpu --family single,windows --only 'Gather*'

Each case is tried twice: as the format has it, which checks the rows of the target file, and as `convert --target`
writes it, which checks the rewrites. A line is printed where the file and the back end disagree:
  FALSE     the file says that it runs, and the back end refuses it
  WRONG     the back end gives other numbers or dies, and the file does not say so
  unlisted  the back end runs it rightly, and the file says missing, unknown or wrong
Exits 1 with any FALSE or WRONG.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from nnferry.backends.catalog import find_back_end
from nnferry.engines import isolated
from tests.helpers.backend_cases import FAMILIES, is_valid
from tests.helpers.backends import as_converted, as_written

WAYS = {"written": as_written, "converted": as_converted}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--target", required=True, help="a name or a file, with the setting `engine`")
    parser.add_argument("--family", default=",".join(FAMILIES), help=f"some of {', '.join(FAMILIES)}")
    parser.add_argument("--only", default="*", help="patterns of the cases' names, comma-separated")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth case")
    parser.add_argument("--way", choices=WAYS, help="only one of the two tries")
    parser.add_argument("--json", type=Path, help="write every row here")
    args = parser.parse_args()
    isolated.TIME_LIMIT = 30  # some faults are endless loops
    back_end, rows = find_back_end(args.target), []
    if back_end.engine is None:
        parser.error(f"{back_end.name} names no engine")
    with tempfile.TemporaryDirectory() as folder, isolated.reusing_children():
        for family in args.family.split(","):
            for number, case in enumerate(FAMILIES[family]()):
                is_chosen = any(fnmatchcase(case.name, pattern) for pattern in args.only.split(","))
                if number % args.every or not is_chosen or not is_valid(case):
                    continue
                for way in [args.way] if args.way else WAYS:
                    trial = WAYS[way](case, args.target, Path(folder, str(len(rows))))
                    if trial is None:
                        continue
                    name = f"{family}-{number} {case.name}"
                    rows.append({"case": name, "way": way, "verdict": trial.verdict, **vars(trial)})
                    if trial.verdict not in ("ok", "left"):
                        print(f"{trial.verdict:8} {name}, {way}: {trial}", flush=True)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    for way in WAYS:
        counts = Counter(row["verdict"] for row in rows if row["way"] == way)
        print(f"{way}: " + ", ".join(f"{counts[v]} {v}" for v in ("ok", "left", "unlisted", "FALSE", "WRONG")))
    return int(any(row["verdict"] in ("FALSE", "WRONG") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
