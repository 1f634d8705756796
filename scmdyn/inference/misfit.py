"""Signs that the declared model cannot produce the data, as sentences."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.stats import chi2

from scmdyn._arrays import Array
from scmdyn._formats import moment
from scmdyn.abduction.evidence import Mode
from scmdyn.abduction.riccati import solve
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.variables import NeuralRate
from scmdyn.inference.diagnostics import Spell
from scmdyn.model.errors import KNEE
from scmdyn.model.run import MAD, Run
from scmdyn.model.transition import Transition

_WINDOW = 7  # frames, of which most must be far off to be more than a tracker's stray points
_RARE = 1e-4  # the chance that a right model shows such a disturbance anywhere
# Scales beyond these are no longer small corrections to the equations. That of the drift is the
# change of velocity, over the mean speed, that it makes while a body crosses the scene.
_MOST_KICK, _MOST_DRIFT = 0.2, 0.8
# A variable's drift, over its spread in a period, and the share of its motion that the drift gives.
_LARGE_DRIFT, _MOSTLY = 0.25, 0.5
_UNUSUAL = 3.0  # times the drift that earlier runs showed
_SLIGHT = 0.05  # of a variable's spread: an error that is no fault, even if it lasts a few frames
_SLIGHT_SHIFT = 0.02  # the same for a body, in radii
_ODD_KICK = 0.1  # the least size of one kick that is worth a word
_LASTING = 2.0  # times its median: the most of a body's drift that counts as acting throughout
_CROSSING = 4.0  # the scene's width, in sd of the positions
_LEANING = 3.0  # log evidence
_TIGHTER, _EXCUSED = 0.1, 0.3  # the share of the scales that is tried; a scale that excuses all
_MOST_NOISE = 6.0  # times the roughness of the tracks
_MOST_UNEXPLAINED = 1 / 3  # of a run
_MANY_PUSHED = 4  # bodies. Outside causes on so many are no one hand, and count threefold.
_LEAP = 5.0  # times the steps before and after it: a step of a track that no motion makes
_MOST_NAMED = 3


def misfits(mode: Mode) -> tuple[list[str], list[str]]:
    """The problems, and what is worth a note."""
    problems, notes = [], []
    for run, scores, far in zip(mode.model.runs, residuals(mode), strays(mode), strict=True):
        own = [*_leaps(run), *_faults_throughout(mode, run), *_lost(run, far)]
        own += _noises(mode, run, scores)
        kicks = list(_odd_kicks(mode, run))
        problems += [run.label + sentence for sentence in (*own, *(s for s, bad in kicks if bad))]
        notes += [
            run.label + sentence
            for sentence in (*_outside_causes(run), *(s for s, bad in kicks if not bad))
        ]
    return problems, notes


def wrong_throughout(mode: Mode) -> bool:
    """Whether every run has a problem that is not confined to some moment."""
    return all(_faults_throughout(mode, run) for run in mode.model.runs)


def _faults_throughout(mode: Mode, run: Run) -> list[str]:
    each = _mostly_unexplained(run), _large_drift(mode, run), _wrong_rates(mode, run)
    return [*_no_motion(mode, run)] or [*chain(*each)]


def spells(run: Run) -> list[Spell]:
    """The times in which outside causes acted."""
    edges = np.diff(run.mask("unexplained"), axis=0, prepend=False, append=False)
    bodies, knots = (each.reshape(-1, 2) for each in np.nonzero(edges.T))
    times = run.time[run.knots[knots]].tolist()
    found = [
        Spell(run.episode, run.scene.bodies[body], *own)
        for body, own in zip(bodies[:, 0], times, strict=True)
    ]
    return sorted(found, key=lambda spell: spell.start)


def leaning(mode: Mode, excused: Collection[int] = ()) -> bool:
    """Whether the data clearly call for the model's error, outside the `excused` stages."""
    scales, linear = mode.model.scales, list(mode.fit.linear)
    if scales.exact:
        return bool(mode.model.correlation)
    process, sds = scales.process, np.tile(np.append(mode.fit.sds, _EXCUSED), (2, 1))
    sds[1, process] *= _TIGHTER
    for index in excused:  # their process noise goes to a further group, whose scale is wide
        groups = linear[index].groups
        groups = np.where(np.isin(groups, process), sds.shape[1] - 1, groups)
        linear[index] = replace(linear[index], groups=groups)
    counts = np.bincount(np.concatenate([each.groups for each in linear]), minlength=sds.shape[1])
    policy = solve(linear, sds, feedback=False)
    loose, tight = policy.log_volume - policy.least_cost - np.log(sds) @ counts
    return bool(loose - tight > _LEANING)


