"""Between PyTorch's tensors and numpy's arrays."""

from typing import Any

import numpy as np
import torch

from eqsat.graph import Array, Constant, DType
from eqsat.graph.constants import Deferred, constant
from eqsat.graph.types import BFLOAT16, NUMBERS, UNKNOWN

TORCH_DTYPES = {
    dtype: getattr(torch, dtype.name) for dtype in (*NUMBERS, np.dtype("complex64"), np.dtype("complex128"))
}
_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def dtype_of(tensor: Any) -> DType:
    """UNKNOWN for a tensor that no array can hold, such as a sparse or a quantized one."""
    return _DTYPES.get(tensor.dtype, UNKNOWN) if tensor.layout == torch.strided and not tensor.is_nested else UNKNOWN


def to_array(tensor: Any) -> Array:
    """It shares the memory of a tensor on the CPU."""
    if tensor.dtype == torch.bfloat16:
        return to_array(tensor.detach().view(torch.int16)).view(BFLOAT16)
    return np.asarray(tensor.numpy(force=True))


def to_tensor(array: Array, device: Any) -> Any:
    """A contiguous copy."""
    if array.dtype == BFLOAT16:
        return to_tensor(array.view(np.int16), device).view(torch.bfloat16)
    return torch.from_numpy(np.array(array, order="C")).to(device)


def to_constant(tensor: Any) -> Constant:
    dtype, shape = dtype_of(tensor), tuple(tensor.shape)
    if dtype == UNKNOWN:
        return Deferred(dtype, shape, lambda: np.zeros(shape, dtype))
    return constant(to_array(tensor)) if tensor.is_cpu else Deferred(dtype, shape, lambda: to_array(tensor))
