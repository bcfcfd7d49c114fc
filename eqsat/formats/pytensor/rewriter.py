"""Equality saturation as one step of PyTensor's compilation."""

# PyTensor is only partly typed.
# mypy: disable-error-code="no-untyped-call, misc"

from typing import Any

from pytensor.compile.mode import get_mode
from pytensor.graph.features import ReplaceValidate
from pytensor.graph.rewriting.basic import GraphRewriter

from eqsat.formats.pytensor.write import like

# After canonicalization and stabilization, and before PyTensor picks BLAS calls and fuses what is elementwise.
POSITION = 1.6


class Rewriter(GraphRewriter):
    """Takes the keyword arguments of `eqsat.optimize`. A graph is replaced only by a cheaper one."""

    def __init__(self, **options: Any) -> None:
        self.options = options
        self.name = "eqsat"

    def add_requirements(self, fgraph: Any) -> None:
        fgraph.attach_feature(ReplaceValidate())

    def apply(self, fgraph: Any) -> None:
        from eqsat import optimize

        if not fgraph.apply_nodes:
            return
        result = optimize(fgraph, **self.options)
        before, after = result.report.cost_before, result.report.cost_after
        if before is None or (after is not None and after < before):
            pairs = dict(zip(fgraph.outputs, result.model))
            changes = [(old, like(new, old)) for old, new in pairs.items() if new is not old]
            fgraph.replace_all_validate(changes, reason="eqsat")


def mode(base: Any = "FAST_RUN", **options: Any) -> Any:
    """A compilation mode, or the name of one, with a Rewriter of these options added."""
    return get_mode(base).register((Rewriter(**options), POSITION))
