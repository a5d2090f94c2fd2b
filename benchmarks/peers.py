"""Converts the models of any folders with nnferry and with other converters, and gives our figures over theirs.

    python benchmarks/peers.py FOLDER... [--peer ovc] [--only 'yolo*']

The first use installs each peer in an environment of its own. The peer "source" is the model as it came, beside our
conversion to its own format. A manifest.json in a folder may give each "file" the settings of `turns.Settings`.
"""

import argparse
import dataclasses
import json
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from fnmatch import fnmatch
from pathlib import Path

from peer_tools import PEERS, files_of, measured, run_peer

CHARTED = {"latency": "Latency of the written model", "time": "Time to convert", "memory": "Peak memory"}
COLUMNS = CHARTED | {"verified": "Time with our verification", "bytes": "Bytes"}
COLOURS = ("#0b6e99", "#d9822b", "#5c9e5c")
UNIT, LEFT = 300, 90  # the chart's pixels for a ratio of 1, and before the bars


def models_in(folder, arguments):
    manifest = folder / "manifest.json"
    rows = {row["file"]: row for row in json.loads(manifest.read_text())} if manifest.exists() else {}
    for path in sorted(folder.iterdir()):
        row = rows.get(path.name, {})
        is_named = any(fnmatch(path.name, pattern) for pattern in arguments.only.split(","))
        if is_named and row.get("quantized", False) == arguments.quantized:
            yield path.resolve(), row


def examine(source, paths, row, seconds):
    """This runs in a child: a runtime may abort on a file, and a child's peak memory starts at its parent's."""
    from turns import Settings, judge

    import nnferry

    settings = Settings(**{field.name: row[field.name] for field in dataclasses.fields(Settings) if field.name in row})
    try:
        found = judge(source, paths, settings, seconds)
        if all(found["right"]):
            counts = [nnferry.inspect(nnferry.load(path)).operators.items() for path in paths]
            found["transposes"] = [sum(n for name, n in each if name.lower() == "transpose") for each in counts]
    except nnferry.Error as error:
        return {"skipped": error.message}
    return found


def compare(peer, source, row, arguments):
    suffix, clock = peer.writes or source.suffix, arguments.clock
    theirs = arguments.work / "results" / peer.name / source.name / f"{source.stem}{suffix}"
    theirs.parent.mkdir(parents=True, exist_ok=True)
    record = theirs.with_name("cost.json")
    if not (arguments.reuse and record.exists()):
        record.write_text(json.dumps(run_peer(peer, arguments.work, source, theirs)))
    their_cost = json.loads(record.read_text())
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder, theirs.name)
        command = [sys.executable, "-m", "nnferry", "convert", source, ours, *peer.our_flags]
        verified = arguments.verify and their_cost and measured(command)
        cost = measured([*command, "--no-verify"])
        paths = [ours if cost else None, None if their_cost is None else theirs]
        with ProcessPoolExecutor(1) as pool:
            try:
                found = pool.submit(examine, source, paths, row, arguments.seconds).result()
            except BrokenProcessPool:
                return {"skipped": "a runtime crashed"}
        if "latency" in found:
            our_size, their_size = (sum(file.stat().st_size for file in files_of(path)) for path in paths)
            found["bytes"] = our_size / their_size
    if "latency" in found and their_cost:
        found |= {"time": cost[clock] / their_cost[clock], "memory": cost["mb"] / their_cost["mb"]}
        found |= {"verified": verified[clock] / their_cost[clock]} if verified else {}
    return found


def line_of(found):
    if "skipped" in found:
        return f"skipped: {found['skipped'][:100]}"
    if "latency" not in found:
        return "wrong or refused: " + ", ".join(who for who, ok in zip(("ours", "theirs"), found["right"]) if not ok)
    ratios = "  ".join(f"{key} {found[key]:.2f}" for key in COLUMNS if key in found)
    return "{:.3f} to {:.3f} ms  {}  transposes {} to {}".format(*found["ms"], ratios, *found["transposes"])


def means_of(rows):
    columns = {key: [row[key] for row in rows if key in row] for key in COLUMNS}
    return {key: statistics.geometric_mean(ratios) for key, ratios in columns.items() if ratios}


def print_table(results):
    titles = ["Peer", "Right: ours, the peer's", *COLUMNS.values(), "Worst latency", "Models with more transposes"]
    print(f"\n| {' | '.join(titles)} |\n{'| --- ' * len(titles)}|")
    for peer, rows in results.items():
        ours, theirs = (sum(row["right"][side] for row in rows) for side in (0, 1))
        means, timed = means_of(rows), [row for row in rows if "latency" in row]
        cells = [peer, f"{ours}, {theirs} of {len(rows)}", *(f"{means[k]:.2f}" if k in means else "" for k in COLUMNS)]
        cells.append(f"{max(row['latency'] for row in timed):.2f}" if timed else "")
        cells.append(str(sum(row["transposes"][0] > row["transposes"][1] for row in timed)))
        print(f"| {' | '.join(cells)} |")


def chart(ratios):
    parts, top = [], 34
    for n, (title, colour) in enumerate(zip(CHARTED.values(), COLOURS)):
        parts.append(f'<text x="{(10, 220, 350)[n]}" y="18" fill="{colour}">{title}</text>')
    for peer, values in ratios.items():
        parts.append(f'<text x="10" y="{top + 28}">{peer}</text>')
        for value, colour in zip(values, COLOURS):
            parts.append(f'<rect x="{LEFT}" y="{top}" width="{value * UNIT:.0f}" height="14" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + value * UNIT + 4:.0f}" y="{top + 12}">{value:.2f}</text>')
            top += 16
        top += 12
    parts.append(f'<path d="M{LEFT + UNIT} 28V{top}" stroke="#555" stroke-dasharray="3"/>')
    parts.append(f'<text x="{LEFT + UNIT}" y="{top + 14}" text-anchor="middle">the peer (shorter is better)</text>')
    size = f'width="520" height="{top + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--peer", action="append", choices=PEERS, help="by default, all but source")
    parser.add_argument("--only", default="*", help="patterns for the files' names, with commas between them")
    parser.add_argument("--quantized", action="store_true", help="take the models that the manifest calls quantized")
    parser.add_argument("--verify", action="store_true", help="also time our conversion with its verification")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="for conversions")
    parser.add_argument("--seconds", type=float, default=2, help="to spend on the latency of each pair of files")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "peers"), help="keeps the peers")
    parser.add_argument("--reuse", action="store_true", help="take the peers' files and times from the last run")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    arguments = parser.parse_args()
    models = [model for folder in arguments.folders for model in models_in(folder, arguments)]
    results = {}
    for peer in (PEERS[name] for name in arguments.peer or [name for name in PEERS if name != "source"]):
        for source, row in models:
            if source.suffix in peer.reads:
                found = compare(peer, source, row, arguments)
                print(f"{peer.name} {source.name}: {line_of(found)}", flush=True)
                if "skipped" not in found:
                    results.setdefault(peer.name, []).append(found)
    print_table(results)
    if arguments.chart:
        means = {peer: means_of(rows) for peer, rows in results.items()}
        arguments.chart.write_text(chart({peer: [each[key] for key in CHARTED] for peer, each in means.items()}))


if __name__ == "__main__":
    main()
