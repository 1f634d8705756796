"""The geometry of contacts, and the laws that give their restitution and friction."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scmdyn.engines.differentiable.bodies import Bodies, Pairs
from scmdyn.engines.differentiable.movers import Steering
from scmdyn.engines.differentiable.networks import neural_laws
from scmdyn.engines.interface import TOUCH
from scmdyn.graph.scene import Placement
from scmdyn.physics.algebra import choose, dot, norm, ratio, unit, where
from scmdyn.physics.ball import off_centre
from scmdyn.physics.contact import Contact
from scmdyn.physics.segment import off_line
from scmdyn.physics.sink import reach_to
from scmdyn.physics.table import cushion_normal
from scmdyn.physics.wall import off_wall

_ALONG = 0.25  # of the reach: how far a step may carry a ball along a shape of any curvature
_PAST = 1e-3  # of the reach: a ball this near to the end of a line is as good as past it
_GRAZING = 1e3  # a slip over an approach


class Law(Protocol):
    """The contact law of some edges."""

    placements: Sequence[Placement]

    def coefficients(self, approach: Tensor, sideways: Tensor) -> tuple[Tensor, Tensor]:
        """Restitution and friction at the speeds `approach[draw, edge]`, zero or more."""
        ...


class _Constant:
    def __init__(self, bodies: Bodies, placements: Sequence[Placement]) -> None:
        self.placements = placements
        self._values = (
            bodies.scalars(placements, "restitution"),
            bodies.scalars(placements, "friction"),
        )

    def coefficients(self, approach: Tensor, sideways: Tensor) -> tuple[Tensor, Tensor]:
        return self._values


def _constant_laws(bodies: Bodies) -> Iterator[Law]:
    if placements := bodies.scene.placed(Contact):
        yield _Constant(bodies, placements)


# Each yields the `Law`s of one kind of part.
_LAWS = (_constant_laws, neural_laws)


class Gaps(NamedTuple):
    """`[draw, contact]`. The normal points at the first end, and `speed` is the gap's growth."""

    gap: Tensor
    speed: Tensor
    normal: Tensor


class Selection(NamedTuple):
    """Some contacts of some draws, packed to the left: `slots[row, slot]` counts where `used`."""

    rows: Tensor
    slots: Tensor
    used: Tensor
    places: Tensor  # of each slot in a flattened `[draw, contact]`

    @staticmethod
    def of(chosen: Tensor) -> "Selection":
        counts = chosen.sum(1)
        rows = counts.nonzero()[:, 0]
        used, slots = chosen[rows].sort(dim=1, descending=True, stable=True)
        most = int(counts.max())
        places = rows[:, None] * chosen.shape[1] + slots[:, :most]
        return Selection(rows, slots[:, :most], used[:, :most], places.flatten())

    def take(self, values: Tensor) -> Tensor:
        """`values[draw, contact, ...]` as `[row, slot, ...]`."""
        return values.flatten(0, 1).index_select(0, self.places).unflatten(0, self.slots.shape)

    def put(self, values: Tensor, like: Tensor) -> Tensor:
        """`values[row, slot]` as `[draw, contact]`, with zeros elsewhere."""
        return (
            values.new_zeros(like.numel()).index_add(0, self.places, values.flatten()).view_as(like)
        )


