"""A scene's equations as code at an address, with the numbers that a stepper feeds it."""

import ctypes
import warnings
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._formats import moment
from scmdyn.engines.equations.function import NUDGE, Equations
from scmdyn.engines.interface import ELAPSED_AT, STATE_AT, TIME_AT
from scmdyn.engines.tracing.compiling import Compiled, compile_function
from scmdyn.engines.tracing.failures import Untraceable
from scmdyn.engines.tracing.watching import Clock
from scmdyn.graph.perceptrons import perceptrons_of
from scmdyn.graph.scene import Scene
from scmdyn.graph.signals import cubics
from scmdyn.physics.neural import WEIGHT_DEVIATION

_NUMBERS = ctypes.POINTER(ctypes.c_double)
_CALLBACK = ctypes.CFUNCTYPE(None, _NUMBERS, _NUMBERS, _NUMBERS)
_BLOWN_UP = 1e30  # a state beyond this may overflow, which is not the function's fault
_KEPT_PLANS = 4096


class Places(NamedTuple):
    """Where things begin in a stepper's memory, which starts with the input of the equations.

    After the `outputs` come `watches` values, and room for as many more.
    """

    drive: int
    constants: int
    weights: int
    outputs: int
    watched: int
    watches: int

    @property
    def size(self) -> int:
        return self.watched + 2 * self.watches


class Plan(NamedTuple):
    """The `frames` to step through, each one's `drive`, and the places of those that are `kept`."""

    frames: Array
    drive: Array
    kept: Array


class Code:
    """It is traced and compiled. What cannot be is called back in torch, one draw at a time."""

    def __init__(self, scene: Scene) -> None:
        self.equations = equations = Equations(scene)
        self.layout = layout = equations.layout
        self._errors: list[BaseException] = []
        trained = [] if scene.weights is None else equations.tensors
        clock = Clock(TIME_AT, range(STATE_AT, layout.bodies.stop))
        self._compiled: Compiled | None = None
        try:
            self._compiled = compile_function(equations, [layout.size], (), clock, trained)
        except Untraceable as error:
            warnings.warn(
                f"The graph's equations cannot be compiled, because {error}. They run in torch, "
                "which is many times slower. Write them in torch operations alone, with "
                "torch.where in place of `if`.",
                stacklevel=2,
            )
        self._trained = sum(each.numel() for each in trained)
        self._weights = self._compiled.weights if self._compiled else np.zeros(self._trained)
        outputs, watches = layout.size + len(self._weights), getattr(self._compiled, "watches", 0)
        starts = layout.drive.start, layout.values.start, layout.size, outputs
        self.places = Places(*starts, outputs + layout.outputs, watches)

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "_callback"}

    @property
    def address(self) -> int:
        if self._compiled is not None:
            return self._compiled.address
        return ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def constants(self, scene: Scene, gates: Array, values: Array, drift: Array | None) -> Array:
        """`[draw, :]`: all that stays the same during a call, from `places.constants` on."""
        layout, first = self.layout, self.places.constants
        found = np.empty((len(values), self.places.outputs))
        found[:, layout.values], found[:, layout.gates] = values[:, layout.columns], gates
        found[:, layout.drifts] = 0.0 if drift is None else drift[:, len(scene.tangible) :, 0]
        found[:, layout.size :] = self._weights
        if (weights := scene.weights) is not None:
            own = found[:, layout.size : layout.size + self._trained]
            own[...] = weights.best
            if len(weights.deviations):
                deviation = values[:, scene.parameters[WEIGHT_DEVIATION].columns[None]]
                own += deviation @ weights.deviations * (1.0 if weights.reach is None else NUDGE)
        return np.ascontiguousarray(found[:, first:])

    def inputs(self, scene: Scene, values: Array, state: Array, time: float) -> Array:
        """`[draw, :]`: the input of the equations at one moment, and then the weights."""
        layout, gates = self.layout, self.layout.gates_of(scene)
        found = np.zeros((len(values), self.places.outputs))
        found[:, TIME_AT], found[:, ELAPSED_AT] = time, 0.0
        found[:, layout.variables] = state[:, scene.variable_rows, scene.value]
        motion = state[..., scene.position], state[..., scene.velocity]
        found[:, layout.bodies] = np.stack(motion, 2)[:, layout.coupled].reshape(len(state), -1)
        for index, name in enumerate(scene.inputs):
            found[:, layout.drive.start + 2 + 4 * index] = scene.signals[name].at(time, np.zeros(1))
        found[:, self.places.constants :] = self.constants(scene, gates, values, None)
        return found

    def evaluated(self, inputs: Array) -> Array:
        """`[draw, output]`, for rows as `inputs` gives them."""
        code = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(self.address)
        found = np.empty((len(inputs), self.places.size - self.places.outputs))
        for row, own in zip(np.ascontiguousarray(inputs), found, strict=True):
            code(row.ctypes.data, row[self.layout.size :].ctypes.data, own.ctypes.data)
        self.raise_errors()
        return found[:, : self.layout.outputs]

    def raise_errors(self) -> None:
        """Those that a function raised while it was called back."""
        if self._errors:
            error, self._errors = self._errors[0], []
            raise error

    @cached_property
    def _callback(self) -> Any:
        layout, lock = self.layout, Lock()

        def call(inputs: Any, weights: Any, outputs: Any) -> None:
            found = np.ctypeslib.as_array(outputs, (layout.outputs,))
            found[:] = np.nan
            try:
                with lock, torch.no_grad():
                    if self._trained:
                        self.equations.load(np.ctypeslib.as_array(weights, (self._trained,)))
                    row = torch.tensor(np.ctypeslib.as_array(inputs, (1, layout.size)))
                    found[:] = np.nan if self._errors else self.equations(row)[0].numpy()
            except BaseException as error:  # none can pass through machine code, not even Ctrl-C
                self._errors.append(error)

        return _CALLBACK(call)


