"""What the bends of each path between impacts say about the forces on it.

The scene's own engine gives the accelerations along the measured path, so any part that an
engine can run is read here without being named.
"""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from scmdyn._arrays import Array
from scmdyn.encoders.approaches import Approaches, Contacts, supports
from scmdyn.encoders.readings import (
    Channel,
    Readings,
    Tokens,
    coefficients_of,
    coordinates,
    first_fit,
    ranks,
)
from scmdyn.encoders.tracks import Tracks
from scmdyn.engines.choice import engine_for
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.physics.ball import Ball
from scmdyn.physics.pivot import Pivot
from scmdyn.physics.rod import Rod
from scmdyn.physics.wall import Wall

FEATURES = 16
_LONGEST = 50  # frames in one piece of a flight
_DEGREES = np.arange(2, 6)
_STRIDE = 3  # frames between the states at which accelerations are taken
_SMOOTHING = 9  # frames behind each such state
_INSTANT = 0.01  # of a frame
_NUDGE = 1e-4  # of a score
_ROUNDS = 4
_FLOOR = 0.01  # the relative error that no reading is better than


def flight_columns(scene: Scene) -> Array:
    """The columns of `values` that can change an acceleration between impacts."""
    inert = Ball | Wall | Pivot
    if all(p.part._touches or isinstance(p.part, inert) for p in scene.placements):
        return np.append(scene.parameters["gravity"].columns[None], scene.of_bodies("drag"))
    idle = [own for p in (*scene.contacts, *scene.placed(Wall)) for own in p.columns.values()]
    idle += [scene.of_bodies("radius"), scene.of_bodies("inertia")]
    return np.setdiff1d(np.arange(len(scene.known)), np.concatenate(idle))


def flight_unknowns(scene: Scene, prior: Prior) -> Array:
    return np.setdiff1d(prior.source[scene.with_ancestors(flight_columns(scene))], [-1])


