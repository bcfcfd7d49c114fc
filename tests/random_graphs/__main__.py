"""Optimizes random graphs, compares each result with its input in ONNX Runtime, and shrinks what fails.

    python -m tests.random_graphs --count 20000 --first-seed 0 --jobs 2

Graph number N depends on N and the rule library alone, so `--count 1 --first-seed N` repeats it.
`--gains` also counts the graphs on which a second run, or greedy passes, beat the result's cost by 0.1%.
`--check` also runs eqsat's own check, and counts its verdicts on the results that the judge has passed.
`--save N.onnx` writes the first graph to a file.
"""

import argparse
import sys
import time
from collections import Counter

import onnx

from .campaign import drawn, findings


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=1000, help="graphs that run in ONNX Runtime")
    parser.add_argument("--first-seed", "--seed", dest="seed", type=int, default=0, help="the first graph's number")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--gains", action="store_true", help="count where a second run or greedy passes do better")
    parser.add_argument("--check", action="store_true", help="count the verdicts of eqsat's own check")
    parser.add_argument("--strategy", help="a baseline in place of saturation")
    parser.add_argument("--save", metavar="FILE", help="write the first graph here, and do nothing else")
    arguments = parser.parse_args()
    if arguments.save:
        return onnx.save(drawn(arguments.seed)[0], arguments.save)
    statuses, beaten, verdicts, rules, start = Counter(), Counter(), Counter(), set(), time.monotonic()
    seeds = range(arguments.seed, arguments.seed + 2 * arguments.count + 9)
    modes = {"rivals": arguments.gains, "checks": arguments.check, "strategy": arguments.strategy}
    for seed, finding in findings(seeds, arguments.jobs, **modes):
        statuses[finding.status] += 1
        rules.update(finding.rules)
        if finding.problem:
            print(f"\n===== graph {seed}: {finding.problem}", flush=True)
        for rival, ours, theirs in finding.gains:
            beaten[rival] += 1
            print(f"graph {seed}: cost {ours:.6g}, and {theirs:.6g} by {rival}", flush=True)
        if finding.verdict:
            verdicts[finding.verdict.partition(":")[0]] += 1
            if not finding.verdict.startswith("verified"):
                print(f"graph {seed}: {finding.verdict}", flush=True)
        if (done := statuses.total() - statuses["invalid"]) == arguments.count:
            break
        if done % 100 == 0 and finding.status != "invalid":
            print(f"{done} graphs, up to number {seed}: {statuses['failed']} failed", file=sys.stderr, flush=True)
    counts = ", ".join(f"{statuses[status]} {status}" for status in ("changed", "unchanged", "failed"))
    print(f"\n{counts}; {statuses['invalid']} more did not run as drawn")
    if arguments.gains:
        print(f"a second run gains on {beaten['a second run']} graphs, and greedy passes on {beaten['greedy passes']}")
    if arguments.check:
        print(f"the check says: {', '.join(f'{count} {verdict}' for verdict, count in verdicts.most_common())}")
    print(f"{len(rules)} rules shaped a result; {time.monotonic() - start:.0f} s")
    return bool(statuses["failed"])


if __name__ == "__main__":
    sys.exit(main())
