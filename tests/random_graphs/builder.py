"""Builds a well-typed ONNX graph node by node. A node that does not fit, or has no kernel, raises Mismatch."""

import itertools

import numpy as np
import onnxruntime
from onnx import ValueInfoProto, helper, numpy_helper

from eqsat.formats.onnx import Onnx
from eqsat.formats.onnx.nodes import node_proto, schema_of
from eqsat.formats.onnx.tensors import code_of
from eqsat.graph import Mismatch, Node, Sym, TensorType, dims
from eqsat.graph.constants import constant
from eqsat.graph.types import INT64, NUMBERS
from eqsat.ops.analysis import Analysis
from eqsat.ops.bounds import Bounds, meet, widest
from eqsat.ops.draws import Draw
from eqsat.ops.facts import of_constant, of_type
from eqsat.ops.op import ref
from eqsat.workbench.rule_check.arrays import FRACTIONS, SPECIAL, WHOLE, elements

MAX_ELEMENTS = 20_000
# The opset from which a list is an input and no longer an attribute.
LISTS = {"Squeeze": 13, "Unsqueeze": 13, "Split": 13, "ReduceSum": 13, "Slice": 10, "Pad": 11}
_kernels = {}


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads, options.enable_mem_reuse = 4, 1, False
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def declared(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, code_of(dtype), shape and [str(d) if isinstance(d, Sym) else d for d in shape]
    )


def name_of(value):
    return "" if value is None else value.attrs[0]


