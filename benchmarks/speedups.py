"""Latency on the nine workloads after each tool, beside each one's twin.

python benchmarks/speedups.py FOLDER [WORKLOAD ...]
"""

import sys
from pathlib import Path
from statistics import geometric_mean

from peers import PEERS, print_row
from workloads import WORKLOADS

import eqsat

HEADINGS = ("Workload", "Best peer", "eqsat", "Twin")


def exported(workload, path, rewritten):
    if not path.exists():
        workload.export(partial := path.with_suffix(".part"), rewritten)
        partial.replace(path)
    return path


def measured(name, folder):
    """Latencies over the input's."""
    workload = WORKLOADS[name]
    path, twin = (exported(workload, folder / f"{name}{end}.onnx", bool(end)) for end in ("", ".twin"))
    tools = {**{tool: tool for tool in (*PEERS, "saturation")}, "twin": twin}
    table = eqsat.compare(path, tools, latency=True, feeds=workload.feeds, typical_sizes=workload.sizes)
    for row in table:
        print(*(f"{key}={value}" for key, value in row.items()), file=sys.stderr)
    rows = {row["tool"]: row for row in table if row["status"] == "verified"}
    if missing := {"saturation", "twin"} - set(rows):
        sys.exit(f"{name}: not verified after {', '.join(sorted(missing))}")
    best = min(rows[peer]["latency"] for peer in PEERS if peer in rows)
    return [best, rows["saturation"]["latency"], rows["twin"]["latency"]]


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    print_row(*HEADINGS)
    print_row(*["---"] * len(HEADINGS))
    figures = []
    for name in sys.argv[2:] or WORKLOADS:
        figures.append(measured(name, folder))
        print_row(name, *figures[-1])
    print_row("geometric mean", *map(geometric_mean, zip(*figures)))
