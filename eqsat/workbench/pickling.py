"""Work for another process, as bytes. Rules, cost functions and operators defined in a notebook travel too."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle

from eqsat.ops.declared import DECLARED
from eqsat.rules import Rule


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        from eqsat.library import LIBRARY

        super().__init__(file)
        self.library = set(LIBRARY)

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Rule) and item in self.library:
            return _library_rule, (item.name,)
        return super().reducer_override(item)


def _library_rule(name: str) -> Rule:
    from eqsat.library import LIBRARY

    rule: Rule = LIBRARY[name]
    return rule


def packed(work: Callable[[], Any]) -> bytes:
    # A model refers to a user's operators by name only. Unpacking one declares it.
    _Packer(file := io.BytesIO()).dump((list(DECLARED.values()), work))
    return file.getvalue()


def perform(payload: bytes) -> Any:
    """Does the work that this process or its parent has packed."""
    return pickle.loads(payload)[1]()
