"""Latency on 24 popular architectures after each tool, as in docs/benchmarks.md. No tool is told the sizes.

python benchmarks/zoo.py FOLDER [MODEL ...] [--batch N] [--threads N] [--tools peers,eqsat,tuned]

FOLDER keeps each model, and each tool's result in a folder of the tool's name. Delete that one to run the tool again.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

from architectures import ZOO
from peers import PEERS, print_row
from speedups import exported

import eqsat
from eqsat.api.timing import latencies
from eqsat.workbench.tools import PEERS as RUN_PEER

GAIN = 0.97  # above this, a latency is within the noise
OURS = {"eqsat": {}, "tuned": {"tune": True}}


def result_of(tool, path):
    """None for a peer that fails. Ours must be verified."""
    if not (result := path.parent / tool / path.name).exists():
        result.parent.mkdir(exist_ok=True)
        if tool in OURS:
            eqsat.optimize(path, strict=True, **OURS[tool]).save(result)
        else:
            try:
                RUN_PEER[tool](str(path), str(result))
            except Exception as error:
                print(f"{tool} fails on {path.stem}: {error!r:.100}")
    return result if result.exists() else None


def measured(name, folder, tools, batch, threads):
    """The latency over the input's for each tool. For "peers" it is the best one's."""
    workload = ZOO[name]
    path = exported(workload, folder / f"{name}.onnx", False)
    results = {each: result_of(each, path) for tool in tools for each in (PEERS if tool == "peers" else [tool])}
    graphs = {tool: eqsat.load(result) for tool, result in {"input": path, **results}.items() if result}
    rows = latencies(graphs, workload.feed(batch, workload.length), threads)
    best = min((rows[peer]["latency"] for peer in PEERS if peer in rows), default=1.0)
    return [best if tool == "peers" else rows[tool]["latency"] for tool in tools]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(ZOO))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--tools", type=lambda text: text.split(","), default=["peers", *OURS])
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    print_row("Model", *args.tools)
    print_row(*["---"] * (1 + len(args.tools)))
    table = []
    for name in args.names:
        table.append(measured(name, args.folder, args.tools, args.batch, args.threads))
        print_row(name, *table[-1])
    print_row("geometric mean", *map(geometric_mean, zip(*table)))
    print_row("models that gain nothing", *(sum(x > GAIN for x in column) for column in zip(*table)))
