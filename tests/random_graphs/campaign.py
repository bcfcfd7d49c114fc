"""Optimizes a random graph, compares the result with its input in ONNX Runtime, and shrinks what fails."""

import functools
import itertools
import random
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import loky
import numpy as np
import onnx

import eqsat
from eqsat.cost import CostModel
from eqsat.workbench.rule_check.arrays import FRACTIONS, SPECIAL, WHOLE

from .builder import declared
from .judge import difference, false_fact, is_about_the_input, traces
from .models import copied, nested, with_outputs
from .motifs import generate

SECONDS = 120  # for one graph, shrinking included; beyond that it has hung
SHRINKING = 15  # seconds
GAIN = 1e-3  # the share of the cost from which a rival counts as better


class Whimsical(CostModel):
    """Prices by chance, so that e-nodes get written which no sensible cost would choose."""

    name = "whimsical"

    def __init__(self, seed):
        self.seed = seed

    def __repr__(self):
        return f"Whimsical({self.seed})"

    def price(self, term, nodes, sizes):
        return random.Random(f"{self.seed} {term.op} {[x.facts.type for x in (term, *term.args)]}").random() ** 6 + 1e-3


class Finding(NamedTuple):
    status: str  # "unchanged", "changed", "invalid" where the input does not run, or "failed"
    rules: tuple[str, ...] = ()
    problem: str = ""
    gains: tuple[tuple[str, float, float], ...] = ()  # each rival that did better, with the result's cost and its own
    verdict: str = ""


def drawn(seed):
    """A model, feeds for it, and options."""
    rng = random.Random(seed)
    builder = generate(rng)
    options = {"exact": rng.random() < 0.25, "cost": rng.choice(["latency", "nodes", Whimsical(seed), Whimsical(seed)])}
    if builder.opset < 23 and rng.random() < 0.3:
        options["opset"] = 23
    sizes = [(2, 3), (1, 1), rng.choice([(0, 3), (2, 0)]), rng.choice([(3, 3), (1, 4), (5, 1), (4, 2), (0, 0), (0, 1)])]
    kinds = [FRACTIONS, WHOLE, FRACTIONS, SPECIAL if options["exact"] else WHOLE]
    feeds = [builder.feeds({"m": m, "n": n}, kind) for (m, n), kind in zip(sizes, kinds)]
    feeds += [builder.with_gaps(feeds[0], np.nan), builder.with_gaps(feeds[0], -np.inf), builder.with_offset(feeds[0])]
    model = builder.finished()
    return with_outputs(model, [output.name for output in model.graph.output]), feeds, options


def examined(model, feeds, options):
    if not model.graph.output or not (runs := traces(model, feeds)):
        return Finding("invalid")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            problem = false_fact(model, runs)
            result = eqsat.optimize(model, verify=False, **options)
            optimized = result.model
    except Exception as error:
        if "cannot be carried" in str(error):
            return examined(model, feeds, {**options, "opset": None})
        return Finding("failed", (), f"{type(error).__name__}: {traceback.format_exc(limit=-5)}")
    if not problem and (complaint := checker_complaint(optimized)) and not checker_complaint(model):
        problem = None if is_about_the_input(complaint, model, runs) else f"rejected by the checker: {complaint}"
    rules = tuple(result.report.rules)
    problem = problem or difference(model, optimized, runs, options["exact"])
    if problem and "NOT_IMPLEMENTED" in problem and options.get("opset"):
        raised = eqsat.optimize(model, verify=False, rules=(), opset=options["opset"]).model
        if not traces(raised, feeds):  # ONNX Runtime lacks one of the model's own operators at that opset
            return examined(model, feeds, {**options, "opset": None})
    if problem:
        return Finding("failed", rules, f"{problem[:1500]}\nrules: {rules}\n{text(optimized)}")
    return Finding("changed" if rules else "unchanged", rules)


def checker_complaint(model):
    try:
        return onnx.checker.check_model(model, full_check=True)
    except Exception as error:
        return str(error)


def text(model):
    model = copied(model)
    del model.graph.value_info[:]
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel()))
    for node in nested(model.graph.node):
        node.ClearField("name")
    return " ".join(onnx.printer.to_text(model).split("\n", 4)).replace("   ", " ")


