"""The workloads with and without eqsat, run eagerly and compiled by Inductor.

    python benchmarks/inductor.py [--quick] [--no-freezing] [--eager] [--dtype bfloat16] [WORKLOAD ...]

Inductor compiles for the example's sizes, with its freezing on, so that it too may fold and prepack weights. It needs a
C++ compiler. A time is CPU time on one thread. The four forms take turns, and a ratio is the median over the turns.
"""

import argparse
import statistics
import time

import torch
import transformers
from torch.utils._pytree import tree_leaves
from workloads import SHORTER, WORKLOADS

import eqsat

WARM_UPS, TURNS = 2, 10
TOLERANCES = {"float32": 1e-3, "bfloat16": 5e-2, "float16": 1e-2}  # of an output's largest magnitude
TIE = 0.03


def timed(forms, inputs, tolerance):
    """Each form's times, once it has been seen to compute what the first does."""
    wanted = tree_leaves(forms[0](*inputs))
    for form in forms[1:]:
        for got, expected in zip(tree_leaves(form(*inputs)), wanted, strict=True):
            torch.testing.assert_close(got, expected, rtol=0, atol=tolerance * float(expected.abs().max()))
    times = [[] for _ in forms]
    for _ in range(WARM_UPS + TURNS):
        for form, own in zip(forms, times):
            started = time.process_time()
            form(*inputs)
            own.append(time.process_time() - started)
    return [own[WARM_UPS:] for own in times]


def measured(workload, options):
    """Milliseconds without eqsat and the ratio with it; run eagerly, then compiled."""
    torch.manual_seed(0)
    torch.compiler.reset()
    program = workload.program(getattr(torch, options.dtype))
    graph = eqsat.load(program)
    result = eqsat.optimize(graph, verify=False, typical_sizes=graph.format.typical_sizes(graph))
    eager = [each.module(check_guards=False) for each in (program, result.model)]
    for module in eager:
        module.validate_inputs = False
    compiled = [torch.compile(module, fullgraph=True, dynamic=False) for module in eager if not options.eager]
    with torch.no_grad(), torch._inductor.config.patch(freezing=options.freezing):
        times = timed([*eager, *compiled], program.example_inputs[0], TOLERANCES[options.dtype])
    return [
        (1000 * statistics.median(before), statistics.median(b / a for a, b in zip(before, after)))
        for before, after in zip(times[::2], times[1::2])
    ]


def judged(ratio):
    return f"{ratio:.2f}" + (" (a loss)" if ratio > 1 + TIE else " (a tie)" if ratio > 1 - TIE else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--quick", action="store_true", help="cut the deepest model short")
    parser.add_argument("--no-freezing", dest="freezing", action="store_false", help="as Inductor is by default")
    parser.add_argument("--eager", action="store_true", help="without Inductor")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32", help="of the weights and the inputs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"PyTorch {torch.__version__}, {options.dtype}\n")
    runs = ["Eager"] if options.eager else ["Eager", "Inductor"]
    print("| Workload |", *(f"{run}, ms | with eqsat |" for run in runs))
    print("| --- |", *["--- | --- |"] * len(runs))
    ratios = []
    for name in options.names or WORKLOADS:
        label, workload = SHORTER[name] if options.quick and name in SHORTER else (name, WORKLOADS[name])
        figures = measured(workload, options)
        ratios.append([ratio for _, ratio in figures])
        print(f"| {label} |", *(f"{ms:.1f} | {judged(ratio)} |" for ms, ratio in figures), flush=True)
    print("| geometric mean |", *(f"| {statistics.geometric_mean(column):.2f} |" for column in zip(*ratios)))


if __name__ == "__main__":
    main()
