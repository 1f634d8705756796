"""A scene's draws as the records that the kernels work on, and as a MuJoCo model.

Lengths are in units of a draw's smallest body and masses in units of its mean mass, so that
MuJoCo's own tolerances suit a scene in any units.
"""

from typing import NamedTuple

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
from scmdyn.physics.rod import Rod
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
# and with what momentum.
NODE = _record(
    "position axis velocity spin moments size centre normal pull twist gain spin_gain push turn "
    "kick kick_turn fresh fresh_turn steady felt",
    "real mass radius reach corner drag sunk_at sunk_with",
    "linked spins moves sunk sunk_by",
)
PAIR = _record(
    "impulse", "restitution friction touched pressure speed", "a b wall contact seen hits"
)
LINK = _record("", "length stiffness damping", "a b")
# A point of contact. `normal` points from the node `a` to the node `b`.
POINT = _record("normal arm_a arm_b", "gap closing target slip", "a b pair used")
CLOCK = _record(
    "",
    # A draw is `forced` if it has forces that change, which need steps at some `rate`. With those
    # or a pusher it is `restless`, and never sleeps.
    "time stride sight horizon acceleration gentle dose hardest length mass rate",
    "model data apply batch draw points bodies rods recorded due asleep failed forced restless "
    + " ".join(library.STAGES),
)


class World(NamedTuple):
    """What the kernels share: one draw's records, and live views of MuJoCo's model and data."""

    clock: Array
    nodes: Array
    pairs: Array
    links: Array  # the rods, and then the springs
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


class Constants(NamedTuple):
    """Views of what differs from draw to draw in MuJoCo's model and data."""

    body_mass: Array
    body_inertia: Array
    geom_pos: Array
    geom_size: Array
    geom_rbound: Array
    pair_friction: Array
    mocap_quat: Array
    warnings: Array  # how often MuJoCo has met each kind of trouble


class Tables(NamedTuple):
    """Records over `draw`, with each draw's units."""

    nodes: Array
    pairs: Array
    links: Array
    length: Array
    mass: Array


