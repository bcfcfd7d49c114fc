"""Nodes, tensor types, symbolic dimensions and lazy constants."""

from eqsat.graph.constants import Constant
from eqsat.graph.dims import Dim, Shape, Sym
from eqsat.graph.graph import Graph, Names, Node
from eqsat.graph.types import Array, DType, Mismatch, TensorType

__all__ = ["Array", "Constant", "DType", "Dim", "Graph", "Mismatch", "Names", "Node", "Shape", "Sym", "TensorType"]
