"""The rigid engine, as Python sees it."""

import warnings
from copy import copy
from typing import Any, NamedTuple

import mujoco
import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning
from scmdyn._threads import in_threads, thread_count
from scmdyn.engines.compiled.sources import Sources
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.engines.origin import local_origin
from scmdyn.engines.rigid.laws import Laws
from scmdyn.engines.rigid.library import Trap
from scmdyn.engines.rigid.records import Constants, Layout, World
from scmdyn.engines.rigid.rolling import QUIET, Call, Draws, roll
from scmdyn.graph.rotations import matrix_of, vector_of
from scmdyn.graph.scene import Scene

_WORTH_A_THREAD = 16  # draws
_PIECE = 20_000  # body-frames between chances to notice Ctrl-C
_IMPACTS = 64  # the first guess of how many a draw has
_STORED = 13  # numbers for a body in a frame: its position, velocity, spin and quaternion


class _Bench(NamedTuple):
    """What one thread works in. The first two are views of the rest."""

    world: World
    constants: Constants
    model: mujoco.MjModel
    data: mujoco.MjData
    trap: Trap
    laws: Laws

    def trouble(self) -> str:
        """MuJoCo's reason for stopping a draw. Its data are then cleared for the next."""
        counted = [(kind, self.data.warning[kind]) for kind in range(len(self.data.warning))]
        texts = [mujoco.mju_warningText(k, w.lastinfo) for k, w in counted if w.number > QUIET]
        reason = " ".join([self.trap.error(), *texts])
        mujoco.mj_resetData(self.model, self.data)
        return " ".join(reason.split())


