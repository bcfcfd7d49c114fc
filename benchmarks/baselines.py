"""Saturation against greedy passes and backtracking, with the same rules and prices: the table of docs/baselines.md.

    python benchmarks/baselines.py workloads|formulas|zoo [FOLDER] [NAME ...] [--no-latency]

FOLDER keeps the exported models, as for speedups.py and zoo.py. The exit status is 1 if saturation's cost is more than
1% above the better baseline's anywhere.
"""

import argparse
import sys
from pathlib import Path
from statistics import geometric_mean

import torch
from architectures import ZOO
from formulas import FORMULAS, Formula
from peers import print_row
from speedups import exported
from workloads import WORKLOADS

import eqsat

STRATEGIES = ("greedy", "backtracking", "saturation")
TIE = 0.01


def subject(suite, name, folder):
    """The model, and the options for it. Only the workloads are told their sizes."""
    if suite == "formulas":
        torch.manual_seed(0)
        draw, function = FORMULAS[name]
        return Formula(function).eval(), {"example_inputs": draw()}
    workload = (ZOO if suite == "zoo" else WORKLOADS)[name]
    told = {} if suite == "zoo" else {"typical_sizes": workload.sizes}
    return exported(workload, folder / f"{name}.onnx", False), {"feeds": workload.feeds, **told}


def measured(model, options, latency):
    """For each strategy, the cost and the latency over the input's, and the seconds of the search."""
    runs = eqsat.sweep(model, {"strategy": STRATEGIES}, latency=latency, verify=False, **options)
    if failed := [run["detail"] for run in runs if run["status"] == "failed"]:
        sys.exit(failed[0])
    return [figure for column in ("ratio", *["latency"] * latency, "seconds") for figure in runs[column]]


def chunks(figures):
    """Those of one kind, for all strategies."""
    return [figures[i : i + len(STRATEGIES)] for i in range(0, len(figures), len(STRATEGIES))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=["workloads", "formulas", "zoo"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("build/models"))
    parser.add_argument("names", nargs="*")
    parser.add_argument("--no-latency", dest="latency", action="store_false")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    headings = [f"{what}, {name}" for what in ("cost", *["latency"] * args.latency, "seconds") for name in STRATEGIES]
    print_row("Model", *headings)
    print_row(*["---"] * (1 + len(headings)))
    table = []
    for name in args.names or {"workloads": WORKLOADS, "formulas": FORMULAS, "zoo": ZOO}[args.suite]:
        table.append(measured(*subject(args.suite, name, args.folder), args.latency))
        print_row(name, *(f"{figure:.3g}" for figure in table[-1]))
    means = [geometric_mean(column) for column in zip(*table)]
    print_row("geometric mean", *(f"{mean:.3g}" for mean in means))
    print_row("over saturation's", *(mean / own[-1] for own in chunks(means) for mean in own))
    ratios = [ours / min(greedy, backtracking) for greedy, backtracking, ours, *_ in table]
    wins, losses = sum(ratio < 1 - TIE for ratio in ratios), sum(ratio > 1 + TIE for ratio in ratios)
    print(f"\nBy cost, saturation wins {wins}, ties {len(ratios) - wins - losses} and loses {losses}.")
    return int(losses > 0)


if __name__ == "__main__":
    sys.exit(main())
