"""The module that a result is: the tensors under their names, and a `forward` made of generated Python."""

import hashlib
import linecache
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils import _pytree as pytree
from torch.utils.hooks import unserializable_hook

from eqsat.formats.torch.tensors import snapshot
from eqsat.support.errors import EqsatError, printable

NO_GRADIENT = (
    "this result is for inference and has no gradient; call it under torch.no_grad(), or optimize with trainable=True"
    " or with an example input that requires a gradient"
)


class Unsuited(EqsatError, AssertionError):
    """The result was not made for these inputs. PyTorch's own guards raise an AssertionError."""


class Code(NamedTuple):
    source: str  # defines the function `forward`, which does the work
    objects: Mapping[str, Any]  # what the source refers to and cannot spell
    checks: str  # defines `check`, which takes the flattened inputs
    entry: str  # defines `bind(run, check, without_gradient)`, which returns the module's own `forward`
    operators: tuple[str, ...]  # of ATen, in the order of their calls
    mode: bool | None  # the value of `training` for which it was made, if that matters
    is_frozen: bool


class Layer(torch.nn.Module):  # type: ignore[misc]
    """Holds tensors where the original had a layer, so that `self.blocks[0].weight` is what it was."""

    def __getitem__(self, index: int) -> Any:
        return getattr(self, str(index))

    __iter__ = None

    def hold(self, path: str, tensor: Any, persistent: bool) -> None:
        name, _, rest = path.partition(".")
        if rest:
            self._modules.setdefault(name, Layer()).hold(rest, tensor, persistent)
        elif isinstance(tensor, torch.nn.Parameter):
            self._parameters[name] = tensor
        else:
            self._buffers[name] = tensor
            self._non_persistent_buffers_set.update(() if persistent else [name])


class Optimized(Layer):
    """Each result has a subclass of its own, whose `forward` has the original's arguments. Make one with `blank`."""

    _code: Code

    def __reduce__(self) -> tuple[Any, ...]:
        """For `deepcopy` too."""
        return blank, (self._code,), self.__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for parameter in self.parameters() if self._code.is_frozen else ():  # a hook is not copied
            _freeze(parameter)

    def train(self, mode: bool = True) -> Any:
        if self._code.mode not in (None, mode):
            was = "training" if self._code.mode else "evaluation"
            raise EqsatError(f"the module was optimized in {was} mode; optimize the original again in the other")
        return super().train(mode)

    def _load_from_state_dict(self, state: Mapping[str, Any], prefix: str, *rest: Any) -> None:
        """The original's state would replace the weights that are untouched, and leave the folded ones."""
        given = {name.removeprefix(prefix) for name in state if name.startswith(prefix)}
        if self._code.is_frozen and given and given != self.state_dict().keys():
            raise EqsatError("the weights of a result are constants; load others into the original, and optimize again")
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        return ", ".join(f"{count} {name}" for name, count in Counter(self._code.operators).most_common())


def blank(code: Code) -> Any:
    """A module that runs this code, and has no tensors yet."""
    run = _executed(code.source, code.objects)["forward"]
    forward = _executed(code.entry, {})["bind"](run, checker(code.checks), _without_gradient)
    return type("Optimized", (Optimized,), {"_code": code, "forward": forward})()


def checker(checks: str) -> Callable[..., None]:
    names = {**SYMPY_INTERP, "inf": math.inf, "forward_ad": forward_ad, "refuse": _refuse_inputs}
    check: Callable[..., None] = _executed(checks, names)["check"]
    return check


def own(tensor: Any, is_parameter: bool) -> Any:
    """A copy for one result to hold."""
    return _freeze(torch.nn.Parameter(snapshot(tensor), False)) if is_parameter else snapshot(tensor)


def _executed(text: str, names: Mapping[str, Any]) -> dict[str, Any]:
    file = f"<eqsat {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)  # for tracebacks and debuggers
    scope = dict(names)
    exec(compile(text, file, "exec"), scope)
    return scope


def _refuse_inputs(condition: str, inputs: tuple[Any, ...]) -> NoReturn:
    given = (f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for x in inputs if isinstance(x, torch.Tensor))
    raise Unsuited(printable(f"this result was made for inputs with {condition}, and got {', '.join(given)}"))


@unserializable_hook  # type: ignore[untyped-decorator]
def _refuse_gradient(*_: Any) -> NoReturn:
    raise EqsatError(NO_GRADIENT)


def _freeze(parameter: Any) -> Any:
    """A user may set `requires_grad`, but the gradient would lack whatever was folded."""
    if parameter.is_floating_point() and not parameter.is_inference():
        was = parameter.requires_grad
        parameter.requires_grad_().register_hook(_refuse_gradient)
        parameter.requires_grad_(was)
    return parameter


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Ties an output to the inputs, so that asking for their gradients fails and does not find a part of them."""

    @staticmethod
    def forward(_: Any, output: Any, *inputs: Any) -> Any:
        return output.detach()

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise EqsatError(NO_GRADIENT)


def _without_gradient(run: Callable[[], Any], *inputs: Any) -> Any:
    if not torch.is_grad_enabled():
        return run()
    with torch.no_grad():
        outputs = run()
    return pytree.tree_map_only(torch.Tensor, lambda output: _NoGradient.apply(output, *inputs), outputs)
