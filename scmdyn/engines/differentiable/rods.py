"""Rods as constraints on Cartesian coordinates."""

import torch
from torch import Tensor

from scmdyn.engines.differentiable.bodies import Bodies, Pairs
from scmdyn.physics.rod import Rod, rod_rate, stretch, stretch_acceleration, stretch_rate


class Rods:
    """With G the rows `separation × signs`, a rod's reaction is Gᵀλ for some multiplier λ."""

    def __init__(self, bodies: Bodies) -> None:
        rods = bodies.scene.placed(Rod)
        self.pairs = Pairs(bodies, rods)
        self._length = bodies.scalars(rods, "rod_length")
        self._reach = bodies.inverse_mass @ self.pairs.signs.T  # [draw, body, rod]
        coupling = self.pairs.signs @ self._reach
        # A braced frame has more rods than it needs. This keeps its multipliers finite.
        slack = torch.diag_embed(coupling.diagonal(0, 1, 2)) * (64 * bodies.precision)
        self._coupling = coupling + slack

    def constrain(self, position: Tensor, velocity: Tensor, acceleration: Tensor) -> Tensor:
        """`acceleration[draw, body, axis]` with the rods' reactions added."""
        along, turning = self.pairs.separation(position), self.pairs.relative(velocity)
        excess = stretch_acceleration(along, turning, self.pairs.relative(acceleration))
        return acceleration - self._correction(along, excess)

    def restore(self, position: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest state that keeps to the rods. One step's drift needs one Newton step."""
        along = self.pairs.separation(position)
        position = position - self._correction(along, stretch(along, self._length))
        along = self.pairs.separation(position)
        stretching = stretch_rate(along, self.pairs.relative(velocity))
        return position, velocity - self._correction(along, stretching)

    def allow(self, position: Tensor, rows: Tensor, change: Tensor) -> Tensor:
        """What rods leave of the velocities `change[row, any, body, axis]` of the draws `rows`."""
        along = self.pairs.separation(position)[rows]
        stretching = stretch_rate(along[:, None], self.pairs.signs @ change)
        matrix = self._coupling[rows] * (along @ along.mT)
        multiplier = torch.linalg.solve_ex(matrix, stretching.mT)[0].mT
        return change - self._reach[rows, None] @ (multiplier[..., None] * along[:, None])

    def rate(self, position: Tensor, velocity: Tensor, acceleration: Tensor) -> Tensor:
        along, turning = self.pairs.separation(position), self.pairs.relative(velocity)
        pull = self.pairs.relative(acceleration)
        tension = self._multiplier(along, stretch_acceleration(along, turning, pull))
        return rod_rate(turning, pull, self._coupling.diagonal(0, 1, 2), self._length, tension)

    def _multiplier(self, along: Tensor, excess: Tensor) -> Tensor:
        matrix = self._coupling * (along @ along.mT)
        return torch.linalg.solve_ex(matrix, excess[..., None])[0][..., 0]

    def _correction(self, along: Tensor, excess: Tensor) -> Tensor:
        return self._reach @ (self._multiplier(along, excess)[..., None] * along)
