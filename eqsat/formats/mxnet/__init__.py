"""MXNet's symbol JSON, with the .params file beside it."""

from eqsat.formats.mxnet.read import read

__all__ = ["read"]