def residuals(mode: Mode) -> Iterator[Array]:
    """For each run, the errors `[time, body, :]` in sd, and NaN where nothing counts."""
    scores = {run: np.full(run.seen.shape, np.nan) for run in mode.model.runs}
    for stage, linear in zip(mode.model.stages, mode.fit.linear, strict=True):
        seen = stage.measurement
        errors = seen.errors(linear.states[None])[0] / (mode.fit.sds[seen.group] * seen.relative)
        scores[stage.run][seen.frame, seen.body, seen.entry] = errors
    yield from scores.values()


def strays(mode: Mode) -> Iterator[Array]:
    """For each run, whether each `[time, body]` is off by more than noise, and enough to matter.

    A fine sensor shows vibrations that matter to no answer. And an impact that comes early or late
    is in the wrong place in between.
    """
    for run, scores in zip(mode.model.runs, residuals(mode), strict=True):
        least, scene = np.full(run.seen.shape, 1.5 * KNEE), run.scene
        slight = {name: _SLIGHT * run.sizes[str(name)] for name in scene.variables}
        slight |= {"position": _SLIGHT_SHIFT * run.radius, "angle": _SLIGHT_SHIFT}
        for name, noise, rows, entries, _ in run.channels:
            sd = mode.fit.sds[mode.model.scales.group[noise]] * run.relative_noise[:, rows, entries]
            least[:, rows, entries] = np.maximum(1.5 * KNEE, slight.get(name, 0.0) / sd)
        far = np.asarray((np.abs(scores) > least).any(axis=2))
        for _, stage, linear in mode.fit.transitions:
            if stage.run is run and linear.hits.any() and far[stage.first : stage.last + 1].any():
                delays = stage.delays(linear.point.control[None])[0] * run.radius / run.speed
                apart = np.abs(run.time[:, None] - linear.events["time"]).min(axis=1)
                far &= apart[:, None] >= np.abs(delays)
        yield far


def _disturbances(mode: Mode, run: Run) -> tuple[list[Transition], Array]:
    """A run's transitions, and the sizes of their `[stretch, drift or kick, body]`."""
    own = [(stage, linear.point) for _, stage, linear in mode.fit.transitions if stage.run is run]
    each = [stage.disturbance(point.vector[None], point.control[None])[0] for stage, point in own]
    return [stage for stage, _ in own], np.linalg.norm(each, axis=-1)


def _outlying(score: float, among: int, run: Run) -> bool:
    return bool(score**2 > chi2.isf(_RARE / among, run.scene.freedoms))


def _leaps(run: Run) -> Iterator[str]:
    """A push changes a velocity. A track that jumps has gone over to something else."""
    position, leaps = run.bridged[..., run.scene.position], []
    noise = _LEAP * run.noise_guess("position")
    steps = np.linalg.norm(np.diff(position, axis=0), axis=-1) / np.diff(run.time)[:, None]
    steps = np.pad(steps * run.frame_time, [(2, 2), (0, 0)], mode="edge")
    around = np.maximum.reduce([steps[:-4], steps[1:-3], steps[3:-1], steps[4:]])
    leaping = steps[2:-2] > _LEAP * around + noise
    for stretch, body in np.argwhere(run.outside):
        first = max(run.knots[stretch] - _WINDOW, 0)
        leaps += [
            (first + 1 + f, body)
            for f in np.flatnonzero(leaping[first : run.knots[stretch + 1], body])
        ]
    if leaps:
        frame = min(leaps)[0]
        bodies = sorted({body for own, body in leaps if own < frame + _WINDOW})
        yield (
            f"The model cannot follow {_bodies(run, bodies)} at t = {moment(run.time[frame])}, "
            "where the track jumps. Check the tracks there for swapped identities."
        )


