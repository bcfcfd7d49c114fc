"""Moving a transpose, a reshape, a selection, a repetition or a linear map through any operator, by its axes.

Each function builds the moved term, or raises Mismatch where the operator's axes do not allow the move.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache, reduce

import numpy as np

from eqsat.graph import Array, DType, dims
from eqsat.graph.constants import SMALL
from eqsat.graph.dims import Dim, Shape
from eqsat.graph.layouts import Perm, blocks, inverse, moves_only_ones, permuted, same_axis
from eqsat.graph.types import INT64, Mismatch, aligned, replaced
from eqsat.ops import Add, Concat, Conv, Expand, Gather, Op, Reshape, Slice, Term, Transpose, const
from eqsat.ops.axes import Axes, Label, Labels, is_broadcast, parsed
from eqsat.ops.facts import concrete
from eqsat.ops.scope import factors
from eqsat.ops.windows import WHOLE, Window, window, window_length
from eqsat.rules.patterns import Head

Operands = Sequence[Term]
Shapes = tuple[Shape, ...]
Order = tuple[Label, ...]
Cut = Window | Term  # of one axis: a slice, or a vector of indices


def reshaped(x: Term, shape: Shape) -> Term:
    if x.op is Reshape and x.args[0].facts.shape == shape:
        return x.args[0]
    return x if x.shape == shape else Term(Reshape, (shape,), (x,))


def transposed(x: Term, perm: Perm) -> Term:
    if x.op is Transpose and x.attrs[0] == inverse(perm):
        return x.args[0]
    return reshaped(x, permuted(x.shape, perm)) if moves_only_ones(x.shape, perm) else Term(Transpose, (perm,), (x,))


def sliced(x: Term, windows: tuple[Window, ...]) -> Term:
    return x if all(window == WHOLE for window in windows) else Term(Slice, (windows,), (x,))


def between(x: Term, axis: int, start: Dim, stop: Dim) -> Term:
    return sliced(x, replaced((WHOLE,) * x.rank, axis, window(start, stop, 1, x.shape[axis])))


def axes_of(op: Op) -> Axes:
    if op.axes is None:
        raise Mismatch(f"{op} does not say what it does with its axes")
    return op.axes


@lru_cache(maxsize=8192)
def _labelled(head: Head, shapes: Shapes) -> Labels:
    signature = axes_of(head.op).signature
    found = signature if isinstance(signature, str) else head.op.apply(signature, shapes, head.attrs)
    return parsed(found, tuple(map(len, shapes))) if isinstance(found, str) else found


def labels_of(head: Head, operands: Operands) -> Labels:
    return _labelled(head, _shapes(operands))


def _shapes(operands: Operands) -> Shapes:
    return tuple([operand.shape for operand in operands])


def _sizes(own: Order, shape: Shape) -> dict[Label, Dim]:
    return dict(zip(own, aligned(shape, len(own))))


def _varies(own: Order, shape: Shape, labels: Iterable[Label]) -> bool:
    """Whether an operand has more than one item along any of these axes."""
    sizes = _sizes(own, shape)
    return any(sizes.get(label, 1) != 1 for label in labels)


def _fits_any_size(own: Order, shape: Shape, labels: Collection[Label]) -> bool:
    """Whether an operand lacks these axes or is broadcast along them. One scale for one channel is neither."""
    return all(size == 1 and is_broadcast(label) for label, size in _sizes(own, shape).items() if label in labels)


def _renumbered(head: Head, places: Mapping[int, int], ranks: tuple[int, int]) -> Head:
    return Head(head.op, axes_of(head.op).renumbered(dict(zip(head.op.attrs, head.attrs)), places, ranks))


def _need(condition: object, otherwise: str) -> None:
    if not condition:
        raise Mismatch(otherwise)


def _check_roles(head: Head, pairs: Iterable[tuple[Label, Label]], old: Labels, new: Labels) -> None:
    """Each axis, given by its old and its new label, is still treated as it was."""
    is_free = axes_of(head.op).numbers_axes(head.op.attrs)
    for was, now in pairs:
        same_role = old.carries(was) == new.carries(now) and (was in old.result) == (now in new.result)
        _need(same_role and (is_free or old.carries(was) or was == now), "the operator would work on another axis")


def _filled_axes(term: Term) -> Collection[int]:
    filled = axes_of(term.op).filled
    return filled(term.args[0].facts, *term.attrs) if filled else ()


def _zero_causes(term: Term) -> tuple[set[Dim], set[Dim]]:
    """The sizes that empty the first operand where they are 0: along an axis that must be filled, and along another."""
    filled, shape = _filled_axes(term), term.args[0].shape
    causes = [(axis in filled, cause) for axis, dim in enumerate(shape) for cause in factors(dim)]
    return {cause for fails, cause in causes if fails}, {cause for fails, cause in causes if not fails}


def is_steady(term: Term) -> bool:
    """Whether a runtime gives the same for it in any layout."""
    erratic, x = axes_of(term.op).erratic, term.args[0]
    return not erratic or x.bounds.finite or not erratic(x.facts, *term.attrs)


def _steady(old: Term, new: Term) -> Term:
    _need(is_steady(old) and is_steady(new), "among NaNs, the operator's result depends on the layout")
    return new


def _in_place_of(old: Term, new: Term) -> Term:
    """`new`, which applies the operator of `old` to other operands, if it accepts every empty input that `old` does."""
    if _filled_axes(new):
        (failed, excused), (fails, excuses) = _zero_causes(old), _zero_causes(new)
        is_safe = not fails or (fails <= failed and excused <= excuses)
        _need(is_safe, "the operator would fail on an axis that may be empty")
    return _steady(old, new)


def _laid_out(operands: Operands, moved: Operands, labels: Labels) -> list[Term]:
    """The moved operands. One keeps the result's rank, and the others shed the leading ones that they can."""
    spare = [sum(map(is_broadcast, own)) if own and is_broadcast(own[0]) else 0 for own in labels.operands]
    ranked = ((n > 0, x.facts.value is None, x.rank - x.shape.count(1)) for x, n in zip(operands, spare))
    keeper = max(zip(ranked, range(len(operands), 0, -1)))[1]
    result = list(moved)
    for i, (operand, term) in enumerate(zip(operands, moved)):
        if spare[i] and i != len(operands) - keeper and term.op is Reshape and term.args[0] is operand:
            ones = next((axis for axis, dim in enumerate(term.shape[: spare[i]]) if dim != 1), spare[i])
            fits = aligned(operand.shape, term.rank) == term.shape
            result[i] = operand if fits else reshaped(operand, term.shape[ones:]) if operand.facts.value else term
    return result


