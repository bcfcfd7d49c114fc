"""A union-find. networkx has one, but takes longer to import than most uses of it take."""

from typing import Any


class Groups(dict[Any, Any]):
    def leader(self, item: Any) -> Any:
        while item in self:
            self[item] = item = self.get(self[item], self[item])
        return item

    def join(self, a: Any, b: Any) -> bool:
        """Returns whether the two were apart. The leader of `a` leads both."""
        if is_new := (a := self.leader(a)) != (b := self.leader(b)):
            self[b] = a
        return bool(is_new)
