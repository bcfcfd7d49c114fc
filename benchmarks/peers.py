"""eqsat beside its peers on ten public models.

python benchmarks/peers.py FOLDER
"""

import sys
from pathlib import Path
from statistics import geometric_mean

from corpus import ensure

import eqsat

PYTHON_PEERS = ("onnxsim", "onnxslim", "onnxscript")
PEERS = (*PYTHON_PEERS, "onnxruntime")
HEADINGS = ("Model", "Nodes", *PEERS[:3], "ONNX Runtime", "eqsat", "Node ratio", "Time ratio", "Latency ratio")


def measured(path):
    """The rows of the input, and of each tool whose result is right."""
    rows = eqsat.compare(path, ["saturation", *PEERS], latency=True, feeds=path.parent)
    for row in rows:
        print(*(f"{key}={value}" for key, value in row.items()), file=sys.stderr)
    return {row["tool"]: row for row in rows if row["tool"] == "input" or row["status"] == "verified"}


def ratios(rows):
    """eqsat's figures over the best peer's. ONNX Runtime's pass is C++ and is left out of the time."""
    return [
        rows["saturation"][figure] / min(rows[peer][figure] for peer in peers if peer in rows)
        for figure, peers in (("nodes", PEERS), ("seconds", PYTHON_PEERS), ("latency", PEERS))
    ]


def print_row(*cells):
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


if __name__ == "__main__":
    print_row(*HEADINGS)
    print_row(*["---"] * len(HEADINGS))
    table = []
    for path in ensure(Path(sys.argv[1])):
        if "saturation" not in (rows := measured(path)):
            sys.exit(f"{path}: eqsat's result is not verified")
        table.append(ratios(rows))
        nodes = (rows[tool]["nodes"] if tool in rows else "failed" for tool in ("input", *PEERS, "saturation"))
        print_row(path.stem, *nodes, *table[-1])
    print_row("geometric mean", *[""] * 6, *map(geometric_mean, zip(*table)))
