"""From the model of some runs of solids to draws for each, with what there is to say about them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import softmax

from scmdyn._arrays import Array
from scmdyn.abduction.derivative_free import Sample, Target, sample
from scmdyn.encoders.mixture import Mixture
from scmdyn.engines.interface import Disturbance
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.inference.diagnostics import Diagnostics
from scmdyn.inference.encoded_solids import importance_sample
from scmdyn.inference.solid_errors import gaps_at_rest, misfits
from scmdyn.model.draws import Draws
from scmdyn.model.scales import Scales
from scmdyn.model.shooting import ShootingModel, Shot
from scmdyn.model.solids import SolidDynamics, shifted
from scmdyn.model.stage import Step
from scmdyn.physics.part import Body
from scmdyn.physics.rod import Rod

_DRAWS_EACH, _FEWEST_EACH = 40, 16  # draws for each particle of a chain, and particles in a chain
_MOST_POOLED = 16  # runs, beyond which the particles grow no more
_SWEEPS, _SWEEPS_EACH, _MOST_SWEEPS = 14, 10, 60  # at least, for each continuous unknown, at most
_CHEAPER = 3  # balls get this many times the particles, as their rollouts cost little
_LEAST_EFFECTIVE = 10  # particles
_SCORES = np.linspace(-4.0, 4.0, 2001)  # at which one scale is tried
_RATIO_SCORES = np.linspace(-2.5, 2.5, 5)  # the same, for one that takes rollouts


class _Replay(NamedTuple):
    """A run's `opening` and later `steps`, and whether each `[particle, contact]` ever `acted`."""

    opening: Step
    steps: list[Step]
    acted: Array


def refined_solids(
    model: ShootingModel,
    count: int,
    encoded: Sequence[Mixture],
    rng: np.random.Generator,
    tick: Callable[[], object],
    rough: bool = False,
) -> tuple[list[Draws], Diagnostics]:
    """With a `count` of no draws it only looks for misfits. `rough` draws get few sweeps."""
    target, draws, (each, sweeps) = Target(model), [], _budget(model, count)
    with np.errstate(all="ignore"):  # draws that fly off become NaN, and count as wide jumps
        wanted, sweeps = count or _FEWEST_EACH, _SWEEPS if rough else sweeps
        found = importance_sample(target, encoded, wanted, each, rough, rng)
        found = found or sample(target, wanted, each, sweeps, rng, tick)
        particles, which = np.unique(found.scores, axis=0, return_inverse=True)
        replays = [_replayed(target, run, particles) for run in range(len(model.runs))]
        each_run = np.stack([target.on_grid(run, own.steps) for run, own in enumerate(replays)])
        sds = model.scales.sds(target.scale_scores(each_run[:, which], rng))
        scores = _with_idle_redrawn(target, found.scores, [r.acted[which] for r in replays], rng)
        openings = [target.opening(run, scores) for run in range(len(model.runs))]
        _draw_other_scales(model, openings, sds, rng)
        if "impact_friction" in model.scales.unknown and count:
            _draw_impact_friction(model, replays, which, sds, rng)
        scales, density, verdicts = model.scales.named(sds), np.zeros(len(sds)), []
        typical = {name: float(np.median(own)) for name, own in scales.items()}
        for (start, shots), opening, replay in zip(model.episodes, openings, replays, strict=True):
            density -= np.square(opening.residuals).sum(axis=1) / 2
            density += start.log_factor(opening) + start.log_marginal(opening, sds)
            jumps = []
            for shot, step in zip(shots, replay.steps, strict=True):
                step = step._replace(states=step.states[which], hits=step.hits[which])
                density += shot.log_marginal(step, sds)
                jumps.append(np.median(shot.jumps(step), axis=0))
            verdicts.append(misfits(start.track, np.array(jumps), typical))
        for (start, shots), opening in zip(model.episodes if count else (), openings, strict=False):
            unknowns = opening.values[:, start.coordinates.prior.column]
            states = _true_states(shots, opening, scales["model_error"], rng)
            draws.append(Draws(start.run, unknowns, states, None, scales, model.scales, density))
    label = model.runs[0].label if len(model.runs) == 1 else ""
    problems = [problem for own, _ in verdicts for problem in own]
    if found.effective < _LEAST_EFFECTIVE:
        problems.append(
            f"{label}The chains disagree, and are worth only about {found.effective:.0f} draws, so "
            "the band may be too narrow. Ask for more draws, or narrow the widest priors."
        )
    notes = tuple(label + note for note in _notes(model, found, rough))
    return draws, Diagnostics(tuple(problems), notes, misfit=max(size for _, size in verdicts))


