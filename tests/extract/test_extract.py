"""The extractors against brute force, and on small cases that each show one behaviour."""

import graphlib
import itertools
import math
import random
from dataclasses import replace

import pytest

from eqsat.extract import EXTRACTORS, Problem, Solution, UnusableRoot, greedy, improved, optimal, parts, search

every_extractor = pytest.mark.parametrize("extract", EXTRACTORS.values(), ids=EXTRACTORS)


def problem_of(nodes, roots, start=None) -> Problem:
    """`nodes` holds (class, cost, *children)."""
    return Problem([n[0] for n in nodes], [tuple(n[2:]) for n in nodes], [n[1] for n in nodes], roots, start)


def checked_cost(problem: Problem, solution: Solution) -> float:
    needs = {eclass: problem.children[node] for eclass, node in solution.choice.items()}
    assert all(problem.eclass[node] == eclass for eclass, node in solution.choice.items())
    assert set(needs) == set(problem.roots).union(*needs.values())
    graphlib.TopologicalSorter(needs).prepare()
    assert solution.cost == math.fsum(problem.cost[node] for node in solution.choice.values())
    assert 0 <= solution.lower_bound <= solution.cost
    return solution.cost


def acyclic_choices(problem: Problem, choice=None, todo=None):
    choice = choice or {}
    todo = [eclass for eclass in (problem.roots if todo is None else todo) if eclass not in choice]
    if not todo:
        try:
            graphlib.TopologicalSorter({eclass: problem.children[node] for eclass, node in choice.items()}).prepare()
        except graphlib.CycleError:
            return
        yield choice
        return
    for node, eclass in enumerate(problem.eclass):
        if eclass == todo[0]:
            yield from acyclic_choices(problem, choice | {eclass: node}, [*todo, *problem.children[node]])


def random_problem(rng: random.Random) -> Problem:
    size, unit = rng.randint(2, 9), rng.choice([1, 1, 1e-6, 1e7])
    nodes = []
    for eclass in range(size):
        for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3, 3, 4])):
            pool = range(size) if rng.random() < 0.5 else range(min(eclass + 1, size - 1), size)
            children = rng.choices(pool, k=rng.choice([0, 1, 1, 1, 2, 2, 3]))
            cost = rng.choice([0, 1, 2, 3, rng.uniform(0, 9)]) + (0 if children else rng.choice([0, 8, 20]))
            nodes.append((eclass, cost * unit, *children))
    rng.shuffle(nodes)
    return problem_of(nodes, rng.choices(range(size), k=rng.randint(1, 3)))


@pytest.mark.parametrize("part_nodes", [parts.PART_NODES, 3])
@pytest.mark.parametrize("seed", range(4))
def test_optimal_equals_brute_force_and_every_bound_holds(seed, part_nodes, monkeypatch):
    monkeypatch.setattr(parts, "PART_NODES", part_nodes)
    monkeypatch.setattr(search, "MAX_WHOLE_NODES", 0)
    rng = random.Random(seed * 1000 + part_nodes)
    for _ in range(100):
        problem = random_problem(rng)
        choices = list(acyclic_choices(problem))
        if not choices:
            with pytest.raises(UnusableRoot):
                optimal(problem)
            continue
        costs = [math.fsum(problem.cost[node] for node in choice.values()) for choice in choices]
        start = rng.choice([None, rng.randrange(len(choices))])
        problem = problem if start is None else replace(problem, start=choices[start])
        solutions = [extract(problem) for extract in (greedy, improved, optimal)]
        found = [checked_cost(problem, solution) for solution in solutions]
        assert found == sorted(found, reverse=True)
        assert found[-1] == pytest.approx(min(costs), rel=1e-9, abs=0)
        assert solutions[-1].lower_bound == found[-1]
        assert all(solution.lower_bound <= min(costs) * (1 + 1e-9) for solution in solutions)
        if start is not None and costs[start] == min(costs):
            assert all(solution.choice == problem.start for solution in solutions)


def three_products(layers: int) -> Problem:
    """Three products cost 3 * 103; as one, 303 and a Split of 3."""
    nodes, start = [(0, 0)], {0: 0}
    for x in range(0, 6 * layers, 6):
        q, k, v, merged, split, y = range(x + 1, x + 7)
        as_read = [(q, 103, x), (k, 103, x), (v, 103, x), (y, 10, q, k, v, x)]
        start |= {node[0]: len(nodes) + place for place, node in enumerate(as_read)}
        nodes += [*as_read, (merged, 303, x), (split, 3, merged), (q, 0, split), (k, 0, split), (v, 0, split)]
    return problem_of(nodes, [6 * layers], start)


@pytest.mark.parametrize("layers", [1, 30])
def test_a_merge_that_pays_only_if_all_three_switch(layers):
    problem = three_products(layers)
    assert greedy(problem).choice == problem.start
    solution = improved(problem)
    assert checked_cost(problem, solution) == solution.lower_bound == 316 * layers


def test_optimal_closes_a_gap_that_the_relaxation_leaves():
    """A vertex cover of a clique: the relaxation takes half of every vertex."""
    edges = list(itertools.combinations(range(7), 2))
    nodes = [(vertex, 1) for vertex in range(7)] + [(7 + i, 0, end) for i, edge in enumerate(edges) for end in edge]
    solution = optimal(problem_of(nodes, range(7, 7 + len(edges))))
    assert solution.cost == solution.lower_bound == 6


@every_extractor
def test_ties_keep_the_start_and_otherwise_take_the_first_node(extract):
    nodes = [(0, 1, 1, 2), (1, 2), (1, 2), (2, 9), (2, 4), (2, 4)]
    assert extract(problem_of(nodes, [0], {0: 0, 1: 2, 2: 3}), None).choice == {0: 0, 1: 2, 2: 4}
    assert extract(problem_of(nodes, [0]), None).choice == {0: 0, 1: 1, 2: 4}


@every_extractor
def test_rounding_noise_is_no_gain(extract):
    nodes = [(0, 0.1, 1), (1, 0.2), (0, 0.3)]
    assert extract(problem_of(nodes, [0], {0: 0, 1: 1}), None).choice == {0: 0, 1: 1}


@every_extractor
def test_no_roots_cost_nothing(extract):
    assert extract(problem_of([], []), None) == Solution({}, 0, 0)


@every_extractor
def test_out_of_time_gives_the_start(extract):
    problem = three_products(3)
    solution = extract(problem, 0)
    checked_cost(problem, solution)
    assert solution.timed_out and solution.choice == problem.start
    assert not extract(problem, 600).timed_out


def test_a_prohibitive_cost_does_not_drown_small_gains():
    problem = three_products(2)
    eclass, children, cost = [*problem.eclass, 1], [*problem.children, ()], [*problem.cost, 1e30]
    assert improved(Problem(eclass, children, cost, problem.roots, problem.start | {1: len(cost) - 1})).cost == 632


def test_depth_whose_tree_cost_overflows():
    depth = 3000
    nodes = [(0, 1)] + [node for i in range(0, 2 * depth, 2) for node in [(i + 1, 1, i), (i + 2, 1, i, i + 1)]]
    assert greedy(problem_of(nodes, [2 * depth])).cost == 2 * depth + 1
