"""Holds each rule against ONNX Runtime: both sides of its equalities are written as models, and run.

    python -m tests.random_graphs.equalities --draws 1000 --seed 0 --jobs 2 [PART-OF-A-NAME]

`eqsat.check` runs numpy kernels, which do not know what a runtime refuses or does among NaNs. A whole random graph
does, but seldom meets a given rule at an empty axis. Here a law is tried on each operator, and many axes are empty.
"""

import argparse
import contextlib
import functools
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from onnx import helper

from eqsat import ops
from eqsat.egraph.origins import keeps_finite, may_be_huge
from eqsat.egraph.state import EGraphState
from eqsat.graph import Mismatch, dims
from eqsat.library import LIBRARY
from eqsat.ops.draws import SIZES, Draw
from eqsat.ops.interpreter import parts_of
from eqsat.rules import FINITE
from eqsat.rules.patterns import AnyCall, subterms
from eqsat.workbench.rule_check.arrays import FRACTIONS, SPECIAL, WHOLE
from eqsat.workbench.rule_check.matching import in_full
from eqsat.workbench.rule_check.search import bindings_in, instances, varied

from .builder import Builder, declared, name_of
from .campaign import Worker, text
from .judge import difference, traces
from .models import with_outputs
from .motifs import OPSETS, written

GRID = [{"m": m, "n": n} for m, n in ((2, 3), (0, 3), (2, 0), (0, 0), (1, 0), (0, 1), (1, 1), (1, 3), (3, 1), (4, 4))]
# On an image without pixels, these can end the process.
FRAIL = ("InstanceNorm", "ConvTranspose", "BiasedConvTranspose")


class Dynamic(Draw):
    def dim(self):
        return self.among(2, 2, 3, 3, 1, 1, 4, 6, *[*SIZES.values()] * 4, 0)


def cases(rules):
    """Each rule by its name, and a law once for each operator."""
    for rule in rules:
        is_law = any(isinstance(part.op, AnyCall) for part in subterms(rule.patterns[0]))
        each = {f"{rule.name} on {op}": own for op, own in rule.instances().items()} if is_law else {rule.name: rule}
        yield from each.items()


def tame_inputs(rule, bindings):
    """The names of the inputs that the rule takes to be finite. None where the search would not let it fire."""
    egraph, bounded = EGraphState(), [in_full(term) for term in rule.bounded_values(bindings)]
    roots = [*map(in_full, bindings["root"] if rule.shared else [bindings["root"]])]
    finite = roots if FINITE in rule.tags else []
    if any(may_be_huge(egraph, egraph.add(term)) for term in bounded):
        return None
    if not all(keeps_finite(egraph, egraph.add(arg)) for root in finite for arg in root.args):
        return None
    return {part.attrs[0] for part in parts_of(*bounded, *finite) if part.op is ops.Input}


def can_run(term, sizes):
    parts = parts_of(term)
    shapes = (part.shape for part in parts if part.op is ops.Input)
    images = (part.args[0].shape[2:] for part in parts if part.op.name in FRAIL)
    return all(dims.evaluate(dim, sizes) >= 0 for shape in shapes for dim in shape) and all(
        dims.evaluate(dim, sizes) > 0 for shape in images for dim in shape
    )


def model_of(b, value):
    nodes = [*b.nodes, helper.make_node("Identity", [name_of(value)], ["y"])]
    inputs = [declared(name_of(x), x.dtype, x.shape) for x in b.inputs]
    return with_outputs(b.model(helper.make_graph(nodes, "side", inputs, [], b.initializers)), ["y"])


def feeds_of(b, sizes, tame, exact):
    """Now and then with special values. For a tagged rule, those are the infinities that a graph may make."""
    feeds = b.feeds(sizes, b.pick(WHOLE, FRACTIONS))
    for name, wild in b.feeds(sizes, SPECIAL).items() if b.chance(0.4) else ():
        if name not in tame:
            feeds[name] = wild if exact or wild.dtype.kind != "f" else np.where(np.isinf(wild), wild, feeds[name])
    return feeds


def compared(old, new, tame, exact, rng):
    """What is wrong with `new`, or "". Raises Mismatch if the two cannot be written, or `old` never runs."""
    b, leaves = Builder(rng, rng.choice(OPSETS)), {}

    def leaf(b, x):
        return leaves.setdefault(x.attrs[0], b.fed(x.dtype, x.shape, x.bounds))

    before, after = (model_of(b, value) for value in written(b, [old, new], leaf))
    tame = {name_of(value) for name, value in leaves.items() if name in tame}
    if not (runs := traces(before, [feeds_of(b, sizes, tame, exact) for sizes in GRID if can_run(old, sizes)])):
        raise Mismatch("the runtime accepts none of the inputs")
    problem = difference(before, after, runs, exact)
    return f"{problem[:1500]}\n{old} -> {new}\n{text(before)}\n{text(after)}" if problem else ""


def verdicts(rule, draw):
    pattern = draw.pick(rule.patterns)
    with contextlib.suppress(Mismatch):
        for bindings in bindings_in(rule, instances(rule, pattern, draw), rule.patterns if rule.shared else [pattern]):
            for old, new in rule.rewrite(bindings):
                if (tame := tame_inputs(rule, bindings)) is not None:
                    yield compared(in_full(old), in_full(new), tame, not rule.tags, draw.rng)


def tried(rule, draws, seed):
    """How many equalities were compared, and the shortest account of a wrong one."""
    rng, fruitful, found = random.Random(f"{seed} {rule.name}"), [], []
    with np.printoptions(threshold=24, linewidth=10**6):
        for attempt in range(draws):
            draw = Dynamic(rng, varied(rng.choice(fruitful), rng) if fruitful and attempt % 3 else ())
            if own := list(verdicts(rule, draw)):
                fruitful.append(draw.tape)
                found += own
    return len(found), min(filter(None, found), key=len, default="")


CASES = dict(cases(LIBRARY))


def tried_by_name(name, **how):
    return tried(CASES[name], **how)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", default="", help="only the rules whose names contain this")
    parser.add_argument("--draws", type=int, default=300, help="of each rule's pattern")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    names = [name for name in CASES if arguments.part in name]
    each = functools.partial(tried_by_name, draws=arguments.draws, seed=arguments.seed)
    test = functools.partial(Worker().call, each)
    total, silent, wrong = 0, 0, 0
    for name, outcome in zip(names, ThreadPoolExecutor(arguments.jobs).map(test, names)):
        count, problem = outcome or (1, "it hangs, or ends the process")
        total, silent, wrong = total + count, silent + (not count), wrong + bool(problem)
        if problem:
            print(f"===== {name}: {problem}", flush=True)
    print(f"{total} equalities; of {len(names)} rules and laws, {wrong} were wrong and {silent} never fired")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
