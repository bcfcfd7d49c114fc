"""Optimizes random graphs, compares each result with its input in ONNX Runtime, and shrinks what fails.

    python -m tests.random_graphs --count 20000 --seed 0 --jobs 2

Graph number N depends on N and the rule library alone, so `--count 1 --seed N` repeats it.
"""

import argparse
import sys
import time
from collections import Counter

from .campaign import findings


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=1000, help="graphs that run in ONNX Runtime")
    parser.add_argument("--seed", type=int, default=0, help="the first graph's number")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    statuses, rules, start = Counter(), set(), time.monotonic()
    for seed, finding in findings(range(arguments.seed, arguments.seed + 2 * arguments.count + 9), arguments.jobs):
        statuses[finding.status] += 1
        rules.update(finding.rules)
        if finding.problem:
            print(f"\n===== graph {seed}: {finding.problem}", flush=True)
        if (done := statuses.total() - statuses["invalid"]) == arguments.count:
            break
        if done % 100 == 0 and finding.status != "invalid":
            print(f"{done} graphs, up to number {seed}: {statuses['failed']} failed", file=sys.stderr, flush=True)
    counts = ", ".join(f"{statuses[status]} {status}" for status in ("changed", "unchanged", "failed"))
    print(f"\n{counts}; {statuses['invalid']} more did not run as drawn")
    print(f"{len(rules)} rules shaped a result; {time.monotonic() - start:.0f} s")
    return bool(statuses["failed"])


if __name__ == "__main__":
    sys.exit(main())
