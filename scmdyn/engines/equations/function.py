"""All of a scene's rates, forces and networks, as one torch function of one flat input."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from math import inf

import numpy as np
import torch
from torch import Tensor

from scmdyn._copying import Memo, captured, weights_in
from scmdyn._errors import InputError
from scmdyn.engines.calling import State, called, called_rate
from scmdyn.engines.equations.layout import Layout
from scmdyn.engines.interface import ELAPSED_AT, TIME_AT
from scmdyn.graph.binding import Argument, arguments_of, function_name, readable, with_law
from scmdyn.graph.detaching import with_function, with_functions
from scmdyn.graph.perceptrons import fields_of, perceptrons_of
from scmdyn.graph.scene import Placement, Scene
from scmdyn.graph.variables import Variable
from scmdyn.physics.force import Forcing
from scmdyn.physics.neural import NeuralForce
from scmdyn.physics.part import function_of

#: Equations that are linear in the weights take this share of a deviation, and scale its effect up.
NUDGE = 1e-3


class Equations:
    """It calls its own copies of the user's functions, which are those of `scene`.

    `tensors` are what `fit` trains: each function's parameters, and then each perceptron's. They
    hold the scene's best weights, if it has any.
    """

    def __init__(self, scene: Scene) -> None:
        memo: Memo = {}
        functions, self.modules = {}, list[list[Tensor]]()
        for placement in with_function(scene):
            known = len(weights_in(memo))
            functions[placement.part] = captured(function_of(placement.part), memo)
            self.modules.append([each for each in weights_in(memo)[known:] if each.requires_grad])
        self.scene = scene = with_functions(scene, functions)
        self.layout, self.perceptrons = Layout(scene), perceptrons_of(scene)
        self._arguments = {p: arguments_of(scene, p) for p in with_law(scene)}
        self._neural = [torch.zeros(each.count, dtype=torch.float64) for each in self.perceptrons]
        self.tensors = [*(each for module in self.modules for each in module), *self._neural]
        if scene.weights is not None:
            self.load(scene.weights.best)
        self._at_best: Equations | None = None
        if scene.weights is not None and scene.weights.reach is not None:
            self._at_best = Equations(replace(scene, weights=replace(scene.weights, reach=None)))
            self._reach = torch.tensor(scene.weights.reach.repeat(self.layout.widths))

    def load(self, weights: np.ndarray) -> None:
        counts = [tensor.numel() for tensor in self.tensors]
        if sum(counts) != len(weights):
            raise InputError(
                f"The graph's modules and networks have {sum(counts)} weights to train, and the "
                f"fitted ones had {len(weights)}. Use the same modules, with the same ones frozen."
            )
        for tensor, own in zip(self.tensors, np.split(weights, np.cumsum(counts)), strict=False):
            tensor.data = torch.tensor(own.reshape(tensor.shape))

    def __call__(self, rows: Tensor) -> Tensor:
        """`[row, output]`. A user's function sees a batch of one, so it cannot mix up draws."""
        found = torch.stack([self._outputs(_Reading(self.scene, self.layout, row)) for row in rows])
        if self._at_best is None:
            return found
        best = self._at_best(rows)
        change = (found - best) / NUDGE
        # A small change is left as it is, and a large one levels off at the reach.
        return best + change / torch.sqrt(1 + (change / self._reach) ** 2)

    def features(self, row: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each perceptron's number and what it reads, for each of its placements."""
        reading = _Reading(self.scene, self.layout, row)
        for number, perceptron in enumerate(self.perceptrons):
            for placement in perceptron.placements:
                yield number, reading.features(placement)

    def _outputs(self, reading: "_Reading") -> Tensor:
        scene, layout, zero = self.scene, self.layout, reading.flat.new_zeros(1)
        totals = dict.fromkeys(scene.variable_rows, zero)
        totals |= dict.fromkeys(layout.coupled, zero.expand(scene.axes))
        for number, (placement, term) in enumerate(self._terms(reading), len(scene.links)):
            term = reading.gated(number, term)
            for end, sign in zip(placement.ends, (1.0, -1.0), strict=False):
                if end in totals:
                    totals[end] = totals[end] + sign * term
        for index, row in enumerate(scene.variable_rows):
            drift = reading.one(layout.drifts, index)
            if scene.relative[row]:
                drift = drift * reading.one(layout.variables, index)
            totals[row] = reading.gated(index - len(scene.variables), totals[row] + drift)
        return torch.cat(list(totals.values()))

    def _terms(self, reading: "_Reading") -> Iterator[tuple[Placement, Tensor]]:
        """In the order of the layout's placements."""
        for placement, arguments in self._arguments.items():
            part, name = placement.part, function_name(self.scene, placement)
            if isinstance(part, Variable):
                given = {key: reading.of_rate(each) for key, each in arguments.items()}
                yield placement, called_rate(part, given, name)
            elif isinstance(part, Forcing):
                named = {key: reading.of_force(each) for key, each in arguments.items()}
                yield placement, called(part, reading.ends(placement), named, name).reshape(-1)
        for number, perceptron in enumerate(self.perceptrons):
            assert self.scene.weights is not None
            units = torch.tensor(self.scene.weights.units[number])
            centre, spread, size = units.split([perceptron.features] * 2 + [1])
            for placement in perceptron.placements:
                features = (reading.features(placement) - centre) / spread
                output = size * perceptron(self._neural[number], features)
                if placement.edge is not None:
                    output = output * reading.direction(placement)
                yield placement, output


class _Reading:
    """The meaning of one `flat` input. Each number comes as `[1]`, and each vector as `[axis]`."""

    def __init__(self, scene: Scene, layout: Layout, flat: Tensor) -> None:
        self._scene, self._layout, self.flat = scene, layout, flat

    def one(self, part: slice, index: int) -> Tensor:
        return self.flat[part][index][None]

    def gated(self, gate: int | None, value: Tensor) -> Tensor:
        return (
            value if gate is None else torch.where(self.one(self._layout.gates, gate) > 0, value, 0)
        )

    def of_rate(self, argument: Argument) -> Tensor | State:
        if argument.kind == "body":
            return self._state(self._scene.nodes.index(argument.key), argument.link, (1,))
        is_vector = argument.kind == "parameter" and self._scene.parameters[str(argument.key)].size
        return (self._number(argument)[None] if is_vector else self._number(argument)).clone()

    def of_force(self, argument: Argument) -> Tensor:
        return self._number(argument)[None, None].clone()

    def ends(self, placement: Placement) -> State:
        near, *far = (self._state(end, None, (1, 1)) for end in placement.ends)
        return State(near.time, near.position, near.velocity, near.mass, *far)

    def direction(self, placement: Placement) -> Tensor:
        (near, _), (far, _) = map(self._motion, placement.ends)
        return (near - far) / torch.linalg.vector_norm(near - far)

    def features(self, placement: Placement) -> Tensor:
        scene, found = self._scene, list[Tensor]()
        if isinstance(placement.part, NeuralForce):
            state = self.ends(placement)
            fields = {name: getattr(state, name).reshape(-1) for name in fields_of(placement.part)}
            if state.other is not None:
                span = (state.position - state.other.position).reshape(-1)
                parting = (state.velocity - state.other.velocity).reshape(-1) @ span
                distance = torch.linalg.vector_norm(span)[None]
                along = {"position": distance, "velocity": parting / distance}
                fields = {name: along.get(name, own) for name, own in fields.items()}
            found += fields.values()
        for argument in readable(scene, placement).values():
            if argument.kind == "body":
                motion = torch.cat(self._motion(scene.nodes.index(argument.key)))
                found.append(self.gated(argument.link, motion))
            else:
                found.append(self._number(argument))
        return torch.cat(found + [self._values(own) for own in placement.columns.values()])

    def _number(self, argument: Argument) -> Tensor:
        kind, key, link, columns = argument
        if kind == "time":
            return self.flat[TIME_AT][None]
        if columns is not None:
            return self._values(columns)
        if kind == "input":
            return self.gated(link, self._input(key))
        return self.gated(
            link, self.one(self._layout.variables, [*self._scene.variables].index(key))
        )

    def _input(self, name: Hashable) -> Tensor:
        drive = self.flat[self._layout.drive]
        share = (self.flat[ELAPSED_AT] - drive[0]) * drive[1]
        a, b, c, d = drive[2:].view(-1, 4)[list(self._scene.inputs).index(name)]
        return (a + share * (b + share * (c + share * d)))[None]

    def _values(self, columns: np.ndarray) -> Tensor:
        return self.flat[self._layout.places_of(columns)]

    def _motion(self, node: int) -> tuple[Tensor, Tensor]:
        scene, layout = self._scene, self._layout
        if node >= len(scene.bodies):
            return self._values(scene.fixture(node).roles["place"]), self.flat.new_zeros(scene.axes)
        position, velocity = self.flat[layout.bodies].view(-1, 2, scene.axes)[
            layout.coupled.index(node)
        ]
        return position, velocity

    def _state(self, node: int, link: int | None, batch: tuple[int, ...]) -> State:
        is_body = node < len(self._scene.bodies)
        masses = self._scene.of_bodies("mass")[node : node + 1]
        mass = self._values(masses) if is_body else self.flat.new_full((1,), inf)
        position, velocity = (self.gated(link, each) for each in self._motion(node))
        fields = self.flat[TIME_AT][None], position, velocity, mass
        time, position, velocity, mass = (each.reshape(*batch, -1).clone() for each in fields)
        return State(time, position, velocity, mass)
