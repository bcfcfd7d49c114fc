"""Carrying one node across the revisions of its operator, from the schema of one opset to that of a later one.

Most revisions add element types, or attributes whose default is the old behaviour, or turn an attribute into an
input. `_restate` deals with those from the two schemas. Each of the others has an adapter here. Every revision up to
the opset REVIEWED was read to find them; a later one is refused unless it changes nothing but element types.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.defs import OpSchema

from eqsat.formats.onnx.nodes import schema_of
from eqsat.formats.onnx.tensors import code_of
from eqsat.graph import Constant, Names, Node
from eqsat.graph.constants import literal
from eqsat.graph.types import FLOAT16, FLOAT32, FLOAT64, INT64, NUMBERS, UNKNOWN
from eqsat.ops import Facts
from eqsat.ops.analysis import Analysis
from eqsat.ops.scope import factors

REVIEWED = 29
# Attributes that became inputs, where the input has another name.
_RENAMED = {"value": "constant_value", "k": "K"}
# Attributes of the first opsets that never changed a result.
_HINTS = ("consumed_inputs", "output_sequence")


class Refused(Exception):
    """The node cannot be carried. The argument says why."""


@dataclass
class Site:
    """A node that is being rewritten for `opset`, with the nodes and constants that this adds around it."""

    node: Node
    opset: int
    analysis: Analysis
    names: Names
    constants: dict[str, Constant]
    before: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.inputs, self.outputs, self.attrs = list(self.node.inputs), list(self.node.outputs), dict(self.node.attrs)

    def operand(self, index: int) -> Facts:
        """As the node was read. Nothing is known about one that is absent."""
        name = self.node.inputs[index] if index < len(self.node.inputs) else ""
        return self.analysis.facts[name] if name else Facts(UNKNOWN, None)

    def constant(self, stem: str, value: Constant) -> str:
        self.constants[name := self.names.fresh(stem)] = value
        return name

    def prepend(self, op: str, *inputs: str, **attrs: Any) -> str:
        self.before.append(Node(op, inputs, (name := self.names.fresh(op.lower()),), attrs))
        return name

    def nodes(self) -> list[Node]:
        old, inputs, outputs = self.node, tuple(self.inputs), tuple(self.outputs)
        is_same = (inputs, outputs, self.attrs) == (old.inputs, old.outputs, old.attrs)
        return [*self.before, old if is_same else Node(old.op, inputs, outputs, self.attrs, old.name), *self.after]


def carried(site: Site, opset: int) -> list[Node]:
    """The nodes that compute at `site.opset` what the site's node does at `opset`."""
    for old, new in pairwise(_revisions(site.node.op, opset, site.opset)):
        if (version := new.since_version) > REVIEWED and _wording(old) != _wording(new):
            raise Refused(f"opset {version} has changed it, and this eqsat knows the changes up to {REVIEWED}")
        if adapter := _ADAPTERS.get((site.node.op, version)):
            adapter(site)
        _check_types(site, old, new)
        _restate(site, old, new)
    if site.node.op == "Softplus" and opset < site.opset == 18 and site.operand(0).dtype == FLOAT16:
        _in_float32(site)  # at this opset alone ONNX Runtime spells it out in float16, where it overflows from 11 on
    return site.nodes()


def _in_float32(site: Site) -> None:
    site.inputs[0], wide = site.prepend("Cast", site.inputs[0], to=TensorProto.FLOAT), site.names.fresh("wide")
    site.after.append(Node("Cast", (wide,), tuple(site.outputs), {"to": TensorProto.FLOAT16}))
    site.outputs = [wide]


@cache
def _revisions(op: str, first: int, last: int) -> list[OpSchema]:
    """The schemas that the operator has in these opsets, each once."""
    found = {}
    for opset in range(first, last + 1):
        if (schema := schema_of(op, opset)) is None:
            raise Refused(f"opset {opset} has no such operator")
        found[schema.since_version] = schema
    return list(found.values())


def _wording(schema: OpSchema) -> object:
    """All of a schema but its element types."""
    attributes = {name: (a.description, a.type, a.required, a.default_value) for name, a in schema.attributes.items()}
    return schema.doc, attributes, [(x.name, x.description, x.option) for x in (*schema.inputs, *schema.outputs)]


def _check_types(site: Site, old: OpSchema, new: OpSchema) -> None:
    for index, (was, now) in enumerate(zip(old.inputs, new.inputs)):
        if lost := set(was.types) - set(now.types):
            dtype = site.operand(index).dtype
            if dtype == UNKNOWN:
                raise Refused(f"opset {new.since_version} takes fewer element types, and this one's is unknown")
            if f"tensor({TensorProto.DataType.Name(code_of(dtype)).lower()})" in lost:
                raise Refused(f"opset {new.since_version} no longer takes {dtype.name}")


