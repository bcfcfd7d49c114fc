"""PyTorch's modules and exported programs, as ATen graphs. docs/formats/torch.md is the manual."""

from eqsat.formats.torch.custom import meaning_of
from eqsat.formats.torch.read import from_torch

__all__ = ["from_torch", "meaning_of"]