class Contacts:
    """The contacts that act. `numbers` gives the place of each in `Scene.contacts`.

    Where fixtures move or absorb, `during` gives the contacts as they are in one step.
    """

    def __init__(self, bodies: Bodies) -> None:
        self._bodies = bodies
        self._scene = scene = bodies.scene
        self._laws = [law for laws in _LAWS for law in laws(bodies)]
        placements = [p for law in self._laws for p in law.placements]
        self.numbers = np.array([scene.contacts.index(p) for p in placements])
        self.pairs = Pairs(bodies, placements)
        self.reach = self.pairs.total(bodies.radius)
        ends = np.array([p.ends for p in placements])
        self._fixture = bodies.index((ends[:, 1] - bodies.count).clip(0))
        fixed = [scene.fixture(b).roles if b >= bodies.count else {} for b in ends[:, 1]]
        self._fixed = bodies.index(ends[:, 1] >= bodies.count).bool()
        self.absorbs = bodies.index(np.isin(ends[:, 1], list(scene.sinks))).bool()
        if any("radius" in roles for roles in fixed):
            radius = self._of_fixtures(bodies.role(scene.fixtures, "radius"))[..., 0]
            self.reach = reach_to(self.reach, radius, self.absorbs)
        self._line = None
        if any(long := ["end" in roles for roles in fixed]):
            start, end = (bodies.role(scene.fixtures, r, scene.axes) for r in ("place", "end"))
            self._line = self._of_fixtures(end - start) * bodies.index(long)[:, None]
        self._shift: Tensor | None = None
        self._idle: Tensor | None = None
        #: `[draw, contact, axis]`: the velocity of second ends, if any of them follows a route.
        self.carried: Tensor | None = None
        walls = [p for p in scene.fixtures if "normal" in p.roles]
        of_walls = ends[:, 1:] == [p.ends[0] for p in walls]  # [contact, wall]
        self.flat = bodies.index(of_walls.any(1)).bool()
        self._ends = bodies.index(ends)
        self._cushion_height = None
        if any("height" in ground.roles for ground in scene.grounds):
            under = bodies.index([ground.ends[0] for ground in scene.grounds])
            given = bodies.role(scene.grounds, "height")[..., 0]
            height = torch.zeros_like(bodies.radius).index_copy(1, under, given)[:, ends[:, 0]]
            cushioned = (self.flat | bodies.index(long).bool()) & (height > 0)
            self._cushion_height = torch.where(cushioned, height, 1.0)
        self._own_shapes = [
            (part, bodies.index(np.flatnonzero(ends[:, 1] == p.ends[0])), p)
            for part, p in scene.own_shapes
        ]
        self._walls = None
        if of_walls.any():
            self._walls = unit(bodies.role(walls, "normal", scene.axes))
            self._wall = bodies.index(of_walls.argmax(1))

    def _of_fixtures(self, each: Tensor) -> Tensor:
        """`[draw, fixture, :]` as `[draw, contact, :]`, with zero between two bodies."""
        return each.index_select(1, self._fixture) * self._fixed[:, None]

    def during(self, steering: Steering | None, sunk: Tensor | None) -> "Contacts":
        """With the fixtures on their way, and nothing touching the balls `sunk[draw, body]`."""
        other = copy(self)
        if steering is not None:
            other._shift, other.carried = map(self._of_fixtures, steering[:2])
        if sunk is not None:
            other._idle = self.pairs.total(sunk.to(self.reach)) > 0
        return other

    @cached_property
    def _wall_normal(self) -> Tensor | None:
        return None if self._walls is None else self._walls.index_select(1, self._wall)

    def gaps(self, state: Tensor, elapsed: Tensor | None = None) -> Gaps:
        """For the state `elapsed[draw]` into the step."""
        distance, normal = self._distances(self._spans(state, elapsed))
        gap, speed = distance - self.reach, dot(normal, self.relative(state))
        if self._idle is not None:
            gap, speed = torch.where(self._idle, self.reach, gap), speed * ~self._idle
        return Gaps(gap, speed, normal)

    def _distances(self, span: Tensor) -> tuple[Tensor, Tensor]:
        distance, normal = _off(span, self._line, self.flat, self._wall_normal)
        for part, index, placement in self._own_shapes:
            own = {name: self._bodies.vectors([placement], name) for name in placement.columns}
            apart, outwards = part._off(span[:, index], own)
            distance = distance.index_copy(1, index, apart)
            normal = normal.index_copy(1, index, outwards)
        return distance, normal

    def _spans(self, state: Tensor, elapsed: Tensor | None = None) -> Tensor:
        along = self.pairs.separation(state[..., self._scene.position])
        if self._shift is None or self.carried is None:
            return along
        along = along - self._shift
        return along if elapsed is None else along - elapsed[:, None, None] * self.carried

    def relative(self, state: Tensor) -> Tensor:
        """The velocity of each first end past its second."""
        velocity = self.pairs.relative(state[..., self._scene.velocity])
        return velocity if self.carried is None else velocity - self.carried

    @torch.no_grad()
    def smooth_for(self, state: Tensor, gap: Tensor) -> Tensor | None:
        """`[draw]`: how long no ball that is near a line passes from its side to an end, or back.

        The gap has one formula for so long. Near a shape of its own, any ball is taken to.
        """
        if self._own_shapes:
            return (gap.maximum(2 * _ALONG * self.reach) / (2 * norm(self.relative(state)))).amin(1)
        if self._line is None:
            return None
        velocity, length = self.relative(state), norm(self._line)
        along, rate = (ratio(dot(x, self._line), length) for x in (self._spans(state), velocity))
        ahead = torch.stack([-along, length - along]) * rate.sign()
        times = (ahead / rate.abs()).masked_fill(~(ahead > _PAST * self.reach), torch.inf).amin(0)
        clear = (gap / (2 * norm(velocity))).nan_to_num(0.0)
        return times.maximum(clear).amin(1)

    @torch.no_grad()
    def overlapping(self, state: Tensor) -> Tensor:
        span = self._spans(state)
        if self._own_shapes or self._line is not None:
            return self._distances(span)[0] < self.reach
        distance = dot(span, span).sqrt()  # every frame asks this, and needs no normal
        if self._wall_normal is not None:
            distance = where(self.flat, off_wall(span, self._wall_normal)[0], distance)
        return distance < self.reach

    def near(self, state: Tensor, chosen: Selection) -> tuple[Tensor, Tensor]:
        """The gaps and normals of a few contacts, `[row, slot]`, which spares the rest's graph."""
        if self._own_shapes:
            gap, _, normal = self.gaps(state)
            return chosen.take(gap), chosen.take(normal)
        rows = chosen.rows[:, None]
        points = torch.cat([state[..., self._scene.position], self._bodies.anchors], 1)
        first, second = points[rows[..., None], self._ends[chosen.slots]].unbind(2)
        line = None if self._line is None else chosen.take(self._line)
        of_walls = None if self._walls is None else self._walls[rows, self._wall[chosen.slots]]
        distance, normal = _off(first - second, line, self.flat[chosen.slots], of_walls)
        return distance - chosen.take(self.reach), normal

    @torch.no_grad()
    def tolerance(self, state: Tensor) -> Tensor:
        """The gap below which things touch. In float32 it must also exceed positions' rounding."""
        extent = self.pairs.total(state[..., self._scene.position].abs().amax(-1))
        return torch.maximum(TOUCH * self.reach, 4 * self._bodies.precision * extent)

    def coefficients(self, speed: Tensor, sideways: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Restitution and friction, `[draw, contact]`, for gaps that grow at `speed`.

        Unless it is said how fast they slip `sideways`, the surfaces graze, as lasting ones do.
        """
        approach = (-speed).relu()
        if sideways is None:
            sideways = _GRAZING * approach.detach() + self._bodies.precision
        if len(self._laws) == 1:
            return self._laws[0].coefficients(approach, sideways)
        counts = [len(law.placements) for law in self._laws]
        each = zip(self._laws, approach.split(counts, 1), sideways.split(counts, 1), strict=True)
        found = [law.coefficients(*speeds) for law, *speeds in each]
        return torch.cat([pair[0] for pair in found], 1), torch.cat([pair[1] for pair in found], 1)

    def jacobian(self, frame: Tensor, chosen: Selection) -> Tensor:
        """Maps velocities to those at the contacts: `[row, slot, direction, body, freedom]`.

        The directions are those of `frames`. Slots that are not used are zero.
        """
        signs = (self.pairs.signs[chosen.slots] * chosen.used[..., None])[:, :, None, :, None]
        linear = frame[..., None, : self._scene.axes] * signs
        if not self._scene.spins:
            return linear
        lever = signs.abs() * self._bodies.radius[chosen.rows, None, None, :, None]
        turn = _cross(frame, frame[..., :1, :])
        if self._scene.rolls:  # to roll along x is to turn about y, and along y about -x
            turn = torch.stack([turn[..., 1], -turn[..., 0], turn[..., 2]], -1)
        return torch.cat([linear, turn[..., None, :] * lever], -1)

    def frames(self, normal: Tensor, chosen: Selection) -> Tensor:
        """`[row, slot, direction, axis]`. A ball that rolls also rubs up or down."""
        if self._cushion_height is not None:
            tilted = cushion_normal(normal, chosen.take(self._cushion_height))
            sideways = _frames(pad(normal, (0, 1)))[..., 1, :]
            return torch.stack([tilted, sideways, torch.linalg.cross(tilted, sideways)], -2)
        return _frames(pad(normal, (0, 1)) if self._scene.rolls else normal)


def _off(
    span: Tensor, line: Tensor | None, flat: Tensor, of_walls: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The distance and the normal from each second end: a wall where it is `flat`."""
    distance, normal = off_centre(span if line is None else off_line(span, line))
    if of_walls is None:
        return distance, normal
    height, upwards = off_wall(span, of_walls)
    return where(flat, height, distance), choose(flat, upwards, normal)


def _cross(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] == 3:
        return torch.linalg.cross(a, b)
    return a[..., :1] * b[..., 1:] - a[..., 1:] * b[..., :1]


def _frames(normal: Tensor) -> Tensor:
    """`[..., direction, axis]`: the normal, then tangents from a Householder reflection."""
    axes = torch.eye(normal.shape[-1], dtype=normal.dtype, device=normal.device)
    mirror = normal + torch.where(normal[..., :1] < 0, -axes[0], axes[0])
    scaled = mirror[..., 1:] / mirror[..., :1].abs()
    tangents = axes[1:] - scaled[..., None] * mirror[..., None, :]
    return torch.cat([normal[..., None, :], tangents], -2)