class FreeFlight:
    """The accelerations that the scene has along the measured paths, if nothing collides."""

    def __init__(self, tracks: Tracks, contacts: Contacts) -> None:
        scene, clock = tracks.scene, tracks.clock
        free = tuple(p for p in scene.placements if not p.part._touches)
        self._engine = engine_for(replace(scene, placements=free, timing="event"))
        self._tracks = tracks
        count, width = -(-len(clock) // _STRIDE) + 1, min(_SMOOTHING, len(clock))
        self._frames = np.unique(np.linspace(0, len(clock) - 1, count).round().astype(int))
        near = (self._frames - width // 2).clip(0, len(clock) - width)[:, None] + np.arange(width)
        self._supports = list(supports(tracks, contacts, near))
        lag = clock[near] - clock[self._frames, None]
        smoother = np.linalg.pinv(lag[..., None] ** np.arange(3))[:, :2]
        smooth = np.einsum("fkw,rfwba->kfrba", smoother, tracks.position[:, near], optimize=True)
        self._states = np.zeros((*smooth.shape[1:-1], 2 * scene.freedoms))
        self._states[..., scene.position] = smooth[0]
        self._states[..., scene.velocity] = smooth[1] / tracks.step

    def bend(self, values: Array) -> Array:
        """Paths `[run, time, body, axis, variant]` for `values[run, variant, column]`."""
        tracks, (runs, variants, _) = self._tracks, values.shape
        # The first instant lets the engine put the state on the rods' constraints.
        instants = _INSTANT * tracks.step * np.arange(3 if tracks.scene.placed(Rod) else 2)
        values, changes = values.reshape(runs * variants, -1), []
        for time, state in zip(tracks.time[self._frames], self._states, strict=True):
            motion = self._engine.advance(values, state.repeat(variants, axis=0), time + instants)
            velocity = motion.states[..., tracks.scene.velocity]
            changes.append(velocity[:, -1] - velocity[:, -2])
        acceleration = np.nan_to_num(changes, posinf=0, neginf=0) * tracks.step / _INSTANT
        for body, normal, held in self._supports:  # a wall bears what lies on it
            pressing = np.minimum(acceleration[:, :, body] @ normal, 0) * held.repeat(variants, 1)
            acceleration[:, :, body] -= pressing[..., None] * normal
        path = CubicSpline(tracks.clock[self._frames], acceleration).antiderivative(2)(tracks.clock)
        return path.reshape(len(path), runs, variants, *path.shape[2:]).transpose(1, 0, 3, 4, 2)


def read_flights(
    tracks: Tracks, contacts: Contacts, found: Approaches
) -> tuple[Tokens, list[Readings], Array, Array]:
    """A token for each piece of a flight, its readings, a first fit, and that fit's `bend`."""
    scene, prior, flight = tracks.scene, tracks.prior, FreeFlight(tracks, contacts)
    run, body, first, length = _pieces(tracks, found)
    offsets = np.arange(max(min(_LONGEST, len(tracks.clock)), _DEGREES[-1] + 1))
    frames = first[:, None] + np.minimum(offsets, length[:, None] - 1)
    where = run[:, None], frames, body[:, None]
    usable = tracks.located[where] & (offsets < length[:, None])
    counts, time = usable.sum(axis=1), tracks.clock[frames]
    middle, half = (time[:, -1] + time[:, 0]) / 2, (time[:, -1] - time[:, 0]) / 2
    powers = np.polynomial.legendre.legvander(
        (time - middle[:, None]) / half[:, None], _DEGREES[-1]
    )
    basis, triangle = np.linalg.qr(powers * usable[..., None])
    basis = (basis * np.sign(np.einsum("nii->ni", triangle))[:, None]).mT
    basis *= (np.arange(basis.shape[1]) < counts[:, None])[..., None]
    path = tracks.position[where] - tracks.position[run, first, body][:, None]
    shape, noise = basis @ path, tracks.noise[run]
    token, degree, axis = np.nonzero(
        np.repeat(counts[:, None, None] > _DEGREES[:, None], scene.axes, 2)
    )
    sizes = np.linalg.norm(shape, axis=2)
    sd = np.hypot(noise[token], _FLOOR * sizes[token, _DEGREES[degree]])

    unknowns = flight_unknowns(scene, prior)
    nudges = np.vstack([np.zeros(len(prior)), np.eye(len(prior))[unknowns]]) * _NUDGE
    scores = np.zeros((len(tracks.seen), len(prior)))
    for _ in range(_ROUNDS):
        (_, place), (plain_slope, slope) = coordinates(prior, scores)
        bend = flight.bend(prior.fill(prior.at(scores)[:, None] + nudges * plain_slope[:, None]))
        expected = bend[where].reshape(*frames.shape, scene.axes * len(nudges))
        expected = (basis[:, _DEGREES] @ expected).reshape(-1, len(_DEGREES), *bend.shape[3:])
        expected = expected[token, degree, axis]
        coefficients = np.zeros((len(token), len(prior)))
        coefficients[:, unknowns] = (expected[:, 1:] - expected[:, :1]) / _NUDGE
        coefficients /= np.where(slope > 0, slope, np.inf)[run[token]]
        target = shape[token, _DEGREES[degree], axis] - expected[:, 0]
        target += np.einsum("np,np->n", coefficients, place[run[token]])
        channel, logarithmic = Channel.BEND_2 + degree, np.ones(len(token), bool)
        bends = Readings(run[token], token, channel, logarithmic, coefficients, target, sd)
        readings = [bends, *_rod_lengths(tracks, where, usable)]
        fitted = first_fit(prior, Readings.joined(readings), scores, 3)
        moved = np.abs(fitted - scores).max(axis=1)
        scores = scores + (fitted - scores) / np.maximum(moved / 1.5, 1)[:, None]

    left = (path - basis.mT @ shape) * usable[..., None]
    misfit = np.sqrt((left**2).mean(axis=2).sum(axis=1) / np.maximum(counts - 6, 1)) / noise
    resting = np.zeros(tracks.located.shape)
    resting[found.run, found.frame, found.body] = found.resting
    features = [
        *np.arcsinh(sizes[:, 1:].T / noise) / 3,
        np.log(0.3 + misfit),
        np.log(half) / 2 - 1,
        counts / length,
        np.log(noise / tracks.speed[run]) / 2,
        np.log(tracks.speed[run] / tracks.radii[body]) / 2 + 1,
        np.log(moved[run] + 1e-3) / 3 + 1,  # how far the fit was from settled
        resting[where].max(axis=1),
        np.tanh(tracks.blind[where].max(axis=1) / 5),
        (np.bincount(scene.linkages)[scene.linkages] > 1)[body],
        np.full(len(run), scene.axes - 2),
        np.ones(len(run)),
    ]
    tokens = Tokens(run, body, middle, np.arange(len(run)), np.column_stack(features))
    return tokens, readings, scores, bend[..., 0]


def _pieces(tracks: Tracks, found: Approaches) -> tuple[Array, Array, Array, Array]:
    """The run, body, first frame and length of each stretch that holds no impact."""
    linkages, hard = tracks.scene.linkages, ~found.resting
    struck = np.zeros(tracks.located.shape, bool)
    struck[found.run[hard], found.frame[hard], linkages[found.body[hard]]] = True
    free = (tracks.present & ~struck[..., linkages]).transpose(0, 2, 1)
    edges = np.diff(free.astype(np.int8), axis=2, prepend=0, append=0)
    run, body, first = np.nonzero(edges > 0)
    length = np.nonzero(edges < 0)[2] - first
    parts = -(-length // _LONGEST) * (length >= 3)
    flight = np.repeat(np.arange(len(run)), parts)
    start, stop = ((ranks(flight) + i) * length[flight] // parts[flight] for i in (0, 1))
    return run[flight], body[flight], first[flight] + start, stop - start


def _rod_lengths(tracks: Tracks, where: tuple[Array, ...], usable: Array) -> list[Readings]:
    """The mean distance between each rod's ends, for each piece of the flight of either."""
    scene, values, readings = tracks.scene, tracks.typical, []
    run, frames, body = where
    pivots = {p.ends[0]: p.columns["pivot_position"] for p in scene.placed(Pivot)}
    for rod in scene.placed(Rod):
        for own, far in (rod.ends, rod.ends[::-1]):
            token = np.flatnonzero(body[:, 0] == own)
            at, weight = (run[token], frames[token]), usable[token]
            if far in pivots:
                pivot, anchor = pivots[far], values[pivots[far]]
            else:
                pivot, anchor = np.full(scene.axes, -1), tracks.position[*at, far]
                weight = weight & tracks.located[*at, far]
            if not len(token):
                continue
            span = tracks.position[*at, own] - anchor
            distance = np.maximum(np.linalg.norm(span, axis=2), 1e-100)
            count, length = weight.sum(axis=1), rod.columns["rod_length"]
            share = weight / np.maximum(count, 1)[:, None]
            direction = np.einsum("nw,nwa->na", share / distance, span)
            columns = np.tile(np.append(length, pivot), (len(token), 1))
            weights = np.column_stack([np.ones(len(token)), direction])
            sd = 2 * tracks.noise[run[token, 0]] / np.sqrt(np.maximum(count, 1))
            fields = (
                run[token, 0],
                token,
                np.full(len(token), Channel.ROD_LENGTH.value),
                np.zeros(len(token), bool),
                coefficients_of(tracks.prior, columns, weights),
                (share * distance).sum(axis=1) - values[length],
                np.hypot(sd, 0.01 * _FLOOR * values[length]),
            )
            readings.append(Readings(*(field[count > 0] for field in fields)))
    return readings