# Transposes


def transposed_first(head: Head, operands: Operands, perm: Perm) -> Term:
    """`Transpose(head(*operands), perm)`, with the operands transposed instead."""
    order = permuted(labels_of(head, operands).result, perm)
    return _reordered(head, operands, order, None)[0]


def transposed_last(head: Head, operands: Operands, position: int) -> Term:
    """`head(*operands)`, where the operand at `position` is a Transpose, with the result transposed instead."""
    labels, operand = labels_of(head, operands), operands[position]
    _need(len(labels.operands[position]) == operand.rank, "the transposed operand is broadcast to a higher rank")
    term, result = _reordered(head, operands, permuted(labels.operands[position], inverse(operand.attrs[0])), position)
    return transposed(term, tuple(map(result.index, labels.result)))


def _reordered(head: Head, operands: Operands, order: Order, lead: int | None) -> tuple[Term, Order]:
    renumbered, perms, result, labels = _reordering(head, _shapes(operands), order, lead)
    moved = []
    for operand, perm in zip(operands, perms):
        own = aligned(operand.shape, len(perm))
        is_view = operand.op is not Transpose and moves_only_ones(own, perm)
        moved.append(reshaped(operand, permuted(own, perm)) if is_view else transposed(reshaped(operand, own), perm))
    return _in_place_of(head(*operands), renumbered(*_laid_out(operands, moved, labels))), result