def code_of(scene: Scene) -> Code:
    """A scene with `traces` traces its equations once, whatever its masks and weights."""
    if scene.weights is None and (untrained := perceptrons_of(scene)):
        placement = untrained[0].placements[0]
        raise InputError(
            f"The {type(placement.part).__name__} on node {scene.nodes[placement.ends[0]]!r} is "
            "untrained. Call scm.fit(data) first."
        )
    traces, key = {} if scene.traces is None else scene.traces, (Code, scene.axes)
    if key not in traces:
        traces[key] = Code(scene)
    return traces[key]


class Feed:
    """What a stepper needs to run the equations of one scene, with its masks and inputs."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.code = scene, code_of(scene)
        self._gates, self._plans = self.code.layout.gates_of(scene), dict[bytes, Plan]()

    def constants(self, values: Array, drift: Array | None) -> Array:
        return self.code.constants(self._scene, self._gates, values, drift)

    def plan(self, time: Array) -> Plan:
        """Inference asks for the same stretches again and again."""
        key = time.tobytes()
        if key not in self._plans:
            frames, drive = cubics([self._scene.signals[name] for name in self._scene.inputs], time)
            if len(self._plans) > _KEPT_PLANS:
                self._plans.clear()
            self._plans[key] = Plan(frames, drive, np.searchsorted(frames, time - time[0]))
        return self._plans[key]


def check_finite(scene: Scene, values: Array, state: Array, time: float, ahead: float = 0) -> None:
    """Raise if one function is NaN in all draws, there or after an Euler step of `ahead`."""
    code = code_of(scene)
    inputs, layout = code.inputs(scene, values, state, time), code.layout
    rows = np.repeat(layout.rows, layout.widths)
    for _ in range(2 if ahead else 1):
        outputs, sound = code.evaluated(inputs), np.abs(inputs[:, : layout.bodies.stop]) < _BLOWN_UP
        for output in np.flatnonzero(np.isnan(outputs).all(axis=0) & sound.all())[:1]:
            row, where = (
                rows[output],
                zip(scene.variables, inputs[0, layout.variables], strict=True),
            )
            raise InputError(
                f"{'The rate of' if row in scene.variable_rows else 'The force on'} node "
                f"{scene.bodies[row]!r} is NaN at t = {moment(inputs[0, TIME_AT])}"
                + "".join(f", {name} = {value:g}" for name, value in where)
                + ". Look for 0/0, or for a root or logarithm of a negative number."
            )
        inputs[:, layout.variables] += ahead * outputs[:, : len(scene.variables)]
        inputs[:, TIME_AT] += ahead
