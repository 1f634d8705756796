"""From particles to the draws of each run."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from scmdyn._arrays import Array
from scmdyn.abduction.proposal import Proposal
from scmdyn.model.draws import Draws
from scmdyn.model.initial_state import state_on_line
from scmdyn.model.run import Run
from scmdyn.model.state_space import StateSpaceModel
from scmdyn.model.transition import Transition


def unpacked(
    declared: StateSpaceModel,
    proposal: Proposal,
    atom: Array,
    normals: Array,
    corrected: bool,
    rng: np.random.Generator,
    tick: Callable[[], object],
) -> tuple[list[Draws], float]:
    """The draws, and the share of their units' stretches that had to be repaired.

    Particles that the sampler has not `corrected` are repaired, and weighed by what the transitions
    know that the proposal could not. `declared` is the model before it was adapted.
    The unknowns that it lacks are remeasured lengths.
    """
    # Resampling leaves copies side by side, and one rollout serves them all.
    fresh = np.append(True, (atom[1:] != atom[:-1]) | (normals[1:] != normals[:-1]).any(axis=1))
    if not fresh.all():
        atom, normals = atom[fresh], normals[fresh]
    model, count, repairs = proposal.model, len(atom), 0
    layout, density, log_weight = model.layout, np.empty(count), np.empty(count)
    moves = [isinstance(stage, Transition) for stage in model.stages]
    coordinates = np.empty((len(model.runs), count, len(model.pooled)))
    states = [np.empty((count, len(run.knots), *run.seen.shape[1:])) for run in model.runs]
    disturbances = [
        np.empty((count, len(r.knots) - 1, *model.dynamics[0].shape)) for r in model.runs
    ]
    for rows, paths, density[rows] in proposal.rollouts(atom, normals, not corrected):
        index, repairs = 0, repairs + paths.repairs.sum()
        for episode, (_, transitions) in enumerate(model.episodes):
            index += 1
            coordinates[episode, rows] = paths.vectors[index][:, layout.unknowns]
            for knot, vector in enumerate(paths.vectors[index : index + len(transitions) + 1]):
                states[episode][rows, knot] = vector[:, layout.state].reshape(
                    -1, *states[0].shape[2:]
                )
            for stage in transitions:
                own = stage.disturbance(paths.vectors[index], paths.controls[index])
                disturbances[episode][rows, stage.stretch], index = own, index + 1
        log_weight[rows] = paths.log_factors[moves].sum(axis=0)
        tick()
    found, known, scales = [], len(declared.pooled), model.scales
    for episode, (run, dynamics) in enumerate(zip(model.runs, model.dynamics, strict=True)):
        unknowns = dynamics.coordinates.unknowns(coordinates[episode])
        values = dynamics.coordinates.values(coordinates[episode])
        states[episode][:, 0] = dynamics.initial_state().decoded(values, states[episode][:, 0])
        columns = dynamics.coordinates.prior.column[known:].tolist()
        _read_off_tracks(run, states[episode], rng)
        draws = Draws(
            run.changed(scene=declared.runs[episode].scene, splits=run.knots),
            unknowns[:, :known],
            states[episode],
            disturbances[episode],
            scales.named(proposal.sds[atom]),
            scales,
            density,
            model.correlation,
            model.drift_time,
            dict(zip(columns, unknowns[:, known:].T, strict=True)),
        )
        found.append(draws if fresh.all() else draws.take(fresh.cumsum() - 1))
    if not corrected and np.ptp(log_weight) > 0:
        rows = np.searchsorted(softmax(log_weight).cumsum()[:-1], (np.arange(count) + 0.5) / count)
        found = [draws.take(rows) for draws in found]
    return found, float(repairs / (count * len(model.stages) * layout.units))


def _read_off_tracks(run: Run, states: Array, rng: np.random.Generator) -> None:
    """At a knot with no equations on either side, the model says nothing of a body's state. Its
    track, which the likelihood left out, does.
    """
    outside = np.pad(run.outside, [(1, 1), (0, 0)], constant_values=True)
    free = outside[:-1] & outside[1:]
    for knot in np.flatnonzero(free.any(axis=1)):
        line, errors = (each[free[knot]] for each in state_on_line(run, run.knots[knot]))
        normals = rng.standard_normal((len(states), *line.shape))
        states[:, knot, free[knot]] = line + np.nan_to_num(errors, posinf=0.0) * normals
