"""Fresh simulated runs that are like the user's, and more varied."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.encoders.evidence import Evidence, read
from scmdyn.encoders.readers import READERS
from scmdyn.encoders.states import States
from scmdyn.encoders.tracks import Tracks
from scmdyn.engines.choice import engine_for
from scmdyn.engines.interface import Disturbance
from scmdyn.graph.arrangements import ARRANGEMENTS
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.graph.sinking import vanished
from scmdyn.graph.starts import draw_states
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.model.solids import SolidDynamics
from scmdyn.physics.rod import Rod
from scmdyn.physics.wall import Wall

# Each pair bounds a log-uniform draw.
_NOISE = (0.5, 2.0)  # of the example's noise
_SPARSE_NOISE = (0.2, 2.0)  # where frames are few, the curvature passes for noise
_PACE = (0.5, 2.0)  # of the example's velocities
_JITTER = (0.03, 1.0)  # of the example's spread of positions, and of velocities
_KICK = (1e-4, 0.03)  # of an impulse
_DRIFT = (1e-4, 0.03)  # of the speed, gained over the whole run
_ANYWHERE = 0.5  # the share of runs that start anywhere, if walls or rods bound where that is
_GAPPY = 0.25  # the share of runs that get fresh gaps
_OPENING = 6  # frames from which an example's first velocity is read


class Example(NamedTuple):
    """What simulations copy from one of the user's runs."""

    time: Array
    start: Array  # [body, :]
    spread: Array  # of each entry of a body's state
    noise: Array  # of each entry
    measured: Array  # [time, body, entry]
    present: Array


class Lesson(NamedTuple):
    """Simulated runs as the network reads them, with the scores that made them."""

    evidence: Evidence
    scores: Array
    traits: Array


