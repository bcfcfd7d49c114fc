"""The Attention and Rotary kernels, which ONNX has from opset 23 on."""

from collections.abc import Sequence

import numpy as np

from eqsat.graph.layouts import last_two_swapped
from eqsat.graph.types import FLOAT16, FLOAT32, aligned
from eqsat.ops import Attention, Concat, Gather, Max, Reshape, Rotary, Slice, Softmax, Term, Transpose
from eqsat.ops.facts import concrete
from eqsat.ops.windows import END, WHOLE, Window
from eqsat.rules import CONSTANT, ROUNDING, SCALAR, each, same_type, variable, variables, widened
from eqsat.rules.family import Family
from eqsat.rules.moves import reshaped, transposed

x, a, b, s, t, query, key, value, mask, scale, cos, sin = variables("x a b s t query key value mask scale cos sin")
c, k = variable("c", CONSTANT), variable("k", SCALAR)
HEADS_FIRST = (0, 2, 1, 3)
KERNELS = (FLOAT32, FLOAT16)


def attention(query: Term, key: Term, value: Term, mask: Term | None = None) -> Term | None:
    """`key` is transposed, as the product has it."""
    if not query.rank == key.rank == value.rank == 4 or not query.shape[:2] == key.shape[:2] == value.shape[:2]:
        return None
    concrete((query.shape[1], query.shape[3], value.shape[3]))
    operands = [query, transposed(key, last_two_swapped(4)), value]
    if mask is not None:
        scores = (query @ key).shape
        if ((query @ key) + mask).shape != scores or mask.bounds.low == -np.inf:
            return None
        # ONNX Runtime gives zeros for a row masked throughout by the lowest float, where a softmax gives the mean.
        if mask.bounds.low == (lowest := np.finfo(mask.dtype).min):
            mask = Max(mask, np.nextafter(lowest, lowest * 0))
        operands.append(widened(mask, aligned(mask.shape, 4)[:2] + scores[2:]))
    return Attention(operands, 1.0, None)


def scaled(x: Term, k: Term, rest: Sequence[Term], scale: float) -> Term | None:
    factor = scale * k.bounds.low
    return Attention([x, *rest], factor, None) if 2**-30 < factor < 2**30 and x.rank == 4 else None


def grouped(query: Term, a: Term, b: Term, c: Term, rest: Sequence[Term], scale: float) -> Term | None:
    heads, fewer = concrete((query.shape[1], a.shape[1]))
    if a.shape[1] != b.shape[1] or not fewer or not np.array_equal(c.array, np.arange(fewer).repeat(heads // fewer)):
        return None
    return Attention([query, a, b, *rest], scale, None)


def packed(x: Term) -> Term:
    return Reshape(Transpose(x, HEADS_FIRST), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def rotary(x: Term, cos: Term, sin: Term, s: tuple[Window, ...], t: tuple[Window, ...]) -> Term | None:
    if x.rank != 4 or not isinstance(width := x.shape[3], int) or width % 2 or not isinstance(x.shape[1], int):
        return None
    half = width // 2
    if (s, t) != ((*(WHOLE,) * 3, (half, END, 1)), (*(WHOLE,) * 3, (0, half, 1))):
        return None
    shapes = [aligned(table.shape, 4) for table in (cos, sin)]
    if any(shape[1:] != (1, x.shape[2], half) for shape in shapes):
        return None
    tables = (reshaped(table, (shape[0], *shape[2:])) for table, shape in zip((cos, sin), shapes))
    return Rotary(x, *(widened(table, (x.shape[0], x.shape[2], half)) for table in tables), 0)


ATTENTION = Family("attention")
explore = ATTENTION.explore

explore(
    "attention",
    Softmax(query @ key, 3) @ value,
    attention,
    "Attention(query, key transposed, value)",
    tags=ROUNDING,
    dtypes=KERNELS,
    needs=Attention,
)
explore(
    "masked-attention",
    Softmax(query @ key + mask, 3) @ value,
    lambda query, key, value, mask: attention(query, key, value, mask),
    "Attention(query, key transposed, value, mask)",
    tags=ROUNDING,
    dtypes=KERNELS,
    needs=Attention,
)
# The kernel scales after its product, which huge operands would make overflow.
explore(
    "scale-into-attention",
    Attention([x * k, key, value], scale, None),
    lambda x, k, key, value, scale: scaled(x, k, [key, value], scale),
    "Attention(x, key, value, scale * k)",
    tags=ROUNDING,
    bounded=[x, key],
    needs=Attention,
)
explore(
    "scale-into-masked-attention",
    Attention([x * k, key, value, mask], scale, None),
    lambda x, k, key, value, mask, scale: scaled(x, k, [key, value, mask], scale),
    "Attention(x, key, value, mask, scale * k)",
    tags=ROUNDING,
    bounded=[x, key],
    needs=Attention,
)
explore(
    "grouped-attention",
    Attention([query, Gather(a, c, 1), Gather(b, c, 1)], scale, None),
    lambda query, a, b, c, scale: grouped(query, a, b, c, [], scale),
    "Attention(query, a, b), where c repeats each head",
    needs=Attention,
)
explore(
    "grouped-masked-attention",
    Attention([query, Gather(a, c, 1), Gather(b, c, 1), mask], scale, None),
    lambda query, a, b, c, mask, scale: grouped(query, a, b, c, [mask], scale),
    "Attention(query, a, b, mask), where c repeats each head",
    needs=Attention,
)
explore(
    "pack-attention",
    Transpose(Attention(each(x), scale, None), HEADS_FIRST),
    lambda root, x, scale: Reshape(
        Attention([*map(packed, x[:3]), *x[3:]], scale, (x[0].shape[1], x[1].shape[1])), root.shape
    ),
    "Attention with the heads packed into the last axis",
    needs=Attention,
)
explore(
    "rotary",
    x * Concat([cos, cos], a) + Concat([-Slice(x, s), Slice(x, t)], 3) * Concat([sin, sin], b),
    rotary,
    "Rotary(x, cos, sin)",
    when=[same_type(x), lambda cos, sin, a, b: (a, b) == (cos.rank - 1, sin.rank - 1)],
    tags=ROUNDING,
    dtypes=KERNELS,
    needs=Rotary,
)
explore(
    "pack-rotary",
    Transpose(Rotary(x, cos, sin, 0), HEADS_FIRST),
    lambda root, x, cos, sin: Reshape(Rotary(packed(x), cos, sin, x.shape[1]), root.shape),
    "Rotary with the heads packed into the last axis",
    needs=Rotary,
)
