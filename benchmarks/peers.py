"""Ours over each peer's latency, time and memory, from the rows that the scoreboard's --json wrote.

docs/benchmarks.md has the scoreboard's commands.
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

MEASURES = {"latency": "Latency of the written model", "seconds": "Time to convert", "peak_mb": "Peak memory"}
COLOURS = ("#0b6e99", "#d9822b", "#5c9e5c")
SLOWEST_ALLOWED = 1.15
UNIT, LEFT = 300, 90  # the chart's pixels for a ratio of 1, and before the bars


def pairs_by_peer(paths):
    """Our row and the peer's, for each model that both get right."""
    pairs = defaultdict(list)
    for path in paths:
        right = [row for row in json.loads(path.read_text()) if row["verdict"] == "ok"]
        ours = {row["file"]: row for row in right if row["tool"] == "nnferry"}
        for row in right:
            if row["tool"] != "nnferry" and row["file"] in ours:
                pairs[row["tool"]].append((ours[row["file"]], row))
    return pairs


def chart(ratios):
    parts, top = [], 34
    for n, (title, colour) in enumerate(zip(MEASURES.values(), COLOURS)):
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, nargs="+")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    args = parser.parse_args()
    pairs, ratios = pairs_by_peer(args.rows), {}
    print(f"| Peer | Models | {' | '.join(MEASURES.values())} |\n{'| --- ' * 5}|")
    for peer, rows in pairs.items():
        ratios[peer] = [statistics.geometric_mean(a[key] / b[key] for a, b in rows) for key in MEASURES]
        print(f"| {peer} | {len(rows)} | {' | '.join(f'{ratio:.2f}' for ratio in ratios[peer])} |")
    for peer, rows in pairs.items():
        for ours, theirs in rows:
            if (ratio := ours["latency"] / theirs["latency"]) > SLOWEST_ALLOWED:
                print(f"slower than {peer}: {ours['file']}, {ratio:.2f} times {theirs['latency'] * 1e3:.3f} ms")
            if ours["transposes"] > theirs["transposes"]:
                print(f"more transposes than {peer}: {ours['file']}, {ours['transposes']} to {theirs['transposes']}")
    if args.chart:
        args.chart.write_text(chart(ratios))


if __name__ == "__main__":
    main()
