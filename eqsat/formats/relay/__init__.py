"""TVM Relay, as text with its constant pool."""

from eqsat.formats.relay.read import read

__all__ = ["read"]