def _restate(site: Site, old: OpSchema, new: OpSchema) -> None:
    """Follows what the schemas themselves show: attributes that are now inputs, and defaults that have changed."""
    were, are = old.attributes, new.attributes
    for name in [name for name in site.attrs if name not in are]:
        value = site.attrs.pop(name)
        if name not in _HINTS:
            _make_input(site, new, name, value)
    for name in sorted(were.keys() & are.keys()):
        if name in site.attrs and were[name].type != are[name].type:
            raise Refused(f"its attribute {name} has another type from opset {new.since_version} on")
        if (default := were[name].default_value).name and default != are[name].default_value:
            site.attrs.setdefault(name, default)
    required = {name for name, attribute in are.items() if attribute.required}
    if not new.min_input <= len(site.inputs) <= new.max_input or required - site.attrs.keys():
        raise Refused(f"its inputs and attributes do not fit opset {new.since_version}")


def _make_input(site: Site, schema: OpSchema, name: str, value: Any) -> None:
    formals = [formal.name for formal in schema.inputs]
    if (formal := _RENAMED.get(name, name)) not in formals:
        raise Refused(f"opset {schema.since_version} has nothing for its attribute {name}")
    index = formals.index(formal)
    if not isinstance(value, float):
        operand = literal(np.ravel(value), INT64 if "tensor(int64)" in schema.inputs[index].types else FLOAT32)
    else:
        dtype = site.operand(0).dtype if schema.inputs[index].type_str == schema.inputs[0].type_str else FLOAT32
        _refuse_if(dtype not in NUMBERS, "its element type is unknown")
        with np.errstate(over="ignore"):
            operand = literal(value, dtype)
    site.inputs += [""] * (index + 1 - len(site.inputs))
    site.inputs[index] = site.constant(formal, operand)


def _refuse_if(condition: object, cause: str) -> None:
    if condition:
        raise Refused(cause)


Adapter = Callable[[Site], None]
_ADAPTERS: dict[tuple[str, int], Adapter] = {}  # by the operator, and the opset that revised it


def _adapts(ops: str, *versions: int) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        _ADAPTERS.update({(op, version): adapter for op in ops.split() for version in versions})
        return adapter

    return register


@_adapts("Scan", 9)
@_adapts("Resize", 11)
@_adapts("DFT", 20)
@_adapts("GroupNormalization", 21)
def _redefined(site: Site) -> None:
    raise Refused("its inputs have another meaning there")


@_adapts("Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor", 7)
def _broadcast_from_axis(site: Site) -> None:
    """The second operand was laid along the first from `axis` on. Now it is laid along the last axes."""
    if not site.attrs.pop("broadcast", 0) or "axis" not in site.attrs:
        site.attrs.pop("axis", None)
        return
    axis, x, y = site.attrs.pop("axis"), site.operand(0).shape, site.operand(1).shape
    if x is None or y is None or axis < 0:
        raise Refused("it broadcasts from an axis, and the ranks are unknown")
    if axes := tuple(range(len(y), len(x) - axis)):
        if site.opset < 13:
            site.inputs[1] = site.prepend("Unsqueeze", site.inputs[1], axes=axes)
        else:
            site.inputs[1] = site.prepend("Unsqueeze", site.inputs[1], site.constant("axes", literal(axes, INT64)))


@_adapts("PRelu", 7)
def _slope_for_each_channel(site: Site) -> None:
    x, slope = site.operand(0).shape, site.operand(1).shape
    is_clear = x is not None and slope is not None and (set(slope) <= {1} or len(x) <= max(len(slope), 2))
    _refuse_if(not is_clear, "its slope may be one for each channel, which no longer broadcasts")


@_adapts("BatchNormalization Dropout", 7)
def _test_mode(site: Site) -> None:
    """A batch normalization with one result is in test mode whatever the flag says."""
    is_test = site.attrs.pop("is_test", 0) or (site.node.op == "BatchNormalization" and len(site.outputs) == 1)
    _refuse_if(not is_test, "it is in training mode")


@_adapts("BatchNormalization", 9)
def _spatial(site: Site) -> None:
    _refuse_if(site.attrs.pop("spatial", 1) != 1, "it has statistics for each position")


@_adapts("BatchNormalization", 14)
def _training_results(site: Site) -> None:
    _refuse_if(len(site.outputs) > 1, "it is in training mode")


@_adapts("Dropout", 10, 12)
def _mask(site: Site) -> None:
    is_used = any(name in site.analysis.used for name in site.outputs[1:] if name)
    _refuse_if(is_used, "its mask is used, and has another type or value there")


@_adapts("ArgMax ArgMin", 11, 12, 13)
def _scalar_operand(site: Site) -> None:
    _refuse_if(site.operand(0).shape == (), "its operand is a scalar, which only older opsets let pass")


@_adapts("Clip", 11)
def _default_limits(site: Site) -> None:
    """They were those of float32, and are now those of the operand's type."""
    if site.operand(0).dtype == FLOAT64:
        site.attrs = {"min": float(np.finfo(FLOAT32).min), "max": float(np.finfo(FLOAT32).max), **site.attrs}


