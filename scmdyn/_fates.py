"""Why a draw of a forecast lacks a position, and what summaries take in its place.

A ball that is sunk lies at rest in the centre of its pocket, so that every draw counts. A draw that
could not be integrated is left out, and never without a word.
"""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning
from scmdyn._formats import moment, percent
from scmdyn.graph.labels import labelled_states
from scmdyn.graph.scene import Scene
from scmdyn.graph.sinking import sinking_times
from scmdyn.model.draws import over_episodes
from scmdyn.model.run import Run

#: The key of the fates in `forecast.draws.encoding`, which xarray carries through selections.
FATES = "scmdyn_fates"
#: A summary of a smaller share of the draws would describe the exceptions, and is NaN.
LEAST_SHARE = 0.5
_ROUNDING = 1e-3  # of a frame, which is still above the rounding of a Unix time


class Fate(NamedTuple):
    """When each draw of a run `failed[draw]` and each ball was `sunk[draw, body]`, or infinity,
    and the state `rest[draw, body, :]` in which a sunk ball stays.
    """

    failed: Array
    sunk: Array
    rest: Array


def fate_of(
    run: Run,
    time: Array,
    position: Array,
    impacts: Array | None,
    stages: Iterable[tuple[float, Array]],
    expected: Array | bool = False,
) -> Fate:
    """For `position[draw, time, body, axis]`, with the parameters that hold from each time on.

    A body should have a position where it is `expected[time, body]`, or has one in another draw.
    """
    scene, known = run.scene, np.isfinite(np.einsum("...a->...", position))
    sunk = sinking_times(scene, impacts, len(position)) - _ROUNDING * run.frame_time
    lacking = (expected | known.any(axis=0)) & ~known & (time[:, None] < sunk[:, None])
    failed = np.where(lacking.any(axis=-1), time, np.inf).min(axis=1)
    rest = np.zeros((*sunk.shape, 2 * scene.freedoms))
    rest[..., scene.angle] = np.nan
    if scene.sinks and impacts is not None:
        for since, values in stages:
            _put_in_pockets(scene, impacts[impacts["time"] >= since], values, rest)
    return Fate(failed, sunk, rest)


def expected_in(run: Run, time: Array, removals: Mapping[int, float], within: bool) -> Array:
    """`[time, body]`: whether it is surely in the scene, unless it is sunk.

    `removals` says when `do` takes bodies away. A forecast `within` the run ends with it.
    """
    margin = _ROUNDING * run.frame_time
    near = np.searchsorted(run.time, [time - margin, time + margin]).clip(1) - 1
    during = (time >= run.time[0]) & (time <= (run.time[-1] if within else np.inf))
    expected = run.modelled[near].all(axis=0) & during[:, None]
    for body, since in removals.items():
        expected[time >= since - margin, body] = False
    return expected


def labelled_fates(
    runs: Sequence[Run], fates: Sequence[Fate], episodes: Sequence[Hashable] | None
) -> xr.Dataset:
    """`failed`, and in a scene with a sink also `sunk` and the variables of the state of rest."""
    scene, dims = runs[0].scene, ("episode", "draw")
    failed = np.array([each.failed for each in fates])
    data = xr.Dataset({"failed": (dims, failed)}, {"draw": np.arange(failed.shape[1])})
    if scene.sinks:
        data.update(labelled_states(scene, np.array([each.rest for each in fates]), dims))
        sunk = np.array([each.sunk[:, : len(scene.tangible)] for each in fates])
        data = data.drop_vars(scene.variables).assign(sunk=((*dims, "body"), sunk))
    return over_episodes(data, [run.episode for run in runs], episodes)


def settled(draws: xr.Dataset) -> xr.Dataset:
    """A forecast's draws, or a selection from them, with each sunk ball at rest in its pocket."""
    fates = _selected(draws)
    if fates is None or "sunk" not in fates:
        return draws
    rest = fates.drop_vars(["failed", "sunk"])
    gone = fates["sunk"] <= draws["time"]
    names = [name for name in rest.data_vars if name in draws]
    return draws.assign({name: draws[name].fillna(rest[name].where(gone)) for name in names})


def sunk_in(draws: xr.Dataset) -> xr.DataArray:
    """Over the dimensions of a position but for `axis`: whether the ball is sunk."""
    fates, like = _selected(draws), draws["position"].isel(axis=0, drop=True)
    if fates is None or "sunk" not in fates:
        return xr.zeros_like(like, bool)
    return (fates["sunk"] <= draws["time"]).transpose(*like.dims)


def failed_in(draws: xr.Dataset) -> xr.DataArray:
    """Over `draw`, after any `episode`: whether the motion could not be integrated."""
    fates = _selected(draws)
    assert fates is not None
    return fates["failed"] < np.inf


def warn_of_failures(draws: xr.Dataset, consequence: str, stacklevel: int) -> None:
    """`stacklevel` is as the caller would give it to `warnings.warn`."""
    failed = failed_in(draws)
    if not failed.any():
        return
    counts, where = failed.sum("draw"), ""
    if "episode" in counts.dims:
        worst = counts["episode"].values.tolist()[counts.values.argmax()]
        others = int((counts > 0).sum()) - 1
        where = f" of episode {worst!r}" + f", and in some of {others} more," * (others > 0)
    count, total = int(counts.max()), failed.sizes["draw"]
    first = float(draws.encoding[FATES]["failed"].min())
    warnings.warn(
        f"In {count} of {total} draws{where} the motion could not be integrated, first at t = "
        f"{moment(first)}. That leaves {percent(1 - count / total)}. {consequence} Check the "
        "values that were set, or ask about earlier times. If a function of your own takes a root "
        "or a logarithm, clamp what it reads, as in torch.sqrt(level.clamp(min=0)).",
        InferenceWarning,
        stacklevel=stacklevel + 1,
    )


def _put_in_pockets(scene: Scene, impacts: Array, values: Array, rest: Array) -> None:
    """`values` are those of each draw, or one row for all."""
    values = np.broadcast_to(values, (len(rest), len(scene.known)))
    for index, contact in enumerate(scene.contacts):
        body, node = contact.ends
        if node in scene.sinks:
            draws = impacts["draw"][impacts["contact"] == index]
            place = scene.fixture(node).roles["place"]
            rest[draws, body, scene.position] = values[np.ix_(draws, place)]


def _selected(draws: xr.Dataset) -> xr.Dataset | None:
    fates = draws.encoding.get(FATES)
    if fates is None or not {"time", *fates.dims} <= set(draws.coords):
        return None
    return fates.sel({dim: draws[dim].variable for dim in fates.dims})
