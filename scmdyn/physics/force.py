"""Parts whose law is any force that can be written in torch."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass

from torch import Tensor

from scmdyn._errors import InputError
from scmdyn.parameters.declared import Declared, Value, Vector, check_parameters, size_of
from scmdyn.parameters.domains import REAL
from scmdyn.physics.part import Part


class Forcing(Part):
    """A part whose law is a force on a body, or between two.

    `_law(state, **parameters)` gives `[..., axis]` in torch, and takes the declared parameters by
    name. Every engine runs that one function: compiled, or in torch for its gradients.
    """

    _places = ("node", "edge")

    @property
    def _law(self) -> Callable[..., Tensor]:
        raise NotImplementedError

    @property
    def _own_names(self) -> Collection[str]:
        """Those by which the law takes its parameters."""
        return [each.name.removeprefix("force_") for each in self._declared()]


@dataclass(frozen=True, eq=False)
class Force(Forcing):
    """A force of your own: `function(state, **parameters)` returns `force[..., axis]` in torch.

    `state` has `time`, `position`, `velocity` and `mass`. On an edge, `state.other` is the far
    end, which gets the opposite force. A parameter `k` is called `force_k` in `do`, `simulate`
    and the posterior. A further argument may name a `Variable` or an `Input` that has an edge into
    the body, and is then shaped as a parameter is.

    The function, which may be an `nn.Module`, is traced and compiled. One that leaves torch, or
    uses Python's `if` on a tensor, runs far more slowly, and a warning names its line.
    """

    function: Callable[..., Tensor]
    _: KW_ONLY
    parameters: Mapping[str, Value | Vector] | None = None
    _repeats = True
    _function = "function"

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise InputError(
                f"A Force takes a function of the state, or a module that has been made, not "
                f"{self.function!r}. For a constant force, give lambda state: torch.tensor([...])."
            )
        check_parameters(self.parameters)

    def _declared(self) -> Iterator[Declared]:
        for name, value in (self.parameters or {}).items():
            yield Declared(f"force_{name}", value, REAL, size_of(value))

    @property
    def _law(self) -> Callable[..., Tensor]:
        return self.function