def _mostly_unexplained(run: Run) -> Iterator[str]:
    there = run.modelled[run.knots[:-1]]
    pushed = run.mask("unexplained")
    widespread = pushed.any(axis=0).sum() >= _MANY_PUSHED
    if max(run.outside.sum(), 3 * widespread * pushed.sum()) > _MOST_UNEXPLAINED * there.sum():
        yield (
            f"The graph explains only {1 - run.outside.sum() / there.sum():.0%} of the run, and "
            f"least that of {_bodies(run, [run.outside.sum(axis=0).argmax()])}. Check it for a "
            "missing force (gravity, drag), wall or contact, and check its units."
        )


def _no_motion(mode: Mode, run: Run) -> Iterator[str]:
    """Bodies that stand still in a large noise would explain any tracks at all."""
    noise = mode.model.scales.named(mode.fit.sds).get("noise", 0.0)
    noise = run.noise_guess("position") if run.drowned else noise
    if noise > run.drowning_noise:
        yield (
            f"The tracks show little but noise, of about {noise:.2g}, and no motion to follow. "
            "Check that the frames are in order, and that each track keeps to one body."
        )


def _outside_causes(run: Run) -> Iterator[str]:
    if found := spells(run):
        named = [f"on {s.body!r} from t = {moment(s.start)} to {moment(s.end)}" for s in found]
        more = f", and {len(found) - _MOST_NAMED} times more" * (len(found) > _MOST_NAMED)
        yield (
            "Something that the graph lacks, such as a hand or a wall, acted "
            f"{', '.join(named[:_MOST_NAMED])}{more}. A forecast repeats that where a body is on "
            "its factual path, and nowhere else. diagnostics.unexplained lists the times."
        )
    for stretch in np.flatnonzero(run.mask("tangled").any(axis=1))[:1]:
        yield (
            f"After t = {moment(run.time[run.knots[stretch]])}, impacts of "
            f"{_bodies(run, np.flatnonzero(run.mask('tangled')[stretch]))} come too fast for the "
            "frames to tell apart. Such impacts teach nothing, and a forecast takes their outcome "
            "from the tracks."
        )


def _lost(run: Run, far: Array) -> Iterator[str]:
    lasting = (uniform_filter1d(far.astype(float), _WINDOW, axis=0, mode="constant") > 0.7) & far
    if lasting.any():
        frame = int(np.argmax(lasting.any(axis=1)))
        bodies = np.flatnonzero(lasting[frame : frame + _WINDOW].any(axis=0))
        yield (
            f"The model cannot follow {_bodies(run, bodies)} from about t = "
            f"{moment(run.time[frame])}. Check the tracks there "
            + (
                "for swapped identities, and the graph for a missing wall or contact or a wrong "
                "radius."
                if bodies[0] < len(run.scene.tangible)
                else "for a fault, and the equations for something that they lack."
            )
        )


def _noises(mode: Mode, run: Run, scores: Array) -> Iterator[str]:
    scales = mode.model.scales
    for field, name, rows, entries, _ in run.channels:
        own = scores[:, rows, entries]
        if not np.isfinite(own).any():
            continue
        sd, size = mode.fit.sds[scales.group[name]], np.nanmedian(np.abs(own)) / MAD
        worst = np.argmax(np.nansum(np.minimum(own**2, KNEE**2), axis=(0, 2)))
        if name not in scales.unknown and size > 1.3 + 3 / np.sqrt(np.isfinite(own).sum()):
            yield (
                f"{_off(run, field, sd * size, worst)}, but the noise was "
                f"given as {sd:.2g}. Leave noise out to have it inferred, or check the graph."
            )
        fresh = sd * np.sqrt(1 - mode.model.correlation**2)
        rough, spread = _MOST_NOISE * run.noise_guess(field), run.sizes[field]
        large = fresh > max(rough, 0.003 * spread) or sd > max(rough, 0.02 * spread)
        if name in scales.unknown and large:
            yield (
                f"{_off(run, field, sd, worst)}, though the tracks are "
                f"smooth to {run.noise_guess(field):.1g}. Check the graph's known values and "
                "units, or allow more model_error."
            )


def _off(run: Run, field: str, error: float, worst: Any) -> str:
    if field in run.scene.variables:
        return f"Variable {field!r} is off by about {error:.2g}"
    return f"The {field} is off by about {error:.2g}, most for {_bodies(run, [worst])}"


