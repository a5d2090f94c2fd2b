"""Times our converted models in turns with a peer's, so that a change in the machine's load meets both.

    python benchmarks/latency.py ../shared/corpus onnx2tf.json --flags='--io-layout nhwc'

The models are those that both got right in the scoreboard's --json rows. The scoreboard times each file alone for half
a second, which is enough for a mean over many models but not for one model's ratio.
"""

import argparse
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import pairs_by_peer

TURN_SECONDS, LEAST_TURNS = 0.02, 9


def times_in_turns(entry, paths, seconds):
    import runtimes
    import samples
    import scoreboard

    trial, loaded = samples.reference(entry)[0], [runtimes.load(path) for path in paths]
    inputs = [scoreboard.lenient_error(entry, runtime, trial)[1] for runtime in loaded]
    turns, deadline = [], time.perf_counter() + seconds
    while len(turns) < LEAST_TURNS or time.perf_counter() < deadline:
        turns.append([runtimes.latency(runtime, values, TURN_SECONDS) for runtime, values in zip(loaded, inputs)])
    return turns


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of models with a manifest.json")
    parser.add_argument("rows", type=Path, nargs="+")
    parser.add_argument("--tools", type=Path, help="the scoreboard's folder; by default, tools beside the corpus")
    parser.add_argument("--flags", default="", help="more flags for nnferry convert")
    parser.add_argument("--seconds", type=float, default=4, help="to spend on each pair of files")
    args = parser.parse_args()
    tools = args.tools or args.corpus.parent / "tools"
    sys.path.insert(0, str(tools))
    import samples
    import scoreboard

    entries = {entry.path.name: entry for entry in samples.read_manifest(args.corpus)}
    convert = [sys.executable, "-m", "nnferry", "convert", "--no-verify", *shlex.split(args.flags)]
    print(f"| Peer | Model | Ours, ms | The peer's, ms | Ratio |\n{'| --- ' * 5}|")
    for peer, rows in pairs_by_peer(args.rows).items():
        ratios = []
        for row, _ in rows:
            entry = entries[row["file"]]
            with tempfile.TemporaryDirectory() as folder:
                paths = [Path(folder, name + scoreboard.SUFFIX[row["to"]]) for name in ("ours", "theirs")]
                for command, path in zip((convert, [tools / "peer", peer]), paths):
                    subprocess.run([*command, entry.path, path], check=True, capture_output=True)
                turns = scoreboard.isolated(times_in_turns, entry, paths, args.seconds)
            # Not the ratio of the best times: one quiet moment on the machine would decide it.
            ratios.append(statistics.median(ours / theirs for ours, theirs in turns))
            ours, theirs = map(statistics.median, zip(*turns))
            print(f"| {peer} | {row['file']} | {ours * 1e3:.3f} | {theirs * 1e3:.3f} | {ratios[-1]:.2f} |", flush=True)
        print(f"| {peer} | geometric mean; worst | | | {statistics.geometric_mean(ratios):.2f}; {max(ratios):.2f} |")


if __name__ == "__main__":
    main()