def smaller(model, feeds):
    """Models with fewer outputs, with a value made an input, or with a node passed by."""
    outputs = [output.name for output in model.graph.output]
    made = [name for node in model.graph.node for name in node.output]
    for name in made:
        yield with_outputs(model, [name]), feeds
    for name in outputs:
        yield with_outputs(model, [other for other in outputs if other != name]), feeds
    runs = traces(copied(model), feeds)
    for index, node in reversed(list(enumerate(model.graph.node))):
        if len(node.output) == 1 and (name := node.output[0]) not in outputs:
            cut = copied(model)
            del cut.graph.node[index]
            shapes = zip(*(values[name].shape for _, values in runs))
            shape = [sizes[0] if len(set(sizes)) == 1 else "d" + "_".join(map(str, sizes)) for sizes in shapes]
            cut.graph.input.append(declared(name, runs[0][1][name].dtype, shape))
            yield with_outputs(cut, outputs), [{**given, name: values[name]} for given, values in runs]
            for operand in node.input[:2]:
                passed = copied(model)
                for user in nested(passed.graph.node):
                    user.input[:] = [operand if read == name else read for read in user.input]
                yield with_outputs(passed, outputs), feeds


def shrunk(model, feeds, options, finding):
    def size(model):
        return len(model.graph.node) + len(model.graph.output)

    kind, progress = finding.problem.partition(":")[0], True
    end = time.monotonic() + SHRINKING
    while progress:
        progress = False
        for candidate, given in itertools.takewhile(lambda _: time.monotonic() < end, smaller(model, feeds)):
            if size(candidate) < size(model) and (other := examined(candidate, given, options)).problem.startswith(
                kind
            ):
                model, feeds, finding, progress = candidate, given, other, True
                break
    return finding._replace(problem=f"with {options}, this model\n{text(model)}\ngives: {finding.problem}")


def gains(model, options):
    """Whether a second run, or greedy passes on the input, reach a lower cost. Prices are those of `latency`."""
    run = functools.partial(eqsat.optimize, verify=False, exact=options["exact"])
    first = run(model)
    rivals = {"a second run": run(first.model), "greedy passes": run(model, strategy="greedy")}
    ours, theirs = first.report.cost_after, {name: rival.report.cost_after for name, rival in rivals.items()}
    return tuple((name, ours, cost) for name, cost in theirs.items() if cost < (1 - GAIN) * ours)


def verdict(model, options):
    """Of eqsat's own check, on a result that the judge has passed."""
    try:
        return str(eqsat.optimize(model, **options).report.verification)
    except eqsat.VerificationError as error:
        return str(error.report.verification)
    except eqsat.EqsatError:
        return verdict(model, {**options, "opset": None}) if options.get("opset") else traceback.format_exc(limit=-3)


def tested(seed, rivals=False, checks=False, strategy=None):
    with np.printoptions(threshold=24, linewidth=10**6):
        try:
            model, feeds, options = drawn(seed)
        except eqsat.EqsatError:  # drawing tries the rules too
            return Finding("failed", (), traceback.format_exc(limit=-3))
        options |= {"strategy": strategy, "budget": eqsat.Budget(graphs=100)} if strategy else {}
        finding = examined(model, feeds, options)
        if finding.status == "failed":
            return shrunk(model, feeds, options, finding)
        if finding.status == "invalid":
            return finding
        try:
            finding = finding._replace(gains=gains(model, options)) if rivals else finding
            return finding._replace(verdict=verdict(model, options)) if checks else finding
        except Exception:
            return Finding("failed", (), f"a further run fails: {traceback.format_exc(limit=-5)}")


def traced(seed):
    return len(traces(*drawn(seed)[:2]))


class Worker(threading.local):
    """A process for each thread, so that a crash is laid to one graph."""

    pool = None

    def call(self, function, seed):
        """None if it hangs or ends the process."""
        self.pool = self.pool or loky.ProcessPoolExecutor(1)
        try:
            return self.pool.submit(function, seed).result(SECONDS)
        except (TimeoutError, loky.BrokenProcessPool):
            self.pool.shutdown(kill_workers=True)
            self.pool = None
            return None

    def finding(self, test, seed):
        if finding := self.call(test, seed):
            return finding
        is_input_fatal = self.call(traced, seed) is None  # ONNX Runtime crashes on some empty tensors
        return Finding("invalid") if is_input_fatal else Finding("failed", (), "it hangs, or ends the process")


def findings(seeds, jobs, **modes):
    """A graph that hangs or crashes its process is a finding too."""
    finding = functools.partial(Worker().finding, functools.partial(tested, **modes))
    threads = ThreadPoolExecutor(jobs)
    try:
        yield from zip(seeds, threads.map(finding, seeds))
    finally:
        threads.shutdown(cancel_futures=True)
