"""From a debugprint to a Graph."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.formats.debugprint import guesses, labels, literals, meanings
from eqsat.formats.debugprint.format import Debugprint
from eqsat.formats.debugprint.fused import FUSERS, Formulas
from eqsat.formats.debugprint.labels import Operator
from eqsat.formats.debugprint.sizes import with_equal_sizes
from eqsat.formats.debugprint.theano import Record
from eqsat.formats.debugprint.tree import Entry, Mention, parse
from eqsat.formats.text import Text, quoted
from eqsat.formats.vocabulary import check_shape
from eqsat.graph import Constant, Graph, Mismatch, Names, Node, TensorType, dims
from eqsat.graph.constants import SMALL, constant
from eqsat.graph.graph import in_execution_order
from eqsat.graph.types import INT64, NUMBERS
from eqsat.support.errors import EqsatError
from eqsat.support.files import about


def read(path: Path) -> Graph:
    with about(path):
        return with_equal_sizes(_Reader(Text.read(path)).graph())


class _Reader:
    def __init__(self, text: Text) -> None:
        self.text, self.printout = text, parse(text)
        entries = self.printout.entries
        self.is_typed = any(type for entry in entries for type in entry.types.values())
        self.floats = guesses.usual_float(self.printout)
        self.guessed = {} if self.is_typed else guesses.guessed(self.printout, self.floats)
        self.formulas = Formulas(self.printout.bodies)
        self.states = set(self.generator_states())
        self.fresh, self.names = Names(()), dict[Mention, str]()
        self.inputs: dict[str, TensorType] = {}
        self.constants: dict[str, Constant] = {}
        self.missing: dict[str, str] = {}

    def graph(self) -> Graph:
        applied = []
        for entry in self.printout.entries:
            if self.is_applied(entry):
                applied.append(entry)
            else:
                self.add_leaf(entry)
        is_numbered = len({entry.number for entry in applied} - {""}) == len(applied)
        numbers = {entry: entry.number if is_numbered else str(place) for place, entry in enumerate(applied)}
        applied.sort(key=lambda entry: int(numbers[entry]))
        self.name_results(applied, numbers)
        nodes = in_execution_order(node for entry in applied for node in self.nodes(entry, numbers[entry]))
        outputs = tuple(self.names[root] for root in self.printout.roots if self.names.get(root))
        if not outputs:
            raise self.text.at_line(self.printout.roots[0].entry.line, "the graph has no tensor as its result")
        format = Debugprint(None if self.is_typed else self.floats, max(map(int, numbers.values()), default=-1) + 1)
        return Graph(format, self.inputs, outputs, nodes, self.constants, missing=self.missing)

    def generator_states(self) -> Iterator[Mention]:
        """They are left out of the graph: each draw is a node that is never merged, whatever it reads."""
        for entry in self.printout.entries:
            for result, type in entry.types.items():
                if literals.GENERATOR.search(type or entry.label * entry.is_leaf):
                    yield Mention(entry, result)
            if entry.operands and labels.is_random(entry.label) and "FromUniform" not in entry.label:
                yield Mention(entry, 0)
                yield from entry.operands[:1] * ("mrg_" in entry.label)

    def is_applied(self, entry: Entry) -> bool:
        """A value without operands is an input if it is named, as `stop_on_name` prints it, or was not pasted."""
        operator = labels.operator(entry.label)
        is_known = operator is not None and meanings.is_modelled(operator.name)
        if (not entry.operands and any(entry.names.values())) or self.printout.is_printed_above(entry):
            return False
        # A variable may be called `sum` or `Q`, but hardly `Dot22` or `Subtensor{i}`.
        if entry.is_leaf and not (is_known and entry.label[0].isupper() and len(entry.label) > 2):
            return False
        least = meanings.least_operands(operator.name) if operator and is_known else 1
        if operator and "index" in operator.attrs:
            least += "".join(operator.attrs["index"]).count("i")
        if operator and "text" in operator.attrs and "Composite" not in operator.attrs["text"]:
            least = 1 + max(map(int, re.findall(r"\bi(\d{1,6})\b", operator.attrs["text"])), default=0)
        if len(entry.operands) < least and not (entry.is_complete and operator and operator.name in ("Add", "Mul")):
            cause = f"{quoted(entry.label)} has {len(entry.operands)} of its {least} operands; the print is cut short"
            raise self.text.at_line(entry.line, cause)
        return True

    def type(self, value: Mention) -> TensorType:
        name = self.names[value]
        dtype, sizes = self.guessed.get(value) or literals.declared(value.entry.types[value.result])
        if sizes is None:
            return TensorType(dtype, None)
        shape = tuple(dims.size(f"?{name}.{axis}") if n is None else n for axis, n in enumerate(sizes))
        try:
            check_shape(shape, name)
        except EqsatError as error:
            raise self.text.at_line(value.entry.line, str(error)) from error
        return TensorType(dtype, shape)

    def add_leaf(self, entry: Entry) -> None:
        for value in (Mention(entry, result) for result in entry.types):
            if value in self.states or literals.is_none(entry.label):
                continue
            elements = None if entry.is_marked else literals.elements_in(entry.label)
            is_computed = entry.is_marked and self.printout.is_printed_above(entry)
            name = entry.names.get(value.result) or (f"v{entry.number or entry.id}" if is_computed else entry.text)
            stem = "constant" if elements is not None else "input" if name.startswith("<") else ""
            name = self.names[value] = self.fresh.fresh(f"{stem}_{entry.id}" if stem else name)
            if elements is not None and (stored := self.constant(value, elements)):
                self.constants[name] = stored
            else:
                self.inputs[name] = self.type(value)
                self.missing.update({name: "constant"} if elements is not None else {})

    def constant(self, value: Mention, elements: str) -> Constant | None:
        if (array := literals.array_of(elements)) is None or array.size > SMALL**2:
            return None
        printed = value.entry.types[value.result]
        is_index = value.entry.label.startswith(("Constant{", "ScalarConstant{")) and array.dtype.kind == "i"
        dtype = INT64 if is_index else literals.usual_dtype(array, self.floats)
        dtype = literals.declared(printed).dtype if printed else dtype
        if dtype not in NUMBERS:
            return None
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        stated = self.type(value) if printed else TensorType(dtype, None)
        if stated.conflicts_with(TensorType(dtype, array.shape)) or (dtype.kind != "f" and (converted != array).any()):
            if not array.size:  # an empty array prints as [], whatever its rank
                return None
            raise self.text.at_line(value.entry.line, f"{quoted(elements)} is not of the type {quoted(printed)}")
        return constant(converted)

    def name_results(self, applied: list[Entry], numbers: dict[Entry, str]) -> None:
        results = [Mention(entry, result) for entry in applied for result in sorted(entry.types)]
        for value in (value for value in results if value not in self.states):
            own = value.entry.names.get(value.result, "")
            if own and not labels.is_made_up(own):
                self.names[value] = self.fresh.fresh(own)
        kept = Counter(value.entry for value in results if value not in self.states)
        for value in (value for value in results if value not in self.states and value not in self.names):
            suffix = f"_{value.result}" * (kept[value.entry] > 1)
            self.names[value] = self.fresh.fresh(f"v{numbers[value.entry]}{suffix}")

    def nodes(self, entry: Entry, number: str) -> Iterator[Node]:
        """One for each result that has a meaning, or else one for all."""
        values = [value for result in sorted(entry.types) if (value := Mention(entry, result)) not in self.states]
        inputs = tuple(self.names.get(operand, "") for operand in entry.operands if operand not in self.states)
        operators = [self.operator(value) for value in values]
        if not all(operators):
            yield self.node(None, values, inputs, number)
            return
        for place, (value, operator) in enumerate(zip(values, operators)):
            yield self.node(operator, [value], inputs, f"{number}.{value.result}" if place else number)

    def operator(self, value: Mention) -> Operator | None:
        try:
            operator = self.formulas.operator(value)
        except Mismatch:
            return None
        if operator is None or not meanings.is_modelled(operator.name):
            return None
        if value.result < meanings.SEVERAL.get(operator.name, 0):
            return Operator(operator.name, {**operator.attrs, "result": value.result})
        return operator if operator.name in FUSERS or not value.result else None

    def node(self, operator: Operator | None, values: list[Mention], inputs: tuple[str, ...], number: str) -> Node:
        entry = values[0].entry
        notes: dict[str, Any] = {"id": entry.id, "printed": entry.label, "declared": entry.types[values[0].result]}
        victims = labels.overwrites(entry.label, entry.destroys)
        read = [operand for operand in entry.operands if operand not in self.states]
        if len(read) < len(entry.operands) or labels.is_random(entry.label):  # a loop may take a generator
            notes["random"] = True
        else:
            places = ((i, victims.get(value.result, len(read))) for i, value in enumerate(values))
            notes["overwrites"] = {result: place for result, place in places if place < len(read)}
        name, attrs = operator or (entry.label, {})
        if "formula" in attrs and "{...}" in entry.label:
            notes["printed"] = f"{name}{{{attrs['formula']}}}"
        # PyTensor wraps a draw in brackets, and then gives it one more operand in front.
        size_place = int(entry.label.startswith("[")) if labels.is_random(entry.label) else None
        record = Record(tuple(map(self.type, values)), not self.is_typed, operator is None, size_place)
        return Node(name, inputs, tuple(self.names[value] for value in values), {**attrs, **notes}, number, record)
