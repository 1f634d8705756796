"""The compiled engine, as Python sees it."""

from collections.abc import Callable

import numpy as np

from scmdyn._arrays import Array
from scmdyn._threads import in_threads, thread_count
from scmdyn.engines.compiled.absorbing import leave_out_missing
from scmdyn.engines.compiled.coasting import coast
from scmdyn.engines.compiled.jit import entry, inline, kernel, source_stamp
from scmdyn.engines.compiled.loading import (
    load_disturbance,
    load_extras,
    load_state,
    load_values,
    store_state,
)
from scmdyn.engines.compiled.networks import load_networks
from scmdyn.engines.compiled.records import TOUCHING, Extras, World, tables
from scmdyn.engines.compiled.stepping import flow_frame, step_frame
from scmdyn.engines.compiled.vectors import VECTOR
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.graph.scene import Scene

_WORTH_A_THREAD = 40_000  # body-frames, a millisecond or two
_PIECE = 5_000_000  # body-frames between chances to notice Ctrl-C
_NEIGHBOURS = 10  # room for this many contacts for each ball; equal spheres pack with six


class CompiledEngine:
    """The `Engine` behind simulation, inference and bands."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._tables = tables(scene)
        self._modes = np.zeros((1, 0))
        if (training := scene.training) is not None:
            modes = [training.weights, *(training.deviations if training.deviations.any() else [])]
            self._modes = np.reshape(modes, (len(modes), -1))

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
        draws, bodies, contacts = len(state), len(self._scene.bodies), len(self._scene.contacts)
        if disturbance is None:
            still = np.zeros((draws, bodies, self._scene.freedoms))
            disturbance = Disturbance(still, still)
        drift, kick, fresh, seen = disturbance
        inputs = [_plain(array) for array in (values, state, drift, kick)]
        inputs.append(inputs[-1] if fresh is None else _plain(fresh))
        inputs.append(np.ones((draws, contacts), bool) if seen is None else _plain(seen, bool))
        time = _plain(np.atleast_2d(time))
        modes = self._modes if weights is None else _plain(weights.reshape(1, -1))
        states = np.empty((draws, time.shape[1], *state.shape[1:]))
        hits = np.empty((draws, contacts), np.int64)

        def run(piece: slice, room: int = 0) -> Array:
            impacts = np.zeros(room or record * (piece.stop - piece.start) * bodies, IMPACT)
            arrays = (array[piece] for array in (*inputs, states, hits))
            times = time if len(time) == 1 else time[piece]
            _advance(*self._tables, modes, times, *arrays, impacts)
            if record:
                if (needed := int(hits[piece].sum())) > len(impacts):
                    return run(piece, needed)
                impacts = impacts[:needed]
            impacts["draw"] += piece.start
            return impacts

        work = draws * time.shape[1] * bodies
        count = max(min(thread_count(), work // _WORTH_A_THREAD), work // _PIECE, 1)
        if count == 1:
            impacts = run(slice(0, draws))
        else:
            ends = [draws * i // count for i in range(count + 1)]
            impacts = np.concatenate(in_threads(run, list(map(slice, ends, ends[1:]))))
        if self._scene.sinks:
            rows, gone = np.nonzero(np.isnan(state[..., 0]))
            states[rows, :, gone] = np.nan
        return Motion(states, hits, impacts)


def _plain(array: Array, dtype: type = float) -> Array:
    """One layout for every call, because each other layout would be compiled afresh."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


def _compile(stamp: str) -> Callable[..., str]:
    def advance(
        settings: Array,
        nodes: Array,
        contacts: Array,
        rods: Array,
        springs: Array,
        hinges: Array,
        layers: Array,
        grounds: Array,
        movers: Array,
        pieces: Array,
        modes: Array,
        time: Array,
        values: Array,
        state: Array,
        drift: Array,
        kick: Array,
        fresh: Array,
        seen: Array,
        states: Array,
        hits: Array,
        impacts: Array,
    ) -> str:
        room = min(len(contacts), _NEIGHBOURS * len(nodes))
        world = World(
            settings.copy(),
            nodes.copy(),
            contacts.copy(),
            rods.copy(),
            springs.copy(),
            hinges.copy(),
            layers.copy(),
            np.empty(room, TOUCHING),
            np.empty((len(nodes), len(nodes))),
            np.empty((len(rods), len(rods))),
            np.empty((room, 3, room), VECTOR),
            impacts,
        )
        weights = np.empty(modes.shape[1])
        extras = Extras(grounds.copy(), movers.copy(), pieces)
        _roll(
            world,
            extras,
            modes,
            weights,
            time,
            values,
            state,
            drift,
            kick,
            fresh,
            seen,
            states,
            hits,
        )
        return stamp

    return entry(advance)


@kernel
def _roll(
    world: World,
    extras: Extras,
    modes: Array,
    weights: Array,
    times: Array,
    values: Array,
    state: Array,
    drift: Array,
    kick: Array,
    fresh: Array,
    seen: Array,
    states: Array,
    hits: Array,
) -> None:
    for draw in range(len(state)):
        world.settings[0].draw, world.settings[0].near = draw, True
        load_values(world, values[draw])
        if len(world.layers):
            load_networks(world, values[draw], modes, weights)
        load_state(world, state[draw])
        load_disturbance(world, drift[draw], kick[draw], fresh[draw])
        for index in range(len(world.contacts)):
            world.contacts[index].seen = seen[draw, index]
        if len(extras.grounds) + len(extras.movers):
            load_extras(world, extras, values[draw])
        if world.settings[0].absorbing:
            leave_out_missing(world)
        _move(world, extras, times[draw if len(times) > 1 else 0], states[draw])
        for index in range(len(world.contacts)):
            hits[draw, index] = world.contacts[index].hits


@inline
def _move(world: World, extras: Extras, time: Array, states: Array) -> None:
    settings, frame = world.settings[0], 1
    coasts = settings.ballistic and not (settings.grounded or settings.moving)
    store_state(world, states[0])
    while frame < len(time):
        clock = time[frame - 1]
        if settings.stepped:
            step_frame(world, clock, time[frame])
        else:
            if coasts and (frame == 1 or not settings.near):
                frame, clock = coast(world, time, frame, states)
                settings.near = True
            if frame == len(time):
                return
            flow_frame(world, extras, clock, time[frame])
        store_state(world, states[frame])
        frame += 1


_advance = _compile(source_stamp())