class Layout:
    """Node i is MuJoCo's geom i. The model holds no name or text of the user's."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.bodies = scene, len(scene.bodies)
        acting = [(i, c) for i, c in enumerate(scene.contacts) if scene.acts(c)]
        self._contacts = [(i, c) for i, c in acting if c.ends[1] not in scene.sinks]
        sinking = [c for _, c in acting if c.ends[1] in scene.sinks]
        self._contacts.sort(key=lambda each: sorted(each[1].ends))  # as MuJoCo sorts its pairs
        self._rods = scene.placed(Rod)
        self._links = [*self._rods, *scene.placed(Spring)]
        forces = [*scene.placed(Forcing), *scene.placed(NeuralForce)]
        joined = [c for _, c in acting] + self._links + forces
        self.linked = np.isin(np.arange(self.bodies), [end for p in joined for end in p.ends])
        tied = [end for link in (*self._links, *sinking) for end in link.ends]
        self.untied = (scene.spinning & ~np.isin(np.arange(self.bodies), tied))[:, None]
        self._walls = {p.ends[0] for p in scene.placed(Wall)}
        self.model = mujoco.MjModel.from_xml_string(self._xml())

    def views(
        self, model: mujoco.MjModel, data: mujoco.MjData, trap: library.Trap
    ) -> tuple[World, Constants]:
        clock, count = np.zeros(1, CLOCK), len(self.scene.nodes)
        clock[["model", "data", "bodies", "rods", *library.STAGES]] = (
            *(model._address, data._address, self.bodies, len(self._rods)),
            *library.stages(),
        )
        clock["apply"], clock["batch"] = trap.apply, trap.batch
        pair_of = np.zeros((count, count), np.intp)
        for pair, (_, contact) in enumerate(self._contacts):
            pair_of[contact.ends] = pair_of[contact.ends[::-1]] = pair
        live = {"header": library.header(data), "contacts": library.contacts(data)}
        live["warnings"] = data.warning.number
        for name in {*World._fields[-7:], *Constants._fields} - live.keys():
            live[name] = getattr(model if hasattr(model, name) else data, name)
        world = World(
            clock,
            np.zeros(count, NODE),
            np.zeros(len(self._contacts), PAIR),
            np.zeros(len(self._links), LINK),
            np.zeros(_POINTS * len(self._contacts), POINT),
            pair_of,
            np.zeros(0),
            *(live[name] for name in World._fields[-9:]),
        )
        return world, Constants(*(live[name] for name in Constants._fields))

    def tables(
        self, values: Array, state: Array, off_centre: Array, disturbance: Disturbance
    ) -> Tables:
        scene, counted = self.scene, self.linked | (not self.linked.any())
        mass = values[:, scene.of_bodies("mass")]
        length, weight = scene.radii(values)[:, counted].min(axis=1), mass[:, counted].mean(axis=1)
        nodes = np.zeros((len(values), len(scene.nodes)), NODE)
        self._fill_bodies(
            nodes[:, : self.bodies], values, state, disturbance, length[:, None, None]
        )
        _put(nodes["centre"][:, : self.bodies], -off_centre / length[:, None, None])
        nodes["reach"][:, : self.bodies] += np.linalg.norm(off_centre, axis=-1) / length[:, None]
        nodes["mass"][:, : self.bodies], nodes["mass"][:, self.bodies :] = mass, np.inf
        nodes["mass"] /= weight[:, None]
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
                pair[name] = given[:, 0]
        pairs["touched"] = np.inf
        links = np.zeros((len(values), len(self._links)), LINK)
        for link, placement in zip(links.T, self._links, strict=True):
            own = {name.partition("_")[2]: v[:, 0] for name, v in placement.own(values).items()}
            link[["a", "b"]], link["length"] = placement.ends, own["length"] / length
            link["stiffness"] = own.get("stiffness", 0.0) / weight
            link["damping"] = own["damping"] / weight
        return Tables(nodes, pairs, links, length, weight)

    def _fill_bodies(
        self, nodes: Array, values: Array, state: Array, disturbance: Disturbance, length: Array
    ) -> None:
        scene, (drift, kick, fresh, _) = self.scene, disturbance
        fresh = kick if fresh is None else fresh
        gravity = values[:, None, scene.parameters["gravity"].columns[None]]
        quaternion, halves = quaternion_of(state[..., scene.orientation]), scene.halves(values)
        moments = np.stack([part._moments(p.own(values)) for part, p in scene.shapes], axis=1)
        spins = scene.spinning[:, None]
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
        nodes["spins"], nodes["sunk_by"] = scene.spinning, -1
        for node, half, (part, placement) in zip(
            nodes.T, np.moveaxis(halves / length, 1, 0), scene.shapes, strict=True
        ):
            size = np.roll(half, 2 - part._long_axis, axis=1)
            _put(node["size"], size[:, [0, 2, 1]] if part._shape == "cylinder" else size)
            corner = part._farthest(half, half / np.linalg.norm(half, axis=1, keepdims=True))
            node["radius"], node["reach"] = half.min(axis=1), np.linalg.norm(corner, axis=1)
            node["corner"] = 0.0 if isinstance(part, Ball) else node["reach"]
            node["drag"] = values[:, placement.columns["drag"][0]] if isinstance(part, Ball) else 0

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
            # Half a turn about the bisector takes z to the normal. MuJoCo scales it to length 1.
            node["real"], bisector = 0.0, along + np.array([0.0, 0.0, 1.0])
            _put(node["axis"], np.where(bisector[:, 2:] > 1e-12, bisector, (1.0, 0.0, 0.0)))

    def _xml(self) -> str:
        things = [
            f'<body><freejoint/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>'
            f'<geom name="{i}" type="{part._shape}" size="1 1 1" pos="1 0 0" '
            f'quat="{_ALONG[part._long_axis]}"/><site name="{i}"/></body>'
            for i, (part, _) in enumerate(self.scene.shapes)
        ]
        for i in range(self.bodies, len(self.scene.nodes)):
            shape = 'type="plane" size="0 0 1"' if i in self._walls else f'size="{_PEG}"'
            if "end" in self.scene.fixture(i).roles:
                shape = 'type="capsule" size="1 1"'
            things.append(f'<body mocap="true"><geom name="{i}" {shape}/><site name="{i}"/></body>')
        pairs = ['<pair geom1="{}" geom2="{}"/>'.format(*c.ends) for _, c in self._contacts]
        tendons = [
            '<spatial name="{}"><site site="{}"/><site site="{}"/></spatial>'.format(i, *rod.ends)
            for i, rod in enumerate(self._rods)
        ]
        rods = [f'<tendon tendon1="{i}" solimp="{_STIFF}"/>' for i in range(len(self._rods))]
        rows = 3 * _POINTS * min(len(pairs), 12 * self.bodies) + len(rods)
        memory = 2**20 + 64 * (6 * self.bodies) ** 2 + rows * (1000 + 200 * self.bodies)
        return (
            f'<mujoco><size memory="{memory}"/><option cone="elliptic" solver="Newton" '
            'tolerance="1e-11" iterations="50"><flag island="disable"/></option><default>'
            f'<geom contype="0" conaffinity="0"/><pair solimp="{_STIFF}"/></default>'
            f"<worldbody>{''.join(things)}</worldbody><contact>{''.join(pairs)}</contact>"
            f"<tendon>{''.join(tendons)}</tendon><equality>{''.join(rods)}</equality></mujoco>"
        )


def _put(field: Array, vectors: Array) -> None:
    field["x"], field["y"], field["z"] = np.moveaxis(vectors, -1, 0)
