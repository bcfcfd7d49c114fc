"""What the graph goes on to do with each float value: floor it, test it for NaN, or take it for a score."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from eqsat.egraph.origins import Noise, noise
from eqsat.egraph.state import EGraphState
from eqsat.egraph.use_flags import Use
from eqsat.ops import Add, Cast, IsNaN, Op, Opaque, Pow, Trait
from eqsat.ops.declared import Declared

UNKNOWN_USE = Use.MAY_JUMP | Use.DECIDES | Use.TESTED


def uses_in(egraph: EGraphState, nodes: Sequence[int], outputs: Iterable[int]) -> dict[int, Use]:
    """The uses of each class by the graph of these nodes, which stand in execution order."""
    asked: dict[int, Use] = defaultdict(lambda: Use.NONE)
    if not egraph.inputs_are_callers:  # the graph around a body may do anything with its outputs
        asked.update(dict.fromkeys(map(egraph.find, outputs), UNKNOWN_USE))
    uses: dict[int, Use] = {}
    for node in reversed(nodes):
        (op, _, operands), leader = egraph.nodes[node], egraph.find(node)
        use = _kept(egraph, node, op, asked[leader]) if leader in asked else Use.NONE
        if own := use | Use.TESTED if op is IsNaN else use:
            uses[leader] = uses.get(leader, own) | own
        passed = (use if _is_pointwise(op) else use & ~(Use.SCORE | Use.MASK)) | _use_by(egraph, node)
        if op is Add and Use.SCORE in use and not any(egraph.facts(operand).value for operand in operands):
            passed |= Use.MASK
        for place, operand in enumerate(operands):
            its = passed | Use.MASK if op.mask == place else passed
            if its and ((facts := egraph.facts(operand)).dtype.kind not in "biu" or facts.parts):
                asked[egraph.find(operand)] |= its
    return uses


def inherit_uses(egraph: EGraphState, old: int, made: Sequence[int]) -> None:
    """The parts of a new form of a value lead to whatever that does, and to any test or step among themselves.

    When a slice moves in front of a comparison, the new slice is what that comparison tests.
    """
    tests = any(egraph.nodes[node].op is IsNaN for node in made)
    whole = egraph.uses_of(old) | (Use.TESTED if tests else Use.NONE)
    is_tested = len(made) > 1 and any(_use_by(egraph, node) for node in made)
    inner = uses_in(egraph, sorted(made), ()) if is_tested else {}
    for leader in map(egraph.find, made) if whole or inner else ():
        if use := (whole | inner.get(leader, Use.NONE)) & ~(Use.SCORE | Use.MASK):
            egraph.uses[leader] = egraph.uses_of(leader) | use


def _is_pointwise(op: Op) -> bool:
    return bool(op.traits & (Trait.ELEMENTWISE | Trait.MOVES | Trait.VIEW))


def _kept(egraph: EGraphState, node: int, op: Op, use: Use) -> Use:
    """Only a value that can lie exactly on a step needs its last bits. A learned one does so by chance alone."""
    if Use.JUMPS in use and not _is_pointwise(op):
        use = use & ~Use.JUMPS | Use.MAY_JUMP
    return use & ~Use.MAY_JUMP if Use.MAY_JUMP in use and noise(egraph, node) is Noise.LEARNED else use


def _use_by(egraph: EGraphState, node: int) -> Use:
    """What a node itself does with its float operands."""
    (op, _, operands), facts = egraph.nodes[node], egraph.facts(node)
    is_whole = facts.dtype.kind in "biu" and not facts.parts
    if Trait.JUMPS in op.traits or (op is Cast and is_whole) or egraph.jumps.get(node):
        return Use.JUMPS | Use.DECIDES | Use.TESTED
    if op is IsNaN:
        return Use.TESTED
    if (
        (op is Opaque and node not in egraph.jumps)
        or isinstance(op, Declared)
        or (is_whole and Trait.VIEW not in op.traits)
    ):
        return UNKNOWN_USE
    hides_nans = Trait.SKIPS_NANS in op.traits or (op is Pow and not egraph.facts(operands[1]).bounds.only)
    return (Use.TESTED if hides_nans else Use.NONE) | (Use.SCORE if Trait.TAKES_SCORES in op.traits else Use.NONE)
