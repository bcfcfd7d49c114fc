"""For which element types ONNX Runtime's CPU provider has an operator."""

from functools import cache

from eqsat.graph import DType
from eqsat.graph.types import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, NUMBERS

# ONNX Runtime runs float16 through its float32 kernels.
COMPUTED = NUMBERS - {BFLOAT16}  # ONNX Runtime only moves bfloat16 on a CPU, so no arithmetic on it could be checked
_USUAL = {FLOAT16, FLOAT32}
_KERNELS = {
    name: dtypes
    for names, dtypes in {
        "Identity Reshape Squeeze Unsqueeze Flatten Transpose Concat Split Slice Gather Shape Cast": None,
        "Expand ConstantOfShape GatherElements Compress": COMPUTED,
        "Add Sub Mul Div Neg Abs Less LessOrEqual Where Min Max Tile Pad Range MatMul": {
            *_USUAL,
            FLOAT64,
            INT32,
            INT64,
        },
        "Equal": {*_USUAL, FLOAT64, INT32, INT64, BOOL},
        "ReduceSum ReduceMax ReduceMin Mod CumSum": {*_USUAL, FLOAT64, INT32, INT64},
        "Gemm Relu Clip Sqrt Reciprocal Exp Log Tanh Sigmoid Softmax ReduceMean": {*_USUAL, FLOAT64},
        "And Or Xor Not": {BOOL},
        "Gelu": {FLOAT32},
        "MatMulInteger": NUMBERS,
    }.items()
    for name in names.split()
}

_PACKED = ("int4", "uint4", "int2", "uint2", "float4")  # several to a byte
# Before these opsets, the kernels take only the usual types.
_WIDER_SINCE = {"Clip": 12, "Min": 12, "Max": 12}


@cache
def has_kernel(op: str, opset: int, dtype: DType) -> bool:
    """`dtype` is that of the operand which the operator works on."""
    if dtype.name.startswith(_PACKED):
        return False
    runnable = _KERNELS.get(op, _USUAL) if opset >= _WIDER_SINCE.get(op, 0) else _USUAL
    return runnable is None or dtype in runnable