@lru_cache(maxsize=4096)
def _reordering(head: Head, shapes: Shapes, order: Order, lead: int | None) -> tuple[Head, list[Perm], Order, Labels]:
    """Puts each operand's axes into `order`, which is that of the operand `lead` or else that of the result.

    Returns the operator for that, a permutation for each operand, and the result's axes in old and in new labels.
    """
    old, perms = _labelled(head, shapes), []
    for own in old.operands:
        moving = iter(sorted((label for label in own if label in order), key=order.index))
        perms.append(tuple(own.index(next(moving)) if label in order else i for i, label in enumerate(own)))
    shapes = tuple(permuted(aligned(shape, len(perm)), perm) for shape, perm in zip(shapes, perms))
    head = _renumbered(head, dict(enumerate(inverse(perms[0]))), (len(perms[0]),) * 2)
    new = _labelled(head, shapes)
    pairs = [list(zip(permuted(was, perm), now)) for was, perm, now in zip(old.operands, perms, new.operands)]
    if lead is not None:
        names = {now: was for own in (*pairs, pairs[lead]) for was, now in own}
        order = tuple(names.get(label, label) for label in new.result)
    _need(sorted(order) == sorted(old.result), "the result's axes cannot be put into this order")
    results = dict(zip(new.result, order))
    _check_roles(head, [*zip(order, new.result), *(pair for own in pairs for pair in own)], old, new)
    for renamed, shape in zip(pairs, shapes):
        moved = (
            was
            for (was, now), size in zip(renamed, shape)
            if results.get(now, was) != was and not (size == 1 and is_broadcast(now))
        )
        _need(not any(moved), "an operand's axis would be carried to another place")
    return head, perms, order, new


def transposed_in_blocks(x: Term, shape: Shape, perm: Perm) -> Term:
    """`Transpose(Reshape(x, shape), perm)`, with `x` transposed instead."""
    runs = {after: before for before, after in blocks(x.shape, shape)}
    _need(all(len(after) == 1 for after in runs), "the reshape splits an axis")
    order = [source for axis in perm for source in runs.get((axis,), ())]
    for axis in (axis for axis, dim in enumerate(x.shape) if dim == 1):
        order.insert(axis, axis)
    return Reshape(transposed(x, tuple(order)), permuted(shape, perm))


# Reshapes


def reshaped_in_blocks(x: Term, perm: Perm, shape: Shape) -> Term:
    """`Reshape(Transpose(x, perm), shape)`, with `x` reshaped instead."""
    runs = []
    for before, after in blocks(permuted(x.shape, perm), shape):
        sources = [perm[axis] for axis in before]
        neighbours = [axis for axis in range(sources[0], sources[-1] + 1) if x.shape[axis] != 1]
        _need(sources == neighbours, "the merged axes were not neighbours")
        runs.append((sources[0], after))
    order = [axis for _, after in sorted(runs) for axis in after]
    for axis in (axis for axis, dim in enumerate(shape) if dim == 1):
        order.insert(axis, axis)
    return transposed(reshaped(x, permuted(shape, tuple(order))), inverse(tuple(order)))


def reshaped_first(head: Head, operands: Operands, shape: Shape) -> Term:
    """`Reshape(head(*operands), shape)`, with the operands reshaped instead."""
    old = head(*operands)
    head, shapes, labels = _regrouping(head, _shapes(operands), old.shape, shape)
    return _in_place_of(old, head(*_laid_out(operands, [*map(reshaped, operands, shapes)], labels)))