def _wrong_rates(mode: Mode, run: Run) -> Iterator[str]:
    """A variable that has an equation should owe most of its motion to that."""
    scene, scales = run.scene, mode.model.scales
    if scales.exact or not scene.variables:
        return
    stages, sizes = _disturbances(mode, run)
    paths = [own.states[..., scene.value] for _, s, own in mode.fit.transitions if s.run is run]
    learned, mechanism = {p.ends[0] for p in scene.placed(NeuralRate)}, mechanism_in(scene.graph)
    for index, (name, variable) in enumerate(scene.variables.items()):
        row, drift = len(scene.tangible) + index, mode.fit.sds[scales.group[f"{name}_drift"]]
        pushes = sizes[:, 0, row] * [s.drift_unit[row, 0] * np.ptp(s.time) for s in stages]
        moves = [np.ptp(np.log(p[:, row]) if variable._relative else p[:, row]) for p in paths]
        usual, _ = scene.errors.scales.get(f"{name}_drift", (0, 0)) if scene.errors else (0, 0)
        large = drift > max(_LARGE_DRIFT * run.magnitudes.drift[index], _UNUSUAL * usual)
        mostly = np.linalg.norm(pushes) > _MOSTLY * np.linalg.norm(moves)
        if large and mostly and mechanism and name in mechanism.velocities:
            yield (
                f"The MuJoCo model explains little of how {name!r} moves. Check the log's units "
                "(radians, metres and seconds), the signs of joints and controls, and the priors."
            )
        elif large and mostly and (variable.rate is not None or row in learned):
            yield (
                f"The rate of {name!r} explains little of how it moves. Check that equation, its "
                "units, and the priors of its parameters."
            )


def _large_drift(mode: Mode, run: Run) -> Iterator[str]:
    scales = mode.model.scales
    if scales.exact or not run.scene.tangible:
        return
    own = [(stage, linear.point) for _, stage, linear in mode.fit.transitions if stage.run is run]
    changes = np.array([stage.pushes(point) for stage, point in own])[:, : len(run.scene.tangible)]
    sizes = np.linalg.norm(changes, axis=-1, keepdims=True)
    most = _LASTING * np.median(sizes, axis=0)
    changes *= np.divide(most, sizes, out=np.ones(sizes.shape), where=sizes > most)
    crossings = np.clip(round(run.speed * run.duration / (_CROSSING * run.extent)), 1, len(own))
    pieces = np.array_split(changes, crossings)
    spans = [np.ptp(np.insert(each, 0, 0.0, axis=0).cumsum(axis=0), axis=0) for each in pieces]
    drifts = np.median(np.linalg.norm(spans, axis=-1), axis=0)
    if drifts.max() > _MOST_DRIFT * run.speed * np.sqrt(run.scene.axes):
        yield (
            "A force that the graph does not explain acts throughout, most on "
            f"{_bodies(run, [drifts.argmax()])}. Check for a missing force "
            "(gravity, drag), wall or contact, and check the units."
        )


def _odd_kicks(mode: Mode, run: Run) -> Iterator[tuple[str, bool]]:
    """The impact that departs most, and whether that is a fault of the graph."""
    scales = mode.model.scales
    if scales.exact or not run.scene.contacts:
        return
    stages, sizes = _disturbances(mode, run)
    kicks, sd = sizes[:, 1], mode.fit.sds[scales.kick]
    stretch, body = np.unravel_index(kicks.argmax(), kicks.shape)
    size, struck = kicks[stretch, body], np.sum(kicks > 1e-6 * sd)
    throughout = min(sd, size) > _MOST_KICK and scales.default
    if throughout or (size > _ODD_KICK and _outlying(size / sd, struck, run)):
        first, last = stages[stretch].time[[0, -1]]
        sentence = (
            f"An impact on {_bodies(run, [body])} between t = {moment(first)} and {moment(last)} "
            f"departs from the contact law by {size:.0%} of its impulse. Check the known masses, "
            "radii and restitution, and whether the contact needs friction and the ball an inertia."
        )
        # Among many impacts, one odd one has little pull.
        yield sentence, bool(throughout or struck < 40)


def _bodies(run: Run, indices: Any) -> str:
    names = [repr(run.scene.bodies[index]) for index in indices]
    kind = "the bodies " * (not run.scene.variables)
    return run.scene.named(indices[0]) if len(names) == 1 else kind + ", ".join(names)
