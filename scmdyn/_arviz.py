"""A world's draws as ArviZ expects them."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn.counterfactual.prediction import Counterfactual, add_noise
from scmdyn.graph.first_values import FirstValues
from scmdyn.graph.labels import key_array, labelled_states, labelled_values, unknowns_only
from scmdyn.graph.prior import Prior
from scmdyn.graph.tracks import facing
from scmdyn.model.draws import Draws, labelled_draws, over_episodes
from scmdyn.model.errors import LOG_AREA, cost
from scmdyn.model.measurement import Measurement

_DRAWN = ("chain", "draw")


def inference_data(
    runs: Sequence[Draws],
    episodes: Sequence[Hashable] | None,
    rng: np.random.Generator,
) -> Any:
    import arviz

    check_room(sum(len(d) * d.run.seen.size for d in runs), "Abduct fewer episodes or draws.")
    scene, chains = runs[0].run.scene, runs[0].chains
    held = None if episodes is None else [draws.run.episode for draws in runs]
    everything = labelled_draws(runs, [(draws.values, draws.state) for draws in runs], held)
    posterior = unknowns_only(scene, everything)
    for name in (*(f"initial_{name}" for name in scene.variables), *runs[0].scales):
        own = everything.get(name)
        if own is not None and (own.std(_DRAWN) > 1e-9 * abs(own.mean(_DRAWN))).all():
            posterior[name] = everything[name]
    count, declared = len(runs[0]) * len(runs), Prior(scene)
    prior = declared.sample(count, rng)
    prior = prior.reshape(1, len(runs[0]), len(runs), -1)
    prior_values = labelled_values(scene, prior, (*_DRAWN, "episode"))
    prior_values = over_episodes(unknowns_only(scene, prior_values), held or (), held)
    for name, scores in _scale_priors(runs[0], rng).items():
        if name in posterior:
            prior_values[name] = xr.DataArray(scores[None], dims=_DRAWN).expand_dims(
                {"episode": key_array(held)} if held else {}, axis=2 if held else None
            )
    for name in list(map(str, posterior)) if len(runs) > 1 else ():
        if (posterior[name] == posterior[name].isel(episode=0, drop=True)).all():  # it is pooled
            for group in (posterior, prior_values):
                group[name] = group[name].isel(episode=0, drop=True)
    observed, predicted, likelihood = zip(*(_checks(draws, rng) for draws in runs), strict=True)
    density = np.stack([draws.log_density for draws in runs], -1).reshape(chains, -1, len(runs))
    groups = {
        "posterior": posterior,
        "prior": prior_values,
        "observed_data": _joined(observed, held),
        "posterior_predictive": _joined(predicted, held).transpose(*_DRAWN, ...),
        "log_likelihood": xr.concat(likelihood, "observation").to_dataset(
            name="position" if scene.tangible else "variables"
        ),
        "sample_stats": over_episodes(
            xr.Dataset({"lp": ((*_DRAWN, "episode"), density)}), held or (), held
        ),
    }
    for name, group in groups.items():
        counted = [dim for dim in (*_DRAWN, "observation") if dim in group.dims]
        groups[name] = group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in counted})
    tree = xr.DataTree.from_dict(groups)
    return arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree


def _scale_priors(draws: Draws, rng: np.random.Generator) -> dict[str, Array]:
    """With the variables' first values."""
    scales, scene = draws.scale_priors, draws.run.scene
    found = scales.named(scales.sds(rng.standard_normal((len(draws), len(scales.unknown)))))
    initial = FirstValues(scene)
    values = initial.at(rng.standard_normal((len(draws), len(initial)))).T
    return found | {
        f"initial_{scene.bodies[row]}": v for row, v in zip(initial.rows, values, strict=True)
    }


def _joined(parts: Sequence[xr.Dataset], held: Sequence[Hashable] | None) -> xr.Dataset:
    if held is None:
        return parts[0]
    return xr.concat(parts, "episode", join="outer").assign_coords(episode=key_array(held))


def _checks(draws: Draws, rng: np.random.Generator) -> tuple[xr.Dataset, xr.Dataset, xr.DataArray]:
    """What was seen, draws of what might have been, and the log likelihood of each sighting."""
    run, scene = draws.run, draws.run.scene
    states = (
        Counterfactual(draws, (), np.random.SeedSequence(0)).predict(run.time, False, rng).states
    )
    scales = draws.scale_priors
    seen = Measurement(run, scales, 0, len(run.time) - 1, draws.correlation)
    sds = np.ones((len(draws), 1 + len(scales.group)))
    for channel in run.channels:
        sds[:, scales.group[channel.noise]] = draws.scales[channel.noise]
    sds = sds[:, seen.group]
    density = (
        -cost(np.square(seen.innovations(facing(scene, states, run.seen)) / sds))
        - np.log(sds * seen.shrink)
        - seen.log_jacobians
        - LOG_AREA
    )
    _, firsts = np.unique(seen.frame * len(scene.bodies) + seen.body, return_index=True)
    sightings = {
        "observation_time": ("observation", run.time[seen.frame[firsts]]),
        "observation_body": ("observation", key_array(scene.bodies)[seen.body[firsts]]),
    }
    density = np.add.reduceat(density, firsts, axis=1).reshape(draws.chains, -1, len(firsts))
    add_noise(draws, states, run.time, rng)
    states = np.where(np.isnan(run.seen), np.nan, states).reshape(draws.chains, -1, *run.seen.shape)
    observed, predicted = (
        labelled_states(scene, values, dims)[[c.name for c in run.channels]].assign_coords(
            time=run.time
        )
        for values, dims in ((run.seen.copy(), ("time",)), (states, (*_DRAWN, "time")))
    )
    return observed, predicted, xr.DataArray(density, sightings, (*_DRAWN, "observation"))
