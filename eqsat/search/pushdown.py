"""For the greedy passes: a selection goes upstream as far as it can, and only then is it priced."""

from collections import defaultdict
from collections.abc import Sequence

from eqsat.egraph.demand import partly_used
from eqsat.ops import BiasedConv, Conv, Gather, Pick, Reshape, Slice
from eqsat.rules import Rule, Stage
from eqsat.search.rewriter import Rewriter, decomposes
from eqsat.search.working import Move

SELECTIONS, STRIDED = {Slice, Gather, Pick}, {Conv, BiasedConv}


def push_selections(passes: Rewriter, rules: Sequence[Rule]) -> int:
    """Returns how many pushes have paid. The selections of one value go together."""
    working, egraph = passes.working, passes.egraph
    if not (pushing := [rule for rule in rules if _pushes(rule, set(passes.roots[rule] or ()))]):
        return 0
    graph, selector = working.snapshot(), working.selector
    nodes = [node for candidate in graph for node in candidate.parts]
    partly = partly_used(egraph, nodes, selector.lowered.roots, selector.sizes.of)
    ops, starts = {op for rule in pushing for op in passes.roots[rule] or ()}, defaultdict(list)
    for node in (candidate.enode for candidate in reversed(graph)):
        if egraph.nodes[node].op in ops and (source := egraph.find(egraph.nodes[node].operands[0])) in partly:
            starts[source].append(node)
    return sum(_pushed(passes, rules, pushing, group, partly) for group in starts.values() if not passes.late)


def _pushes(rule: Rule, roots: set[object]) -> bool:
    """Its other spellings count too: a stride is a slice, and `x[:, -1]` is `x[:, -1:]` reshaped."""
    return (
        bool(roots) and rule.stage is not Stage.MERGE and roots <= SELECTIONS | (STRIDED if rule.on_demand else set())
    )


def _pushed(passes: Rewriter, rules: Sequence[Rule], pushing: list[Rule], todo: list[int], partly: set[int]) -> bool:
    """Leaves the graph at the cheapest point on the way, and returns whether that is not the start."""
    working, egraph = passes.working, passes.egraph
    start = best = working.checkpoint()
    seen = set(todo)
    clearing = [rule for rule in rules if passes.roots[rule] == (Reshape,) or decomposes(rule)]

    def source(node: int) -> int:
        return egraph.find(egraph.nodes[node].operands[0])

    def stays(node: int, move: Move) -> bool:
        """Whether the move only spells the selection in another way."""
        return any(source(node) in map(egraph.find, each.operands) for each in move.added.values())

    def advance(rules: Sequence[Rule], node: int) -> list[int] | None:
        """The new nodes of the cheapest step at this one."""
        steps = [step for step in passes.steps_at(rules, [node]) if not passes.results(step.move) & seen]
        if not (step := min(steps, key=lambda step: (stays(node, step.move), step.move.change), default=None)):
            return None
        working.make(step.move, step.cause)
        passes.tidy()
        seen.update(new := [each.enode for each in step.move.added.values() if each.enode not in seen])
        return new

    def clear_way(node: int) -> list[int] | None:
        """A reshape in the way is pushed ahead, and a composite such as Gemm is taken apart."""
        (blocker,) = working.seen(source(node))
        new = advance(clearing, blocker)
        return clear_way(blocker) if new is None and egraph.nodes[blocker].op is Reshape else new

    while todo and not passes.late:
        todo.sort(key=source)  # the latest value first, so that selections which meet at one become one
        if (new := advance(pushing, node := todo.pop())) is not None:
            partly.update(egraph.find(each) for each in new)
            todo += [each for each in new if egraph.nodes[each].op in SELECTIONS and source(each) in partly]
        elif working.has(node) and (new := clear_way(node)):
            partly.update(egraph.find(each) for each in new)
            todo.append(node)
        best = working.checkpoint() if working.improves_on(best) else best
    if working.cost != start.cost:
        passes.lower_cost(rules)
    if not working.improves_on(best):
        working.restore(best)
        return best is not start
    return True
