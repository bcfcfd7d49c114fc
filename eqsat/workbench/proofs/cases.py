"""The instances of a rule's pattern on which it is proved.

- Instances. One is sought for each pattern and element type, and one for each rank from 0 to 4. More are drawn until
  there are `instances=12`. An elementwise instance is repeated with its operands in each combination of the shapes
  `[]`, `[3]`, `[2, 1]` and `[2, 3]`; with more than three operands, the first four take the first three shapes.
  `examples=[term]` adds your own.
- Attributes. Of 150 further draws, each is taken that has a new kind of attribute: another mode, flag or element
  type, a negative step, or another combination of stride, dilation and padding.
- Ranges. What is known of an input is widened for as long as the rule gives the same result. So a rule with the guard
  `x.bounds.low >= -1` is tried on everything from -1 up. The first three instances are also tried on eight narrower
  ranges, in case the result depends on them.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat.graph import Array, DType, Mismatch, dims
from eqsat.graph.constants import Constant, Deferred
from eqsat.graph.types import FLOATS
from eqsat.ops import Const, Fill, Input, Sliding, Term, Trait
from eqsat.ops.draws import Draw
from eqsat.ops.facts import of_constant
from eqsat.ops.folding import Unfaithful
from eqsat.ops.interpreter import parts_of, trace
from eqsat.ops.op import Number, Variable, const
from eqsat.rules import CONSTANT, ONES, SCALAR, ZEROS, Rule
from eqsat.rules.patterns import AnyOf, subterms
from eqsat.rules.rule import Bindings, terms_in
from eqsat.workbench.rule_check.matching import in_full
from eqsat.workbench.rule_check.search import PATIENCE, bindings_in, dtypes_for, instances, varied

MAX_RANK = 4
MAX_ELEMENTS = 128  # of any value in a drawn instance
TRIES = 10  # draws for each element type and each rank
NOVELTY_TRIES = 150  # further draws, of which those with a new kind of attribute are taken
BROADCASTS = ((), (3,), (2, 1), (2, 3))
MAX_BROADCASTS = 81  # combinations


class Case(NamedTuple):
    """An equality that the rule gave for a match at the top of `roots`."""

    roots: Sequence[Term]
    bindings: Bindings
    old: Term
    new: Term
    constants: frozenset[Constant]  # those for which the pattern would take any other as well


class Raised(Exception):
    """The rule's own code failed. The arguments are the matched term and the error."""


def cases_at(rule: Rule, roots: Sequence[Term]) -> list[Case]:
    """Constants are handed to the rule as weights, of which a folded one remembers how it was computed."""
    roots = with_leaves(roots, lambda leaf: _as_weight(leaf) if leaf.op is Const else leaf)
    variables = (part for pattern in rule.patterns for part in subterms(pattern) if part.op is Variable)
    open_names = {name for name, kind in (part.attrs for part in variables) if kind in (None, CONSTANT, SCALAR)}
    cases = []
    for bindings in bindings_in(rule, roots, rule.patterns):
        try:
            equalities = rule.rewrite(bindings)
        except Exception as error:  # whatever a rule's own code raises would stop an optimization
            raise Raised(roots[0], error) from error
        if not all(_is_faithful(new) for _, new in equalities):
            continue
        bound = map(in_full, terms_in({name: value for name, value in bindings.items() if name in open_names}))
        constants = frozenset(term.attrs[0] for term in bound if term.op is Const)
        cases += [Case(roots, bindings, in_full(old), in_full(new), constants) for old, new in equalities]
    return cases


def _is_faithful(term: Term) -> bool:
    """An optimization drops a result in which a folded weight overflows or vanishes."""
    try:
        for part in parts_of(term):
            if part.op is Const:
                part.array  # noqa: B018
    except Unfaithful:
        return False
    return True


def _as_weight(leaf: Term) -> Term:
    value = leaf.attrs[0]
    weight = Deferred(value.dtype, value.shape, value.array)
    return Term(Const, (weight,), (), of_constant(value)._replace(value=weight))


def with_leaves(roots: Sequence[Term], replace: Callable[[Term], Term]) -> list[Term]:
    done: dict[Term, Term] = {}

    def step(part: Term, operands: list[Term]) -> Term:
        if part not in done:
            done[part] = Term(part.op, part.attrs, tuple(operands)) if operands else replace(part)
        return done[part]

    return [trace(root, step)[root] for root in roots]


def with_constants(roots: Sequence[Term], arrays: Mapping[Any, Array]) -> list[Term]:
    def replaced(leaf: Term) -> Term:
        return const(arrays.get(leaf.attrs[0], leaf.array)) if leaf.op is Const else leaf

    return with_leaves(roots, replaced)


