"""Walks over directed graphs, none of them recursive.

networkx has these too, but importing it takes longer than a typical extraction.
"""

from collections.abc import Callable, Iterable

Successors = Callable[[int], Iterable[int]]


def postorder(starts: Iterable[int], successors: Successors) -> list[int]:
    """The vertices that `starts` reach, each after its successors except where they form a cycle."""
    order: list[int] = []
    seen: set[int] = set()
    stack = [(-1, iter(starts))]
    while stack:
        for vertex in stack[-1][1]:
            if vertex not in seen:
                seen.add(vertex)
                stack.append((vertex, iter(successors(vertex))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def strong_components(starts: Iterable[int], successors: Successors) -> list[list[int]]:
    """The strongly connected components that `starts` reach, successors first (Gabow's path-based algorithm)."""
    components: list[list[int]] = []
    pending: list[int] = []
    position: dict[int, int] = {}  # in `pending`, or -1 once the vertex has its component
    boundaries: list[int] = []
    stack = [(-1, iter(starts))]
    while stack:
        for vertex in stack[-1][1]:
            if vertex not in position:
                position[vertex] = len(pending)
                boundaries.append(len(pending))
                pending.append(vertex)
                stack.append((vertex, iter(successors(vertex))))
                break
            while 0 <= position[vertex] < boundaries[-1]:
                boundaries.pop()
        else:
            vertex = stack.pop()[0]
            if stack and position[vertex] == boundaries[-1]:
                first = boundaries.pop()
                components.append(pending[first:])
                del pending[first:]
                for member in components[-1]:
                    position[member] = -1
    return components
