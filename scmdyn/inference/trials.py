"""One trial of simulation-based calibration: make a run from the priors, and rank the truth."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.counterfactual.prediction import Counterfactual
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.prior import Prior
from scmdyn.graph.sinking import sinking_times
from scmdyn.inference.episodes import Abduction
from scmdyn.model.draws import Draws
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.initial_state import InitialState
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales

_JITTER = 0.02  # of the first state's scores: 4% of the typical spread and speed


class Trial(NamedTuple):
    abduction: Abduction
    like: Run
    calls: tuple[Mapping[str, Any], ...]
    time: Array
    seed: np.random.SeedSequence


class Ranks(NamedTuple):
    """The share of draws below the truth, for each unknown and each `[time, :]` of `_ranked`."""

    unknowns: Array
    forecast: Array
    ok: bool


def ranked(trial: Trial) -> Ranks | str:
    """Or the reason why this scene could not be made or asked about."""
    abduction, like, calls, time, seed = trial
    made, true, inferred, asked = np.random.SeedSequence(seed.generate_state(4)).spawn(4)
    rng = np.random.default_rng(made)
    truth = _truth(like, Scales([like], abduction.noise, abduction.model_error), rng)
    try:
        (seen,), impacts, *_ = Counterfactual(truth, (), true).predict(like.time, True, rng)
        sunk = sinking_times(like.scene, impacts, 1) <= like.time[:, None]
        measured = np.isfinite(like.seen)
        measured = (measured | (like.sunk[..., None] & measured.any(axis=0))) & ~sunk[..., None]
        if np.isnan(seen[measured]).any():
            return "The simulated motion could not be integrated. Check the priors."
        target = Counterfactual(truth, calls, true).predict(time, False, rng).states[0]
        run = replace(like, seen=np.where(measured, seen, np.nan), present=like.modelled & ~sunk)
        (found,), diagnostics = abduction([run], inferred, quiet=True)
        (draws,) = abduction.completed([found])
        forecast = Counterfactual(draws, calls, asked).predict(time, False, rng).states
    except InputError as error:
        return str(error)
    return Ranks(
        _rank(draws.unknowns, truth.unknowns[0], rng),
        _rank(_ranked(like, forecast), _ranked(like, target), rng),
        diagnostics.ok,
    )


def _ranked(run: Run, states: Array) -> Array:
    """`[..., time, :]`: the bodies' positions, and then the variables."""
    scene, count = run.scene, len(run.scene.tangible)
    positions = states[..., :count, scene.position].reshape(*states.shape[:-2], -1)
    return np.concatenate([positions, states[..., count:, scene.value]], axis=-1)


def _truth(like: Run, scales: Scales, rng: np.random.Generator) -> Draws:
    """One draw from the priors, with about the first state and the noise that `like` has."""
    prior, initial, scene = Prior(like.scene), InitialState(like), like.scene
    unknowns = prior.at(prior.sample_scores(1, rng))
    start = initial.guess + np.hypot(initial.doubt, _JITTER) * rng.standard_normal(
        (1, len(initial))
    )
    start[:, initial.of_variables] = rng.standard_normal(start[:, initial.of_variables].shape)
    if mechanism_in(scene.graph):  # whose priors of the first state are too wide to simulate from
        start = initial.guess[None]
    sds = scales.named(scales.sds(rng.standard_normal((1, len(scales.unknown)))))
    sds |= {name: np.array([sd]) for name, sd in scales.guesses(like).items()}
    shape = (1, len(like.knots) - 1, 2, len(scene.bodies), scene.freedoms)
    sizes = Dynamics(like).process_sds(sds)[0]
    return Draws(
        like,
        unknowns,
        initial.state(prior.fill(unknowns), start)[:, None],
        sizes * rng.standard_normal(shape),
        sds,
        scales,
        np.zeros(1),
    )


def _rank(draws: Array, truth: Array, rng: np.random.Generator) -> Array:
    """Uniform between 0 and 1 if the truth is one more draw. Ties are broken at random."""
    below, ties = (draws < truth).sum(axis=0), (draws == truth).sum(axis=0)
    rank = (below + (ties + 1) * rng.random(truth.shape)) / (np.isfinite(draws).sum(axis=0) + 1)
    return np.where(np.isfinite(truth), rank, np.nan)
