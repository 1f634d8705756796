"""An SCM's own copy of its encoder's weights, which Pyro's optimisers change in place."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import torch
from pyro.poutine.runtime import effectful
from torch import Tensor

from scmdyn.encoders.amortized import Encoder
from scmdyn.encoders.network import Network


@dataclass(eq=False)
class Tuning:
    """An `Encoder` never changes, so worlds and other SCMs that hold one are not affected."""

    _encoder: Encoder

    @cached_property
    def network(self) -> Network:
        return deepcopy(self._encoder.network)

    @property
    def encoder(self) -> Encoder:
        """With the weights as they now are."""
        if "network" in vars(self):
            pairs = zip(self.network.parameters(), self._encoder.network.parameters(), strict=True)
            if not all(torch.equal(*pair) for pair in pairs):
                network = deepcopy(self.network)
                network.zero_grad()
                self._encoder = Encoder(network, {**self._encoder.settings, "tuned": True})
        return self._encoder

    @property
    def reader(self) -> str:
        return self._encoder.reader

    def register(self) -> None:
        """A `param` site for each weight, outside Pyro's global store, as a local module's are."""
        for name, weights in self.network.named_parameters():
            view = weights.view_as(weights)
            view.unconstrained = lambda own=weights: own  # type: ignore[attr-defined]
            _param(f"encoder.{name}", view, name=f"encoder.{name}")


@effectful(type="param")
def _param(_: str, value: Tensor) -> Tensor:
    return value
