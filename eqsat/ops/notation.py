"""Terms in ordinary notation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.ops.layout import Slice
from eqsat.ops.leaves import Input, Opaque, Pick
from eqsat.ops.op import Const, Number, Ref, Term, Variable
from eqsat.ops.windows import END, Window
from eqsat.support.errors import printable

# Each operator's sign, and how tightly it binds.
INFIX = {
    "Or": ("|", 1),
    "And": ("&", 2),
    "Equal": ("==", 0),
    "Less": ("<", 0),
    "LessOrEqual": ("<=", 0),
    "Add": ("+", 3),
    "Sub": ("-", 3),
    "Mul": ("*", 4),
    "Div": ("/", 4),
    "MatMul": ("@", 4),
    "Pow": ("**", 6),
}
PREFIX = {"Neg": "-", "Not": "~"}
SIGN, TIGHTEST = 5, 7


def written(term: Term, name: Callable[[Term], str | None] = lambda term: None, outer: int = 0) -> str:
    """`name` may give any subterm a name to stand in its place."""
    if (given := name(term)) is not None:
        return f"({given})" if given.startswith("-") and outer > SIGN else given
    op, attrs, args = term.op, term.attrs, term.args
    if op in (Variable, Input, Const, Number, Ref):
        return printable(f"%{attrs[0]}" if op is Ref and isinstance(attrs[0], int) else _attribute(attrs[0]))
    if op.name in INFIX and len(args) == 2:
        sign, level = INFIX[op.name]
        text = f"{written(args[0], name, level + (level in (0, 6)))} {sign} {written(args[1], name, level + 1)}"
        return f"({text})" if level < outer else text
    if op.name in PREFIX:
        text = PREFIX[op.name] + written(args[0], name, TIGHTEST)
        return f"({text})" if outer > SIGN else text
    if op is Slice and isinstance(attrs[0], tuple):
        return f"{written(args[0], name, TIGHTEST)}[{', '.join(map(_window, attrs[0]))}]"
    if op is Pick:
        return f"{written(args[0], name, TIGHTEST)}.{_attribute(attrs[0])}"
    operands = [written(arg, name) for arg in args]
    if op is Opaque:
        return f"{printable(str(attrs[0][0]))}({', '.join(operands)})"
    return f"{op.name}({', '.join([*operands, *map(_attribute, attrs)])})"


def _attribute(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return value.name if isinstance(value, np.dtype) else printable(str(value))


def _window(window: Window) -> str:
    start, stop, step = window
    return f"{start or ''}:{'' if stop in (END, -END) else stop}" + (f":{step}" if step != 1 else "")