def reshaped_last(head: Head, operands: Operands, position: int) -> Term:
    """`head(*operands)`, where the operand at `position` is a Reshape, with the result reshaped instead."""
    labels, operand, result = labels_of(head, operands), operands[position], head(*operands).shape
    own, source = labels.operands[position], operand.args[0]
    # The result's axes are regrouped as the operand's first ones were. Its last ones must have stayed.
    count = next((i for i, pair in enumerate(zip(own, labels.result)) if pair[0] != pair[1]), len(own))
    lead = source.shape[: source.rank - len(own) + count]
    _need(len(own) == operand.rank and operand.shape[:count] == result[:count], "the reshaped operand is broadcast")
    _need(source.shape[len(lead) :] == operand.shape[count:], "the reshape regroups axes that are not carried")
    return Reshape(reshaped_first(head, operands, lead + result[count:]), result)


def broadcast_reshaped(x: Term, before: Shape, after: Shape) -> Term:
    """What gives, broadcast to `after`, the reshape of `x` broadcast to `before`."""
    return reshaped(x, _regrouping(Head(Add, ()), (x.shape, before), before, after)[1][0])


@lru_cache(maxsize=4096)
def _regrouping(head: Head, shapes: Shapes, before: Shape, after: Shape) -> tuple[Head, Shapes, Labels]:
    """The operator, and its operands' shapes and labels, for a result of the shape `after` in place of `before`."""
    old = _labelled(head, shapes)
    is_elementwise = all(is_broadcast(label) for own in (*old.operands, old.result) for label in own)
    if is_elementwise and all(shape == before or set(shape) <= {1} for shape in shapes):
        # This needs no matching of the axes, which for symbolic sizes is not always possible.
        shapes = tuple(after if shape == before else (1,) * len(after) for shape in shapes)
        return head, shapes, _labelled(head, shapes)
    matched = blocks(*_marked(old, before, after))
    # For each new axis of the result, the old ones that it is made of.
    sources = {axis: permuted(old.result, run) for run, new in matched for axis in new}
    kept = {old.result[run[0]]: new[0] for run, new in matched if len(run) == len(new) == 1}
    _need(all(old.carries(label) or label in kept for label in old.result), "the reshape regroups a mixed axis")
    growth, first = len(after) - len(before), old.operands[0]
    places = {axis: kept[label] for axis, label in enumerate(first) if label in kept and first == old.result}
    head = _renumbered(head, places, (len(first), len(first) + growth))
    grows = [i == 0 or own == first or any(map(is_broadcast, own)) for i, own in enumerate(old.operands)]
    ranks = [len(own) + growth * does for own, does in zip(old.operands, grows)]
    new = _labelled(head, tuple((1,) * rank if does else shape for rank, does, shape in zip(ranks, grows, shapes)))
    _need(len(new.result) == len(after), "the operator has no result of this rank")
    _check_roles(head, [(was, now) for i, now in enumerate(new.result) for was in sources.get(i, ())], old, new)
    _need(all(new.carries(now) or i in sources for i, now in enumerate(new.result)), "a new axis would be mixed")
    runs = {now: (sources.get(i, ()), after[i]) for i, now in enumerate(new.result)}
    full = dict(zip(old.result, before))
    operands = zip(old.operands, shapes, new.operands)
    return head, tuple(_regrouped(_sizes(own, shape), now, runs, full, old) for own, shape, now in operands), new


def _marked(labels: Labels, before: Shape, after: Shape) -> tuple[Shape, Shape]:
    """The two shapes, with a name for each mixed axis of size 1, such as a reduced one, so that it gets a block."""
    old, new = list(before), list(after)
    for axis, label in enumerate(labels.result):
        if before[axis] == 1 and not labels.carries(label):
            behind = dims.product(before[axis:])
            ones = [i for i, dim in enumerate(new) if dim == 1 and dims.product(after[i:]) == behind]
            _need(ones, "the reshape drops a mixed axis")
            old[axis] = new[ones[0]] = dims.size(f"?{label}")
    return tuple(old), tuple(new)


