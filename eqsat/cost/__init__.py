"""Cost models."""

from collections.abc import Callable

from eqsat.cost.estimates import Custom, Flops, Nodes
from eqsat.cost.model import CostModel, Operation, Sizes
from eqsat.ops.format import Format
from eqsat.support.errors import EqsatError

Cost = str | CostModel | Callable[[Operation], float]
MEASURED = "measured"  # needs a runtime and a profile, so `optimize` makes it
MODELS: dict[str, Callable[[Format], CostModel]] = {
    "latency": lambda format: format.target.prices(format),
    "nodes": lambda format: Nodes(),
    "flops": lambda format: Flops(),
}


def check_cost(cost: Cost) -> None:
    if cost == MEASURED:
        raise EqsatError("the cost model 'measured' is available only to optimize")
    if not (isinstance(cost, CostModel) or callable(cost) or cost in MODELS):
        raise EqsatError(f"no cost model is named {cost!r}; there are {', '.join([*MODELS, MEASURED])}")


def cost_model(cost: Cost, format: Format) -> CostModel:
    check_cost(cost)
    return cost if isinstance(cost, CostModel) else Custom(cost) if callable(cost) else MODELS[cost](format)


__all__ = ["MEASURED", "MODELS", "Cost", "CostModel", "Operation", "Sizes", "check_cost", "cost_model"]
