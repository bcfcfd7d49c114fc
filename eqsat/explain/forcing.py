"""The graph that has a rule's result where extraction has chosen another form."""

from __future__ import annotations

from collections.abc import Iterable

from eqsat.egraph.log import Union
from eqsat.explain.record import Record
from eqsat.extract import EXTRACTORS, UnusableRoot
from eqsat.extract.digraph import postorder
from eqsat.rules import Rule
from eqsat.select.candidates import Candidate
from eqsat.select.choice import Choice, priced
from eqsat.select.problem import problem_of, taken

SECONDS = 10


def firings(record: Record, rule: Rule, node: int | None = None) -> list[Union]:
    """The rule's last step at each value, those of the result first; or at one, with the siblings that it merges."""
    steps = {record.find(union.old): union for union in record.egraph.log if union.rule is rule}
    if node is None:
        return [union for leader, union in steps.items() if leader in record.chosen] or [*steps.values()]
    own = steps.get(record.find(node))
    return [union for union in steps.values() if own and union.matches is own.matches]


def _way_in(record: Record, node: int) -> list[Candidate] | None:
    """The fewest nodes by which a value of the result can be computed from this one."""
    paths: dict[int, list[Candidate]] = {record.find(node): []}
    for leader in (todo := [*paths]):
        if leader in record.chosen:
            return paths[leader]
        users = filter(None, map(record.selector.candidate, record.egraph.users(leader)))
        for user in sorted(users, key=lambda user: user.cost):
            if (above := record.find(user.enode)) not in paths:
                paths[above] = [*paths[leader], user]
                todo.append(above)
    return None


def forced(record: Record, steps: Iterable[Union]) -> Choice | None:
    """What the result has stays, and what is newly needed takes its cheapest form. None if no graph can be written."""
    selector, find = record.selector, record.find
    wanted: dict[int, Candidate] = {}
    for step in steps:
        if (own := selector.candidate(step.new)) and (way := _way_in(record, step.new)) is not None:
            path = {find(each.enode): each for each in (own, *way)}
            wanted |= path if wanted.keys().isdisjoint(path) else {}
    if not wanted:
        return None

    def ways(leader: int) -> list[Candidate]:
        fixed = wanted.get(leader) or record.chosen.get(leader)
        return [fixed] if fixed else record.ways(leader)

    needed = postorder(record.chosen, lambda leader: (find(node) for way in ways(leader) for node in way.operands))
    candidates = [way for leader in needed for way in ways(leader)]
    problem = problem_of(selector, candidates, None)
    try:
        solution = EXTRACTORS["default"](problem, SECONDS)
    except UnusableRoot:
        return None
    return priced(selector, taken(selector, candidates, problem, solution.choice))
