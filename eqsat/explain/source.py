"""The text of a guard that has no name."""

import ast
import inspect
from types import CodeType

from eqsat.rules.rule import Function


def described(guard: Function) -> str:
    """A lambda by its body, where its source can be had; any other function by its name."""
    code = getattr(guard.call, "__code__", None)
    body = _body(code) if code and code.co_name == "<lambda>" else None
    return f"`{ast.unparse(body)}`" if body else guard.description


def _body(code: CodeType) -> ast.expr | None:
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
    except (OSError, SyntaxError):
        return None
    # Several may start on one line, and only the columns of its instructions tell which one this is.
    places = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    bodies = [n.body for n in ast.walk(tree) if isinstance(n, ast.Lambda) and n.lineno == code.co_firstlineno]
    around = [body for body in bodies if places and all(_holds(body, place) for place in places)]
    return around[-1] if around else None


def _holds(node: ast.expr, place: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= place <= (node.end_lineno or 0, node.end_col_offset or 0)
