"""Small modules, and comparisons with eager PyTorch."""

import torch
from torch.utils import _pytree as pytree

import eqsat

torch.set_num_threads(1)


class Net(torch.nn.Module):
    """`function` takes the module, then the inputs. The keywords are its layers and parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_weight = type(part) is torch.Tensor and not isinstance(part, torch.nn.Buffer)
            setattr(self, name, torch.nn.Parameter(part) if is_weight else part)
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def dynamic(*axes):
    """`dynamic_shapes` for a Net, given the dynamic axes of each input."""
    return (tuple(each if isinstance(each, dict) else dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes),)


def optimized(module, *args, **options):
    return eqsat.optimize(module, example_inputs=args, **options)


def operators(model):
    """Those that a module or a program calls."""
    if not hasattr(model, "graph"):
        return list(model._code.operators)
    calls = (node.target for node in model.graph.nodes if node.op == "call_function")
    return [target._opname for target in calls if hasattr(target, "_opname")]


def assert_close(got, wanted, tolerance=1e-4):
    assert pytree.tree_structure(got) == pytree.tree_structure(wanted)
    for a, b in zip(pytree.tree_leaves(got), pytree.tree_leaves(wanted)):
        is_float = isinstance(b, torch.Tensor) and b.is_floating_point() and b.numel()
        scale = float(b.detach().nan_to_num(0, 0, 0).abs().max()) if is_float else 0
        close = {"rtol": tolerance, "atol": tolerance * max(scale, 0.1)} if is_float else {}
        torch.testing.assert_close(a, b, equal_nan=True, **close) if isinstance(b, torch.Tensor) else _equal(a, b)


def _equal(a, b):
    assert a == b


def assert_same(original, result, *args, **kwargs):
    """With the same seed, and each on its own copy of the inputs, which must end up alike too."""
    runs = []
    for module in (original, result):
        torch.manual_seed(1)
        own = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        with torch.no_grad():
            runs.append((module(*own[0], **own[1]), own, torch.rand(1)))
    assert_close(runs[1], runs[0])
