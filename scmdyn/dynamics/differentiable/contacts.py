"""The geometry of contacts, and the laws that give their restitution and friction."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from scmdyn.dynamics.differentiable.bodies import Bodies, Pairs, dot, norm
from scmdyn.dynamics.interface import TOUCH
from scmdyn.graph.parts import Contact, Wall
from scmdyn.graph.scene import Placement


class Law(Protocol):
    """The contact law of some edges."""

    placements: Sequence[Placement]

    def coefficients(self, approach: Tensor) -> tuple[Tensor, Tensor]:
        """Restitution and friction at the normal speeds `approach[draw, edge]`, zero or more."""
        ...


class _Constant:
    def __init__(self, bodies: Bodies, placements: Sequence[Placement]) -> None:
        self.placements = placements
        self._values = (
            bodies.scalars(placements, "restitution"),
            bodies.scalars(placements, "friction"),
        )

    def coefficients(self, approach: Tensor) -> tuple[Tensor, Tensor]:
        return self._values


def _constant_laws(bodies: Bodies) -> Iterator[Law]:
    if placements := bodies.scene.placed(Contact):
        yield _Constant(bodies, placements)


# Each yields the `Law`s of one kind of part.
_LAWS = (_constant_laws,)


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

    @staticmethod
    def of(chosen: Tensor) -> "Selection":
        counts = chosen.sum(1)
        rows = counts.nonzero()[:, 0]
        used, slots = chosen[rows].sort(dim=1, descending=True, stable=True)
        most = int(counts.max())
        return Selection(rows, slots[:, :most], used[:, :most])

    def take(self, values: Tensor) -> Tensor:
        """`values[draw, contact, ...]` as `[row, slot, ...]`."""
        return values[self.rows[:, None], self.slots]


class Contacts:
    """The contacts that act. `numbers` gives the place of each in `Scene.contacts`."""

    def __init__(self, bodies: Bodies) -> None:
        self._bodies = bodies
        self._scene = scene = bodies.scene
        self._laws = [law for laws in _LAWS for law in laws(bodies)]
        placements = [p for law in self._laws for p in law.placements]
        self.numbers = np.array([scene.contacts.index(p) for p in placements])
        self.pairs = Pairs(bodies, placements)
        self.reach = self.pairs.total(bodies.radius)
        walls = {p.ends[0]: p for p in scene.placed(Wall)}
        self.flat = bodies.index([p.ends[1] in walls for p in placements]).bool()
        self._wall_normal = None
        if walls:
            spare = next(iter(walls.values()))
            normal = bodies.vectors(
                [walls.get(p.ends[1], spare) for p in placements], "wall_normal"
            )
            self._wall_normal = normal / norm(normal)[..., None]

    def gaps(self, state: Tensor) -> Gaps:
        along = self.pairs.separation(state[..., self._scene.position])
        distance = norm(along)[..., None]
        # Centres that coincide have no normal, and so no contact.
        normal = along / distance.masked_fill(distance == 0, 1.0)
        if self._wall_normal is not None:
            normal = torch.where(self.flat[:, None], self._wall_normal, normal)
        speed = dot(normal, self.pairs.relative(state[..., self._scene.velocity]))
        return Gaps(dot(normal, along) - self.reach, speed, normal)

    @torch.no_grad()
    def tolerance(self, state: Tensor) -> Tensor:
        """The gap below which things touch. In float32 it must also exceed positions' rounding."""
        extent = self.pairs.total(state[..., self._scene.position].abs().amax(-1))
        return torch.maximum(TOUCH * self.reach, 4 * self._bodies.precision * extent)

    def coefficients(self, speed: Tensor) -> tuple[Tensor, Tensor]:
        """Restitution and friction, `[draw, contact]`, for gaps that grow at `speed`."""
        approaches = (-speed).clamp(min=0).split([len(law.placements) for law in self._laws], 1)
        found = [law.coefficients(x) for law, x in zip(self._laws, approaches, strict=True)]
        return torch.cat([pair[0] for pair in found], 1), torch.cat([pair[1] for pair in found], 1)

    def jacobian(self, normal: Tensor, chosen: Selection) -> Tensor:
        """Maps velocities to those at the contacts: `[row, slot, direction, body, freedom]`.

        The first direction is the normal. Slots that are not used are zero.
        """
        frame = _frames(chosen.take(normal))
        signs = (self.pairs.signs[chosen.slots] * chosen.used[..., None])[:, :, None, :, None]
        linear = frame[..., None, :] * signs
        if not self._scene.spins:
            return linear
        lever = signs.abs() * self._bodies.radius[chosen.rows, None, None, :, None]
        return torch.cat([linear, _cross(frame, frame[..., :1, :])[..., None, :] * lever], -1)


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