def _regrouped(
    sizes: Mapping[Label, Dim],
    own: Order,
    runs: Mapping[Label, tuple[Order, Dim]],
    full: Mapping[Label, Dim],
    old: Labels,
) -> Shape:
    """An operand's new shape. `sizes` is its old one, and `own` has its new labels.

    `runs` has the old labels and the size of each new axis of the result, and `full` the result's old sizes.
    """
    shape: list[Dim] = []
    taken: list[Label] = []
    for label in own:
        run, size = runs.get(label, ((label,), 1))
        if len(run) == 1 and not old.carries(run[0]):
            _need(run[0] in sizes, "the operator would use up another axis")
            size = sizes[run[0]]
        elif all(sizes.get(source, 1) == 1 for source in run):
            _need(size == 1 or is_broadcast(label), "the operand cannot be broadcast along this axis")
            size = 1
        else:
            _need(all(sizes.get(s) == full[s] for s in run), "an operand is broadcast along some of the merged axes")
        shape.append(size)
        taken += run if size != 1 else ()
    _need(
        [*dict.fromkeys(taken)] == [label for label in sizes if sizes[label] != 1], "an operand would need a transpose"
    )
    _need(dims.product(shape) == dims.product(sizes.values()), "an operand lacks a part of an axis that is split")
    return tuple(shape)


# Selections


def selected_first(head: Head, operands: Operands, cuts: Mapping[int, Cut]) -> Term:
    """A selection from `head(*operands)`, taken from the operands instead as far as its axes are carried."""
    old = head(*operands)
    if head.op is Reshape:
        moved = dict(_before_reshape(old.shape, operands[0].shape, *item) for item in cuts.items())
        return Reshape(select(operands[0], moved), select(old, cuts).shape)
    if head.op is Expand:  # to a selection, it is a sum with a tensor of that shape
        total = selected_first(Head(Add, ()), [*operands, old], cuts)
        return total.args[0] if total.args[0].shape == total.shape else Expand(total.args[0], total.shape)
    labels = labels_of(head, operands)
    inner = {
        labels.result[axis]: (cut, old.shape[axis]) for axis, cut in cuts.items() if labels.carries(labels.result[axis])
    }
    _need(inner, "the selection is along an axis that is not carried")
    if filled := _filled_axes(old):
        spare = [label for axis, label in enumerate(labels.operands[0]) if axis not in filled]
        others = (pair for label, pair in inner.items() if label not in spare)
        _need(all(_leaves_some(*pair) for pair in others), "the operator fails if nothing is selected")
    selected = []
    for operand, own in zip(operands, labels.operands):
        found = {axis: inner[label] for axis, label in enumerate(own[len(own) - operand.rank :]) if label in inner}
        unequal = [own[axis - operand.rank] for axis, (_, size) in found.items() if operand.shape[axis] != size]
        is_known = _fits_any_size(own, operand.shape, unequal)
        _need(is_known, "an operand may or may not be broadcast along a selected axis")
        selected.append(
            select(operand, {axis: cut for axis, (cut, size) in found.items() if operand.shape[axis] == size})
        )
    if head.op is Conv and head.attrs[1] > 1 and labels.carries(labels.result[1]):  # each channel is a group
        head = Head(Conv, (head.attrs[0], *concrete(selected[1].shape[:1])))
    new = _steady(old, head(*selected))
    return select(new, {axis: cut for axis, cut in cuts.items() if labels.result[axis] not in inner})


def _before_reshape(new: Shape, old: Shape, axis: int, cut: Cut) -> tuple[int, Cut]:
    """The same selection in the old shape. Stored indices pass a regrouping if they take whole blocks."""
    after, before = next((block for block in blocks(new, old) if axis in block[0]), ((), ()))
    if len(after) == len(before) == 1 or not (after and isinstance(cut, Term) and cut.facts.value):
        return same_axis(new, old, axis), cut
    sizes = concrete(permuted(old, before))
    _need(math.prod(sizes) <= 16 * SMALL and _are_valid(cut.array, new[axis]), "no short, valid indices")
    places = np.arange(math.prod(sizes))
    taken = places.reshape(concrete(permuted(new, after))).take(cut.array, after.index(axis)).ravel()
    for i, coordinates in enumerate(np.unravel_index(taken, sizes)):
        indices = np.array([*dict.fromkeys(coordinates.tolist())], INT64)
        if np.array_equal(places.reshape(sizes).take(indices, i).ravel(), taken):
            return before[i], const(indices)
    raise Mismatch("the indices cut across the blocks")


