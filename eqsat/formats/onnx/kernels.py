"""For which element types the standard has an operator."""

from functools import cache

from onnx import TensorProto

from eqsat.formats.onnx.nodes import schema_of
from eqsat.formats.onnx.tensors import code_of
from eqsat.graph import DType


@cache
def is_standard(op: str, opset: int, dtype: DType) -> bool:
    schema = schema_of(op, opset)
    if schema is None:
        return False
    formal = schema.outputs[0] if op == "ConstantOfShape" else schema.inputs[op == "Where"]
    return op == "Identity" or f"tensor({TensorProto.DataType.Name(code_of(dtype)).lower()})" in formal.types
