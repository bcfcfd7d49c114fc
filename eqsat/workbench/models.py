"""The models of an experiment, each under the name that its rows carry."""

import inspect
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from eqsat.api.optimizer import is_for_torch
from eqsat.graph import Graph
from eqsat.ops import Term
from eqsat.support.errors import EqsatError


def is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def is_pytorch(model: Any) -> bool:
    return model.format.name == "PyTorch" if isinstance(model, Graph) else is_for_torch(model)


def named(models: Any) -> dict[str, Any]:
    """One model, several, or a mapping from names to models. A file is named by its stem, if that tells it apart."""
    if isinstance(models, Mapping):
        found = {str(name): model for name, model in models.items()}
    else:
        is_one = is_path(models) or is_pytorch(models) or not isinstance(models, Iterable)  # a Sequential iterates
        listed = [models] if is_one else list(models)
        names = [_name(model) for model in listed]
        counts = Counter(names)
        found = {
            name if counts[name] == 1 else str(model) if is_path(model) else f"{name} {index + 1}": model
            for index, (name, model) in enumerate(zip(names, listed))
        }
    if not found:
        raise EqsatError("no model was given")
    return found


def _name(model: Any) -> str:
    if is_path(model):
        return Path(model).stem
    if inspect.isroutine(model):
        return model.__name__.strip("<>")
    return "term" if isinstance(model, Term) else getattr(getattr(model, "graph", None), "name", "") or "model"
