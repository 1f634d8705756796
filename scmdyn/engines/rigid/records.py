"""A scene's draws as the records that the kernels work on, and as a MuJoCo model.

Lengths are in units of a draw's smallest body and masses in units of its mean mass, so that
MuJoCo's own tolerances suit a scene in any units.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.compiled.vectors import VECTOR
from scmdyn.engines.interface import Disturbance
from scmdyn.engines.rigid import library
from scmdyn.graph.rotations import quaternion_of
from scmdyn.graph.scene import Scene
from scmdyn.physics.ball import Ball
from scmdyn.physics.force import Forcing
from scmdyn.physics.neural import NeuralForce
from scmdyn.physics.rod import Rod, rod_masses
from scmdyn.physics.spring import Spring
from scmdyn.physics.wall import Wall

_STIFF = "0.9999 0.9999 1"  # the highest impedance that MuJoCo allows
_UNTURNING = 1e6  # the inertia of a ball that does not spin
_PEG = 1e-6  # the radius of a pivot, and the least of a segment
# MuJoCo finds one point of contact, and not two, where a bar lies exactly along a box's edges.
_ASKEW = 1e-9 * np.array([0.3, 0.5, 0.7])
_POINTS = 16  # room for this many points at each contact
_ALONG = ("0 1 0 1", "0 0 1 1", "1 0 0 0")  # quaternions that take z to each axis


def _record(vectors: str = "", numbers: str = "", counts: str = "") -> np.dtype:
    kinds = (vectors, VECTOR), (numbers, "f8"), (counts, "i8")
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


# The quaternion is (`real`, `axis`). `pull` and `twist` are steady accelerations. `gain` and
# `spin_gain` are those of the last step. `corner` is how far a body that is not round reaches.
# `position` is the centre of mass, and `centre` that of the shape in the body's axes. Of `pull`,
# `steady` is gravity and drift. A body that is `sunk` in this call notes by which contact, when,
# and with what momentum. Its `mass` has its share of its rods'. The variables follow the bodies,
# each with its value as a `velocity`. MuJoCo holds them as fixed things that nothing touches.
NODE = _record(
    "position axis velocity spin moments size centre normal pull twist gain spin_gain push turn "
    "kick kick_turn fresh fresh_turn steady felt given",
    "real mass radius reach corner drag sunk_at sunk_with",
    "linked spins moves sunk sunk_by",
)
# In an impact, the friction of a pair is `impact_friction` times as large.
PAIR = _record(
    "impulse",
    "restitution friction impact_friction touched pressure speed",
    "a b wall contact seen hits sticks joined",
)
# A rod, a spring, or a tie of the joint of a `pair`. `shared` is the term that a rod's mass puts
# between its ends in the mass matrix. A pin lies `along` an axis of the smaller body.
LINK = _record("along on_a on_b", "length stiffness damping shared", "a b pair pinned holds")
# A point of contact. `normal` points from the node `a` to the node `b`.
POINT = _record("normal arm_a arm_b", "gap closing target slip friction", "a b pair used")
CLOCK = _record(
    "",
    # A draw is `forced` if it has forces that change, which need steps at some `rate`. With those
    # or a pusher it is `restless`, and never sleeps. As a call begins, sticky things are joined
    # within the gap `capture` and the speed `together`. It is `coupled` if a rod between two bodies
    # has a mass. The `rows` of a state are the `bodies` and the variables.
    "time stride sight horizon acceleration gentle dose hardest length mass rate capture together",
    "model data apply batch draw points bodies rows ties recorded due asleep failed forced "
    "restless coupled " + " ".join(library.STAGES),
)


class World(NamedTuple):
    """What the kernels share: one draw's records, and live views of MuJoCo's model and data."""

    clock: Array
    nodes: Array
    pairs: Array
    links: Array  # the rods, the ties of joints, and then the springs
    points: Array
    pair_of: Array
    impacts: Array
    header: Array
    contacts: Array
    qpos: Array
    qacc: Array
    qacc_smooth: Array
    qfrc_smooth: Array
    qacc_warmstart: Array
    pair_margin: Array
    mocap_pos: Array
    eq_active: Array
    eq_data: Array


class Constants(NamedTuple):
    """Views of what differs from draw to draw in MuJoCo's model and data."""

    body_mass: Array
    body_inertia: Array
    geom_pos: Array
    geom_size: Array
    geom_rbound: Array
    mocap_quat: Array
    warnings: Array  # how often MuJoCo has met each kind of trouble


