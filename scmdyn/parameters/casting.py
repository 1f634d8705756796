"""Calls a user's function in the precision, and on the device, that scmdyn needs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Casting(TorchFunctionMode):
    """Runs a network in the engine's precision by casting its weights as they are read.

    Unlike swapping a module's weights, this changes nothing that the user owns, and it reaches
    a network that a plain function closes over.
    """

    def __init__(self, dtype: torch.dtype, device: torch.device | None = None) -> None:
        super().__init__()
        self._dtype, self._device = dtype, device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        try:
            return self._call(func, args, kwargs or {}, nn.Parameter)
        except RuntimeError:
            # Other tensors are cast only when they must be, as a write to a copy would be lost.
            return self._call(func, args, kwargs or {}, Tensor)

    def _call(self, func: Callable[..., Any], args: Any, kwargs: Any, kind: type[Tensor]) -> Any:
        def cast(x: Any) -> Any:
            if type(x) in (list, tuple):
                return type(x)(map(cast, x))
            if not isinstance(x, kind):
                return x
            return x.to(self._device, self._dtype if x.is_floating_point() else None)

        return func(*map(cast, args), **{name: cast(x) for name, x in kwargs.items()})