def _are_valid(indices: Array, length: Dim) -> bool:
    return isinstance(length, int) and bool(((-length <= indices) & (indices < length)).all())


def _leaves_some(cut: Cut, size: Dim) -> bool:
    """Of an axis that is not empty."""
    if isinstance(cut, Term):
        return dims.all_positive(cut.shape)
    return dims.all_positive([window_length(cut, size if dims.all_positive([size]) else dims.size("items", 1))])


def select(x: Term, cuts: Mapping[int, Cut]) -> Term:
    windows = [WHOLE] * x.rank
    for axis, cut in cuts.items():
        if isinstance(cut, Term):
            x = Gather(x, cut, axis)
        else:
            windows[axis] = cut
    return sliced(x, tuple(windows))


# Repetitions and linear maps


def repeated_last(head: Head, operands: Operands, position: int) -> Term:
    """`head(*operands)`, where the operand at `position` comes from a map of some axes, with that applied last.

    This holds for a map that copies items. One that combines them also needs `is_linear_for`.
    """
    repeat = operands[position]
    mapping, (source, *extra) = Head(repeat.op, repeat.attrs), repeat.args
    own = labels_of(mapping, repeat.args)
    made = [axis for axis, label in enumerate(own.result) if label.isupper() or label not in own.operands[0]]
    read = [axis for axis, label in enumerate(own.operands[0]) if not own.carries(label)]
    _need(made, "the map changes no axis")
    if source.rank != repeat.rank:  # the axes before it shift against those of the other operands
        longer = replaced(operands, position, max(source, repeat, key=lambda term: term.rank))
        _need(
            is_broadcast(labels_of(head, longer).operands[position][0]), "the operator counts its axes from the first"
        )
        made = list(range(made[-1] + 1))
    _carried_alone(head, operands, position, made)
    inner = replaced(operands, position, source)
    old, places = head(*operands), _carried_alone(head, inner, position, read)
    result = _in_place_of(old, head(*inner))
    moved = _renumbered(mapping, dict(zip(read, places)), (source.rank, result.rank))(result, *extra)
    _need(moved.rank == old.rank, "another operand would add leading axes")
    return _in_place_of(repeat, moved)


def _carried_alone(head: Head, operands: Operands, position: int, axes: Sequence[int]) -> list[int]:
    """The result's axes to which these of one operand are carried. No other operand may vary along them."""
    labels = labels_of(head, operands)
    own = labels.operands[position]
    wanted = [own[len(own) - operands[position].rank + axis] for axis in axes]
    _need(all(map(labels.carries, wanted)), "the axis is not carried")
    others = (pair for i, pair in enumerate(zip(labels.operands, _shapes(operands))) if i != position)
    _need(all(_fits_any_size(*pair, wanted) for pair in others), "another operand varies along the axis")
    return [labels.result.index(label) for label in wanted]


def is_linear_for(mapping: Head, op: Op, position: int) -> bool:
    """Whether a linear map commutes with `op` in this operand, on different axes. A shift passes only an average."""
    averages = axes_of(mapping.op).averages
    return position in axes_of(op).linear or bool(
        position in axes_of(op).affine and averages and averages(*mapping.attrs)
    )


