"""The rigid engine, as Python sees it."""

import warnings
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._threads import in_threads, thread_count
from scmdyn.engines.compiled.jit import engine_entry, kernel
from scmdyn.engines.compiled.vectors import get, put, write
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.engines.origin import local_origin
from scmdyn.engines.rigid.library import Trap, call, trapped
from scmdyn.engines.rigid.records import Constants, Layout, World
from scmdyn.engines.rigid.stepping import advance
from scmdyn.graph.parts import Rod
from scmdyn.graph.rotations import matrix_of, vector_of
from scmdyn.graph.scene import Scene

_WORTH_A_THREAD = 16  # draws
_PIECE = 20_000  # body-frames between chances to notice Ctrl-C
_IMPACTS = 64  # the first guess of how many a draw has
# MuJoCo prints a warning, and logs it in the working folder, if it has counted none of that kind.
_QUIET = 1


class _Bench(NamedTuple):
    """What one thread works in. The first two are views of the rest."""

    world: World
    constants: Constants
    model: mujoco.MjModel
    data: mujoco.MjData
    trap: Trap

    def trouble(self) -> str:
        """MuJoCo's reason for stopping a draw. Its data are then cleared for the next."""
        counted = [(kind, self.data.warning[kind]) for kind in range(len(self.data.warning))]
        texts = [mujoco.mju_warningText(k, w.lastinfo) for k, w in counted if w.number > _QUIET]
        reason = " ".join([self.trap.error(), *texts])
        mujoco.mj_resetData(self.model, self.data)
        return " ".join(reason.split())


