"""ONNX."""

from eqsat.formats.onnx.format import Onnx
from eqsat.formats.onnx.read import from_proto, read

__all__ = ["Onnx", "from_proto", "read"]