def mapped_first(mapping: Head, head: Head, operands: Operands) -> Term:
    """A linear map of some axes of `head(*operands)`, applied instead to the one operand that has those axes."""
    result, labels = head(*operands), labels_of(head, operands)
    own = labels_of(mapping, [result])
    axes = [axis for axis, label in enumerate(own.operands[0]) if not own.carries(label)]
    wanted = permuted(labels.result, tuple(axes))
    for position, (operand, its) in enumerate(zip(operands, labels.operands)):
        has_them = operand.rank == result.rank and all(
            its[i] == labels.result[i] and operand.shape[i] == result.shape[i] for i in axes
        )
        if has_them and _varies(its, operand.shape, wanted) and is_linear_for(mapping, head.op, position):
            # Runtimes give 0 for the mean of nothing, which has no shift in it.
            is_never_empty = dims.all_positive(permuted(result.shape, tuple(axes)))
            _need(is_never_empty or position in axes_of(head.op).linear, "an average may be of no items")
            _carried_alone(head, operands, position, axes)
            mapped = _in_place_of(mapping(result), mapping(operand))
            return _in_place_of(result, head(*replaced(operands, position, mapped)))
    raise Mismatch("the operator is linear in no operand that has these axes")


def expanded_last(head: Head, operands: Operands, position: int) -> Term:
    """`head(*operands)`, where the operand at `position` is an Expand, with the result expanded instead."""
    labels, operand = labels_of(head, operands), operands[position]
    source, own = operand.args[0], labels.operands[position][-operand.rank :]
    others = [pair for i, pair in enumerate(zip(labels.operands, _shapes(operands))) if i != position]

    def can_wait(label: Label) -> bool:
        return is_broadcast(label) or (labels.carries(label) and not any(_varies(*o, [label]) for o in others))

    had = aligned(source.shape, operand.rank)
    shape = tuple(1 if was == 1 and can_wait(label) else now for label, was, now in zip(own, had, operand.shape))
    _need(shape != operand.shape, "no expanded axis is carried")
    is_bare = had == shape and all(map(is_broadcast, own[: operand.rank - source.rank]))
    smaller = source if is_bare else reshaped(source, shape) if had == shape else Expand(source, shape)
    old = head(*operands)
    result = _in_place_of(old, head(*replaced(operands, position, smaller)))
    return result if result.shape == old.shape else Expand(result, old.shape)


# Concatenations


def joined(pieces: Sequence[Array], dtype: DType, sources: Operands) -> Term:
    """A long vector made of scalars is no weight of the model, so each layer may take in a copy of it."""
    vector = const(np.concatenate(pieces), dtype)
    holds = frozenset().union(*(source.facts.holds for source in sources))
    return Term(vector.op, vector.attrs, (), vector.facts._replace(holds=holds))


def joined_first(head: Head, parts: Operands, rest: Operands, axis: int) -> Term:
    """The concatenation of `head(part, *rest)` for all parts, with the parts concatenated instead."""
    places = set()
    for part in parts:
        labels = labels_of(head, [part, *rest])
        own = labels.operands[0]
        _need(len(own) == part.rank and labels.result[axis] in own, "the axis does not come from the first operand")
        places.add(place := own.index(labels.result[axis]))
        _carried_alone(head, [part, *rest], 0, [place])
    _need(
        len(places) == 1 and len({replaced(part.shape, place, 1) for part in parts}) == 1, "the parts differ in shape"
    )
    return _steady(head(parts[0], *rest), head(Concat(parts, place), *rest))


def distributed(head: Head, operands: Operands, position: int) -> Term:
    """A product of two operands, one of them a Concat along a summed axis, as a sum of products."""
    labels, whole, other = labels_of(head, operands), operands[position], operands[1 - position]
    label = labels.operands[position][whole.attrs[0] - whole.rank]
    theirs = labels.operands[1 - position][-other.rank :]
    _need(label not in labels.result and label in theirs, "the parts are not joined along a summed axis")
    axis, products = theirs.index(label), []
    start: Dim = 0
    _need(other.shape[axis] == whole.shape[whole.attrs[0]], "the summed axes may differ in size")
    is_filled = dims.all_positive(part.shape[whole.attrs[0]] for part in whole.args)
    _need(is_filled or not _filled_axes(head(*operands)), "the operator fails on an empty part")
    for part in whole.args:
        share = between(other, axis, start, start := start + part.shape[whole.attrs[0]])
        products.append(head(*((share, part) if position else (part, share))))
    return reduce(Add, products)
