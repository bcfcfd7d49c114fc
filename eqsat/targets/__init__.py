"""What a result is for. Each target is one package here; docs/contributing.md says how to add another."""

from eqsat.targets.target import Target

__all__ = ["Target"]
