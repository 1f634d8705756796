"""Users' functions, whose arguments are bound by name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import nn


@dataclass(frozen=True, repr=False)
class Callback:
    """A function in an argument of `do`. It is a copy already, and is saved by its name."""

    function: Callable[..., Any]

    def __deepcopy__(self, memo: Any) -> "Callback":
        return self

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return "lambda: …" if name == "<lambda>" else name


class Signature(NamedTuple):
    """The `names` that a function takes, those that it `needs`, and whether it takes any other."""

    names: tuple[str, ...]
    needs: tuple[str, ...]
    takes_any: bool


def signature_of(function: Callable[..., Any], skipped: int = 0) -> Signature:
    """Without the first `skipped` arguments, which are passed in order."""
    try:
        signature = inspect.signature(
            function.forward if isinstance(function, nn.Module) else function
        )
    except ValueError:  # a built-in function may have none
        return Signature((), (), False)
    every = list(signature.parameters.values())
    named = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    named = named[skipped:]
    return Signature(
        tuple(each.name for each in named),
        tuple(each.name for each in named if each.default is each.empty),
        any(each.kind is each.VAR_KEYWORD for each in every),
    )
