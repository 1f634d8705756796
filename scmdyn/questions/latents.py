"""Do a model's learned latents stand for the factors that really differ between bodies?"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arguments import checked_count, seed_sequence
from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn._plain import listed
from scmdyn.baselines.forecasters import CoPhyNet, TransCoPhy
from scmdyn.engines.choice import engine_for
from scmdyn.engines.simulation import episodes_in
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.interventions import plain_call
from scmdyn.graph.learned import trained, with_training
from scmdyn.graph.scene import Scene
from scmdyn.learning.latents import likeliest_values, responding, share_made, unconfoundedness
from scmdyn.model.reading import runs_of
from scmdyn.physics.neural import LATENT_NAME
from scmdyn.scm import SCM

_EPISODES, _FEWEST = 40, 4
_DRAWS = 32  # of a forecaster
_MEASURED = ("position", "velocity", "angle", "orientation", "angular_velocity", "present")


class _Reading(NamedTuple):
    """`latents[episode, body, dimension]`, and the paths that these runs would take with others."""

    latents: Array
    paths: Callable[[Array], Array]


def score_latents(
    model: SCM | CoPhyNet | TransCoPhy,
    truth: SCM,
    time: ArrayLike,
    *,
    factors: str | Iterable[str] | None = None,
    seed: int | None = None,
    **simulated: Any,
) -> pd.DataFrame:
    """How well the latents of a trained `model` keep apart the factors of a known `truth`.

    `factors` names parameters that `truth` draws for each body. By default they are all those
    that the model does not hold by name. `time` and `simulated` go to `truth.simulate`.

    Each factor's row has the latent `dimensions` that respond to it, and two scores from 0 to 1.
    `unconfoundedness` is 1 if no other factor moves those dimensions. `generativeness` is 1 if
    setting them makes the factor's true counterfactual, and setting the others does not.
    """
    if not isinstance(model, SCM | CoPhyNet | TransCoPhy) or not isinstance(truth, SCM):
        raise InputError("score_latents takes a trained model, and then the SCM that is the truth.")
    simulated = plain_call(simulated)
    if (episodes := simulated.pop("episodes", None)) is None:
        episodes = episodes_in(simulated) or _EPISODES
    if checked_count("episodes", episodes) < _FEWEST:
        raise InputError(f"Scores need at least {_FEWEST} episodes, and are steadier with 40.")
    rng = np.random.default_rng(seed_sequence(seed))
    options: dict[str, Any] = simulated | {"episodes": episodes, "seed": int(rng.integers(2**63))}
    runs = truth.simulate(time, **options)
    if isinstance(model, SCM) and LATENT_NAME not in model._scene.parameters:
        raise InputError(
            "The model has no learned latents, and named parameters need no score. Give it a "
            "NeuralForce(latent=k)."
        )
    names = _factors(model, truth._scene_of(runs), factors, simulated)
    # With the same seed a twin has the same start and noise. It takes its factor from another run.
    twins = [truth.simulate(time, **options, **_of_others(runs, name)) for name in names]
    read = _read_by_scm if isinstance(model, SCM) else _read_by_forecaster
    again = int(rng.integers(2**63))
    own, *others = (read(model, each, again) for each in (runs, *twins))

    moves = np.array([other.latents - own.latents for other in others])
    moves = moves[:, np.isfinite(moves).all(axis=(0, -1))]
    rows, unchanged = {}, own.paths(own.latents)
    each = zip(names, twins, others, moves, unconfoundedness(moves), strict=True)
    for name, twin, other, move, apart in each:
        true = (_exact(twin).position - _exact(runs).position).values
        if not np.nansum(np.abs(true)) > 0:
            raise InputError(f"{name} has no effect on these runs. Leave it out of factors=.")
        chosen = responding(np.sqrt(np.mean(move**2, axis=0)))
        with_, without = (
            share_made(own.paths(np.where(taken, other.latents, own.latents)) - unchanged, true)
            for taken in (chosen, ~chosen)
        )
        rows[name] = tuple(np.flatnonzero(chosen).tolist()), apart, abs(with_ - without)
    columns = ["dimensions", "unconfoundedness", "generativeness"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("factor")


def _factors(model: Any, truth: Scene, factors: Any, given: Iterable[str]) -> list[str]:
    def drawn(scene: Scene) -> list[str]:
        return [
            name
            for name, parameter in scene.parameters.items()
            if parameter.dimension == "body"
            and any(np.isnan(scene.known[columns]).any() for columns in parameter.columns.values())
        ]

    named = set(drawn(model._scene)) - {LATENT_NAME} if isinstance(model, SCM) else set()
    every = [name for name in drawn(truth) if name not in given]
    if factors is None:
        factors = [name for name in every if name not in named]
    names = listed("factors", factors)
    for name in names:
        if name not in every:
            raise not_among("factor", name, every)
        if name in named:
            raise InputError(f"The model holds {name} by name, so it has no latent to score.")
    if not names:
        raise InputError(
            "The truth has no factor that the model leaves to its latents. Give a parameter of its "
            "bodies a distribution, such as Ball(drag=dist.Uniform(0, 1))."
        )
    return list(dict.fromkeys(names))


def _of_others(runs: xr.Dataset, name: str) -> dict[str, Any]:
    values = runs[name]
    rolled = values.roll(episode=1)
    each = {
        body: rolled.isel(body=i, drop=True) for i, body in enumerate(values.body.values.tolist())
    }
    return {name: {body: own for body, own in each.items() if own.notnull().all()}}


def _measured(runs: xr.Dataset) -> xr.Dataset:
    return runs[[name for name in _MEASURED if name in runs]]


def _exact(runs: xr.Dataset) -> xr.Dataset:
    exact = _measured(runs).assign(position=runs.get("true_position", runs["position"]))
    return exact.drop_attrs()


def _read_by_scm(model: Any, data: xr.Dataset, seed: int) -> _Reading:
    scene = model._scene_of(data)
    training = trained(scene)
    scene = with_training(scene, replace(training, deviations=0 * training.deviations))
    values = likeliest_values(scene, runs_of(scene, _measured(data)), np.random.default_rng(seed))
    columns = np.array(list(scene.parameters[LATENT_NAME].columns.values()))
    exact = runs_of(scene, _exact(data))
    scene = scene.without(bodies=np.flatnonzero(~exact[0].present[0]).tolist())
    start = Geometry(scene).settle(values, np.nan_to_num([run.seen[0] for run in exact]))
    order = [scene.body_index(body) for body in data["body"].values.tolist()]

    def paths(latents: Array) -> Array:
        changed = values.copy()
        changed[:, columns] = latents
        states = engine_for(scene).advance(changed, start, exact[0].time).states
        return states[:, :, order, scene.position]

    return _Reading(values[:, columns], paths)


def _read_by_forecaster(model: Any, data: xr.Dataset, seed: int) -> _Reading:
    world = model.abduct(_measured(data), draws=_DRAWS, seed=seed)

    def paths(latents: Array) -> Array:
        fixed = np.nan_to_num(latents)[:, None].repeat(_DRAWS, axis=1)
        position = replace(world, _confounders=fixed).predict(seed=seed).mean["position"]
        return position.sel(body=data["body"]).values

    return _Reading(world.posterior["confounder"].mean(["chain", "draw"]).values, paths)
