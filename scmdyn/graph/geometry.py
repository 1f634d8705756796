"""Gaps and rod lengths for many draws at once, and the nearest state that respects them."""

from collections.abc import Iterable

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph import rectangles
from scmdyn.graph.rectangles import Rectangle
from scmdyn.graph.rotations import matrix_of
from scmdyn.graph.scene import Scene
from scmdyn.graph.separation import Placed, separation
from scmdyn.physics.algebra import norm
from scmdyn.physics.ball import Ball, off_centre
from scmdyn.physics.rod import Rod
from scmdyn.physics.segment import off_line
from scmdyn.physics.sink import reach_to
from scmdyn.physics.wall import off_wall

_SETTLED = 1e-11  # of a rod's length or a contact's reach
_SETTLED_SOLIDS = 1e-3  # the rigid engine's own contacts are no closer
_ROUNDS, _PROJECTIONS = 50, 24
_MANY = 1000  # contacts, beyond which it pays to leave out those that are far
_FAR = 6.0  # radii between two centres: more than settling closes, even corner to corner
_POINT = Ball(0.0, 0.0)

Time = Array | float | None


class Geometry:
    """Methods take `values[draw, column]` and `position[draw, body, axis]`.

    A fixture that moves needs a `time`, one or `[draw]`. Without it, its gaps are infinite.
    `among` keeps to those of the scene's contacts.
    """

    def __init__(self, scene: Scene, among: Iterable[int] | None = None) -> None:
        self._scene = scene
        rods = scene.placed(Rod)
        #: Where each of `contacts` is in `scene.contacts`.
        among = range(len(scene.contacts)) if among is None else among
        self.indices = [int(i) for i in among if scene.acts(scene.contacts[i])]
        self.contacts = [scene.contacts[i] for i in self.indices]
        self.rods = rods
        places = [p.roles["place"] for p in scene.fixtures]
        self._places = np.array(places, np.intp).reshape(-1, scene.axes)
        self._lengths = [rod.columns["rod_length"][0] for rod in rods]
        self._touching = np.array([p.ends for p in self.contacts], np.intp).reshape(-1, 2)
        self._joined = np.array([rod.ends[::-1] for rod in rods], np.intp).reshape(-1, 2)
        self._on_wall, self._normals = self._with_role("normal", scene.axes)
        self._on_line, self._line_ends = self._with_role("end", scene.axes)
        self._on_round, self._radii = self._with_role("radius", 1)
        self._absorbed = np.isin(self._touching[:, 1], list(scene.sinks))
        boxes = np.isin(self._touching, np.flatnonzero(scene.boxes)).any(axis=1)
        self._boxed = np.flatnonzero(boxes & ~self._absorbed)
        self._curved = np.flatnonzero(np.isin(self._touching[:, 1], list(scene.splines)))
        self._moving = np.isin(self._touching[:, 1], list(scene.routes))

    def _with_role(self, role: str, size: int) -> tuple[Array, Array]:
        """Those of `contacts` whose fixture has a role, and its columns for each."""
        found = {p.ends[0]: p.roles[role] for p in self._scene.fixtures if role in p.roles}
        own = np.flatnonzero([b in found for _, b in self._touching])
        return own, np.array([found[b] for b in self._touching[own, 1]], np.intp).reshape(-1, size)

    def places(self, values: Array, position: Array, time: Time = None) -> Array:
        """The position of every node, fixed ones included."""
        places = np.concatenate([position, values[:, self._places]], axis=1)
        for node, route in self._scene.routes.items():
            moment = route.time[0] if time is None else time
            places[:, node] = route.at(self._scene.fixture(node).roles, values, moment)
        return places

    def reaches(self, values: Array) -> Array:
        """The sum of the radii at each of `contacts`."""
        radii = np.zeros((len(values), len(self._scene.nodes)))
        radii[:, : len(self._scene.bodies)] = self._scene.radii(values)
        own, other = radii[:, self._touching[:, 0]], radii[:, self._touching[:, 1]]
        other[:, self._on_round] = values[:, self._radii[:, 0]]
        return reach_to(own, other, self._absorbed)

    def gaps(
        self, values: Array, position: Array, orientation: Array | None = None, time: Time = None
    ) -> tuple[Array, Array]:
        """The gap at each of `contacts`, and the normal towards its first end.

        Without `orientation`, each body counts as the largest ball that fits in it.
        """
        span = self._spans(self._touching, values, position, time)
        if len(self._on_line):
            first = self._places[self._touching[self._on_line, 1] - len(self._scene.bodies)]
            line = values[:, self._line_ends] - values[:, first]
            span[:, self._on_line] = off_line(span[:, self._on_line], line)
        for index in self._curved:
            spline, radius = self._scene.splines[self._touching[index, 1]], self.reaches(values)
            span[:, index] = _pairs(spline.offsets(_complex(span[:, index]), radius[:, index]))
        along, normal = off_centre(span)
        for part, placement in self._scene.own_shapes:
            near, own = self._touching[:, 1] == placement.ends[0], placement.own(values[:, None])
            along[:, near], normal[:, near] = part._off_in_numpy(span[:, near], own)
        if len(walls := self._on_wall):
            upwards = values.take(self._normals, axis=1)
            upwards /= norm(upwards)[..., None]
            along[:, walls], normal[:, walls] = off_wall(span.take(walls, axis=1), upwards)
        if orientation is not None and self._scene.rigid:
            gaps = self._solid_gaps(values, position, orientation, span, along, normal)
        else:
            gaps = along - self.reaches(values)
        if orientation is not None and len(self._boxed):
            self._mend_for_boxes(
                values, self.places(values, position, time), orientation, gaps, normal
            )
        if time is None and self._scene.routes:
            gaps[:, self._moving] = np.inf
        return gaps, normal

    def _mend_for_boxes(
        self, values: Array, places: Array, angle: Array, gaps: Array, normal: Array
    ) -> None:
        """Put the gaps and normals of boxes in a plane over those of the balls that fit in them."""
        scene, halves, reaches = self._scene, self._scene.halves(values), self.reaches(values)
        radii = halves.min(axis=-1)

        def rectangle(node: int) -> Rectangle:
            centre, roles = _complex(places[:, node, None]), {}
            if node < len(scene.bodies) and scene.boxes[node]:
                turn = np.exp(1j * angle[:, node, -1:])
                return Rectangle(centre, turn, _complex(halves[:, node, None, :2]))
            if node >= len(scene.bodies):
                roles = scene.fixture(node).roles
            line = 0 * centre
            if "end" in roles:
                line = _complex(values[:, None, roles["end"]]) - centre
            return Rectangle(centre + line / 2, np.exp(1j * np.angle(line)), np.abs(line) / 2 + 0j)

        for index in self._boxed:
            ends = self._touching[index]
            boxes = [end for end in ends if end < len(scene.bodies) and scene.boxes[end]]
            skins = reaches[:, index] - radii[:, boxes].sum(axis=1)
            if index in self._on_wall:
                reach = rectangle(ends[0]).reach(_complex(normal[:, index, None]))[:, 0]
                gaps[:, index] += radii[:, ends[0]] - reach
            elif ends[1] in scene.splines:
                box = rectangle(ends[0])
                box = box._replace(centre=box.centre - _complex(places[:, ends[1], None]))
                gaps[:, index], towards = rectangles.off_spline(box, scene.splines[ends[1]])
                normal[:, index] = _pairs(towards)
            else:
                gap, towards = rectangles.separation(*map(rectangle, ends))
                gaps[:, index], normal[:, index] = gap - skins, _pairs(towards)

    def _solid_gaps(
        self,
        values: Array,
        position: Array,
        orientation: Array,
        span: Array,
        along: Array,
        normal: Array,
    ) -> Array:
        """From what `gaps` finds for the centres. It puts the normals in place."""
        halves, matrices = self._scene.halves(values), matrix_of(orientation)
        reaches = self.reaches(values)
        placed = [
            Placed(part, halves[:, i], position[:, i], matrices[:, i])
            for i, (part, _) in enumerate(self._scene.shapes)
        ]
        for index, (a, b) in enumerate(self._touching):
            if index in self._on_wall:
                along[:, index] -= placed[a].reach(normal[:, index, None])[:, 0]
                continue
            if self._absorbed[index]:
                along[:, index] -= reaches[:, index]
                continue
            centre = position[:, a] - span[:, index]
            if index in self._on_line:  # projecting onto each in turn finds their nearest points
                start, end = (values[:, self._scene.fixture(b).roles[r]] for r in ("place", "end"))
                for _ in range(_PROJECTIONS):
                    nearest = placed[a].nearest(centre, 1.0)
                    centre = nearest - off_line(nearest - start, end - start)
            pivot = Placed(_POINT, 1e-9 * halves[:, a, [0] * 3], centre, matrices[:, a])
            other = placed[b] if b < len(placed) else pivot
            along[:, index], normal[:, index] = separation(placed[a], other)
            if b >= len(placed):
                along[:, index] -= reaches[:, index] - halves[:, a].min(axis=1)
        return along

    def stretches(self, values: Array, position: Array) -> tuple[Array, Array]:
        """How much too far apart the ends of each of `rods` are, and its direction."""
        if not self.rods:
            return np.zeros((len(values), 0)), np.zeros((len(values), 0, self._scene.axes))
        distance, direction = off_centre(self._spans(self._joined, values, position))
        return distance - values[:, self._lengths], direction

    def refit(self, values: Array, position: Array, directions: Array) -> Array:
        """Positions at which rods have their lengths and the given directions."""
        error = directions * values[:, self._lengths, None]
        error -= self._spans(self._joined, values, position)
        return position + np.linalg.pinv(self._incidence(self._joined)) @ error

    def settle(self, values: Array, state: Array, time: float | None = None) -> Array:
        """The nearest state in which rods hold and, with event timing, nothing overlaps."""
        own = self._within_reach(values, state) if len(self.contacts) > _MANY else self
        return own._settled(values, state, time)

    def _within_reach(self, values: Array, state: Array) -> "Geometry":
        """Without the pairs of bodies that lie far apart in every draw."""
        scene, position = self._scene, state[..., self._scene.position]
        low, high = position.min(axis=0), position.max(axis=0)
        of_bodies = self._touching[:, 1] < len(scene.bodies)
        a, b = self._touching[of_bodies].T
        apart = np.maximum(low[a] - high[b], low[b] - high[a]).max(axis=1)
        far = np.zeros(len(self.contacts), bool)
        far[of_bodies] = apart > _FAR * scene.halves(values).max()
        return Geometry(scene, np.array(self.indices)[~far])

    def _settled(self, values: Array, state: Array, time: float | None) -> Array:
        scene, state = self._scene, state.copy()
        position, unsettled = state[..., scene.position], np.arange(len(state))
        pairs = np.concatenate([self._joined, self._touching])
        sizes = np.concatenate([values[:, self._lengths], self.reaches(values)], axis=1)
        tolerance = _SETTLED_SOLIDS if scene.rigid else _SETTLED
        rounding = 4 * np.spacing(np.nanmax(np.abs(position), initial=0.0))  # far from the origin
        own = values  # those of the unsettled draws
        for _ in range(_ROUNDS):
            stretch, along = self.stretches(own, position[unsettled])
            turns = state[unsettled, :, scene.orientation] if scene.cornered else None
            gap, normal = self.gaps(own, position[unsettled], turns, time)
            inside = (gap < 0) & (scene.timing == "event")
            error = np.concatenate([stretch, np.where(inside, gap, 0.0)], axis=1)
            wrong = (np.abs(error) > tolerance * sizes[unsettled] + rounding).any(axis=1)
            if not wrong.any():
                break
            unsettled, own = unsettled[wrong], own if wrong.all() else own[wrong]
            normal = np.where(inside[..., None], normal, 0.0)  # that of a sunk ball is NaN
            directions = np.concatenate([along, normal], axis=1)[wrong]
            position[unsettled] -= self._least_change(pairs, directions, error[wrong])
        if self.rods:
            velocity, (_, along) = state[..., scene.velocity], self.stretches(values, position)
            rates = np.sum(along * (self._incidence(self._joined) @ velocity), axis=-1)
            velocity -= self._least_change(self._joined, along, rates)
        return state

    def free_directions(self, values: Array, position: Array) -> Array:
        """Orthonormal motions `[body, axis, motion]` that the rods of one draw allow."""
        if not self.rods:
            return np.eye(position.size).reshape(*position.shape, -1)
        _, along = self.stretches(values[None], position[None])
        _, strengths, motions = np.linalg.svd(self._jacobian(self._joined, along)[0])
        return motions[np.sum(strengths > 1e-6) :].T.reshape(*position.shape, -1)

    def _spans(self, pairs: Array, values: Array, position: Array, time: Time = None) -> Array:
        places = self.places(values, position, time)
        return places.take(pairs[:, 0], axis=1) - places.take(pairs[:, 1], axis=1)

    def _incidence(self, pairs: Array) -> Array:
        bodies = np.arange(len(self._scene.bodies))
        return (pairs[:, :1] == bodies).astype(float) - (pairs[:, 1:] == bodies)

    def _jacobian(self, pairs: Array, directions: Array) -> Array:
        rows = self._incidence(pairs)[:, :, None] * directions[:, :, None, :]
        return rows.reshape(*directions.shape[:2], -1)

    def _least_change(self, pairs: Array, directions: Array, error: Array) -> Array:
        used = directions.any(axis=(0, 2))
        jacobian = self._jacobian(pairs[used], directions[:, used])
        # The ridge covers rows that repeat others, or that this draw does not use.
        gram = jacobian @ jacobian.mT + 1e-12 * np.eye(used.sum())
        change = jacobian.mT @ np.linalg.solve(gram, error[:, used, None])
        return change.reshape(len(error), -1, self._scene.axes)


def _complex(vectors: Array) -> Array:
    return vectors[..., 0] + 1j * vectors[..., 1]


def _pairs(points: Array) -> Array:
    return np.stack([points.real, points.imag], axis=-1)
