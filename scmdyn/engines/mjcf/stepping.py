"""Steps MuJoCo, with the graph's own rates and the drift added between its steps."""

from math import ceil, isfinite, sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import engine_entry, inline, kernel
from scmdyn.engines.interface import ELAPSED_AT, STATE_AT, TIME_AT
from scmdyn.engines.rigid import library
from scmdyn.engines.rigid.library import call, numbers_at, trapped
from scmdyn.engines.tracing.native import call_at

#: MuJoCo prints a warning, and logs it in the working folder, if it has counted none of that kind.
QUIET = 1
_SLACK = 0.25  # of the model's time step, by which a frame may be longer and take no step more
_LOCKED = 1e9  # the armature of a joint that is held, over its inertia
_CREEP = 0.03  # radians or metres a second, over which an undeclared friction changes its sign
_BLOWN_UP = 1e9  # MuJoCo warns of ten times this


class Simulator(NamedTuple):
    """One thread's MuJoCo: addresses, and views of its model and data.

    Each of `targets` is the address of one setting. A freedom's `mobility` is its acceleration
    under a unit force, in the file's pose. `progress` counts the draws that are done.
    """

    model: int
    data: int
    step: int
    set_constants: int
    apply: int
    batch: int
    timestep: Array
    targets: Array
    armature: Array
    inertia: Array
    mobility: Array
    qpos: Array
    qvel: Array
    act: Array
    ctrl: Array
    force: Array
    warnings: Array
    progress: Array


class Wiring(NamedTuple):
    """The variable of each of MuJoCo's numbers, and the input of each of its controls.

    A control is read when the share `lags` of a step has passed. `turning[joint, 2]` has where the
    quaternion and the spin of each free or ball joint begin. A variable may be `free` to change,
    and `relative`. The rate of one with an `inertia` acts as that much force on its joint. The
    share `early` of any other rate is added before MuJoCo's step, and the rest after it.
    """

    coordinates: Array
    velocities: Array
    activations: Array
    controls: Array
    lags: Array
    turning: Array
    free: Array
    relative: Array
    inertia: Array
    early: float
    timestep: float


class Task(NamedTuple):
    """One call of the engine. `code` is zero if the graph has no equation of its own.

    What a model lacks at a joint is a force, which the other joints feel too. So the velocities'
    drifts are not in `drift[draw, variable]`, but act as forces: `pushes[draw, freedom]`. `rubs`
    are the like, and turn with the velocity, as dry friction does.
    """

    code: int
    places: Any
    epoch: float
    frames: Array
    drive: Array
    kept: Array
    memory: Array
    change: Array
    settings: Array
    constants: Array
    drift: Array
    pushes: Array
    rubs: Array
    found: Array


@engine_entry(Path(__file__).parent, Path(library.__file__).parent)
def roll(simulator: Simulator, wiring: Wiring, task: Task) -> None:
    """Fill `found[draw, kept frame, variable]` from its first frame, until MuJoCo has trouble."""
    trapped(simulator.apply, simulator.batch, _roll_each, (simulator, wiring, task))


@kernel
def _roll_each(simulator: Simulator, wiring: Wiring, task: Task) -> None:
    first, count = simulator.progress[0], task.found.shape[2]
    for kind in range(len(simulator.warnings)):
        simulator.warnings[kind] = QUIET
    for draw in range(first, len(task.found)):
        _set(simulator, wiring, task.settings, draw, draw == first)
        for i in range(task.constants.shape[1]):
            task.memory[task.places.constants + i] = task.constants[draw, i]
        for i in range(count):
            task.memory[STATE_AT + i] = task.found[draw, 0, i]
        slot = 1
        for frame in range(1, len(task.frames)):
            sound = _cross(simulator, wiring, task, draw, frame)
            for kind in range(len(simulator.warnings)):
                if simulator.warnings[kind] > QUIET:
                    return
            if not sound:
                break
            if frame == task.kept[slot]:
                for i in range(count):
                    task.found[draw, slot, i] = task.memory[STATE_AT + i]
                slot += 1
        simulator.progress[0] = draw + 1


@inline
def _set(simulator: Simulator, wiring: Wiring, settings: Array, draw: int, changed: bool) -> None:
    """A held joint gets a vast armature, so that the rest of the mechanism feels it as locked."""
    for i in range(settings.shape[1]):
        changed = changed or settings[draw, i] != settings[draw - 1, i]
    if not changed:
        return
    for i in range(settings.shape[1]):
        numbers_at(simulator.targets[i])[0] = settings[draw, i]
    call(simulator.set_constants, simulator.model, simulator.data)
    for dof in range(len(wiring.velocities)):
        if not wiring.free[wiring.velocities[dof]]:
            simulator.armature[dof] += _LOCKED * simulator.inertia[dof]
            simulator.inertia[dof] += _LOCKED * simulator.inertia[dof]