@_adapts("Clip", 12)
def _infinite_limits(site: Site) -> None:
    """ONNX Runtime clipped a float16 in float32, whose default limits let an infinity pass."""
    if site.operand(0).dtype == FLOAT16:
        given = (*site.inputs, "", "")[1:3]
        ends = zip(given, ("min", "max"), (-np.inf, np.inf))
        site.inputs[1:] = (name or site.constant(stem, literal(end, FLOAT16)) for name, stem, end in ends)


@_adapts("OneHot", 11)
def _negative_indices(site: Site) -> None:
    _refuse_if(site.operand(0).bounds.low < 0, "an index may be negative, which now counts from the end")


@_adapts("Resize", 13)
def _dropped_coordinates(site: Site) -> None:
    mode = site.attrs.get("coordinate_transformation_mode")
    _refuse_if(mode == "tf_half_pixel_for_nn", f"opset 13 has dropped the mode {mode}")


@_adapts("Softmax LogSoftmax Hardmax", 13)
def _along_one_axis(site: Site) -> None:
    """Softmax and its kin used to flatten everything from their axis on."""
    axis, shape = site.attrs.get("axis", 1), site.operand(0).shape
    site.attrs["axis"] = -1
    if axis == -1 or (shape is not None and axis == len(shape) - 1):
        return
    # Without allowzero, the way back can give a size of 0 only to the first axis.
    if site.opset < 14 and (not shape or any(map(factors, shape[bool(axis % len(shape)) :]))):
        raise Refused("an axis may be empty, which takes opset 14")
    sizes, rows = site.prepend("Shape", site.inputs[0]), site.names.fresh("rows")
    site.inputs[0] = site.prepend("Flatten", site.inputs[0], axis=axis)
    site.after.append(Node("Reshape", (rows, sizes), tuple(site.outputs), {"allowzero": 1} if site.opset >= 14 else {}))
    site.outputs = [rows]


@_adapts("RoiAlign", 16)
def _unshifted_pixels(site: Site) -> None:
    site.attrs["coordinate_transformation_mode"] = "output_half_pixel"


@_adapts("Split", 18)
def _equal_parts(site: Site) -> None:
    if not any(site.inputs[1:]):
        site.attrs["num_outputs"] = len(site.outputs)


@_adapts("AveragePool", 19)
def _image_smaller_than_kernel(site: Site) -> None:
    """The standard leaves that result empty. ONNX Runtime gives a mean, and from opset 19 on another one."""
    shape, kernel = site.operand(0).shape or (), site.attrs.get("kernel_shape", ())
    if site.attrs.get("count_include_pad") and not site.attrs.get("auto_pad", "NOTSET").startswith("SAME"):
        pads = site.attrs.get("pads", (0,) * 2 * len(kernel))
        axes = zip(shape[2:], kernel, pads, pads[len(kernel) :])
        is_smaller = any(isinstance(n, int) and before + n + after < k for n, k, before, after in axes)
        _refuse_if(is_smaller, "its image is smaller than its kernel")


@_adapts("GridSample", 20)
def _renamed_modes(site: Site) -> None:
    site.attrs["mode"] = str(site.attrs.get("mode", "bilinear")).removeprefix("bi")


@_adapts("AveragePool MaxPool", 22)
def _window_in_the_padding(site: Site) -> None:
    """With `ceil_mode` the last window may start after the image. It is now left out."""
    if not site.attrs.get("ceil_mode"):
        return
    count = len(kernel := site.attrs.get("kernel_shape", ()))
    strides, dilations = (site.attrs.get(name, (1,) * count) for name in ("strides", "dilations"))
    pads, lengths = site.attrs.get("pads", (0,) * 2 * count), (site.operand(0).shape or (None,) * (count + 2))[2:]
    for n, k, stride, dilation, before, after in zip(lengths, kernel, strides, dilations, pads, pads[count:]):
        extent = (k - 1) * dilation + 1
        overhang = (extent - n - before - after) % stride if isinstance(n, int) and stride else stride - 1
        _refuse_if(after + overhang >= extent, "its last window may start in the padding, and is then left out")


@_adapts("Attention", 24)
def _short_mask(site: Site) -> None:
    """A mask with one column was broadcast along the keys, and is now padded with -inf."""
    if any(site.inputs[3:4]):
        shape = site.operand(3).shape
        _refuse_if(not shape or shape[-1] == 1, "its mask may have one column, which no longer broadcasts")


@_adapts("Cast CastLike", 24)
def _saturated_infinity(site: Site) -> None:
    is_fnuz = any(site.analysis.facts[name].dtype.name.endswith("fnuz") for name in site.outputs if name)
    changes = is_fnuz and site.attrs.get("saturate", 1) and not site.operand(0).bounds.finite
    _refuse_if(changes, "an infinity became NaN in this type, and now becomes its largest number")


@_adapts("HammingWindow", 29)
def _coefficients(site: Site) -> None:
    site.attrs.update(alpha=25 / 46, beta=21 / 46)
