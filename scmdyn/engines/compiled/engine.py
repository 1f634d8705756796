"""The compiled engine, as Python sees it."""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn._threads import in_threads, thread_count
from scmdyn.engines.compiled.absorbing import leave_out_missing
from scmdyn.engines.compiled.coasting import coast
from scmdyn.engines.compiled.coupling import load_drive
from scmdyn.engines.compiled.jit import engine_entry, inline
from scmdyn.engines.compiled.loading import (
    load_contacts,
    load_disturbance,
    load_extras,
    load_holding,
    load_state,
    load_values,
    store_state,
)
from scmdyn.engines.compiled.networks import load_networks
from scmdyn.engines.compiled.records import Draw, Extras, Tables, World, is_plain
from scmdyn.engines.compiled.sources import Sources
from scmdyn.engines.compiled.stepping import flow, step_frame
from scmdyn.engines.compiled.traced import load_arguments
from scmdyn.engines.compiled.vectors import VECTOR
from scmdyn.engines.interface import IMPACT, JOINED, Disturbance, Motion
from scmdyn.graph.scene import Scene

_WORTH_A_THREAD = 100_000  # body-frames, a millisecond or two
_PIECE = 5_000_000  # body-frames between chances to notice Ctrl-C
# Frames that a step under a `Force` may cover. Its stages then sample the force once a frame.
_WINDOW = 3
_IMPACTS = 4  # the first guess of how many a body has


class CompiledEngine:
    """The `Engine` behind simulation, inference and bands.

    Making one may raise `Untraceable`: see `Sources`.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene, self._sources = scene, Sources(scene)
        self._general = None if is_plain(self._sources.tables) else True
        self._idle: list[Tables] = []  # copies that no thread is working in

    def __reduce__(self) -> tuple[type, tuple[Scene]]:
        return CompiledEngine, (self._scene,)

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
        if disturbance is None:
            still = np.zeros((*state.shape[:2], self._scene.freedoms))
            disturbance = Disturbance(still, still)
        if (feed := self._sources.feed) is None:
            time = _plain(time).reshape(-1, np.shape(time)[-1])
            clock = _Clock(time[:, 0].copy(), time - time[:, :1], np.zeros((0, 0)))
            return self._advance(values, state, clock, disturbance, record, weights)
        frames, drive, kept = feed.plan(time)
        rows, drift = self._scene.variable_rows, disturbance.drift.copy()
        values = np.hstack([values, feed.constants(values, drift)])
        drift[:, rows] = 0.0  # the equations add it
        clock = _Clock(np.array([time[0]], float), frames[None], drive)
        motion = self._advance(
            values, state, clock, disturbance._replace(drift=drift), record, weights
        )
        feed.code.raise_errors()
        motion.states[:, :, rows, self._scene.position] *= 0.0  # a variable has no place
        return motion._replace(states=motion.states[:, kept])

    def _advance(
        self,
        values: Array,
        state: Array,
        clock: "_Clock",
        disturbance: Disturbance,
        record: bool,
        weights: Array | None,
    ) -> Motion:
        (draws, bodies, size), frames = state.shape, clock.elapsed.shape[1]
        drift, kick, fresh, seen = disturbance
        kick = _plain(kick)
        fresh = kick if fresh is None else _plain(fresh)
        seen = np.empty((draws, 0), bool) if seen is None else _plain(seen, bool)
        modes = self._sources.modes if weights is None else _plain(weights.reshape(1, -1))
        states = np.empty((draws, frames, bodies, size))
        hits = np.zeros((draws, len(self._scene.contacts)), np.int64)
        by_draw = _plain(values), _plain(state), _plain(drift), kick, fresh, seen, states, hits

        def run(piece: slice) -> Array:
            own = clock if len(clock.epoch) == 1 else clock.of(piece)
            impacts = self._rolled(modes, own, record, *(array[piece] for array in by_draw))
            impacts["draw"] += piece.start
            return impacts

        work = draws * frames * bodies
        if work < 2 * _WORTH_A_THREAD:
            impacts = self._rolled(modes, clock, record, *by_draw)
        else:
            count = max(min(thread_count(), work // _WORTH_A_THREAD), work // _PIECE)
            ends = [draws * i // count for i in range(count + 1)]
            impacts = np.concatenate(in_threads(run, list(map(slice, ends, ends[1:]))))
        if self._scene.sinks:
            rows, gone = np.nonzero(np.isnan(state[..., 0]))
            states[rows, :, gone] = np.nan
        return Motion(states, hits, impacts)

    def _rolled(self, modes: Array, clock: "_Clock", record: bool, *by_draw: Array) -> Array:
        """Fill the states and hits that end `by_draw`, and return the impacts."""
        try:
            own = self._idle.pop()
        except IndexError:
            own = Tables(*(table.copy() for table in self._sources.tables))
        hits = by_draw[-1]
        # This is too large to keep for a crowd, but only what is used of it takes memory.
        delassus = np.empty((len(own.touching), 3, len(own.touching)), VECTOR)
        room = _IMPACTS * len(hits) * len(own.contact_of) if record else 0
        while True:
            impacts = np.zeros(room, IMPACT)
            count = _roll(*own, self._general, delassus, impacts, modes, *clock, *by_draw)
            self._sources.raise_fault(own.settings, own.memory)
            if not record or count <= room:
                break
            room, hits[...] = count, 0
        self._idle.append(own)
        return impacts[:count]


class _Clock(NamedTuple):
    """The `epoch[draw]` and the times `elapsed[draw, frame]` since, or one row of each for all.

    `drive[frame]` has the cubics of the inputs.
    """

    epoch: Array
    elapsed: Array
    drive: Array

    def of(self, draws: slice) -> "_Clock":
        return _Clock(self.epoch[draws], self.elapsed[draws], self.drive)


def _plain(array: Array, dtype: type = float) -> Array:
    """One layout for every call, because each other layout would be compiled afresh."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


