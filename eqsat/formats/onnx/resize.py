"""Resize on a constant, such as a table of positions. ONNX's reference kernel would take minutes."""

from collections.abc import Mapping

import numpy as np

from eqsat.graph import Array, Node
from eqsat.graph.types import FLOAT32

_MODELLED = {"mode", "coordinate_transformation_mode", "cubic_coeff_a", "nearest_mode"}


def resized(node: Node, arrays: Mapping[str, Array], shape: tuple[int, ...]) -> Array | None:
    """Linear or cubic interpolation to given sizes. None for anything else."""
    x, mode = arrays[node.inputs[0]], node.attrs.get("mode")
    spacing = node.attrs.get("coordinate_transformation_mode", "half_pixel")
    if mode not in ("linear", "cubic") or spacing not in ("half_pixel", "align_corners") or x.dtype != FLOAT32:
        return None
    if len(node.inputs) < 4 or not node.inputs[3] or any(v for k, v in node.attrs.items() if k not in _MODELLED):
        return None
    if not x.size or not np.isfinite(x).all():
        return None
    for axis, (old, new) in enumerate(zip(x.shape, shape)):
        if old != new:
            steps = np.arange(new)
            places = (
                (steps + 0.5) * old / max(new, 1) - 0.5
                if spacing == "half_pixel"
                else steps * (old - 1) / max(new - 1, 1)
            )
            taps = np.floor(places).astype(int)[:, None] + np.arange(-1, 3)
            weights = _weights(np.abs(taps - places[:, None]), mode, node.attrs.get("cubic_coeff_a", -0.75))
            x = np.moveaxis((np.moveaxis(x, axis, -1)[..., taps.clip(0, old - 1)] * weights).sum(-1), -1, axis)
    return x.astype(FLOAT32)


def _weights(distance: Array, mode: str, a: float) -> Array:
    if mode == "linear":
        return np.asarray(np.maximum(1 - distance, 0))
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.asarray(np.where(distance <= 1, near, ((distance - 5) * distance + 8) * distance * a - 4 * a))
