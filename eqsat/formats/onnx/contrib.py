"""The types of the results of ONNX Runtime's own operators, which its optimizers and quantizers write."""

from collections.abc import Callable, Sequence

from eqsat.formats.onnx.meanings import axes_of
from eqsat.formats.onnx.shapes import Call, Partial, convolved, pooled
from eqsat.graph import Mismatch, Node, Shape, dims
from eqsat.graph.types import FLOAT32, INT32, UNKNOWN, broadcast_shapes, replaced
from eqsat.ops import Concat, Facts, MatMul
from eqsat.ops.analysis import NOTHING, partly_known

TypeRule = Callable[[Call], list[Facts]]
# It has these two in the standard's domain, the second in opsets that lack it.
TYPES: dict[str, TypeRule] = dict.fromkeys(
    ("SimplifiedLayerNormalization", "LayerNormalization"), lambda n: [Facts(n[1].dtype, n[0].shape)]
)


def results(node: Node, operands: Sequence[Facts | None]) -> list[Facts]:
    try:
        return TYPES[node.op](Call(node, operands)) if node.op in TYPES else []
    except (Mismatch, IndexError, TypeError, ValueError, ZeroDivisionError):  # an operand or an attribute does not fit
        return []


def types(names: str) -> Callable[[TypeRule], TypeRule]:
    def register(function: TypeRule) -> TypeRule:
        TYPES.update((f"com.microsoft::{name}", function) for name in names.split())
        return function

    return register


def _like(x: Facts, shape: Partial | None = None) -> Facts:
    return partly_known(x.dtype, x.shape if shape is None else shape)


def _with_width(x: Facts, width: int) -> Facts:
    return _like(x, x.shape and [*x.dims[:-1], int(width)])


def _product(a: Shape, b: Shape) -> Shape:
    return MatMul.type(Facts(UNKNOWN, a), Facts(UNKNOWN, b)).dims


def _flipped(shape: Shape, flip: int) -> Shape:
    return (*shape[:-2], *shape[:-3:-1]) if flip else shape


def _flipped_product(n: Call, right: int) -> Shape:
    if n.attr("transBatchA") or n.attr("transBatchB"):
        raise Mismatch("transposed batch axes are not modelled")
    return _product(_flipped(n[0].dims, n.attr("transA")), _flipped(n[right].dims, n.attr("transB")))


types("Gelu FastGelu BiasGelu QuickGelu BiasAdd BiasSoftmax GroupNorm RotaryEmbedding MoE QMoE Trilu")(
    lambda n: [_like(n[0])]
)
types("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax")(lambda n: [_like(n[0])])
types("SkipLayerNormalization SkipSimplifiedLayerNormalization")(lambda n: [_like(n[0]), NOTHING, NOTHING, _like(n[0])])
types("BiasSplitGelu")(lambda n: [_like(n[0], [*n[0].dims[:-1], dims.floordiv(n[0].dims[-1], 2)])])
types("MatMulNBits")(lambda n: [_with_width(n[0], n.attr("N"))])
types("MatMulBnb4")(lambda n: [_with_width(n[0], n.attr("N" if n.attr("transB", 1) else "K"))])
types("FusedMatMul FusedGemm")(lambda n: [_like(n[0], _flipped_product(n, 1))])
types("DynamicQuantizeMatMul MatMulIntegerToFloat")(lambda n: [_like(n[2], _product(n[0].dims, n[1].dims))])
types("QGemm")(lambda n: [Facts(n[8].dtype if n.has(8) else FLOAT32, _flipped_product(n, 3))])
types("FusedConv")(lambda n: [_like(n[0], convolved(n, 1))])
types("QuantizeLinear")(lambda n: [Facts(n[2].dtype, n[0].shape)])
types("DequantizeLinear")(lambda n: [Facts(n[1].dtype, n[0].shape)])
types("QLinearAdd QLinearMul")(lambda n: [_like(n[0], broadcast_shapes(n[0].dims, n[3].dims))])
types("QLinearAveragePool")(lambda n: [] if n.attr("channels_last") else [_like(n[0], pooled(n))])


@types("QLinearGlobalAveragePool")
def _global_pool(n: Call) -> list[Facts]:
    kept = (0, len(n[0].dims) - 1 if n.attr("channels_last") else 1)
    return [_like(n[0], [dim if axis in kept else 1 for axis, dim in enumerate(n[0].dims)])]


@types("QLinearConcat")
def _concat(n: Call) -> list[Facts]:
    """After the result's scale and zero point, each part comes with its own."""
    parts = [n[i] for i in range(2, len(n.operands), 3)]
    return [Concat.type(parts, axes_of([n.attr("axis")], len(parts[0].dims))[0])]


@types("GatherBlockQuantized")
def _gather(n: Call) -> list[Facts]:
    shape = n[0].dims
    if n[0].dtype.name == "uint8":  # several elements to a byte
        shape = replaced(shape, len(shape) - 1, shape[-1] * (8 // n.attr("bits", 4)))
    (axis,) = axes_of([n.attr("gather_axis", 0)], len(shape))
    return [_like(n[2], [*shape[:axis], *n[1].dims, *shape[axis + 1 :]])]


@types("EmbedLayerNormalization")
def _embedding(n: Call) -> list[Facts]:
    batch, length = n[0].dims
    embedded = _like(n[2], [batch, length, n[2].dims[1]])
    return [embedded, Facts(INT32, (batch,)), embedded]


@types("Attention QAttention")
def _packed_attention(n: Call) -> list[Facts]:
    batch, length, _ = n[0].dims
    width = n.attr("qkv_hidden_sizes", [dims.floordiv(n[1].dims[1], 3)])[-1]
    like, heads = n[3] if n.node.op.endswith("QAttention") else n[0], n.attr("num_heads")
    return [_like(like, [batch, length, width]), _like(like, [2, batch, heads, None, dims.floordiv(width, heads)])]


@types("MultiHeadAttention")
def _attention(n: Call) -> list[Facts]:
    """The query, the key and the value come apart or packed, with their heads apart or packed."""
    (batch, length, *rest), heads = n[0].dims, n.attr("num_heads")
    if n.has(2):
        width = n[2].dims[2] if len(n[2].dims) == 3 else n[2].dims[1] * n[2].dims[3]
    else:
        width = rest[0] if len(rest) == 1 else rest[0] * rest[2]
    cache = _like(n[0], [batch, heads, None, None])
    return [_like(n[0], [batch, length, width]), cache, cache]


@types("GroupQueryAttention")
def _grouped_attention(n: Call) -> list[Facts]:
    """Without a key, the query holds all three."""
    (batch, length, width), heads, shared = n[0].dims, n.attr("num_heads"), n.attr("kv_num_heads")
    each = dims.floordiv(width, heads if n.has(1) else heads + 2 * shared)
    cache = _like(n[3] if n.has(3) else n[0], [batch, shared, None, n[3].dims[3] if n.has(3) else each])
    is_typed = n.has(3) or n.attr("k_quant_type", "NONE") == "NONE"  # a new cache may be quantized
    return [_like(n[0], [batch, length, each * heads]), *[cache, cache] * is_typed]
