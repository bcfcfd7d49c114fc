"""Two ways to drive the solver: within a budget of work, and until the choice is proven the cheapest."""

import heapq
import math
from typing import TYPE_CHECKING

from eqsat.extract.best import Best, follow, nearest
from eqsat.extract.clock import Clock
from eqsat.extract.program import Program, Values

if TYPE_CHECKING:
    from eqsat.extract.solver import Solver

TOLERANCE = 0.02
"""The share of the possible gain that a budgeted search may leave."""
MAX_RELAXATIONS = 16
COLUMNS, SPARE_COLUMNS = 80, 3000
"""All relaxations together may have this many columns for each class of the choice, and this many more."""
SPARE_ITERATIONS = 2000
"""The simplex method gets this many over all relaxations, and one more for each column."""
PATIENCE, PROGRESS = 2, 0.01
"""A large program is given up once this many relaxations in a row have closed less than this share of the gap."""
LARGE = 2000  # columns

# What an exhaustive search spends on finding good choices, before it turns to the proof.
WARM_UP_ROUNDS = 30
WARM_UP_TRIES = 5
WARM_UP_STEPS = 300


def solve_within_budget(best: Best, program: Program, clock: Clock) -> None:
    """Best-first branch and cut on warm relaxations. HiGHS's own takes seconds before its first branch."""
    solver = _solver(program, clock)
    budget = len(program.cost) + SPARE_ITERATIONS
    cases: list[tuple[float, int, dict[int, int]]] = [(best.bound, 0, {})]  # bound, tie-breaker, fixed columns
    gaps: list[float] = []
    affordable = (COLUMNS * len(best.choice) + SPARE_COLUMNS) // len(program.cost)
    relaxations = min(max(affordable, 1), MAX_RELAXATIONS)
    for step in range(relaxations):
        known, _, fixed = heapq.heappop(cases)
        values, bound = solver.relax(fixed, budget - solver.iterations)
        bound = max(known, bound)
        best.raise_bound(min(bound, cases[0][0] if cases else math.inf))
        if bound < best.cost:
            _round(best, program, values, clock)
        if best.is_within(TOLERANCE) or solver.iterations >= budget or step + 1 == relaxations or clock.expired():
            return
        gaps.append(best.cost - best.bound)
        if len(program.cost) > LARGE and step >= PATIENCE and gaps[-1] > (1 - PROGRESS) * gaps[-1 - PATIENCE]:
            return
        if not program.cut_off(values) and (column := program.most_undecided(values)) is not None:
            heapq.heappush(cases, (bound, 2 * step + 1, fixed | {column: 0}))
            fixed = fixed | {column: 1}
        heapq.heappush(cases, (bound, 2 * step, fixed))


def solve_to_the_end(best: Best, program: Program, clock: Clock) -> None:
    """Search in integers among the nodes that relaxations favour, which is quick, and only then among all."""
    solver = _solver(program, clock)
    promising: set[int] = set()

    def done() -> bool:
        return best.is_within(0) or clock.expired()

    def solve(among: set[int] | None, max_steps: float) -> bool:
        """Solves in integers once. Returns whether the solution had a cycle, which new rows now rule out."""
        values, bound = solver.solve(nearest(program.net, best.choice), max_steps, among)
        if among is None:
            best.raise_bound(bound)
        promising.update(_round(best, program, values, clock))
        return program.cut_off(values)

    for _ in range(WARM_UP_ROUNDS):
        values, bound = solver.relax({}, math.inf)
        best.raise_bound(bound)
        promising.update(_round(best, program, values, clock))
        if done() or not program.cut_off(values):
            break
        for _ in range(WARM_UP_TRIES):
            if done() or not solve(promising, WARM_UP_STEPS):
                break
    while not done() and solve(None, math.inf):
        pass


def _solver(program: Program, clock: Clock) -> "Solver":
    from eqsat.extract.solver import Solver  # imports highspy

    return Solver(program, clock)


def _round(best: Best, program: Program, values: Values, clock: Clock) -> list[int]:
    """Offer the acyclic choice nearest to a solution, and return the nodes of both."""
    shares = program.shares(values)
    return [*shares, *best.offer(follow(program.net, shares), clock).values()] if shares else []
