"""Coordinates in which the first state of a ball that rolls has a nearly Gaussian posterior.

Until its slip ends, friction takes from a ball's velocity a vector that we call its *loss*. The
ball *skids* ahead of one that rolls all along by loss² / (2 × friction), and that is all that a
track shows of a brief slip. So the likelihood is flat around no slip, and then steep. A Laplace
approximation at a skid that noise has feigned would rule out a ball that simply rolls.

Therefore the coordinate of the slip grows as the skid does, over the range in which noise could
hide or feign one. The other coordinates are the position and the velocity of a ball that rolls all
along and joins the same path. The data fix those, whatever the slip and the friction.
"""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.model.run import Run

# That range of losses, over the loss whose skid is one sd of the noise.
_FAINT, _PLAIN = 0.5, 3.0
_TINY = 1e-100  # keeps a quotient of zeros finite


class Skids:
    """Of balls that set off at about `velocity[body, axis]`. A slip counts for at most a `span`."""

    def __init__(self, run: Run, velocity: Array, span: float) -> None:
        scene, values = run.scene, run.typical_values
        self._grounds = [ground for ground in scene.grounds if "rolling" in ground.roles]
        self._balls = balls = [ground.ends[0] for ground in self._grounds]
        self._scene, self._span, self._radius = scene, span, scene.radii(values)[balls, None]
        inertia = values[scene.of_bodies("inertia")[balls], None]
        self._lost = inertia / (1 + inertia)  # the loss over the slip
        self._unit = np.sqrt(2 * self._slowing(values, "sliding") * run.noise_guess("position"))
        self._heading = velocity[balls] / (_size(velocity[balls]) + _TINY)

    def state(self, values: Array, coordinates: Array) -> Array:
        """The `coordinates[draw, body, :]` are laid out as a state is."""
        coded = self._loss(coordinates)
        squared = np.square(_size(coded) / self._unit)
        half = (squared - _FAINT**2) / 2
        loss = coded / _shrinkage(half + np.sqrt(half**2 + squared * _PLAIN**2))
        return coordinates + self._difference(values, loss, coded)

    def coordinates(self, values: Array, state: Array) -> Array:
        """The inverse of `state`."""
        loss = self._loss(state)
        coded = loss * _shrinkage(np.square(_size(loss) / self._unit))
        return state - self._difference(values, loss, coded)

    def coded(self, slips: Array) -> Array:
        """The coordinates of slips of those sizes, `[body]`."""
        coded, losses = slips.copy(), slips[self._balls, None] * self._lost
        coded[self._balls] *= _shrinkage(np.square(losses / self._unit))[:, 0]
        return coded

    @property
    def _roll(self) -> slice:
        first = self._scene.angular_velocity.start
        return slice(first, first + self._scene.axes)

    def _slowing(self, values: Array, role: str) -> Array:
        """`[..., ball, 1]`: the deceleration by that kind of friction."""
        own, pressing = (np.array([g.roles[k] for g in self._grounds]) for k in (role, "pressing"))
        return values[..., own] * values[..., pressing] + _TINY

    def _loss(self, state: Array) -> Array:
        own = state[:, self._balls]
        return self._lost * (own[..., self._scene.velocity] - self._radius * own[..., self._roll])

    def _difference(self, values: Array, loss: Array, coded: Array) -> Array:
        """A state less its coordinates."""
        scene, balls = self._scene, self._balls
        lasting = _size(loss) / self._slowing(values, "sliding") + _TINY
        slipping = np.minimum(lasting, self._span)
        skid = loss * (slipping - slipping**2 / (2 * lasting))
        # A ball meets no resistance to rolling while it slips.
        spared = self._slowing(values, "rolling") * slipping * self._heading
        velocity = loss - coded - spared
        difference = np.zeros((len(loss), len(scene.bodies), 2 * scene.freedoms))
        difference[:, balls, scene.position] = spared * slipping / 2 - skid
        difference[:, balls, scene.velocity] = velocity
        difference[:, balls, self._roll] = (velocity - (loss - coded) / self._lost) / self._radius
        return difference


def _size(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=-1, keepdims=True)


def _shrinkage(squared_loss: Array) -> Array:
    """A loss's coordinate over itself. It is steady for a faint loss, and one for a plain one."""
    return np.sqrt((squared_loss + _FAINT**2) / (squared_loss + _PLAIN**2))
