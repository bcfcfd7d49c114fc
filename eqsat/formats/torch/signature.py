"""The arguments of a generated function, under the names that the original gave them."""

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils import _pytree as pytree

from eqsat.formats.torch.expressions import File, Text, attribute, is_identifier
from eqsat.formats.torch.records import Source
from eqsat.graph import Names

Kind = inspect.Parameter


class Argument(NamedTuple):
    name: str
    is_keyword: bool  # whether it can only be passed by its name
    key: int | str  # in the example's positional or keyword arguments
    path: str  # by which PyTorch's guards name it


class Signature:
    """Has the arguments that the example gives. Those of a `*args` are numbered."""

    def __init__(self, source: Source) -> None:
        self.example = (
            source.program.call_spec.in_spec.unflatten(source.user_inputs)
            if source.module is None
            else source.given.example_inputs
        )
        found = (
            _recorded(source, *self.example)
            if source.module is None
            else _arguments(source.module.forward, *self.example)
        )
        self.arguments = {each.key: each for each in found}
        self.names = [each.name for each in self.arguments.values() if is_identifier(each.name)]
        # A keyword that is no identifier can only be in a dictionary.
        self.rest = Names(self.names).fresh("kwargs") if len(self.names) < len(self.arguments) else None
        self.names += [self.rest] if self.rest else []
        self.leaves = [
            (self._argument(path), path[2:], leaf) for path, leaf in pytree.tree_leaves_with_path(self.example)
        ]

    def _argument(self, path: Any) -> Argument:
        return self.arguments[path[1].key if path[0].idx else path[1].idx]

    def declared(self, *more: str) -> list[str]:
        """The parameters of a `def`, with `more` keywords."""
        positional, keywords = self._split()
        return [
            *positional,
            *["*"] * bool(keywords or more),
            *keywords,
            *more,
            *([f"**{self.rest}"] if self.rest else []),
        ]

    def passed(self, *more: str) -> list[str]:
        positional, keywords = self._split()
        return [
            *positional,
            *(f"{name}={name}" for name in keywords),
            *more,
            *([f"**{self.rest}"] if self.rest else []),
        ]

    def _split(self) -> tuple[list[str], list[str]]:
        named = [each for each in self.arguments.values() if is_identifier(each.name)]
        return [x.name for x in named if not x.is_keyword], [x.name for x in named if x.is_keyword]

    def texts(self, file: File) -> list[Text]:
        """Of each input, counted through all nests."""
        counts = dict.fromkeys(self.arguments, 0)
        found = []
        for argument, path, leaf in self.leaves:
            text = self._reached(argument, path, leaf, file)
            found.append(
                text or Text(f"{file.module('pytree')}.tree_leaves({self._whole(argument)})[{counts[argument.key]}]")
            )
            counts[argument.key] += 1
        return found

    def lengths(self, file: File) -> dict[Text, int]:
        """Of the lists and dictionaries in the example."""
        found = {}
        for argument, path, _ in self.leaves:
            for part in (path[:end] for end in range(len(path))):
                nest = self._got(argument, part)
                if type(nest) in (list, tuple, dict) and (text := self._reached(argument, part, nest, file)):
                    found[text] = len(nest)
        return found

    def spellings(self) -> dict[str, int]:
        """Each way in which a guard of PyTorch's may name an input, with that input's number."""
        found = {}
        for index, (argument, path, _) in enumerate(self.leaves):
            for whole in (argument.path, f"L[{argument.name!r}]"):
                found[whole + pytree.keystr(path)] = index
            found[f"L['flat_args'][{index}]"] = index
        return found

    def _whole(self, argument: Argument) -> str:
        return argument.name if is_identifier(argument.name) else f"{self.rest}[{argument.name!r}]"

    def _got(self, argument: Argument, path: Any) -> Any:
        try:
            return pytree.key_get(self.example[isinstance(argument.key, str)][argument.key], path)
        except (AttributeError, LookupError, TypeError):  # a class may give its parts names that it does not answer to
            return self

    def _reached(self, argument: Argument, path: Any, item: Any, file: File) -> Text | None:
        text = self._whole(argument)
        for key in path:
            if isinstance(key, pytree.GetAttrKey):
                text = attribute(text, [key.name])
            else:
                text = f"{text}[{file.literal(key.idx if isinstance(key, pytree.SequenceKey) else key.key)}]"
        return Text(text) if self._got(argument, path) is item else None


def _recorded(source: Source, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Argument]:
    """Of a program."""
    recorded, names = source.given.module_call_graph[0].signature.forward_arg_names or (), Names(kwargs)
    for index, name in zip(range(len(args)), [*recorded, *["x"] * len(args)]):
        yield Argument(names.fresh(name if is_identifier(name) else "x"), False, index, f"L[{name!r}]")
    yield from (Argument(key, True, key, f"L[{key!r}]") for key in kwargs)


def _arguments(forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Argument]:
    signature = inspect.signature(forward)
    given, names = signature.bind(*args, **kwargs).arguments, Names([*signature.parameters, *kwargs])
    has_gap = False
    for position, (name, parameter) in enumerate(signature.parameters.items()):
        if name not in given:
            has_gap = True
        elif parameter.kind == Kind.VAR_POSITIONAL:
            for index in range(len(given[name])):
                yield Argument(names.fresh(f"{name}_{index}"), False, position + index, f"L[{name!r}][{index}]")
        elif parameter.kind == Kind.VAR_KEYWORD:
            yield from (Argument(key, True, key, f"L[{name!r}][{key!r}]") for key in given[name])
        else:
            is_keyword = has_gap or parameter.kind == Kind.KEYWORD_ONLY
            yield Argument(name, is_keyword, name if name in kwargs else position, f"L[{name!r}]")
