"""Extraction on e-graphs shaped like those of saturated transformers."""

import os
import random
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from eqsat.extract import Problem, greedy, improved, optimal, parts, search

NODE = 3.0
"""The price of writing any node."""


@dataclass
class Builder:
    eclass: list[int] = field(default_factory=list)
    children: list[tuple[int, ...]] = field(default_factory=list)
    cost: list[float] = field(default_factory=list)
    start: dict[int, int] = field(default_factory=dict)

    def new(self, cost: float, *children: int) -> int:
        """A class, with its node as read."""
        eclass = len(self.start)
        self.start[eclass] = len(self.eclass)
        self.add(eclass, cost, *children)
        return eclass

    def add(self, eclass: int, cost: float, *children: int) -> None:
        self.eclass.append(eclass)
        self.children.append(children)
        self.cost.append(cost)

    def problem(self, *roots: int) -> Problem:
        return Problem(self.eclass, self.children, self.cost, roots, self.start)


Value = list[int]
"""One class for each layout: as read, two-dimensional, and perhaps more."""


class Transformer(Builder):
    """Residual blocks with layouts, merged products, a movable scale, fused composites and shared small tensors."""

    def __init__(self, seed: int, shape_from_any_block: bool) -> None:
        super().__init__()
        self.random = random.Random(seed)
        self.shape_from_any_block = shape_from_any_block
        self.tokens = self.new(0)
        self.shape = self.new(NODE, self.new(NODE, self.tokens), self.new(0.1))
        self.mask = self.new(NODE + 2, self.new(NODE, self.new(0)))

    def layouts(self, first: int) -> Value:
        value = [first, self.new(NODE, first)]
        self.add(first, NODE, value[1], self.shape)
        for _ in range(self.random.choice([0, 0, 1, 2])):
            transposed = self.new(NODE + 5, first)
            self.add(first, NODE + 5, transposed)
            for other in value[2:]:
                self.add(other, NODE + 5, transposed)
                self.add(transposed, NODE + 5, other)
            value.append(transposed)
        return value

    def also(self, value: Value, work: float, *inputs: Value, extra: tuple[int, ...] = (), skip: int = 0) -> Value:
        for layout in range(skip, min(map(len, (value, *inputs)))):
            self.add(value[layout], NODE + work, *(each[layout] for each in inputs), *extra)
        return value

    def op(self, work: float, *inputs: Value, extra: tuple[int, ...] = ()) -> Value:
        value = self.layouts(self.new(NODE + work, *(each[0] for each in inputs), *extra))
        return self.also(value, work, *inputs, extra=extra, skip=1)

    def linear(self, x: Value, work: float) -> Value:
        weight, bias = self.new(work / 20), self.new(0.2)
        y = self.op(1, self.op(work, x, extra=(weight,)), extra=(bias,))
        self.add(y[1], NODE + work, x[1], weight, bias)
        return y

    def attention(self, x: Value, work: float) -> Value:
        q, k, v = (self.linear(x, work) for _ in range(3))
        merged = self.linear(x, 3 * work)
        for layout in range(2):
            split = self.new(NODE + 1, merged[layout])
            for part in (q, k, v):
                self.add(part[layout], 0, split)
        scale = self.new(0.1)
        scores = self.op(2, self.op(300, q, k), extra=(scale,))
        scaled_q = self.also(self.linear(x, work), 1, q, extra=(scale,))
        self.also(scores, 300, scaled_q, k)
        self.also(scores, 300, q, self.also(self.linear(x, work), 1, k, extra=(scale,)))
        self.also(merged, 2, q, k, v)  # as a Concat, which closes cycles through the Split
        weights = self.new(NODE + 20, self.new(NODE + 2, scores[0], self.mask))
        return self.linear(self.layouts(self.new(NODE + 300, weights, v[0])), work)

    def feed_forward(self, x: Value, work: float) -> Value:
        hidden = self.linear(x, 4 * work)
        gated = self.also(self.op(4, hidden, self.op(10, hidden)), 14, hidden)
        return self.linear(gated, 4 * work)

    def residual(self, x: Value, branch: Value) -> Value:
        """(x + branch) + bias, in all three groupings."""
        bias = (self.new(0.2),)
        y = self.op(1, self.op(2, x, branch), extra=bias)
        return self.also(self.also(y, 2, self.op(1, x, extra=bias), branch), 2, x, self.op(1, branch, extra=bias))

    def block(self, x: Value) -> Value:
        work = self.random.uniform(300, 750)
        x = self.op(10, self.residual(x, self.attention(x, work)))
        if self.shape_from_any_block:  # closes cycles through the whole network
            self.add(self.shape, NODE, x[0])
        return self.op(10, self.residual(x, self.feed_forward(x, work)))


def transformer(blocks: int, seed: int = 0, shape_from_any_block: bool = False) -> Problem:
    builder = Transformer(seed, shape_from_any_block)
    x = builder.layouts(builder.new(NODE + 10, builder.tokens, builder.new(500)))
    for _ in range(blocks):
        x = builder.block(x)
    return builder.problem(x[0])


def start_cost(problem: Problem) -> float:
    return greedy(problem, time_limit=0).cost


@pytest.mark.parametrize("shape_from_any_block", [False, True])
def test_the_default_gains_nearly_all_that_its_bound_leaves(shape_from_any_block):
    problem = transformer(12, seed=1, shape_from_any_block=shape_from_any_block)
    before, solution = start_cost(problem), improved(problem)
    assert solution.cost < greedy(problem).cost < before
    assert before - solution.cost >= 0.95 * (before - solution.lower_bound)


@pytest.mark.parametrize("shape_from_any_block", [False, True])
def test_solving_by_parts_loses_little_at_each_cut(shape_from_any_block, monkeypatch):
    problem = transformer(10, seed=2, shape_from_any_block=shape_from_any_block)
    whole = improved(problem)
    monkeypatch.setattr(parts, "PART_NODES", 600)
    monkeypatch.setattr(search, "MAX_WHOLE_NODES", 0)
    by_parts = improved(problem)
    assert by_parts.lower_bound <= whole.cost and whole.lower_bound <= by_parts.cost
    assert by_parts.cost - by_parts.lower_bound <= 0.2 * (start_cost(problem) - by_parts.lower_bound)


def test_optimal_proves_its_choice():
    solution = optimal(transformer(3, seed=3))
    assert solution.lower_bound == solution.cost


def run_python(code: str, hash_seed: int = 0) -> str:
    here = Path(__file__).parent
    env = os.environ | {
        "PYTHONHASHSEED": str(hash_seed),
        "PYTHONPATH": os.pathsep.join(map(str, (here, *here.parents[:2]))),
    }
    return subprocess.run([sys.executable, "-c", code], env=env, check=True, capture_output=True, text=True).stdout


def test_the_result_does_not_depend_on_the_hash_seed():
    code = "from test_extract_networks import *; print(improved(transformer(4)))"
    assert run_python(code, 1) == run_python(code, 2)


def test_greedy_does_not_import_the_solver():
    code = "from test_extract_networks import *; greedy(transformer(1)); print('highspy' in sys.modules)"
    assert run_python(code).strip() == "False"
