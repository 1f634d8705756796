"""g of Equation 4 as a network of its own."""

import numpy as np
import torch
from torch import Tensor
from torchdiffeq import odeint

from scmdyn._arrays import Array
from scmdyn.model.run import Run

_WIDTH = 12


class DifferenceNetwork:
    """The acceleration of X′ − X, from that difference and the masses in both runs.

    One network serves every body, and reads the body's own difference and the mean one, so
    that names and order do not matter. `sizes` are those of a state's entries.
    """

    def __init__(self, run: Run, sizes: Array, rng: np.random.Generator) -> None:
        scene = run.scene
        self._inputs, self._outputs = 4 * scene.freedoms + 3, scene.freedoms
        inner = np.full(self._inputs * _WIDTH, self._inputs**-0.5)
        outer = np.full(_WIDTH * self._outputs, 2 * _WIDTH**-0.5)
        #: The prior sd of each weight.
        self.spread = torch.tensor(np.concatenate([inner, outer]))
        self._first = torch.tensor(
            np.concatenate([inner * rng.standard_normal(len(inner)), 0 * outer])
        )
        masses = run.typical_values[scene.of_bodies("mass")]
        self._sizes, self._mass = torch.tensor(sizes), float(masses.mean()) or 1.0
        rates = sizes[scene.freedoms :]
        self._output_size = torch.tensor(rates * rates[0] / sizes[0])

    def step(
        self, scores: Tensor, difference: Tensor, masses: Tensor, both: Tensor, span: Tensor
    ) -> Tensor:
        """`difference[draw, body, :]` one frame later, with the weights `scores[draw, :]`.

        `masses` is `[draw, body, side]`, and `both[body]` says which bodies are in both runs.
        """
        weights = (self._first + self.spread * scores).split(self._inputs * _WIDTH, 1)
        inner, outer = weights[0].unflatten(1, (-1, _WIDTH)), weights[1].unflatten(1, (_WIDTH, -1))
        own, common, of_masses, bias = inner.split([2 * self._outputs] * 2 + [2, 1], 1)
        steady = (masses / self._mass).log1p() @ of_masses + bias
        shares = (both / both.sum().clamp(min=1)).to(difference)[None]

        def slope(_: Tensor, now: Tensor) -> Tensor:
            scaled = now / self._sizes
            hidden = (scaled @ own + (shares @ scaled) @ common + steady).tanh()
            rates = [now[..., self._outputs :], hidden @ outer * self._output_size]
            return span[:, None, None] * torch.cat(rates, -1)

        return odeint(slope, difference, span.new_tensor([0.0, 1.0]), method="rk4")[1]