class Tables(NamedTuple):
    """Records over `draw`, with each draw's units."""

    nodes: Array
    pairs: Array
    links: Array
    length: Array
    mass: Array


class _Masses(NamedTuple):
    """`[draw, body]`: its `own`, and with its rods', as it is `moved` and as it is `weighed`."""

    own: Array
    moved: Array
    weighed: Array


class Layout:
    """Node i is MuJoCo's geom i. The model holds no name or text of the user's."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.bodies = scene, len(scene.tangible)
        acting = [(i, c) for i, c in enumerate(scene.contacts) if scene.acts(c)]
        self._contacts = [(i, c) for i, c in acting if c.ends[1] not in scene.sinks]
        sinking = [c for _, c in acting if c.ends[1] in scene.sinks]
        self._contacts.sort(key=lambda each: sorted(each[1].ends))  # as MuJoCo sorts its pairs
        self._links = [*scene.placed(Rod), *scene.placed(Spring)]
        self._rods, ties = scene.placed(Rod), list(self._ties())
        self._tied = len(self._rods) + len(ties)
        self._blank_links = np.zeros(len(self._links) + len(ties), LINK)
        self._blank_links[["pair", "holds"]] = -1, True
        self._blank_links[len(self._rods) : self._tied] = ties
        self._declared = np.flatnonzero(self._blank_links["pair"] < 0)
        for index, link in zip(self._declared, self._links, strict=True):
            self._blank_links[index]["a"], self._blank_links[index]["b"] = link.ends
        forces = [*scene.placed(Forcing), *scene.placed(NeuralForce)]
        joined = [c for _, c in acting] + self._links + forces
        self.linked = np.isin(np.arange(self.bodies), [end for p in joined for end in p.ends])
        self.linked |= bool(scene.variables)  # a rate may read any body, at any time
        tied = [end for link in (*self._links, *sinking) for end in link.ends]
        self.untied = (scene.spinning & ~np.isin(np.arange(len(scene.bodies)), tied))[:, None]
        self._walls = {p.ends[0] for p in scene.placed(Wall)}
        self.model = mujoco.MjModel.from_xml_string(self._xml())

    def _ties(self) -> Iterator[Array]:
        """Those that would join each pair that may stick."""
        for pair, (_, contact) in enumerate(self._contacts):
            points = sum(end < self.bodies and not self.scene.spinning[end] for end in contact.ends)
            for along in np.eye(3)[: 1 if points else 3] if "stick" in contact.columns else ():
                tie = np.zeros((), LINK)
                tie[["a", "b", "pair", "pinned"]] = *contact.ends, pair, points < 2
                _put(tie["along"], along)
                yield tie

    def views(
        self, model: mujoco.MjModel, data: mujoco.MjData, trap: library.Trap
    ) -> tuple[World, Constants]:
        clock, count = np.zeros(1, CLOCK), len(self.scene.nodes)
        clock[["model", "data", "bodies", "rows", "ties", *library.STAGES]] = (
            *(model._address, data._address, self.bodies, len(self.scene.bodies), self._tied),
            *library.stages(),
        )
        clock["apply"], clock["batch"] = trap.apply, trap.batch
        pair_of = np.zeros((count, count), np.intp)
        for pair, (_, contact) in enumerate(self._contacts):
            pair_of[contact.ends] = pair_of[contact.ends[::-1]] = pair
        live = {"header": library.header(data), "contacts": library.contacts(data)}
        live["warnings"] = data.warning.number
        mujocos = World._fields[World._fields.index("header") :]
        for name in {*mujocos, *Constants._fields} - live.keys():
            live[name] = getattr(model if hasattr(model, name) else data, name)
        world = World(
            clock,
            np.zeros(count, NODE),
            np.zeros(len(self._contacts), PAIR),
            self._blank_links.copy(),
            np.zeros(_POINTS * len(self._contacts), POINT),
            pair_of,
            np.zeros(0),
            *(live[name] for name in mujocos),
        )
        return world, Constants(*(live[name] for name in Constants._fields))

    def tables(
        self, values: Array, state: Array, off_centre: Array, disturbance: Disturbance
    ) -> Tables:
        scene, bodies = self.scene, slice(self.bodies)
        counted = np.flatnonzero(self.linked | (not self.linked.any()))
        nodes = np.zeros((len(values), len(scene.nodes)), NODE)
        links = np.tile(self._blank_links, (len(values), 1))
        masses = self._masses(values, links)
        length = scene.radii(values)[:, counted].min(axis=1)
        weight = masses.moved[:, counted].mean(axis=1)
        pushes: list[Any] = [None if each is None else each[:, bodies] for each in disturbance[:3]]
        self._fill_bodies(
            nodes[:, bodies], values, state[:, bodies], masses, Disturbance(*pushes), length
        )
        _put(nodes["centre"][:, bodies], -off_centre[:, bodies] / length[:, None, None])
        nodes["reach"][:, bodies] += (
            np.linalg.norm(off_centre[:, bodies], axis=-1) / length[:, None]
        )
        nodes["mass"], rows = np.inf, scene.variable_rows
        nodes["mass"][:, bodies], nodes["mass"][:, rows] = masses.moved, 1.0
        nodes["mass"] /= weight[:, None]
        nodes["velocity"]["x"][:, rows] = state[:, rows, scene.value] / length[:, None]
        self._fill_fixed(nodes, values, length[:, None])
        pairs = np.zeros((len(values), len(self._contacts)), PAIR)
        for pair, (index, contact) in zip(pairs.T, self._contacts, strict=True):
            pair[["a", "b", "wall", "contact"]] = (
                *contact.ends,
                contact.ends[1] in self._walls,
                index,
            )
            pair["seen"] = True if disturbance.seen is None else disturbance.seen[:, index]
            for name, given in contact.own(values).items():
                pair["sticks" if name == "stick" else name] = given[:, 0]
        pairs["touched"] = np.inf
        for place, placement in zip(self._declared, self._links, strict=True):
            own = {name.partition("_")[2]: v[:, 0] for name, v in placement.own(values).items()}
            link = links[:, place]
            link["length"], link["damping"] = own["length"] / length, own["damping"] / weight
            link["stiffness"] = own.get("stiffness", 0.0) / weight
        links["shared"] /= weight[:, None]
        return Tables(nodes, pairs, links, length, weight)

    def _masses(self, values: Array, links: Array) -> _Masses:
        """Also gives `links` their shared masses."""
        own = values[:, self.scene.of_bodies("mass")[: self.bodies]]
        moved, weighed = own.copy(), own.copy()
        for link, rod in zip(links.T, self._rods, strict=False):
            names = ("rod_mass", "rod_centre", "rod_inertia")
            *at_ends, between = rod_masses(*(values[:, rod.columns[name][0]] for name in names))
            for end, carried in zip(rod.ends, at_ends, strict=True):
                if end < self.bodies:
                    moved[:, end] += carried
                    weighed[:, end] += carried + between
            if max(rod.ends) < self.bodies:
                link["shared"] = between
        lost = moved == 0  # a massless ball that has lost its rod is masked: any mass will do
        return _Masses(own + lost, moved + lost, weighed + lost)

    def _fill_bodies(
        self,
        nodes: Array,
        values: Array,
        state: Array,
        masses: _Masses,
        disturbance: Disturbance,
        unit: Array,
    ) -> None:
        scene, (drift, kick, fresh, _), length = self.scene, disturbance, unit[:, None, None]
        fresh = kick if fresh is None else fresh
        own, weighed = masses.own / masses.moved, masses.weighed / masses.moved
        gravity = values[:, None, scene.parameters["gravity"].columns[None]] * weighed[..., None]
        quaternion = quaternion_of(state[..., scene.orientation])
        halves = scene.halves(values)[:, : self.bodies]
        moments = np.stack([part._moments(p.own(values)) for part, p in scene.shapes], axis=1)
        moments = moments * own[..., None]
        spins = scene.spinning[: self.bodies, None] & (own[..., None] > 0)
        for name, vectors in {
            "position": state[..., scene.position] / length,
            "axis": quaternion[..., 1:],
            "velocity": state[..., scene.velocity] / length,
            "spin": state[..., scene.angular_velocity] * spins,
            "moments": np.where(spins, moments / length**2, _UNTURNING),
            "pull": (gravity + drift[..., :3]) / length,
            "steady": (gravity + drift[..., :3]) / length,
            "twist": drift[..., 3:] * spins,
            "kick": kick[..., :3],
            "kick_turn": kick[..., 3:] * spins,
            "fresh": fresh[..., :3],
            "fresh_turn": fresh[..., 3:] * spins,
        }.items():
            _put(nodes[name], vectors)
        nodes["real"], nodes["linked"] = quaternion[..., 0], self.linked
        nodes["spins"], nodes["sunk_by"] = spins[..., 0], -1
        for node, half, (part, placement) in zip(
            nodes.T, np.moveaxis(halves / length, 1, 0), scene.shapes, strict=True
        ):
            size = np.roll(half, 2 - part._long_axis, axis=1)
            _put(node["size"], size[:, [0, 2, 1]] if part._shape == "cylinder" else size)
            corner = part._farthest(half, half / np.linalg.norm(half, axis=1, keepdims=True))
            node["radius"], node["reach"] = half.min(axis=1), np.linalg.norm(corner, axis=1)
            node["corner"] = 0.0 if isinstance(part, Ball) else node["reach"]
            node["drag"] = values[:, placement.columns["drag"][0]] if isinstance(part, Ball) else 0
        nodes["drag"] *= own

    def _fill_fixed(self, nodes: Array, values: Array, length: Array) -> None:
        nodes["real"][:, self.bodies :], nodes["radius"][:, self.bodies :] = 1.0, np.inf
        for fixture in self.scene.fixtures:
            node = nodes[:, fixture.ends[0]]
            own = {role: values[:, columns] for role, columns in fixture.roles.items()}
            line = (own.get("end", own["place"]) - own["place"]) / length
            radius = np.maximum(own.get("radius", 0.0) / length, _PEG)
            half = np.linalg.norm(line, axis=1, keepdims=True) / 2
            _put(node["position"], own["place"] / length + line / 2)
            _put(node["size"], np.hstack([radius, np.maximum(half, _PEG), 0 * half]))
            node["moves"] = fixture.ends[0] in self.scene.routes
            if "normal" not in own:
                node["reach"] = (radius + half)[:, 0]
            along = own.get("normal", line + half * _ASKEW)
            along = along / np.maximum(np.linalg.norm(along, axis=1, keepdims=True), 1e-300)
            _put(node["normal"], along)
            # Half a turn about the bisector takes z to the normal.
            node["real"], bisector = 0.0, along + np.array([0.0, 0.0, 1.0])
            bisector = np.where(bisector[:, 2:] > 1e-12, bisector, (1.0, 0.0, 0.0))
            _put(node["axis"], bisector / np.linalg.norm(bisector, axis=1, keepdims=True))

    def _xml(self) -> str:
        things = [
            f'<body name="{i}"><freejoint/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'
            f'<geom name="{i}" type="{part._shape}" size="1 1 1" pos="1 0 0" '
            f'quat="{_ALONG[part._long_axis]}"/><site name="{i}"/></body>'
            for i, (part, _) in enumerate(self.scene.shapes)
        ]
        for i in range(self.bodies, len(self.scene.nodes)):
            shape = 'type="plane" size="0 0 1"' if i in self._walls else f'size="{_PEG}"'
            if i not in self.scene.variable_rows and "end" in self.scene.fixture(i).roles:
                shape = 'type="capsule" size="1 1"'
            things.append(
                f'<body name="{i}" mocap="true"><geom name="{i}" {shape}/><site name="{i}"/></body>'
            )
        pairs = ['<pair geom1="{}" geom2="{}"/>'.format(*c.ends) for _, c in self._contacts]
        tendons, ties = [], []
        for i, (a, b, pinned) in enumerate(self._blank_links[: self._tied][["a", "b", "pinned"]]):
            if pinned:
                ties.append(f'<connect body1="{a}" body2="{b}" anchor="0 0 0" solimp="{_STIFF}"/>')
            else:
                tendons.append(
                    f'<spatial name="{i}"><site site="{a}"/><site site="{b}"/></spatial>'
                )
                ties.append(f'<tendon tendon1="{i}" solimp="{_STIFF}"/>')
        rows = 3 * _POINTS * min(len(pairs), 12 * self.bodies) + 3 * len(ties)
        memory = 2**20 + 64 * (6 * self.bodies) ** 2 + rows * (1000 + 200 * self.bodies)
        return (
            f'<mujoco><size memory="{memory}"/><option cone="elliptic" solver="Newton" '
            'tolerance="1e-11" iterations="50"><flag island="disable"/></option><default>'
            f'<geom contype="0" conaffinity="0"/><pair solimp="{_STIFF}"/></default>'
            f"<worldbody>{''.join(things)}</worldbody><contact>{''.join(pairs)}</contact>"
            f"<tendon>{''.join(tendons)}</tendon><equality>{''.join(ties)}</equality></mujoco>"
        )


def _put(field: Array, vectors: Array) -> None:
    field["x"], field["y"], field["z"] = np.moveaxis(vectors, -1, 0)