@engine_entry()
def _roll(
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
    paths: Array,
    contact_of: Array,
    touching: Array,
    mobility: Array,
    gram: Array,
    weights: Array,
    traced: Array,
    memory: Array,
    sources: Array,
    arcs: Array,
    general: bool | None,
    delassus: Array,
    impacts: Array,
    modes: Array,
    epoch: Array,
    elapsed: Array,
    drive: Array,
    values: Array,
    state: Array,
    drift: Array,
    kick: Array,
    fresh: Array,
    seen: Array,
    states: Array,
    hits: Array,
) -> int:
    """Move each draw in turn, and return the number of impacts. A `fault` ends the work."""
    world = World(
        settings,
        nodes,
        contacts,
        rods,
        springs,
        hinges,
        layers,
        touching,
        mobility,
        gram,
        delassus,
        impacts,
        hits,
        traced,
        memory,
        arcs,
        general,
    )
    extras, now = Extras(grounds, movers, pieces, paths, contact_of), settings[0]
    now.recorded, now.fault = 0, -1
    for draw in range(len(state)):
        clock = draw if len(epoch) > 1 else 0
        now.draw, now.epoch, now.near = draw, epoch[clock], True
        load_state(world, values[draw], state[draw])
        load_values(world, values[draw])
        load_arguments(memory, sources, values[draw])
        if len(layers):
            load_networks(world, values[draw], modes, weights)
        load_disturbance(world, drift[draw], kick[draw], fresh[draw])
        now.grip, now.capture, now.assembled = 0.0, JOINED, False
        if len(grounds) + len(movers):
            load_extras(world, extras, values[draw])
        if now.absorbing:
            leave_out_missing(world)
        for body in range(state.shape[1]):
            for entry in range(state.shape[2]):
                states[draw, 0, body, entry] = state[draw, body, entry]
        _move(world, extras, Draw(values[draw], seen[draw]), elapsed[clock], drive, states[draw])
        if now.fault >= 0:
            break
    return now.recorded


@inline
def _move(
    world: World, extras: Extras, draw: Draw, time: Array, drive: Array, states: Array
) -> None:
    settings = world.settings[0]
    unbound = not (settings.drive + settings.grounded + settings.moving + settings.shaped)
    frame, window = 1, _WINDOW if len(world.traced) and unbound and not len(world.rods) else 1
    coasts = settings.ballistic and not (settings.grounded or settings.moving or settings.stepped)
    coasts = coasts and not (settings.shaped or settings.own_shapes)
    if not coasts:
        load_contacts(world.nodes, world.contacts, draw)
    if settings.shaped:
        load_holding(world, draw.values)
    while frame < len(time):
        clock = time[frame - 1]
        if coasts and (frame == 1 or not settings.near):
            frame, clock = coast(world, extras, draw, time, frame, states)
            if frame == len(time):
                break
            load_contacts(world.nodes, world.contacts, draw)
            settings.near = True
        if settings.drive:
            load_drive(settings, world.memory, drive[frame - 1])
        if settings.stepped:
            step_frame(world, clock, time[frame])
            store_state(world, states[frame])
            frame += 1
        else:
            frame += flow(world, extras, clock, time[frame : frame + window], states[frame:])
