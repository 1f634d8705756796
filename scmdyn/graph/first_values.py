"""The prior of the variables' values at the first time."""

import numpy as np
from torch.distributions import Distribution

from scmdyn._arrays import Array
from scmdyn._plain import number_in
from scmdyn.graph.prior import Quantiles
from scmdyn.graph.quantiles import quantiles
from scmdyn.graph.scene import Scene


class FirstValues(Quantiles):
    """There is one standard normal score for each of the `rows` whose value is not known."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.rows, self._known, tables = scene, list[int](), [], []
        for row, (name, part) in enumerate(scene.variables.items(), len(scene.tangible)):
            self._known.append(number_in(part.initial) or 0.0)
            if isinstance(part.initial, Distribution):
                self.rows.append(row)
                tables.append(quantiles(part.initial, part._domain, str(name))[0])
        super().__init__(tables)
        #: `[body, :]`: whether an entry of the state is a variable's value.
        self.entries = np.zeros((len(scene.bodies), 2 * scene.freedoms), bool)
        self.entries[scene.variable_rows, scene.value] = True

    def fill(self, state: Array, scores: Array) -> None:
        """Write the variables' rows of `state[draw, body, :]`."""
        scene = self._scene
        state[:, len(scene.tangible) :] = 0.0
        state[:, scene.variable_rows, scene.value] = self._known
        state[:, self.rows, scene.value] = self.at(scores)

    def scores_in(self, state: Array) -> Array:
        return self.scores_of(state[..., self.rows, self._scene.value])
