"""A network as a function of its inputs, apart from any motion. `physics.neural` has the laws.

A row of `inputs[point, column]` has the network's features in their own places, then each end's
mass, and then each end's latents. On an edge, the velocity is the parting and the sliding speed.
"""

from collections.abc import Sequence

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.learned import trained
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import AXIS_NAMES, Scene
from scmdyn.learning.windows import Stretch, filled_in, rough_path
from scmdyn.physics.algebra import unit
from scmdyn.physics.neural import (
    FEATURES,
    LATENT_NAME,
    OBLIQUITY,
    POWER,
    SPEED,
    TIME,
    VELOCITY,
    Network,
    Units,
    edge_features,
    neural_contact,
)

MASS = FEATURES
_LATENTS = MASS + 2
_STEP = 1e-6
_REACH = 2  # frames to either side, over which a velocity is taken


class Law:
    """`inputs` and `outputs` give the column of each name. `own` is each input's own output."""

    def __init__(self, scene: Scene, network: Network) -> None:
        self.scene, self.network, self._training = scene, network, trained(scene)
        self._index = list(scene.networks).index(network)
        self.size = float(self._training.size[self._index])
        self.groups: dict[str, list[str]]
        if network.kind == "contact":
            self.inputs, self.groups = {"speed": VELOCITY}, {"velocity": ["speed"]}
            self.outputs = {"restitution": 0} | ({"friction": 1} if scene.axes > 1 else {})
            if network.used(scene.axes)[OBLIQUITY]:
                self.inputs["obliquity"] = OBLIQUITY
            self.own = dict.fromkeys(self.inputs, "restitution")
            return
        if network.kind == "edge":
            self.inputs = {"distance": 0, "parting_speed": VELOCITY}
            self.outputs = {"along": 0}
            if scene.axes > 1:
                self.inputs["sliding_speed"], self.outputs["sliding"] = VELOCITY + 1, 1
            self.groups = {"position": ["distance"], "velocity": list(self.inputs)[1:]}
            self.inputs |= {"mass": MASS, "time": TIME}
            self.own = {n: "sliding" if n == "sliding_speed" else "along" for n in self.inputs}
            return
        axes = AXIS_NAMES[: scene.axes]
        self.groups = {name: [f"{name}[{a}]" for a in axes] for name in ("position", "velocity")}
        self.inputs = {name: i for i, name in enumerate(self.groups["position"])}
        self.inputs |= {name: VELOCITY + i for i, name in enumerate(self.groups["velocity"])}
        self.own = {name: name[-2] for name in self.inputs} | {"speed": "motion"}
        self.inputs |= {"speed": SPEED, "mass": MASS, "time": TIME}
        self.own |= {"mass": "x", "time": "x"} if scene.axes == 1 else {}
        self.outputs = {axis: i for i, axis in enumerate(axes)} | {"motion": scene.axes}

    @property
    def label(self) -> str:
        ends = self.scene.networks[self.network][0].ends
        where = "-".join(str(self.scene.nodes[end]) for end in ends)
        return f"network {self._index}, on {where}"

    def reads(self, column: int) -> bool:
        used = self.network.used(self.scene.axes)
        return bool(used[POWER if column == MASS else VELOCITY if 3 <= column <= SPEED else column])

    def with_value(self, inputs: Array, column: int, value: Array) -> Array:
        """The inputs with one of them set. A new speed keeps the direction of the motion."""
        inputs = inputs.copy()
        if column == SPEED:
            inputs[:, VELOCITY:SPEED] = unit(inputs[:, VELOCITY:SPEED]) * np.abs(value)[:, None]
        else:
            inputs[:, column] = np.abs(value) if column == MASS else value
        return self.consistent(inputs)

    def consistent(self, inputs: Array) -> Array:
        """Sets the feature "speed" from the velocity, in place."""
        first = VELOCITY + (self.network.kind != "node")
        inputs[:, SPEED] = np.linalg.norm(inputs[:, first:SPEED], axis=1)
        return inputs

    def terms(self, weights: Array, inputs: Array) -> Array:
        """`[point, output, unit]`, from the network's own `weights[row, unit]`."""
        training, index, kind = self._training, self._index, self.network.kind
        weights = weights * self.network.used(training.axes)[:, None]
        masses = np.hsplit(inputs[:, MASS:_LATENTS] / training.mass[index], 2)
        ends = zip(masses, np.hsplit(inputs[:, _LATENTS:], 2), strict=True)
        scales = training.centre[index], training.spread[index], self.size
        units = Units(self.network, weights, scales, ends)
        active, outer = units.active(inputs[:, :FEATURES])[:, None], units.push.T
        drag = inputs[:, VELOCITY:SPEED, None] * units.drag.T
        if kind == "contact":
            return active * outer[: len(self.outputs)]
        if kind == "edge":
            drag[:, 0] = outer[0]
            return active * drag[:, : len(self.outputs)]
        force = active * (outer + drag)
        motion = np.einsum("pa,pau->pu", unit(inputs[:, VELOCITY:SPEED]), force)[:, None]
        return np.concatenate([force[:, : self.scene.axes], motion], axis=1)

    def linked(self, sums: Array) -> Array:
        """The outputs, from sums of `terms`, whose second dimension they keep."""
        if self.network.kind != "contact":
            return sums
        return np.concatenate(neural_contact(sums[:, :1], sums[:, 1:]), axis=1)

    def __call__(self, weights: Array, inputs: Array) -> Array:
        """`[point, output]`"""
        return self.linked(self.terms(weights, inputs).sum(axis=-1))

    def slopes(self, weights: Array, inputs: Array, spread: Array) -> Array:
        """`[row, unit, point, output]`: the outputs' slopes in each weight, over its `spread`.

        They are sums over units, so one evaluation gives the finite differences of a whole row.
        """
        terms = self.terms(weights, inputs)
        sums, found = terms.sum(axis=-1, keepdims=True), np.zeros((len(weights), *terms.shape))
        for row in np.flatnonzero(spread.any(axis=1)):
            moved = weights.copy()
            moved[row] += _STEP * spread[row]
            found[row] = self.linked(sums + (self.terms(moved, inputs) - terms)) - self.linked(sums)
        return found.transpose(0, 3, 1, 2) / _STEP

    def met(
        self, stretches: Sequence[Stretch], count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Inputs that the network meets in these runs, and the group of runs that each is from."""
        scene, found, groups = self.scene, [], []
        prior, bodies = Prior(scene), len(scene.bodies)
        for stretch in stretches:
            run, path = stretch.run, rough_path(stretch)[..., scene.position]
            time, reach = run.time[stretch.frames], min(_REACH, (len(path) - 1) // 2)
            there = np.append(run.present[stretch.frames.start], [True] * len(scene.nodes))
            ends = [p.ends for p in scene.networks[self.network] if there[list(p.ends)].all()]
            if not ends:
                continue
            each = -(-2 * count // len(stretches))
            at = rng.integers(reach, len(path) - reach, each)
            ends_at = np.array(ends)[rng.integers(len(ends), size=each)]
            swap = (ends_at[:, -1] < bodies) & (rng.random(each) < 0.5)
            ends_at[swap] = ends_at[swap, ::-1]
            values = filled_in(prior.sample(each, rng), run.scene.known)
            before, now, after = (
                Geometry(scene).places(values, path[at + k])[np.arange(each)[:, None], ends_at]
                for k in (-reach, 0, reach)
            )
            velocity = (after - before) / (time[at + reach] - time[at - reach])[:, None, None]
            inputs = self._inputs(values, ends_at, now, velocity, rng)
            inputs[:, TIME] = time[at]
            found.append(inputs)
            groups.append(np.full(each, stretch.group))
        if not found:
            return np.zeros((0, _LATENTS + 2 * self.network.latent)), np.zeros(0, int)
        chosen = rng.permutation(sum(map(len, found)))[:count]
        return np.concatenate(found)[chosen], np.concatenate(groups)[chosen]

    def _inputs(
        self, values: Array, ends: Array, place: Array, velocity: Array, rng: np.random.Generator
    ) -> Array:
        """`ends`, `place` and `velocity` run over `[point, end]`."""
        scene, kind, latent = self.scene, self.network.kind, self.network.latent
        inputs = np.zeros((len(values), _LATENTS + 2 * latent))
        inputs[:, MASS:_LATENTS] = self._training.mass[self._index]
        moving = velocity[:, 0] - velocity[:, -1]
        if kind == "contact":  # few frames hold an impact, and any could have come at an angle
            cosines = np.sqrt(rng.random(len(values)))
            inputs[:, VELOCITY] = np.linalg.norm(moving, axis=1) * cosines
            inputs[:, OBLIQUITY] = np.sqrt(1 - cosines**2)
            return inputs
        if kind == "node":
            inputs[:, : scene.axes] = place[:, 0]
            inputs[:, VELOCITY : VELOCITY + scene.axes] = velocity[:, 0]
        else:
            distance, parting, _, sliding = edge_features(place[:, 0] - place[:, 1], moving)
            inputs[:, 0], inputs[:, VELOCITY] = distance, parting
            inputs[:, VELOCITY + 1] = np.linalg.norm(sliding, axis=1)
        masses = scene.of_bodies("mass")
        for point, end in np.argwhere(ends < len(scene.bodies)):
            body = ends[point, end]
            inputs[point, MASS + end] = values[point, masses[body]] or inputs[point, MASS + end]
            if latent:
                columns = scene.parameters[LATENT_NAME].columns[scene.bodies[body]][:latent]
                inputs[point, _LATENTS + end * latent :][:latent] = values[point, columns]
        return self.consistent(inputs)