def example_of(run: Run) -> Example:
    scene, tracks = run.scene, Tracks.of([run])
    path = np.concatenate([tracks.position[0], tracks.rim[0] / tracks.radii[:, None]], axis=-1)
    opening = min(_OPENING, len(run.time))
    start = np.zeros(run.seen.shape[1:])
    for body, first in enumerate(tracks.located[0].argmax(axis=0)):
        frames = np.arange(opening) + min(first, len(run.time) - opening)
        lag = run.time[frames] - run.time[frames[0]]
        start[body] = np.polynomial.polynomial.polyfit(lag, path[frames, body], 1).ravel()
    lag = int(np.clip(len(run.time) // 20, 1, 5))
    rates = (path[lag:] - path[:-lag]) / (run.time[lag:] - run.time[:-lag])[:, None, None]
    there = run.present.any(axis=0)
    spread = np.append(path[:, there].std((0, 1)), np.sqrt((rates[:, there] ** 2).mean((0, 1))))
    noise = np.zeros(len(spread))
    for name, entries in run.fields.items():
        noise[entries] = run.rough_noise[name]
    noise[scene.position] = tracks.noise[0]
    return Example(run.time, start, spread, noise, np.isfinite(run.seen), run.present)


def lesson(
    scene: Scene, examples: Sequence[Example], count: int, seed: np.random.SeedSequence
) -> Lesson | None:
    """Up to `count` runs, on the frames of the first example. None if none could be integrated."""
    scores, tracks = simulated(scene, examples, count, np.random.default_rng(seed))
    if not len(scores):
        return None
    evidence, traits = read(tracks)
    return Lesson(evidence, scores, traits.values)


def lesson_like(like: Run, reader: str, count: int, seed: np.random.SeedSequence) -> Lesson | None:
    """Up to `count` runs of the state-space model itself, with the frames and inputs of `like`."""
    rng, example = np.random.default_rng(seed), READERS[reader].stacked([like])
    scene, scales = example.scene, Scales([like])
    dynamics = (SolidDynamics if scene.rigid else Dynamics)(like)
    scores = rng.standard_normal((count, example.width))
    if len(vague := np.flatnonzero(~example.drawn)):
        initial = dynamics.initial_state()
        scores[:, vague] = initial.guess[initial.of_variables][vague]
    firsts, scores = np.hsplit(scores, [len(example.first)])
    values, state = example.prior.values(scores), np.zeros((count, *like.seen.shape[1:]))
    if scene.tangible:
        state = _around(States.of([like]), values, rng)
    example.first.fill(state, firsts)
    sds = scales.named(scales.sds(rng.standard_normal((count, len(scales.unknown)))))
    paths = [state[:, None]]
    for first, last in pairwise(like.knots):
        time = like.time[first : last + 1]
        disturbance = dynamics.process_sds(sds) * rng.standard_normal((count, *dynamics.shape))
        forcing = dynamics.forcing(disturbance, time[-1] - time[0], 0.0)
        paths.append(dynamics.advance(scene, values, paths[-1][:, -1], time, forcing).states[:, 1:])
    states = np.concatenate(paths, axis=1)
    kept = np.isfinite(states).all(axis=(1, 2, 3))
    kept &= (states[:, :, scene.relative, scene.value] > 0).all(axis=(1, 2))
    if not kept.any():
        return None
    for name, _, rows, entries, relative in like.channels:
        own, noise = states[:, :, rows, entries], _between(rng, _SPARSE_NOISE, count)[..., None]
        errors = like.noise_guess(name) * noise * rng.standard_normal(own.shape)
        own[...] = own * np.exp(errors) if relative else own + errors
    lost = _gaps(states.shape[:3], rng)[..., None]
    states[np.isnan(like.seen) | lost] = np.nan
    evidence, traits = READERS[reader].read(replace(example, seen=states[kept]))
    return Lesson(evidence, scores[kept], traits.values)


def simulated(
    scene: Scene, examples: Sequence[Example], count: int, rng: np.random.Generator
) -> tuple[Array, Tracks]:
    """Scores from the prior, and noisy runs with them. The examples share frames and bodies."""
    prior, time, there = Prior(scene), examples[0].time, examples[0].present.any(axis=0)
    chosen = [examples[i] for i in rng.integers(len(examples), size=count)]
    like = Example(*map(np.stack, zip(*chosen, strict=True)))
    scores = rng.standard_normal((count, len(prior)))
    values, acting = prior.values(scores), scene.without(bodies=np.flatnonzero(~there).tolist())
    start = _starts(acting, values, like, rng)
    shape = count, len(scene.bodies), scene.freedoms
    rate = like.spread[:, None, scene.freedoms :] / (time[-1] - time[0])
    drift = rng.standard_normal(shape) * _between(rng, _DRIFT, count) * rate
    kick = rng.standard_normal(shape) * _between(rng, _KICK, count)
    states = engine_for(acting).advance(values, start, time, Disturbance(drift, kick)).states
    kept = np.isfinite(states).all(axis=(1, 2, 3))

    states = vanished(acting, values, states)
    present = there & np.isfinite(states[..., 0])
    entries = np.flatnonzero(like.measured.any(axis=(0, 1, 2)))
    noise = (like.noise[:, None] * _between(rng, _NOISE, count))[:, None][..., entries]
    states[..., entries] += noise * rng.standard_normal((*states.shape[:-1], len(entries)))
    states[~_measured(like, rng)] = np.nan
    return scores[kept], Tracks(scene, time, states[kept], present[kept])


def _between(rng: np.random.Generator, bounds: tuple[float, float], count: int) -> Array:
    return np.exp(rng.uniform(np.log(bounds[0]), np.log(bounds[1]), (count, 1, 1)))


def _around(like: States, values: Array, rng: np.random.Generator) -> Array:
    """First states, in which each entry is scattered by as much as it changes in the one run."""
    if like.scene.start in ARRANGEMENTS:
        return draw_states(like.scene, values, rng)
    (mean,), (sd,) = like.rough
    spread = np.ma.array(mean, mask=np.isinf(sd)).std(axis=0).filled(0.0)
    scatter = rng.standard_normal((len(values), *spread.shape)) * spread
    state = mean[0] + scatter * _between(rng, _JITTER, len(values))
    return Geometry(like.scene).settle(values, state, like.time[0])


def _starts(scene: Scene, values: Array, like: Example, rng: np.random.Generator) -> Array:
    count, geometry, rates = len(values), Geometry(scene), slice(scene.freedoms, None)
    scatter = like.spread[:, None] * rng.standard_normal(like.start.shape)
    jitter = _between(rng, _JITTER, count)
    state = like.start + jitter * scatter
    anywhere = rng.random(count) < _ANYWHERE * bool(scene.placed(Wall) or scene.placed(Rod))
    state[anywhere, :, rates] = scatter[anywhere, :, rates]
    state[..., rates] *= _between(rng, _PACE, count)
    state[:, ~scene.spinning, scene.angle] = state[:, ~scene.spinning, scene.angular_velocity] = 0

    # Bodies that overlap a little are moved apart. Those that overlap more are placed afresh.
    position = state[..., scene.position]
    clashes = geometry.gaps(values, position)[0] < -0.3 * geometry.reaches(values)
    ends = np.array([contact.ends for contact in geometry.contacts], np.intp).reshape(-1, 2)
    lost = clashes @ (ends[..., None] == np.arange(len(scene.bodies))).any(axis=1)
    lost |= anywhere[:, None]
    if scene.placed(Rod):
        lost[:] = lost.any(axis=1, keepdims=True)
    if scene.placed(Wall) or scene.placed(Rod):
        rows = lost.any(axis=1)
        with suppress(InputError):  # a scene too crowded for that keeps the starts that it has
            given = np.where(lost[..., None], np.nan, position)[rows]
            position[rows] = draw_states(scene, values[rows], rng, given)[..., scene.position]
    return geometry.settle(values, state)


def _measured(like: Example, rng: np.random.Generator) -> Array:
    """The example's own gaps in half of the runs, and fresh ones in some."""
    whole = rng.random((len(like.measured), 1, 1, 1)) < 0.5
    measured = like.measured | (whole & like.measured.any(axis=1, keepdims=True))
    lost = _gaps(measured.shape[:3], rng)
    lost &= (measured[..., 0] & ~lost).sum(axis=1, keepdims=True) >= 3
    return measured & ~lost[..., None]


def _gaps(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """`[run, time, body]`."""
    count, frames, bodies = shape
    share = rng.uniform(0, 0.4, (count, 1, 1)) * (rng.random((count, 1, 1)) < _GAPPY)
    length = _between(rng, (1, max(min(frames / 6, 20), 1)), count)
    block = (np.arange(frames)[:, None] / length + rng.random((count, 1, bodies))).astype(np.intp)
    return np.take_along_axis(rng.random((count, frames + 1, bodies)), block, axis=1) < share
