"""Telling learned weights from the constants that are structure. How a constant is used says more than its size."""

import re

import numpy as np

from eqsat import ops
from eqsat.graph import Constant, Graph, Node
from eqsat.graph.constants import Literal
from eqsat.listing.survey import names_in, parts, survey
from eqsat.ops import Term, Trait
from eqsat.ops.analysis import Analysis
from eqsat.ops.facts import MAX_CONTENTS, SHAPE_DTYPES

LAYERS = {ops.MatMul, ops.Gemm, ops.Conv, ops.BiasedConv, ops.ConvTranspose, ops.BiasedConvTranspose}
LAYERS |= {ops.BatchNorm, ops.LayerNorm, ops.RMSNorm}
QUANTIZED = re.compile(r"(?i)quantize|qlinear|integer|qgemm|qattention|qnn\.|nbits")
# Layers whose meaning is made of simpler operators. MXNet's PReLU is a kind of LeakyReLU.
COMPOSED = re.compile(r"(?i)prelu|norm")
# Operators with no core meaning whose operands after the first are settings, although they may be floats.
CONFIGURED = {"Resize", "Upsample", "OneHot", "Range", "Pad", "Clip", "Reshape", "Expand", "Slice", "Tile"}
TYPED_DIGITS = 4  # a number that a person has typed has no more


def learned(graph: Graph) -> set[str]:
    """The names of the weights among the constants and the inputs' defaults, in bodies too."""
    parameters, settings = _uses(graph, survey(graph))
    found = set()
    for part in graph.walk():
        for name, value in {**part.constants, **part.defaults}.items():
            if not value.shape or not value.size or value.dtype.kind in "OSU":
                continue
            is_setting = name in settings and value.size <= MAX_CONTENTS
            if name in parameters or not (is_setting or looks_like_structure(value)):
                found.add(name)
    return found


def looks_like_structure(value: Constant) -> bool:
    if not isinstance(value, Literal):
        return False
    items = value.array().ravel()
    if value.dtype in SHAPE_DTYPES:  # axes and shapes, or a table of positions
        return value.size <= MAX_CONTENTS or len(np.unique(np.diff(items.astype(np.int64)))) == 1
    return value.size == 1 and value.dtype.kind == "f" and items[0] == value.dtype.type(f"{items[0]:.{TYPED_DIGITS}g}")


def _uses(graph: Graph, analysis: Analysis) -> tuple[set[str], set[str]]:
    """The values that are a layer's parameters, and those that only configure an operator."""
    nodes = [node for part in graph.walk() for node in part.nodes]
    activations = {name for node in nodes if _is_layer(node, analysis.meanings.get(node)) for name in node.outputs}
    parameters: set[str] = set()
    settings: set[str] = set()
    for node in reversed(nodes):
        meaning = analysis.meanings.get(node)
        if meaning is None:
            data = node.inputs[:1] if node.op in CONFIGURED else node.inputs
            floats = (name for name in data if name and analysis.facts[name].dtype.kind == "f")
            parameters.update(data if QUANTIZED.search(node.op) else floats)
        else:
            data = tuple(names_in(meaning))
            is_bias = meaning.op is ops.Add and activations.intersection(data)
            is_constant = meaning.facts.value is not None
            if _is_layer(node, meaning):  # even a scale that it ignores has been learned
                parameters.update(name for name in node.inputs if name and analysis.facts[name].dtype.kind == "f")
            if _is_layer(node, meaning) or is_bias or (is_constant and parameters.intersection(node.outputs)):
                parameters.update(data)
            if (is_constant or Trait.MOVES in meaning.op.traits) and settings.intersection(node.outputs):
                settings.update(data)
        settings.update(name for name in node.inputs if name not in data)
    return parameters, settings


def _is_layer(node: Node, meaning: Term | None) -> bool:
    if (is_quantized := bool(QUANTIZED.search(node.op))) or meaning is None:
        return is_quantized
    is_composed = COMPOSED.search(f"{node.op} {node.attrs.get('act_type')}")
    return bool(is_composed) or any(part.op in LAYERS for part in parts(meaning))