class Builder:
    """A value is a reference term, which knows its name and its type."""

    def __init__(self, rng, opset):
        self.rng, self.draw, self.opset = rng, Draw(rng), opset
        self.format = Onnx.new(opset)
        self.analysis = Analysis(self.format, ())
        self.nodes, self.initializers, self.values = [], [], []
        self.inputs = {}  # each with the bounds of what may be fed
        self._numbers = itertools.count()

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *options):
        return self.rng.choice(options)

    def named(self, stem, facts):
        self.analysis.facts[name := f"{stem}{next(self._numbers)}"] = facts
        return ref(name, facts)

    def input(self, dtype, shape, bounds=None):
        if not all((isinstance(dim, int) and dim >= 0) or str(dim) in ("m", "n") for dim in shape):
            return self.op(
                "Expand", self.input(dtype, self.draw.narrowed((1,) * len(shape)), bounds), self.vector(shape)
            )
        return self.fed(dtype, shape, bounds)

    def fed(self, dtype, shape, bounds):
        value = self.named("x", of_type(TensorType(dtype, tuple(shape))))
        self.inputs[value] = bounds or widest(dtype)
        self.values.append(value)
        return value

    def const(self, array, dtype=None):
        with np.errstate(all="ignore"):
            array = np.asarray(array).astype(dtype or np.asarray(array).dtype)
        value = self.named("c", of_constant(constant(array)))
        tensor = numpy_helper.from_array(array, name_of(value))
        if self.opset >= 9 and self.chance(0.1):
            self.nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        else:
            self.initializers.append(tensor)
        return value

    def weight(self, dtype, shape, low=-np.inf):
        shape = [dim if isinstance(dim, int) else 1 for dim in shape]
        if not 0 <= np.prod(shape) <= MAX_ELEMENTS:
            raise Mismatch("too large")
        if self.chance(0.12):
            return self.const(np.full(shape, max(self.pick(0, 1, 1, 2), low)), dtype)
        wildness = SPECIAL if self.chance(0.02) else self.pick(WHOLE, FRACTIONS, FRACTIONS)
        return self.const(elements(self.rng, dtype, shape, meet(widest(dtype), Bounds(low, np.inf)), wildness))

    def recent(self, test=lambda value: True):
        """Mostly the last value that passes the test, so that chains form. None if there is none."""
        fitting = [value for value in self.values if test(value)]
        return fitting[-1 if self.chance(0.65) else self.rng.randrange(len(fitting))] if fitting else None

    def having(self, dtype, shape):
        """A value of this type: an old one, a constant or a new input."""
        old = self.recent(lambda value: value.facts.type == (dtype, tuple(shape)))
        if old is not None and self.chance(0.7):
            return old
        return self.weight(dtype, shape) if dims.is_static(shape) and self.chance(0.3) else self.input(dtype, shape)

    def op(self, op, *operands, results=1, **attrs):
        """A number stands for a constant with the type of the last value beside it."""
        like = next((x for x in reversed(operands) if hasattr(x, "facts")), None)
        operands = [self.const(x, like.dtype) if isinstance(x, int | float) else x for x in operands]
        attrs = {name: _attribute(value) for name, value in attrs.items() if value is not None}
        outputs = tuple(f"v{next(self._numbers)}" for _ in range(results))
        node = Node(op, tuple(map(name_of, operands)), outputs, attrs)
        if not self._has_kernel(node, operands):
            raise Mismatch(f"no kernel for {op}")
        self.analysis.add(node)
        if node in self.analysis.mismatches and self.chance(
            0.9 if "run time" not in self.analysis.mismatches[node] else 0
        ):
            raise Mismatch(self.analysis.mismatches[node])
        made = [ref(name, self.analysis.facts[name]) for name in outputs]
        if any(not 0 <= dims.evaluate(dims.product(x.facts.shape or ()), {}, 4) <= MAX_ELEMENTS for x in made):
            raise Mismatch("too large")
        self.nodes.append(node_proto(node))
        self.values += [x for x in made if x.facts.shape is not None and x.dtype in NUMBERS]
        return made[0] if results == 1 else made

    def _has_kernel(self, node, operands):
        dtypes = [None if x is None else x.dtype for x in operands]
        key = (node.op, self.opset, *map(str, dtypes), *node.attrs, node.attrs.get("to"), node.attrs.get("mode"))
        if key not in _kernels:
            inputs = {name_of(x): declared(name_of(x), x.dtype, None) for x in operands if x is not None}
            graph = helper.make_graph(
                [node_proto(node)], "probe", inputs.values(), [ValueInfoProto(name=node.outputs[0])]
            )
            try:
                _kernels[key] = bool(schema_of(node.op, self.opset) and session(self.model(graph)))
            except Exception as error:
                if not any(words in str(error) for words in ("NOT_IMPLEMENTED", "INVALID_GRAPH", "Type Error")):
                    return False  # the fault of these attributes, perhaps
                _kernels[key] = False
        return _kernels[key]

    def listed(self, op, x, lists, **attrs):
        """A node whose lists are attributes or inputs, as the opset has it."""
        if self.opset >= LISTS.get(op, 18):
            return self.op(op, x, *map(self.vector, lists.values()), **attrs)
        if not all(map(dims.is_static, lists.values())):
            raise Mismatch("an attribute is static")
        return self.op(op, x, **lists, **attrs)

    def signed(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def vector(self, items):
        if dims.is_static(items):
            return self.const(list(items), INT64)
        if (whole := self.recent(lambda x: x.shape == tuple(items))) is not None and self.chance(0.7):
            return self.op("Shape", whole)
        parts = [self.listed("Unsqueeze", self.scalar(item), {"axes": [0]}) for item in items]
        return self.op("Concat", *parts, axis=0)

    def scalar(self, dim):
        if isinstance(dim, int):
            return self.const(dim, INT64)
        holder = self.recent(lambda x: dim in x.shape)
        if holder is None and str(dim) in ("m", "n"):
            holder = self.input(INT64, (dim,))
        if holder is not None:
            return self.op("Gather", self.op("Shape", holder), self.const(holder.shape.index(dim), INT64))
        (atoms, factor), *rest = dim.terms
        if rest:
            return self.op("Add", self.scalar(dims.from_terms(rest)), self.scalar(dims.from_terms([(atoms, factor)])))
        if dim.atom is None:
            parts = (dims.from_terms([(atoms[:1], 1)]), dims.from_terms([(atoms[1:], factor)]))
            return self.op("Mul", *map(self.scalar, parts))
        if dim.atom.kind not in ("floordiv", "min", "max"):
            raise Mismatch(f"nothing has the size {dim}")
        return self.op({"floordiv": "Div"}.get(dim.atom.kind, dim.atom.kind.title()), *map(self.scalar, dim.atom.args))

    def reshape(self, x, shape):
        """In one of the ways in which exporters write it."""
        copying = self.opset < 14 or self.chance(0.7)
        items = [0 if copying and x.shape[i : i + 1] == (d,) and self.chance(0.3) else d for i, d in enumerate(shape)]
        if items and self.chance(0.5) and 0 not in shape:
            place = self.rng.randrange(len(items))
            # With allowzero, the standard forbids a -1 beside a 0. Exporters write it where the other axes stay.
            stay = isinstance(shape[place], int) and x.shape[:place] == tuple(shape[:place]) and 0 not in x.shape
            if copying or dims.is_static(shape[place if stay else 0 : place] + shape[place + 1 :]):
                items[place] = -1
        return self.op("Reshape", x, self.vector(items), allowzero=None if copying else 1)

    def body(self, inputs, build):
        """A subgraph that may read every value so far. `build` returns its outputs."""
        outer = self.nodes, self.initializers, self.values
        self.nodes, self.initializers, self.values = [], [], [*self.values, *inputs]
        known = len(self.inputs)
        try:
            outputs = [self.op("Identity", value) for value in build()]
            inputs_, outputs_ = ([declared(name_of(x), x.dtype, None) for x in side] for side in (inputs, outputs))
            for value, info in zip(inputs, inputs_):
                if dims.is_static(value.shape):
                    info.CopyFrom(declared(info.name, value.dtype, value.shape))
            return helper.make_graph(self.nodes, "body", inputs_, outputs_, self.initializers), outputs
        finally:
            self.nodes, self.initializers, self.values = outer
            self.values += list(self.inputs)[known:]

    def control(self, op, operands, types, **attrs):
        results = [self.named("v", of_type(TensorType(*type))) for type in types]
        self.nodes.append(helper.make_node(op, [*map(name_of, operands)], [*map(name_of, results)], **attrs))
        self.values += [value for value in results if value.facts.shape is not None]
        return results

    def model(self, graph):
        shell = self.format.shell
        return helper.make_model(graph, ir_version=shell.ir_version, opset_imports=shell.opset_import)

    def finished(self):
        """The outputs, whose types are left open, are what nothing reads, and a few values more."""
        read = {name for node in self.nodes for name in node.input}
        made = [name for node in self.nodes if node.op_type != "Constant" for name in node.output]
        outputs = [ValueInfoProto(name=name) for name in made if self.chance(0.04 if name in read else 0.95)]
        inputs = [declared(name_of(x), x.dtype, x.shape) for x in self.inputs]
        return self.model(helper.make_graph(self.nodes, "random", inputs, outputs, self.initializers))

    def feeds(self, sizes, wildness):
        def fed(x, bounds):
            own = wildness if x.dtype.kind == "f" or x.dtype.itemsize < 4 else WHOLE
            return elements(self.rng, x.dtype, [dims.evaluate(dim, sizes) for dim in x.shape], bounds, own)

        return {name_of(x): fed(x, bounds) for x, bounds in self.inputs.items()}

    def with_gaps(self, feeds, gap):
        """With NaN for a missing value, or -inf as in a mask, in some places of each float input that admits it."""

        def holed(array, bounds):
            if array.dtype.kind != "f" or not (bounds.nan if gap != gap else bounds.has(gap)):
                return array
            share = self.pick(0, 0.1, 0.1, 0.5)
            places = np.reshape([self.chance(share) for _ in range(array.size)], array.shape)
            return np.where(places, gap, array).astype(array.dtype)

        return {name_of(x): holed(feeds[name_of(x)], bounds) for x, bounds in self.inputs.items()}

    def with_offset(self, feeds):
        """As time stamps or coordinates are: a large common part, which leaves half of the digits to the rest."""

        def shifted(array, bounds):
            if array.dtype.kind != "f" or bounds.high < np.inf:
                return array
            return np.asarray(array + array.dtype.type(1.37 * np.finfo(array.dtype).eps ** -0.5))

        return {name_of(x): shifted(feeds[name_of(x)], bounds) for x, bounds in self.inputs.items()}


def _attribute(value):
    """As the reader gives it."""
    if isinstance(value, float):
        return float(np.float32(value))
    return tuple(value) if isinstance(value, list) else int(value) if isinstance(value, bool) else value