@inline
def _cross(simulator: Simulator, wiring: Wiring, task: Task, draw: int, frame: int) -> bool:
    """Move through one frame in even steps. Gives whether the state is still sound."""
    memory, change = task.memory, task.change
    drive, outputs = task.places.drive, task.places.outputs
    start, span = task.frames[frame - 1], task.frames[frame] - task.frames[frame - 1]
    steps = max(ceil(span / wiring.timestep - _SLACK), 1)
    h = simulator.timestep[0] = span / steps
    for i in range(task.drive.shape[1]):
        memory[drive + i] = task.drive[frame - 1, i]
    for step in range(steps):
        for i in range(len(wiring.controls)):
            at, share = drive + 2 + 4 * wiring.controls[i], (step + wiring.lags[i]) / steps
            higher = memory[at + 1] + share * (memory[at + 2] + share * memory[at + 3])
            simulator.ctrl[i] = memory[at] + share * higher
        if task.code:
            memory[TIME_AT], memory[ELAPSED_AT] = task.epoch + start + step * h, start + step * h
            weights = memory.ctypes.data + 8 * task.places.weights
            call_at(task.code, np.int64(weights), memory, 0, outputs)  # type: ignore[call-arg]
        for i, variable in enumerate(wiring.velocities):
            learned = wiring.inertia[variable] * memory[outputs + variable]
            speed = memory[STATE_AT + variable]
            push = task.pushes[draw, i] - task.rubs[draw, i] * speed / sqrt(speed**2 + _CREEP**2)
            simulator.force[i] = learned + push / simulator.mobility[i]
        for i in range(len(change)):
            rate = task.drift[draw, i] * (memory[STATE_AT + i] if wiring.relative[i] else 1.0)
            rate += 0.0 if wiring.inertia[i] else memory[outputs + i]
            change[i] = h * rate if wiring.free[i] else 0.0
            memory[STATE_AT + i] += wiring.early * change[i]
            if not (abs(memory[STATE_AT + i]) < _BLOWN_UP and isfinite(change[i])):
                return False
        _load(simulator, wiring, memory)
        call(simulator.step, simulator.model, simulator.data)
        _store(simulator, wiring, memory)
        for i in range(len(change)):
            memory[STATE_AT + i] += (1 - wiring.early) * change[i]
    return True


@inline
def _load(simulator: Simulator, wiring: Wiring, memory: Array) -> None:
    for i, variable in enumerate(wiring.coordinates):
        simulator.qpos[i] = memory[STATE_AT + variable]
    for i, variable in enumerate(wiring.velocities):
        simulator.qvel[i] = memory[STATE_AT + variable]
    for i, variable in enumerate(wiring.activations):
        simulator.act[i] = memory[STATE_AT + variable]
    _turn_spins(simulator, wiring, -1.0)


@inline
def _store(simulator: Simulator, wiring: Wiring, memory: Array) -> None:
    _turn_spins(simulator, wiring, 1.0)
    _copy(simulator.qpos, wiring.coordinates, wiring.free, memory)
    _copy(simulator.qvel, wiring.velocities, wiring.free, memory)
    _copy(simulator.act, wiring.activations, wiring.free, memory)


@inline
def _copy(numbers: Array, variables: Array, free: Array, memory: Array) -> None:
    for i, variable in enumerate(variables):
        if free[variable]:
            memory[STATE_AT + variable] = numbers[i]


@inline
def _turn_spins(simulator: Simulator, wiring: Wiring, sign: float) -> None:
    """MuJoCo has spins in a body's axes, and we in its parent's. A `sign` of 1 turns into ours."""
    qpos, qvel = simulator.qpos, simulator.qvel
    for joint in range(len(wiring.turning)):
        q, v = wiring.turning[joint, 0], wiring.turning[joint, 1]
        length = sqrt(qpos[q] ** 2 + qpos[q + 1] ** 2 + qpos[q + 2] ** 2 + qpos[q + 3] ** 2)
        for i in range(4):
            qpos[q + i] = qpos[q + i] / length if length else 1.0 * (i == 0)
        w, x, y, z = sign * qpos[q], qpos[q + 1], qpos[q + 2], qpos[q + 3]
        a, b, c = qvel[v], qvel[v + 1], qvel[v + 2]
        d, e, f = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
        qvel[v] = a + w * d + y * f - z * e
        qvel[v + 1] = b + w * e + z * d - x * f
        qvel[v + 2] = c + w * f + x * e - y * d
