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


def snapshot(tensor: Any) -> Any:
    """A copy without a gradient. Where it can, it shares the memory until either of the two is written to."""
    return torch._lazy_clone(tensor.detach()) if can_share(tensor) else tensor.detach().clone()


def can_share(tensor: Any) -> bool:
    """Memory that cannot be resized belongs to numpy or to a file as well, whose writes PyTorch would not see."""
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_quantized or tensor.is_pinned():
        return False
    return bool(tensor.untyped_storage().resizable() and not tensor.is_shared())


def to_constant(tensor: Any) -> Constant:
    """Of a tensor that is never written to."""
    if not tensor.is_cpu or dtype_of(tensor) == UNKNOWN or tensor.is_conj() or tensor.is_neg() or not tensor.numel():
        return to_default(tensor)
    return constant(np.asarray(_Memory(snapshot(tensor))).view(dtype_of(tensor)))


def to_default(tensor: Any) -> Constant:
    """Has the elements that the tensor has whenever they are asked for."""
    dtype, shape = dtype_of(tensor), tuple(tensor.shape)
    return Deferred(dtype, shape, lambda: np.zeros(shape, dtype) if dtype == UNKNOWN else to_array(tensor.clone()))


class _Memory:
    """A tensor's elements for numpy to read. `Tensor.numpy` counts as a write, and would copy shared memory."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, size = tensor, tensor.element_size()
        layout = {"shape": tuple(tensor.shape), "strides": tuple(step * size for step in tensor.stride())}
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.const_data_ptr(), True),
            "typestr": f"|V{size}",
            **layout,
        }


def autocasts() -> dict[str, Any]:
    """The element type for each kind of device on which autocast is on."""
    kinds = torch._C._autocast_supported_devices() if torch._C._is_any_autocast_enabled() else ()
    return {kind: torch.get_autocast_dtype(kind) for kind in kinds if torch.is_autocast_enabled(kind)}