class RigidEngine:
    """The `Engine` of scenes with boxes and cylinders."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._layout = scene, Layout(scene)
        self._idle: list[_Bench] = []

    def __reduce__(self) -> tuple[type, tuple[Scene]]:
        return RigidEngine, (self._scene,)  # its addresses mean nothing in another process

    def advance(
        self,
        values: Array,
        state: Array,
        time: Array,
        disturbance: Disturbance | None = None,
        *,
        record: bool = False,
    ) -> Motion:
        return self.trace(values, state, time, disturbance, record=record)[0]

    def trace(
        self,
        values: Array,
        state: Array,
        time: Array,
        disturbance: Disturbance | None = None,
        *,
        record: bool = False,
        off_centre: Array | None = None,
    ) -> tuple[Motion, Array]:
        """The motion, and when each `[draw, contact]` first carried a force, or infinity.

        `off_centre[draw, body, 3]` moves each centre of mass within its body, unless a rod or a
        spring is tied to it. States remain those of the shapes' centres.
        """
        self._check_rods(values)
        still = np.zeros((*state.shape[:2], self._scene.freedoms))
        arms = still[..., :3] if off_centre is None else off_centre * self._layout.untied
        inputs: list[Any] = [values, state, arms, *(disturbance or Disturbance(still, still))]
        firsts, copies = _distinct([each for each in inputs if each is not None])
        inputs = [each if each is None else each[firsts] for each in inputs]
        values, state, arms, *pushes = inputs
        epoch, time = time[0], np.array(time, float) - time[0]
        radius = self._scene.radii(values)[:, 0]
        origin = local_origin(state[:, self._layout.linked, :3], radius)[:, None]
        local = np.concatenate([state[..., :3] - origin, state[..., 3:]], axis=-1)
        for fixture in self._scene.fixtures:
            values[:, fixture.roles["place"]] -= origin[:, 0]
        with np.errstate(all="ignore"):
            nodes, pairs, links, length, mass = self._layout.tables(
                values, _at(local, arms), arms, Disturbance(*pushes)
            )
        found = np.empty((len(state), len(time), state.shape[1], 13))
        sound: Any = np.isfinite(state).all(axis=(1, 2)) & np.isfinite(values).all(axis=1)

        def run(piece: slice) -> Array:
            arrays = (each[piece] for each in (sound, nodes, pairs, links, found))
            impacts = self._rolled(time, record, *arrays)
            impacts["draw"] += piece.start
            return impacts

        count = min(thread_count() * 4, len(state) // _WORTH_A_THREAD) * (thread_count() > 1)
        count = min(max(count, found.size // (13 * _PIECE), 1), max(len(state), 1))
        ends = [len(state) * i // count for i in range(count + 1)]
        impacts = np.concatenate(in_threads(run, list(map(slice, ends, ends[1:]))))
        impacts["impulse"] *= (length * mass)[impacts["draw"]]
        impacts["time"] += epoch

        found[..., :6] *= length[:, None, None, None]
        turns = vector_of(found[..., 9:])
        states = np.concatenate([found[..., :3], turns, found[..., 3:9]], axis=-1)
        states = _at(states, -arms[:, None])
        states[..., :3] += origin[:, None]
        states[:, 0] = state
        hits = np.zeros((len(state), len(self._scene.contacts)), np.int64)
        touched = np.full(hits.shape, np.inf)
        np.put_along_axis(hits, pairs["contact"], pairs["hits"], axis=1)
        np.put_along_axis(touched, pairs["contact"], epoch + pairs["touched"], axis=1)
        return Motion(states[copies], hits[copies], _for_copies(impacts, copies)), touched[copies]

    def _rolled(
        self, time: Array, record: bool, sound: Array, nodes: Array, pairs: Array, *rest: Array
    ) -> Array:
        try:
            own = self._idle.pop()
        except IndexError:
            model = copy(self._layout.model)
            data, trap = mujoco.MjData(model), Trap()
            own = _Bench(*self._layout.views(model, data, trap), model, data, trap)
        room, before = record * _IMPACTS * len(nodes), pairs.copy()
        while True:
            impacts = np.zeros(room, IMPACT)
            world = own.world._replace(impacts=impacts)
            finished = _roll(world, own.constants, time, sound, nodes, pairs, *rest)
            count = int(world.clock["recorded"][0])
            if finished < len(nodes):
                sound[finished] = False
                message = f"A draw is given up, since MuJoCo says: {own.trouble()}"
                warnings.warn(message, InferenceWarning, stacklevel=1)
            elif record and count > room:
                room = count
            else:
                break
            pairs[...] = before
        self._idle.append(own)
        return impacts[:count]

    def _check_rods(self, values: Array) -> None:
        for rod in self._scene.placed(Rod):
            if values[:, [rod.columns["rod_mass"], rod.columns["rod_damping"]]].any():
                raise InputError(
                    "In a scene with a Box or a Cylinder, rod_mass and rod_damping must stay 0."
                )


def _at(states: Array, point: Array) -> Array:
    """The states of a point that is fixed in each body."""
    if not point.any():
        return states
    arm, states = np.einsum("...ab,...b->...a", matrix_of(states[..., 3:6]), point), states.copy()
    states[..., :3] += arm
    states[..., 6:9] += np.cross(states[..., 9:], arm)
    return states


def _distinct(arrays: list[Array]) -> tuple[Array, Array]:
    """The draws that differ, and for each draw which of those it equals."""
    rows = np.hstack([each.reshape(len(each), each[:1].size) for each in arrays], dtype=float) + 0.0
    keys = np.ascontiguousarray(rows).view(np.dtype((np.void, 8 * rows.shape[1]))).ravel()
    _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, copies


def _for_copies(impacts: Array, copies: Array) -> Array:
    starts = np.searchsorted(impacts["draw"], copies)
    counts = np.searchsorted(impacts["draw"], copies, "right") - starts
    copied = impacts[np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)]
    copied["draw"] = np.repeat(np.arange(len(copies)), counts)
    return copied


@kernel
def _load(world: World, constants: Constants) -> None:
    clock = world.clock[0]
    for index in range(len(world.nodes)):
        node = world.nodes[index]
        if index < clock.bodies:
            put(node.gain, get(node.pull))
            mass, (x, y, z) = node.mass, get(node.moments)
            constants.body_mass[index + 1], constants.geom_rbound[index] = mass, node.reach
            write(constants.body_inertia[index + 1], 0, 3, (mass * x, mass * y, mass * z))
            write(constants.geom_size[index], 0, 3, get(node.size))
            write(constants.geom_pos[index], 0, 3, get(node.centre))
        else:
            write(constants.mocap_pos[index - clock.bodies], 0, 3, get(node.position))
            constants.mocap_quat[index - clock.bodies, 0] = node.real
            write(constants.mocap_quat[index - clock.bodies], 1, 3, get(node.axis))
    for index in range(len(world.pairs)):
        for axis in range(2):
            constants.pair_friction[index, axis] = max(world.pairs[index].friction, 1e-5)
    for index in range(len(world.qacc)):
        world.qacc_warmstart[index] = 0.0
    call(clock.setConst, clock.model, clock.data)


@kernel
def _store(world: World, states: Array) -> None:
    for index in range(len(states)):
        node, row = world.nodes[index], states[index]
        write(row, 0, 3, get(node.position))
        write(row, 3, 3, get(node.velocity))
        write(row, 6, 3, get(node.spin))
        row[9] = node.real
        write(row, 10, 3, get(node.axis))
        if world.clock[0].failed:
            for column in range(len(row)):
                row[column] = np.nan


@kernel
def _roll_each(
    world: World,
    constants: Constants,
    time: Array,
    sound: Array,
    nodes: Array,
    pairs: Array,
    links: Array,
    states: Array,
) -> None:
    clock = world.clock[0]
    for kind in range(len(constants.warnings)):
        constants.warnings[kind] = _QUIET
    for draw in range(len(nodes)):
        for index in range(len(world.nodes)):
            world.nodes[index] = nodes[draw, index]
        for index in range(len(world.pairs)):
            world.pairs[index] = pairs[draw, index]
        for index in range(len(world.links)):
            world.links[index] = links[draw, index]
        clock.time, clock.failed = time[0], not sound[draw]
        clock.due, clock.asleep, clock.dose, clock.hardest = True, False, 0.0, 0.0
        if sound[draw]:
            _load(world, constants)
        for frame in range(len(time)):
            if frame and not clock.failed:
                advance(world, time[frame])
            _store(world, states[draw, frame])
        for kind in range(len(constants.warnings)):
            if constants.warnings[kind] > _QUIET:
                return
        for index in range(len(world.pairs)):
            pairs[draw, index] = world.pairs[index]
        clock.draw += 1


@engine_entry(Path(__file__).parent)
def _roll(
    world: World,
    constants: Constants,
    time: Array,
    sound: Array,
    nodes: Array,
    pairs: Array,
    links: Array,
    states: Array,
) -> int:
    """Move the draws in turn, until MuJoCo has an error or a warning. Returns how many are done."""
    clock = world.clock[0]
    clock.draw, clock.recorded = 0, 0
    arguments = world, constants, time, sound, nodes, pairs, links, states
    trapped(clock.apply, clock.batch, _roll_each, arguments)
    return clock.draw