class RigidEngine:
    """The `Engine` of scenes with boxes and cylinders."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._layout = scene, Layout(scene)
        self._sources = Sources(scene)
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
        weights: Array | None = None,
    ) -> Motion:
        """`time` may also be `[draw, time]`, and `weights` stand in for the scene's own."""
        return self.trace(values, state, time, disturbance, record=record, weights=weights)[0]

    def trace(
        self,
        values: Array,
        state: Array,
        time: Array,
        disturbance: Disturbance | None = None,
        *,
        record: bool = False,
        off_centre: Array | None = None,
        impact_friction: Array | float = 1.0,
        weights: Array | None = None,
        doubt: tuple[float, float] = (0.0, 0.0),
    ) -> tuple[Motion, Array]:
        """The motion, and when each `[draw, contact]` first carried a force, or infinity.

        `off_centre[draw, body, 3]` moves each centre of mass within its body, unless a rod or a
        spring is tied to it. States remain those of the shapes' centres. In impacts, friction is
        `impact_friction[draw]` times as large. Sticky things count as joined if their gap and their
        relative speed are within the `doubt` of the state.
        """
        still = np.zeros((*state.shape[:2], self._scene.freedoms))
        arms = still[..., :3] if off_centre is None else off_centre * self._layout.untied
        times = np.broadcast_to(np.array(time, float), (len(state), np.shape(time)[-1]))
        inputs: list[Any] = [
            values,
            state,
            times,
            arms,
            np.broadcast_to(impact_friction, len(state)),
        ]
        inputs += disturbance or Disturbance(still, still)
        firsts, copies = _distinct([each for each in inputs if each is not None])
        inputs = [each if each is None else each[firsts] for each in inputs]
        values, state, times, arms, grips, *pushes = inputs

        modes = self._sources.modes if weights is None else weights.reshape(1, -1).astype(float)
        epoch, elapsed, kept = times[:, 0], times - times[:, :1], np.arange(times.shape[1])
        drive, constants = np.zeros((0, 0)), values[:, :0]
        if (feed := self._sources.feed) is not None:
            frames, drive, kept = feed.plan(time)
            elapsed, constants = np.tile(frames, (len(state), 1)), feed.constants(values, pushes[0])
        tables = self._tables(values, state, arms, Disturbance(*pushes))
        found = np.empty((*elapsed.shape, state.shape[1], _STORED))
        own = *tables, np.hstack([values, constants], dtype=float), epoch, elapsed, found
        draws = Draws(*map(np.ascontiguousarray, own))
        draws.pairs["impact_friction"] = grips[:, None]
        impacts = self._in_pieces(Call(drive, modes, doubt), draws, record)
        if feed is not None:
            feed.code.raise_errors()

        states = _states(draws, kept, arms)
        states[:, :, self._scene.variable_rows, self._scene.position] *= 0.0  # it has no place
        states[:, 0] = state
        states.swapaxes(1, 2)[self._gone(state)] = np.nan
        impacts, hits, touched = self._contacts(draws, impacts, record)
        return Motion(states[copies], hits[copies], _for_copies(impacts, copies)), touched[copies]

    def _gone(self, state: Array) -> Array:
        """`[draw, body]`: whether it was sunk before this call."""
        return np.isnan(state[..., 0]) & bool(self._scene.sinks)

    def _tables(
        self, values: Array, state: Array, arms: Array, disturbance: Disturbance
    ) -> tuple[Array, ...]:
        """The first fields of `Draws`, in which space is counted from near the bodies."""
        gone, values = self._gone(state), values.astype(float)
        state = np.where(gone[..., None], 0.0, state)
        sound = np.isfinite(state).all(axis=(1, 2)) & np.isfinite(values).all(axis=1)
        placed = state[:, np.flatnonzero(self._layout.linked), :3]
        origin = local_origin(placed, self._scene.radii(values)[:, 0])
        state[..., :3] -= origin[:, None]
        for fixture in self._scene.fixtures:
            for role in fixture.roles.keys() & {"place", "end"}:
                values[:, fixture.roles[role]] -= origin
        with np.errstate(all="ignore"):
            nodes, pairs, links, length, mass = self._layout.tables(
                values, _at(state, arms), arms, disturbance
            )
        nodes["sunk"][:, : state.shape[1]] = gone
        return np.asarray(sound), nodes, pairs, links, np.column_stack([length, mass, origin])

    def _in_pieces(self, shared: Call, draws: Draws, record: bool) -> Array:
        def run(piece: slice) -> Array:
            impacts = self._rolled(shared, Draws(*(each[piece] for each in draws)), record)
            impacts["draw"] += piece.start
            return impacts

        total = len(draws.sound)
        count = min(thread_count() * 4, total // _WORTH_A_THREAD) * (thread_count() > 1)
        count = min(max(count, draws.states.size // (_STORED * _PIECE), 1), max(total, 1))
        ends = [total * i // count for i in range(count + 1)]
        return np.concatenate(in_threads(run, list(map(slice, ends, ends[1:]))))

    def _contacts(self, draws: Draws, impacts: Array, record: bool) -> tuple[Array, Array, Array]:
        """The impacts in the data's units, and each contact's hits and first touch."""
        pairs, sinkings = draws.pairs, _sinkings(draws.nodes[:, : self._layout.bodies])
        if record and len(sinkings):
            impacts = np.sort(np.append(impacts, sinkings), order=["draw", "time"], kind="stable")
        impacts["impulse"] *= draws.units[impacts["draw"], :2].prod(axis=1)
        impacts["time"] += draws.epoch[impacts["draw"]]
        hits = np.zeros((len(pairs), len(self._scene.contacts)), np.int64)
        touched = np.full(hits.shape, np.inf)
        np.put_along_axis(hits, pairs["contact"], pairs["hits"], axis=1)
        np.put_along_axis(touched, pairs["contact"], pairs["touched"], axis=1)
        hits[sinkings["draw"], sinkings["contact"]] = 1
        touched[sinkings["draw"], sinkings["contact"]] = sinkings["time"]
        return impacts, hits, touched + draws.epoch[:, None]

    def _rolled(self, shared: Call, draws: Draws, record: bool) -> Array:
        sound, nodes, pairs = draws[:3]
        try:
            own = self._idle.pop()
        except IndexError:
            model = copy(self._layout.model)
            data, trap = mujoco.MjData(model), Trap()
            laws = Laws(*(getattr(self._sources.tables, name).copy() for name in Laws._fields))
            own = _Bench(*self._layout.views(model, data, trap), model, data, trap, laws)
        room, before = record * _IMPACTS * len(nodes), (nodes.copy(), pairs.copy())
        while True:
            impacts = np.zeros(room, IMPACT)
            world = own.world._replace(impacts=impacts)
            finished = roll(world, own.constants, own.laws, shared, draws)
            self._sources.raise_fault(own.laws.settings, own.laws.memory)
            count = int(world.clock["recorded"][0])
            if finished < len(nodes):
                sound[finished] = False
                message = f"A draw is given up, since MuJoCo says: {own.trouble()}"
                warnings.warn(message, InferenceWarning, stacklevel=1)
            elif record and count > room:
                room = count
            else:
                break
            nodes[...], pairs[...] = before
        self._idle.append(own)
        return impacts[:count]


def _states(draws: Draws, frames: Array, arms: Array) -> Array:
    """What the kernel stored, in the data's units and at the shapes' centres."""
    found = draws.states[:, frames]
    found[..., :6] *= draws.units[:, 0, None, None, None]
    states = np.concatenate([found[..., :3], vector_of(found[..., 9:]), found[..., 3:9]], axis=-1)
    states = _at(states, -arms[:, None])
    states[..., :3] += draws.units[:, None, None, 2:]
    return states


def _sinkings(bodies: Array) -> Array:
    draws = np.nonzero(bodies["sunk_by"] >= 0)[0]
    sunk, rows = bodies[bodies["sunk_by"] >= 0], np.zeros(len(draws), IMPACT)
    rows["draw"], rows["time"], rows["contact"] = draws, sunk["sunk_at"], sunk["sunk_by"]
    rows["impulse"] = sunk["sunk_with"]
    return rows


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
