"""The average causal effect of each variable on an outcome."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtri

from scmdyn._arguments import checked_count
from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._fates import LEAST_SHARE
from scmdyn._formats import percent
from scmdyn._outcome import Outcome, check_defined, evaluated
from scmdyn._plain import index_among
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.questions.events import Event, first_touches
from scmdyn.questions.outcomes import _Position
from scmdyn.questions.trials import one_run, plain, thinned, tried
from scmdyn.questions.variables import Variable, Vary, call_of, chosen, variables_of
from scmdyn.world import World

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TAILS = {"lower": 0.05, "upper": 0.95}


@dataclass(frozen=True, eq=False, repr=False)
class Attribution:
    """What `attribute` returns.

    `curves` has, over `(variable, point)`, the `value` that was set, the average causal `effect`,
    the `lower` and `upper` ends of its 90% band, and the `share` of the draws that they rest on.
    Over `variable` it has the `baseline` and the `factual` value. `ranking` has each variable's
    `strength`, the mean size of its effect, with a 90% interval. The strongest comes first in both.
    """

    curves: xr.Dataset
    ranking: pd.DataFrame
    _title: str

    def plot(
        self, ax: "Axes | None" = None, *, variable: str | None = None, most: int = 12
    ) -> "Axes":
        """The `most` strongest variables in order, or the curve of one `variable`."""
        from scmdyn.plots.attribution import plot_curve, plot_ranking

        if variable is None:
            return plot_ranking(self.ranking.head(checked_count("most", most)), self._title, ax)
        place = index_among("variable", variable, list(self.ranking.index))
        return plot_curve(self.curves.isel(variable=place), self._title, ax)

    def __repr__(self) -> str:
        table = self.ranking.head(10).to_string(float_format="{:.3g}".format, index_names=False)
        return f"Attribution({self._title}; {len(self.ranking)} variables)\n{table}"


def attribute(
    world: World,
    outcome: Outcome,
    vary: Vary | None = None,
    *,
    points: int = 9,
    draws: int = 100,
    time: ArrayLike | None = None,
    episode: Hashable | None = None,
) -> Attribution:
    """Each variable's average causal effect: E[outcome | do(x = α)] less its mean over α.

    >>> sd.attribute(world, sd.outcomes.position(2, "x")).plot()
    >>> sd.attribute(world, outcome, vary={"mass[1]": (0.5, 3.0), "velocity[0]": None})

    α takes `points` values across the given range, or else across the prior, or else around the
    factual value. `vary` defaults to every unknown, mass, first position and velocity, and the
    values of the contacts that were made. Values that `do` refuses are left out, as NaN.
    """
    if checked_count("points", points) < 2:
        raise InputError("A curve needs two points or more. Give a larger points=.")
    whole = one_run(world, episode)
    world = thinned(whole, draws)
    factual = world.predict(time).draws
    check_defined(evaluated(outcome, factual), "of the factual run")
    scene = world._runs[0].scene
    variables = _usual(whole, plain(factual)) if vary is None else chosen(whole, vary)
    values = np.array([_grid(scene, variable, points) for variable in variables])
    calls = [
        call_of([(variable, _setting(scene, variable, value))])
        for variable, grid in zip(variables, values, strict=True)
        for value in grid.tolist()
    ]
    found, possible = tried(world, calls, outcome, time)
    outcomes = xr.DataArray(
        found.reshape(*values.shape, -1),
        {"variable": [variable.label for variable in variables]},
        ("variable", "point", "draw"),
    )
    if outcomes.isnull().all():
        world.do(**calls[0])  # which says why, if it refuses them
        check_defined(outcomes, "at the values that were tried")
    share = outcomes.notnull().mean("draw")
    if (least := share.values.ravel()[possible]).min() < 1:
        variable = variables[possible[least.argmin()] // points]
        warnings.warn(
            f"At one value of {variable.label} only {percent(least.min())} of the draws have an "
            "outcome. The others could not be integrated, or give NaN. The curves rest on "
            '.curves["share"] of the draws, and are NaN where that is under half.',
            InferenceWarning,
            stacklevel=2,
        )
    outcomes = outcomes.where(share >= LEAST_SHARE)
    baseline = outcomes.mean("point").where(outcomes.count("point") > 1)
    effect = outcomes - baseline
    curves = _summary(effect, "effect").assign(
        value=(("variable", "point"), values),
        share=share,
        baseline=baseline.mean("draw"),
        factual=("variable", [variable.centre for variable in variables]),
    )
    ranking = _summary(abs(effect).mean("point"), "strength").to_dataframe()
    ranking = ranking.sort_values("strength", ascending=False, kind="stable")
    title = repr(outcome) if isinstance(outcome, Event | _Position) else "the outcome"
    return Attribution(curves.sel(variable=list(ranking.index)), ranking, title)


def _usual(world: World, factual: xr.Dataset) -> list[Variable]:
    scene = world._runs[0].scene
    touched: Any = (first_touches(factual) < np.inf).any("draw").values if scene.contacts else []
    made = {scene.edges[c.edge or 0] for c, hit in zip(scene.contacts, touched, strict=True) if hit}
    own = [name for variable in scene.variables.values() for name in variable.parameters or ()]
    prior = Prior(scene)
    shared = {i for u in scene.unknowns if u.shared for i in range(len(prior))[prior.sites[u.site]]}

    def usual(variable: Variable) -> bool:
        if variable.source >= 0:
            return variable.name == "shared" or variable.source not in shared
        if variable.name in ("restitution", "friction") and variable.name not in own:
            return variable.key in made and variable.centre > 0
        return variable.name in (
            "mass",
            "position",
            "velocity",
            "angular_velocity",
            "roll",
            "value",
            *own,
        )

    return [each for each in variables_of(world) if usual(each) and (each.unit or each.source >= 0)]


def _grid(scene: Scene, variable: Variable, points: int) -> Array:
    """Values that are equally likely, so that their plain mean is the baseline."""
    if variable.limits is not None:
        return np.linspace(*variable.limits, points)
    scores = ndtri((np.arange(points) + 0.5) / points)
    if variable.source < 0:
        return variable.value(scores)
    prior = Prior(scene)
    return prior.at(np.repeat(scores[:, None], len(prior), axis=1))[:, variable.source]


def _setting(scene: Scene, variable: Variable, value: float) -> Any:
    """A parameter is set. A state, or a mass with no unit, means something only within a draw."""
    fixed = variable.name == "shared" or variable.name in scene.parameters
    unitless = variable.name == "mass" and scene.tangible and not scene.has_known_mass
    return value if fixed and not unitless else variable.change(value)


def _summary(values: xr.DataArray, name: str) -> xr.Dataset:
    by_draw = pd.DataFrame(values.values.reshape(-1, values.sizes["draw"]))
    mean = values.mean("draw")
    ends = {
        end: mean.copy(data=by_draw.quantile(share, axis=1).to_numpy().reshape(mean.shape))
        for end, share in _TAILS.items()
    }
    return xr.Dataset({name: mean, **ends})