def _budget(model: ShootingModel, draws: int) -> tuple[int, int]:
    """The particles in a chain, and the sweeps."""
    # Few settings may hold a pile up, and those are cheap to try.
    fewest = _FEWEST_EACH * (1 + all(track.rests() for track in model.tracks))
    # Pooled runs make the likelihood sharp and rugged, and a short chain settles on one bump.
    each = max(draws // _DRAWS_EACH, fewest) * min(len(model.runs), _MOST_POOLED) ** 0.5
    each *= 1 if model.runs[0].scene.rigid else _CHEAPER
    smooth = int(np.sum(~Prior(model.runs[0].scene).discrete))
    return round(each), min(_SWEEPS + _SWEEPS_EACH * smooth, _MOST_SWEEPS)


def _replayed(target: Target, run: int, particles: Array) -> _Replay:
    step = opening = target.opening(run, particles)
    steps, acted = [], []
    for shot in target.model.episodes[run][1]:
        step, touched = shot.traced(step.vector, step.values)
        steps.append(step)
        acted.append(touched)
    return _Replay(opening, steps, np.any(acted, axis=0))


def _with_idle_redrawn(
    target: Target, scores: Array, acted: Sequence[Array], rng: np.random.Generator
) -> Array:
    """One Metropolis step that needs no rollout: unknowns that never acted come from the prior."""
    idle = np.ones(scores.shape, bool)
    for run, (start, _) in enumerate(target.model.episodes):
        idle[:, target.columns[run][: len(start.initial)]] = False
        idle[:, target.unknowns(run)] &= _idle(start.run.scene, acted[run])
    new = np.where(idle, rng.standard_normal(scores.shape), scores)
    accepted = np.log(rng.random(len(new))) < target.log_belief(new) - target.log_belief(scores)
    return np.where(accepted[:, None], new, scores)


def _idle(scene: Scene, acted: Array) -> Array:
    """`[draw, component]`: unknowns of unused contacts, and masses that met only fixed things."""
    idle, bodies = np.zeros((len(acted), len(scene.known)), bool), len(scene.bodies)
    weighed, prior = np.zeros((len(acted), bodies), bool), Prior(scene)
    for contact, used in zip(scene.contacts, acted.T, strict=True):
        for columns in contact.columns.values():
            idle[:, columns] = ~used[:, None]
        if max(contact.ends) < bodies:
            weighed[:, contact.ends] |= used[:, None]
    for p in scene.placements:
        if not (p.part._touches or isinstance(p.part, Body)):
            weighed[:, [end for end in p.ends if end < bodies]] = True
    idle[:, scene.of_bodies("mass")] = ~weighed & (not scene.variables)  # a rate may read a mass
    for formula in reversed(scene.formulas):  # each parent has that one use
        idle[:, formula.read] = idle[:, [formula.column]]
    return ~(~idle @ (prior.source[:, None] == np.arange(len(prior))))


def _draw_other_scales(
    model: ShootingModel, openings: Sequence[Step], sds: Array, rng: np.random.Generator
) -> None:
    """Fill in the scales that the tracks tell with no equations: the noises and the shape error."""
    scales, starts = model.scales, [start for start, _ in model.episodes]
    for name in (name for name in scales.unknown if scales.group[name] in scales.noises):
        tried = _along(scales, name)[:, None]
        each = [s.log_marginal(o, tried)[:, 0] for s, o in zip(starts, openings, strict=True)]
        sds[:, scales.group[name]] = _drawn(scales, name, np.sum(each, axis=0), len(sds), rng)
    if (name := "shape_error") in scales.unknown:
        middles = [np.median(opening.values, axis=0) for opening in openings]
        squares, noise = np.concatenate(list(map(gaps_at_rest, model.tracks, middles))).T
        variance = _along(scales, name)[:, scales.group[name], None] ** 2 + noise
        log_likelihood = -np.sum(np.log(variance) + squares / variance, axis=1) / 2
        sds[:, scales.group[name]] = _drawn(scales, name, log_likelihood, len(sds), rng)


def _draw_impact_friction(
    model: ShootingModel,
    replays: Sequence[_Replay],
    which: Array,
    sds: Array,
    rng: np.random.Generator,
) -> None:
    """Fill it in, given each draw's unknowns, from the stretches that hold an impact.

    It is left out of the sampler, where it would blur a friction that impacts alone tell.
    """
    scales, name = model.scales, "impact_friction"
    ratios = _along(scales, name)[:, scales.group[name]]
    log_likelihood = np.zeros((len(_RATIO_SCORES), len(sds)))
    for (_, shots), replay in zip(model.episodes, replays, strict=True):
        for shot, (before, step) in zip(
            shots, pairwise([replay.opening, *replay.steps]), strict=True
        ):
            assert isinstance(shot.dynamics, SolidDynamics)
            for index, score in enumerate(_RATIO_SCORES if step.hits.any() else ()):
                flawed = shot.dynamics.flawed(impact_friction=np.interp([score], _SCORES, ratios))
                tried = replace(shot, dynamics=flawed).traced(before.vector, before.values)[0]
                tried = tried._replace(states=tried.states[which])
                log_likelihood[index] += shot.log_marginal(tried, sds)
    within = np.abs(_SCORES) <= _RATIO_SCORES[-1]
    scores = _SCORES[within, None]
    weights = softmax(
        CubicSpline(_RATIO_SCORES, log_likelihood)(scores[:, 0]) - scores**2 / 2, axis=0
    )
    picked = np.sum(weights.cumsum(axis=0)[:-1] < rng.random(len(sds)), axis=0)
    sds[:, scales.group[name]] = ratios[within][picked]


def _along(scales: Scales, name: str) -> Array:
    """`sds` with one scale at each of `_SCORES`."""
    return scales.sds(np.outer(_SCORES, [own == name for own in scales.unknown]))


def _drawn(
    scales: Scales, name: str, log_likelihood: Array, count: int, rng: np.random.Generator
) -> Array:
    sds = _along(scales, name)[:, scales.group[name]]
    return rng.choice(sds, count, p=softmax(log_likelihood - _SCORES**2 / 2))


def _true_states(
    shots: Sequence[Shot], opening: Step, kick: Array, rng: np.random.Generator
) -> Array:
    """`[draw, time, body, :]`: the track, with its errors.

    The equations fill its gaps, with kicks of the sd `kick[draw]` for a body that is not seen.
    """
    track, scene, values = shots[0].track, shots[0].run.scene, opening.values
    errors = track.sd * rng.standard_normal((len(values), 1, *track.mean.shape[1:]))
    states = shifted(scene, np.broadcast_to(track.mean, errors.shape), errors)
    states[:, :1] = np.where(np.isnan(states[:, :1]), opening.states, states[:, :1])
    for shot in shots:
        frames = slice(shot.first, shot.last + 1)
        own = states[:, frames]
        if not shot.first or scene.placed(Rod):
            own[:, 0] = shot.dynamics.geometry(shot.scene).settle(values, own[:, 0])
        if np.isnan(own).any():
            unseen = np.asarray(np.isnan(track.mean[frames, :, 0]).any(axis=0))
            kicks = rng.standard_normal((len(values), len(unseen), scene.freedoms))
            kicks *= np.outer(kick, unseen)[..., None]
            forcing = Disturbance(np.zeros_like(kicks), kicks)
            motion = shot.dynamics.advance(shot.scene, values, own[:, 0], shot.time, forcing)
            track.variables.restore(motion.states, shot.first)
            own[...] = np.where(np.isnan(own), motion.states, own)
    return states


def _notes(model: ShootingModel, found: Sample, rough: bool) -> Iterator[str]:
    if found.power < 1:
        cure = "Leave refine out" if rough else "Narrow the widest priors"
        yield (
            f"Sampling stopped with the data at {found.power:.0%} of their weight, so the "
            f"posterior is wider than they allow. {cure} to sharpen it."
        )
    if any(run.scene.rigid and "orientation" not in run.fields for run in model.runs):
        yield "No orientation was measured, so it rests on its prior and on the positions alone."
