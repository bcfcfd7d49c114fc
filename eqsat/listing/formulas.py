"""Terms as a numpy user would write them. `ops.notation` has the infix signs; this adds the idioms."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from eqsat import ops
from eqsat.graph import Constant, Dim, Names, Shape, Sym, TensorType
from eqsat.graph.constants import Literal, literal
from eqsat.graph.dims import Atom
from eqsat.graph.types import FLOATS
from eqsat.listing.lookup import Index
from eqsat.listing.survey import parts
from eqsat.ops import Facts, Sliding, Term, Trait
from eqsat.ops.notation import TIGHTEST, written
from eqsat.ops.op import Ref
from eqsat.ops.windows import END
from eqsat.support.errors import printable

SHORT = 8  # elements that are written out
LONGEST = 56  # characters in a part of a formula; a longer one gets a statement of its own
LONGEST_SIZE = 40  # characters in the formula of a size


def stands_inline(value: Constant) -> bool:
    """Whether a constant is short enough to be written by its elements, in place of its name."""
    return isinstance(value, Literal) and value.size <= (1 if value.dtype in FLOATS else SHORT)


def elements(value: Constant) -> str:
    if isinstance(value, Literal) and value.size <= SHORT:
        return _nested(value.array())
    return f"<{TensorType(value.dtype, value.shape)}>"


def _nested(array: Any) -> str:
    return f"[{', '.join(map(_nested, array))}]" if array.ndim else str(array[()])


def size_atoms(dim: Dim) -> Iterator[Atom]:
    for atom in (atom for atoms, _ in dim.terms for atom in atoms) if isinstance(dim, Sym) else ():
        yield from [atom] if atom.kind == "size" else (inner for arg in atom.args for inner in size_atoms(arg))


def owner(atom: Atom) -> tuple[str, str]:
    """The value and the axis of a size that has no name, such as `?x.0`. Two empty strings for any other."""
    name, _, axis = atom.name[1:].rpartition(".")
    return (name, axis) if atom.name.startswith("?") and axis.isdecimal() else ("", "")


def _is_one_scalar(term: Term) -> bool:
    return term.op is ops.Reshape and term.attrs[0] == (1,) and term.args[0].facts.shape == ()


def _unit_axes(short: Shape, long: Shape, mark: str) -> str | None:
    """The index that marks the axes of size 1 which only `long` has, if the shapes differ in nothing else."""
    rest, axes = list(short), []
    for dim in long:
        axes.append(":" if rest[:1] == [dim] else mark if dim == 1 else "")
        rest = rest[axes[-1] == ":" :]
    return f"[{', '.join(axes)}]" if all(axes) and not rest else None


class Writer:
    """Writes the formulas and types of one graph."""

    def __init__(self, index: Index, facts: Mapping[str, Facts] | None = None) -> None:
        self.index = index
        self._dim_sources: dict[Dim, tuple[str, int]] = {}  # the first value with each size, and its axis
        for name, known in (facts or {}).items():
            for axis, dim in enumerate(known.shape or ()):
                self._dim_sources.setdefault(dim, (name, axis))
        self._constants = {name: value for part in index.graph.walk() for name, value in part.constants.items()}
        self._names = index.graph.names()
        self._fresh = Names([*self._names, *index.aliases.values()])

    def value(self, name: str) -> str:
        value = self._constants.get(name)
        return elements(value) if value and stands_inline(value) else self.index.label(name) if name else "None"

    def _source(self, dim: Dim) -> tuple[str, int] | None:
        """The value and the axis that stand for a size which has no name, or too long a formula."""
        if isinstance(dim, int) or dim.atom is None or dim.atom.kind != "size":
            return self._dim_sources.get(dim) if len(str(dim)) > LONGEST_SIZE else None
        name, axis = owner(dim.atom)
        return (name, int(axis)) if name in self._names else None

    def dim(self, dim: Dim) -> str:
        if source := self._source(dim):
            return f"{self.index.label(source[0])}.shape[{source[1]}]"
        text = str(dim)
        for atom in sorted(set(size_atoms(dim)), key=lambda atom: -len(atom.name)):
            name, axis = owner(atom)
            if name in self._names:
                text = text.replace(atom.name, f"{self.index.label(name)}.shape[{axis}]")
        return printable(text)

    def type(self, type: TensorType, of: str = "") -> str:
        """A size is written as `?` if all that is known of it is that the value `of` has it."""

        def size(dim: Dim) -> str:
            return "?" if (source := self._source(dim)) and source[0] == of else self.dim(dim)

        dtype = str(type._replace(shape=None))
        return dtype if type.shape is None else f"{dtype}[{', '.join(map(size, type.shape))}]"

    def attribute(self, value: Any) -> str:
        if isinstance(value, tuple | list):
            return f"[{', '.join([*map(self.attribute, value[: 2 * SHORT]), *['...'] * (len(value) > 2 * SHORT)])}]"
        if isinstance(value, Sym):
            return self.dim(value)
        if isinstance(value, Constant):
            return elements(value)
        if isinstance(value, str):
            return repr(value if len(value) <= 80 else value[:77] + "...")
        if isinstance(value, float):
            return f"{value:.7g}"
        return str(value) if isinstance(value, int | np.number | np.dtype | None) else "..."

    def statements(self, term: Term) -> tuple[list[tuple[str, str]], str]:
        """The term's text, after a name and a text for each part that is repeated or would make it hard to read."""
        term = self._tidied(term)
        order = list(parts(term))
        uses = Counter(arg for part in order for arg in part.args)
        # Python reads `a * b @ c` from the left, but few people do.
        factors = {part.args[0] for part in order if part.op is ops.MatMul and part.args[0].op in (ops.Mul, ops.Div)}
        names: dict[Term, str] = {}
        before = []
        for part in (part for part in order[:-1] if part.args):
            if len(text := self._text(part, names)) > LONGEST or uses[part] > 1 or part in factors:
                names[part] = self._fresh.fresh("t")
                before.append((names[part], text))
        return before, self._text(term, names)

    def _tidied(self, term: Term) -> Term:
        """The term in plainer operators. Equal subterms become one object, so that each is named once."""
        known: dict[Any, Term] = {}
        tidy: dict[Term, Term] = {}
        for part in parts(term):
            args = tuple(tidy[arg] for arg in part.args)
            if Trait.ELEMENTWISE in part.op.traits:
                args = tuple(self._scalar(arg, args) for arg in args)
            if part.op is ops.Identity:
                tidy[part] = args[0]
            elif part.op is ops.Gemm:
                tidy[part] = part.op.expanded(args, part.attrs)
            else:
                tidy[part] = known.setdefault((part.op, part.attrs, args), Term(part.op, part.attrs, args, part.facts))
        return tidy[term]

    def _scalar(self, term: Term, operands: tuple[Term, ...]) -> Term:
        """`1.0` for `[[1.0]]`, where another operand gives the result its rank."""
        is_stored = term.op is ops.Const or (term.op is Ref and term.attrs[0] in self._constants)
        if not is_stored or not isinstance(value := term.facts.value, Literal) or value.size != 1:
            return term
        ranks = (len(other.facts.shape or ()) for other in operands if other.facts.value is None)
        return ops.Const(literal(value.array().reshape(()))) if max(ranks, default=0) >= term.rank else term

    def _text(self, term: Term, names: dict[Term, str], outer: int = 0) -> str:
        return written(term, lambda part: names.get(part) or self._idiom(part, names), outer)

    def _idiom(self, term: Term, names: dict[Term, str]) -> str | None:
        op, attrs, args = term.op, term.attrs, term.args
        if op is Ref:
            return self.value(attrs[0])
        if op is ops.Const:
            return elements(attrs[0])
        if op is ops.Dims:
            return self._contents(*attrs)
        if op is ops.Cast:
            return f"{attrs[0].name}({self._text(args[0], names)})"
        if op is ops.Concat and all(map(_is_one_scalar, args)) and not any(arg in names for arg in args):
            return f"[{', '.join(self._text(arg.args[0], names) for arg in args)}]"
        if suffix := self._suffix(term, names):
            return self._text(args[0], names, TIGHTEST) + suffix
        if not attrs or op is ops.Pick:
            return None
        operands = [self._text(arg, names) for arg in args]
        if op is ops.Opaque:
            return f"{printable(attrs[0][0])}({', '.join(operands)})"
        return f"{op.name.removeprefix('Biased')}({', '.join([*operands, *self._keywords(term)])})"

    def _contents(self, contents: Shape, shape: Shape) -> str:
        items = ", ".join(map(self.dim, contents))
        if not shape:
            return f"({items})" if isinstance(contents[0], Sym) and not contents[0].atom else items
        return f"[{items}]" if len(shape) == 1 else f"Reshape([{items}], {self.attribute(shape)})"

    def _suffix(self, term: Term, names: dict[Term, str]) -> str | None:
        """For the operators that numpy writes after their operand."""
        op, attrs = term.op, term.attrs
        if op is ops.Transpose and attrs[0] == (1, 0):
            return ".T"
        if op is ops.ShapeOf:
            return ".shape" + f"[{attrs[0]}:{attrs[1]}]" * (attrs != (0, term.args[0].rank))
        if op is ops.Gather:
            return f"[{':, ' * attrs[0]}{self._text(term.args[1], names)}]"
        if op is ops.Slice:
            return f"[{', '.join(self._window(*window) for window in attrs[0])}]"
        if op is ops.Reshape and (old := term.args[0].facts.shape) is not None and len(old) != len(attrs[0]):
            return _unit_axes(old, attrs[0], "None") or _unit_axes(attrs[0], old, "0")
        return None

    def _window(self, start: Dim, stop: Dim, step: int) -> str:
        ends = (self.dim(start) if start != 0 else "", self.dim(stop) if stop not in (END, -END) else "")
        return ":".join(ends) + f":{step}" * (step != 1)

    def _keywords(self, term: Term) -> Iterator[str]:
        """The attributes. Those that nearly always have one value are left out when they do."""
        for key, value in zip(term.op.attrs, term.attrs):
            if isinstance(value, Sliding):
                steps = (("strides", value.strides), ("dilations", value.dilations))
                yield from (f"{name}={self.attribute(sizes)}" for name, sizes in steps if set(sizes) - {1})
                yield from [f"pads={self.attribute(value.pads)}"] * value.padded
            elif term.op is ops.Reshape and sum(len(str(dim)) > LONGEST_SIZE for dim in value) == 1:
                yield self.attribute([-1 if len(str(dim)) > LONGEST_SIZE else dim for dim in value])
            elif (key, value) not in (("groups", 1), ("keepdims", False), ("heads", None)):
                yield f"{key}=" * (key not in ("shape", "perm") and term.op is not ops.Fill) + self.attribute(value)