def explore(rule: Rule, settle: Callable[[list[Case]], bool], rng: random.Random, count: int, patient: bool) -> None:
    """Draws instances until `settle` has taken one for each pattern and element type, one for each rank, and `count`.

    Then it is offered those with a kind of attribute that no taken one has, such as a dilation or a negative step.
    Unless it is `patient`, the search gives up early on a rule that does not fire.
    """
    taken: list[tuple[Term, list[float]]] = []
    seen: set[tuple[Any, ...]] = set()

    def attempt(
        pattern: Term,
        tape: Sequence[float] = (),
        dtype: DType | None = None,
        rank: int | None = None,
        novel: bool = False,
    ) -> bool:
        draw = Draw(rng, tape)
        try:
            roots = instances(rule, pattern, draw, dtype, rank)
            cases = cases_at(rule, roots) if _is_small(roots) and not (novel and _features(roots) <= seen) else []
        except (Mismatch, Unfaithful):  # the drawn operands do not fit, or a constant of them cannot be computed
            return False
        if is_taken := settle(cases):
            taken.append((pattern, draw.tape))
            seen.update(_features(roots))
        return is_taken

    for pattern, dtype in itertools.product(rule.patterns, dict.fromkeys(dtypes_for(rule))):
        any(attempt(pattern, dtype=dtype) for _ in range(TRIES))
    for rank in range(MAX_RANK + 1):
        any(attempt(rng.choice(rule.patterns), rank=rank) for _ in range(TRIES))
    for tries in range(PATIENCE):
        unseen = [pattern for pattern in rule.patterns if all(pattern is not other for other, _ in taken)]
        if (tries > PATIENCE // 20 and (taken or not patient)) or (len(taken) >= count and not unseen):
            break
        if taken and tries % 2 and len(taken) < count:  # varying one that fired keeps near the edge of the guards
            pattern, tape = rng.choice(taken)
            attempt(pattern, varied(tape, rng))
        else:
            attempt(rng.choice(unseen or rule.patterns))
    for tries in range(NOVELTY_TRIES if seen else 0):
        pattern, tape = rng.choice(taken)
        attempt(pattern, varied(tape, rng) if tries % 2 else (), novel=True)


def _features(roots: Sequence[Term]) -> set[tuple[Any, ...]]:
    """The kinds of attribute in an instance, each with its operator."""
    attrs = ((part, *attr) for part in parts_of(*roots) if part.args for attr in zip(part.op.attrs, part.attrs))
    return {(part.op, name, kind) for part, name, value in attrs for kind in _kinds(value, part)}


def _kinds(value: Any, owner: Term) -> Iterator[Any]:
    if isinstance(value, Sliding):
        kernel = owner.args[1].shape[2:] if owner.args[1:] else owner.attrs[0]
        is_dilated = any(dilation > 1 and size != 1 for dilation, size in zip(value.dilations, kernel))
        yield any(stride > 1 for stride in value.strides), is_dilated, value.padded
    elif isinstance(value, tuple):
        yield from (kind for item in value for kind in _kinds(item, owner))
    elif isinstance(value, int | float):
        yield -1 if value < 0 else value if value in (0, 1, math.inf) else 2
    else:
        yield value if isinstance(value, str | np.dtype | Constant) else type(value)


def _is_small(roots: Sequence[Term]) -> bool:
    """An empty result would make a proof about nothing."""
    counts = {part: dims.evaluate(dims.product(part.shape), {}, 2) for part in parts_of(*roots)}
    return max(counts.values()) <= MAX_ELEMENTS and all(counts[root] for root in roots)


def is_elementwise(*terms: Term) -> bool:
    return all(Trait.ELEMENTWISE in part.op.traits if part.args else _has_any_shape(part) for part in parts_of(*terms))


def only_moves_and_maps(*terms: Term) -> bool:
    """Whether no operator in them combines floats from several places."""
    simple = Trait.ELEMENTWISE | Trait.MOVES | Trait.VIEW
    return all(part.op.traits & simple for part in parts_of(*terms) if part.args and part.args[0].dtype in FLOATS)


def has_only_shapes_to_draw(rule: Rule) -> bool:
    """Whether it is one equation, with no code of its own that could read a shape and no attribute left open."""

    def is_fixed(part: Term) -> bool:
        if part.op is Variable:
            return part.attrs[1] in (None, CONSTANT, SCALAR, ZEROS, ONES)
        if isinstance(part.op, AnyOf):
            return len(part.op.members) == 1 and not any(op.attrs for op in part.op.members)
        return part.op is Number or not any(isinstance(attr, Term) for attr in part.attrs)

    parts = (part for pattern in rule.patterns for part in subterms(pattern))
    return isinstance(rule.result, Term) and not rule.guards and all(map(is_fixed, parts))


def _has_any_shape(leaf: Term) -> bool:
    return leaf.op in (Input, Const, Fill)


def broadcasts(roots: Sequence[Term]) -> Iterator[list[Term]]:
    """An elementwise instance again, with its leaves in each combination of a few shapes that broadcast."""
    leaves = [part for part in parts_of(*roots) if not part.args and (part.op is not Const or part.value.size)]
    options = BROADCASTS if len(BROADCASTS) ** len(leaves) <= MAX_BROADCASTS else BROADCASTS[:3]
    for shapes in itertools.product(options, repeat=min(len(leaves), round(math.log(MAX_BROADCASTS, 3)))):
        wanted = dict(zip(leaves, itertools.chain(shapes, itertools.repeat(()))))
        yield with_leaves(roots, lambda leaf: _resized(leaf, wanted[leaf]) if leaf in wanted else leaf)  # noqa: B023


def _resized(leaf: Term, shape: tuple[int, ...]) -> Term:
    if leaf.op is Input:
        return Input(leaf.attrs[0], leaf.facts._replace(shape=shape))
    return Fill(leaf.attrs[0], shape) if leaf.op is Fill else const(np.resize(leaf.array, shape))
