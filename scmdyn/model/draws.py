"""What abduction gives: draws of everything that one run leaves unknown."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyro.distributions as dist
import xarray as xr

from scmdyn._arrays import Array
from scmdyn.graph.labels import key_array, labelled_by, labelled_states, labelled_values
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Errors
from scmdyn.model.dynamics import Dynamics
from scmdyn.model.run import Run
from scmdyn.model.scales import Learned, Scales
from scmdyn.model.solids import SolidDynamics

# The sd of the log of each of the model's errors between runs of the same objects.
_CARRIED = {"shape_error": 0.3, "drift": 0.3, "model_error": 0.3, "impact_friction": 0.0}
# The same for variables. A short run sees few states, and must not talk a long one's errors down.
_SAME_RIG = 0.1


@dataclass(frozen=True, eq=False)
class Draws:
    """Arrays over `draw`, which runs through each chain in turn.

    `unknowns[draw, component]` are values. `states[draw, knot, body, :]` are the true states at
    the run's knots, or at the first alone, and `disturbance[draw, stretch, 2, body, freedom]` the
    drifts and kicks, if they were inferred. Where they were integrated out, the states are those
    of every frame. `correlation` is that of the noise in neighbouring frames, and `drift_time` the
    drift's correlation time. `remeasured` has draws for the columns of `values` whose declared
    length the data contradict.
    """

    run: Run
    unknowns: Array
    states: Array
    disturbance: Array | None
    scales: Mapping[str, Array]
    scale_priors: Scales
    log_density: Array
    correlation: float = 0.0
    drift_time: float = 0.0
    remeasured: Mapping[int, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.unknowns)

    def take(self, rows: Array) -> Self:
        """These draws alone, in that order. A row may repeat."""
        return replace(
            self,
            unknowns=self.unknowns[rows],
            states=self.states[rows],
            disturbance=None if self.disturbance is None else self.disturbance[rows],
            scales={name: values[rows] for name, values in self.scales.items()},
            log_density=self.log_density[rows],
            remeasured={column: values[rows] for column, values in self.remeasured.items()},
        )

    @cached_property
    def dynamics(self) -> Dynamics:
        if not (self.tracked and self.run.scene.rigid):
            return Dynamics(self.run)
        ratio = self.scales.get("impact_friction", np.ones(len(self)))
        return SolidDynamics(self.run).flawed(impact_friction=ratio)

    @property
    def tracked(self) -> bool:
        """Whether the states are those of every frame, and stand in for the disturbance."""
        return self.disturbance is None and self.states.shape[1] > 1

    @cached_property
    def values(self) -> Array:
        values = Prior(self.run.scene).fill(self.unknowns)
        for column, own in self.remeasured.items():
            values[:, column] = own
        return values

    @property
    def state(self) -> Array:
        """The first state."""
        return self.states[:, 0]

    @property
    def learned(self) -> Learned | None:
        """What a later run of solids takes from these about the model's error.

        One of free flight would say nothing of contacts.
        """
        names = [name for name in self.scales if name in _CARRIED]
        if not (self.tracked and set(names) <= set(self.scale_priors.unknown)):
            return None
        logs = {name: np.log(self.scales[name]) for name in names}
        return Learned(
            {k: dist.LogNormal(v.mean(), np.hypot(v.std(), _CARRIED[k])) for k, v in logs.items()}
        )

    @property
    def errors(self) -> Errors | None:
        """What a later run of variables takes from these."""
        run, unknown = self.run, self.scale_priors.unknown
        names = [channel.noise for channel in run.channels if channel.name in run.scene.variables]
        names += [f"{name}_drift" for name in run.scene.variables]
        logs = {name: np.log(self.scales[name]) for name in names if name in unknown}
        scales = {k: (math.exp(v.mean()), math.hypot(v.std(), _SAME_RIG)) for k, v in logs.items()}
        stretch = (
            run.scene.errors.stretch if run.scene.errors else run.duration / (len(run.knots) - 1)
        )
        own = float(self.correlation), run.frame_time, stretch, float(self.drift_time)
        return Errors(scales, *own) if run.scene.variables else None

    @property
    def chains(self) -> int:
        """The sampler's four, merged where the draws do not divide among them."""
        return math.gcd(len(self), 4)


def labelled_draws(
    runs: Sequence[Draws],
    starts: Sequence[tuple[Array, Array]],
    episodes: Sequence[Hashable] | None,
) -> xr.Dataset:
    """Each run's values and first state in `starts`, with its scales, over `(chain, draw, ...)`."""
    scene, dims = runs[0].run.scene, ("chain", "draw", "episode")

    def stacked(arrays: Sequence[Array]) -> Array:
        return np.stack(arrays, axis=1).reshape(runs[0].chains, -1, len(runs), *arrays[0].shape[1:])

    values, states = map(stacked, zip(*starts, strict=True))
    first = labelled_states(scene, states, dims)
    data = labelled_values(scene, values, dims)
    data.update(first.rename({name: f"initial_{name}" for name in first.data_vars}))
    idle = () if scene.tangible else ("drift", "model_error")
    for name in dict.fromkeys(name for draws in runs for name in draws.scales if name not in idle):
        data[name] = dims, stacked([d.scales.get(name, np.full(len(d), np.nan)) for d in runs])
    data = data.assign_coords({dim: np.arange(data.sizes[dim]) for dim in dims[:2]})
    return over_episodes(data, [draws.run.episode for draws in runs], episodes)


def labelled_unknowns(
    runs: Sequence[Run], unknowns: Sequence[Array], episodes: Sequence[Hashable] | None
) -> xr.Dataset:
    """The parameters alone, from each run's `unknowns[draw, component]`."""
    scene, chains = runs[0].scene, math.gcd(len(unknowns[0]), 4)
    source = np.append(Prior(scene).source, -1)
    if computed := [formula.column for formula in scene.formulas]:  # they count as more unknowns
        source[computed] = unknowns[0].shape[1] + np.arange(len(computed))
        pairs = zip(runs, unknowns, strict=True)
        unknowns = [np.hstack([own, Prior(run.scene).fill(own)[:, computed]]) for run, own in pairs]
    drawn = np.stack(unknowns, axis=1).reshape(chains, len(unknowns[0]) // chains, len(runs), -1)
    known = np.array([np.append(run.scene.known, np.nan) for run in runs])

    def pick(columns: Array) -> Array:
        """What repeats is a view, which keeps thousands of episodes small."""
        sources, found = source[columns], known[:, columns]
        if sources.min() == sources.max() >= 0:
            found = drawn[..., np.full([1] * columns.ndim, sources.max())]
        elif sources.max() >= 0:
            found = np.where(sources >= 0, drawn[..., sources], found)
        return np.broadcast_to(found, (*drawn.shape[:-1], *columns.shape))

    data = labelled_by(scene, pick, ("chain", "draw", "episode"))
    data = data.assign_coords({dim: np.arange(data.sizes[dim]) for dim in ("chain", "draw")})
    return over_episodes(data, [run.episode for run in runs], episodes)


def over_episodes(
    data: xr.Dataset, held: Sequence[Hashable], episodes: Sequence[Hashable] | None
) -> xr.Dataset:
    """`data`, whose episodes are `held`, with NaN for the rest of `episodes`, or as one run."""
    if episodes is None:
        return data.isel(episode=0)
    data = data.assign_coords(episode=key_array(held))
    return data if len(held) == len(episodes) else data.reindex(episode=key_array(episodes))
