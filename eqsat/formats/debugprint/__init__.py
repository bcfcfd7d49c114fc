"""The text that Theano's and PyTensor's `debugprint` writes, and what the operators of both frameworks mean."""

from eqsat.formats.debugprint.read import read

__all__ = ["read"]
