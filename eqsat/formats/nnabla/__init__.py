"""NNabla's .nntxt and .nnp."""

from eqsat.formats.nnabla.read import read

__all__ = ["read"]
