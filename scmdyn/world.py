"""A world: what one has learned about an observed run, and what one has done to it."""

import os
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from torch import Tensor

from scmdyn._arguments import check_room, checked_draws, checked_flag, seed_sequence
from scmdyn._arrays import Array
from scmdyn._arviz import inference_data
from scmdyn._copying import copied
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._fates import warn_of_failures
from scmdyn._formats import moment
from scmdyn._outcome import Outcome, check_defined, evaluated
from scmdyn._plain import listed, plain
from scmdyn._text import counted, described, summary_lines
from scmdyn.counterfactual.prediction import Counterfactual
from scmdyn.encoders.encoded import Encoded
from scmdyn.engines.probing import Probe, changed_force, probes_of
from scmdyn.forecast import Forecast, forecast_of
from scmdyn.graph.belief import Belief
from scmdyn.graph.causal import causal_graph
from scmdyn.graph.detaching import detached
from scmdyn.graph.interventions import plain_call
from scmdyn.graph.prior import Prior, pooled_components, unshared_components
from scmdyn.graph.records import as_dataset
from scmdyn.graph.scene import Scene
from scmdyn.graph.tracks import asked_times, check_run
from scmdyn.inference.diagnostics import Diagnostics, combined
from scmdyn.inference.episodes import Abduction
from scmdyn.model.draws import Draws, labelled_draws, labelled_unknowns
from scmdyn.model.reading import runs_of
from scmdyn.model.run import Run
from scmdyn.program.program import Program
from scmdyn.program.programs import adapted
from scmdyn.program.smoother_guide import SmootherGuide
from scmdyn.saving.files import write_record
from scmdyn.saving.forces import forces_from, forces_record
from scmdyn.saving.runs import (
    abduction_from,
    abduction_record,
    draws_from,
    draws_record,
    run_from,
    run_record,
    seed_from,
    seed_record,
)
from scmdyn.saving.systems import Labels, scene_from, scene_record
from scmdyn.saving.values import Record, fields_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class World:
    """What `SCM.abduct` returns. It never changes: `do` gives a new one."""

    _abduction: Abduction
    _scene: Scene
    _found: tuple[Draws | Encoded, ...]
    _episodes: tuple[Hashable, ...] | None
    _diagnostics: Diagnostics
    _seed: np.random.SeedSequence
    _calls: tuple[Mapping[str, Any], ...] = field(default=())
    _probes: tuple[Probe, ...] = field(default=())

    @property
    def diagnostics(self) -> Diagnostics:
        """`.ok`, and the `.problems` that say what is wrong and what to try."""
        return self._diagnostics

    @property
    def posterior(self) -> xr.Dataset:
        """Each parameter over `(chain, draw, ...)`, known ones included, as it is at the start.

        Beside them are the true first state (`initial_position`, `initial_velocity`), the sd of
        the measurement `noise`, and the relative sizes of the model's error at impacts
        (`model_error`) and between them (`drift`). A variable "x" has `initial_x`, `x_noise` and
        `x_drift`. After `do`, it shows the new values.
        Of separate episodes with `refine=False`, it has the encoder's parameters only, until `do`.
        """
        if isinstance(self._found[0], Encoded) and not self._calls:
            unknowns = [each.unknowns for each in self._found]
            return labelled_unknowns(self._runs, unknowns, self._episodes)
        settings = [each.opening for each in self._counterfactuals]
        return labelled_draws(self._draws, [s[1:] for s in settings], self._episodes)

    @property
    def causal_graph(self) -> nx.DiGraph:
        """`SCM.causal_graph` at the start of this world, where a `Maybe` has its posterior
        `probability`. Over several episodes that is their mean.
        """
        settings = [each.opening for each in self._counterfactuals]
        return causal_graph(settings[0].scene, np.vstack([each.values for each in settings]))

    def plot_causal_graph(self, ax: "Axes | None" = None) -> "Axes":
        """Draw `causal_graph`."""
        from scmdyn.plots.causal import plot_causal_graph

        return plot_causal_graph(self.causal_graph, ax)

    def plot_edges(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the posterior probability of each `Maybe`, in a table of nodes against nodes."""
        from scmdyn.plots.causal import plot_edges

        return plot_edges(self.causal_graph, ax)

    def update(self, more: xr.Dataset, *, seed: int | None = None) -> "World":
        """The world after more runs of the same objects, with the old and the new as episodes.

        They share all unknowns, or those that `pool` named. The runs may have different frames.
        Episodes with no label, or with labels that are in use, are numbered on from the last.
        """
        self._check_forces()
        runs = [run.unadapted() for run in self._runs]
        if self._episodes is None:
            runs = [replace(runs[0], episode=0)]
        pool = self._abduction.pool or True
        abduction = replace(self._abduction, pool=pool, refine=True)
        seed = self._next_seed if seed is None else seed
        world = abducted(abduction, self._scene, more, seed, None, runs, self._episodes or (0,))
        return replace(world, _calls=self._calls)

    def abduct(
        self,
        other: xr.Dataset,
        *,
        draws: int | None = None,
        refine: bool | None = None,
        pool: bool | Iterable[str] = False,
        noise: Any = None,
        model_error: Any = None,
        seed: int | None = None,
        executor: Any = None,
    ) -> "World":
        """A world of the `other` run alone, with this world's factual posterior as its prior.

        That prior is a mixture that is fitted to the draws, so it keeps their correlations, modes
        and discrete values. Of several episodes, it carries what they pooled. Arguments are those
        of `SCM.abduct`; `draws`, `refine` and `model_error` default to this world's.
        """
        self._check_forces()
        old, prior = self._abduction, Prior(self._scene)
        kept = pooled_components(self._scene, len(self._found) == 1 or old.pool)
        if len(prior) and not kept.any():
            raise InputError(
                "This world's episodes share no unknown, so there is no one posterior to carry "
                "over. Abduct them with pool=True, or abduct one of them."
            )
        kept &= ~unshared_components(self._scene)
        source = min(self._found, key=lambda each: each.run.episode in self._diagnostics.flagged)
        if len(source.unknowns) < 10 * kept.sum():
            raise InputError(
                f"This world has too few draws. Abduct it with draws={10 * kept.sum()}."
            )
        learned = source.learned if isinstance(source, Draws) else None
        abduction = Abduction(
            old.encoder,
            old.draws if draws is None else checked_draws(draws),
            old.refine if refine is None else checked_flag("refine", refine),
            noise,
            (learned or old.model_error) if model_error is None else model_error,
            pool,
        )
        independent = np.fmin(self._diagnostics.ess, len(source.unknowns))
        scores = prior.scores_of(source.unknowns)
        belief = Belief.of_draws(scores, prior.chances, kept, independent) if len(prior) else None
        seed = self._next_seed if seed is None else seed
        errors = source.errors if isinstance(source, Draws) else self._scene.errors
        scene = replace(self._scene, belief=belief, errors=errors)
        return abducted(abduction, scene, other, seed, executor)

    def do(self, **interventions: Any) -> "World":
        """The world in which something was otherwise.

        >>> world.do(mass={2: 3.0})                         # a parameter, by body or edge
        >>> world.do(restitution={(0, 1): 0.2}, gravity=(0, -1.62))
        >>> world.do(shared={"bounce": 0.5})                # a Shared, wherever it is used
        >>> world.do(velocity={0: sd.scale(2)})             # the first state
        >>> world.do(initial=other.isel(time=0))
        >>> world.do(remove=[2], cut=[(0, 1)], at=0.4)      # masks, here from t = 0.4 on
        >>> cycle.do(value={"lynx": 10.0}, at=10)           # a variable, once
        >>> cycle.do(hold={"lynx": 5.0}, at=10, until=15)
        >>> motor.do(input={"u": sd.scale(2)})              # or a Series, or a function of time
        >>> cycle.do(beta=sd.scale(0.5), when=lambda hare: hare > 50)

        A value is a number, a distribution, `sd.scale(k)` or `sd.shift(d)`. `until` ends a change
        of a parameter, a hold, an input or a cut. With `when`, the change waits in each draw until
        that is first true. Its arguments are names of nodes, `time`, or `bodies`: a dict of states.
        """
        if not interventions:
            return self
        world = replace(self, _calls=(*self._calls, copied(plain_call(interventions))))
        for each in world._counterfactuals:
            each.check()
        return world

    def predict(
        self, time: ArrayLike | None = None, *, noise: bool = False, seed: int | None = None
    ) -> Forecast:
        """The motion in this world at `time`: by default the factual frames, and it may run on.

        `noise=True` adds measurement noise, for comparing with measured data. `seed` draws the
        disturbances that the factual run does not tell; by default it follows from `abduct`'s.
        """
        noise = checked_flag("noise", noise, "True adds measurement noise of the abducted size.")
        forecast = self._forecast(time, noise, seed)
        warn_of_failures(forecast.draws, "The rest are NaN from where they fail.", stacklevel=2)
        return forecast

    def effect(
        self, outcome: Outcome, /, *, time: ArrayLike | None = None, **interventions: Any
    ) -> xr.DataArray:
        """The outcome after `do(**interventions)` less the outcome in this world, over `draw`.

        >>> world.effect(sd.outcomes.position(2, "x"), mass={1: 3.0}).quantile([0.05, 0.95])

        Both sides of a draw have the same unknowns and disturbances. `outcome` maps
        `forecast.draws` to one value for each draw, and true counts as 1. `time` is `predict`'s.
        A sunk ball lies in its pocket. A draw that fails on either side is NaN, and
        `attrs["share"]` is the share that have a value.
        """
        changed, sides = self.do(**interventions), []
        after = f"after {described(changed._calls[len(self._calls) :])}"
        for world, when in ((self, "of the factual run"), (changed, after)):
            draws = world._forecast(time).draws
            sides.append(evaluated(outcome, draws))
            warn_of_failures(draws, "The effect is NaN in the others.", stacklevel=2)
            check_defined(sides[-1], when)
        factual, other = sides
        effect = (other - factual).rename("effect")
        if "episode" not in effect.dims:
            return effect.assign_attrs(share=float(effect.notnull().mean()))
        held = effect["episode"].isin([run.episode for run in self._runs])
        return effect.where(held).assign_attrs(share=float(effect[held].notnull().mean()))

    def to_arviz(self) -> Any:
        """The factual run's posterior for ArviZ, with the unknowns only.

        It has the groups posterior, prior, observed_data, posterior_predictive, sample_stats and
        log_likelihood. The likelihood's unit is one body in one frame.
        """
        rng = np.random.default_rng(self._seed)
        return inference_data(self._draws, self._episodes, rng)

    def model(self, time: ArrayLike | None = None, at: ArrayLike = ()) -> Tensor:
        """The Pyro program that `abduct` sampled: `SCM.model`, with all that it adapted to the run.

        That is its knots and masks, the correlations of noise and drift, and the scales' priors.
        It is the factual run's, whatever `do` has done.
        """
        return self._program(time, at)

    def guide(self, time: ArrayLike | None = None, at: ArrayLike = ()) -> None:
        """The Kalman smoother's Laplace approximation, as a Pyro guide for `model`."""
        self._smoother()

    @cached_property
    def _program(self) -> Program:
        return adapted(self._draws, self._abduction.pool, self._episodes is not None)

    @cached_property
    def _smoother(self) -> SmootherGuide:
        return SmootherGuide(self._program, self._draws)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the world, with its data, system and interventions, to one file, for `sd.load`."""
        write_record(path, "World", self._stored())

    def _stored(self) -> Record:
        scene = self._scene
        return abduction_record(self._abduction) | {
            "system": scene_record(scene),
            "forces": forces_record(scene, self._probes),
            "unknowns": Labels(scene).of_unknowns,
            "episodes": self._episodes,
            "runs": [run_record(each.run, scene) | draws_record(each) for each in self._found],
            "diagnostics": fields_of(self._diagnostics),
            "seed": seed_record(self._seed),
            "interventions": list(self._calls),
        }

    @classmethod
    def _restored(cls, record: Record) -> "World":
        scene, probes = forces_from(record["forces"], scene_from(record["system"]))
        scene = detached(scene)
        order = Labels(scene).unknown_order(record["unknowns"])
        abduction = abduction_from(record)
        count = checked_draws(abduction.draws)
        return cls(
            abduction,
            scene,
            tuple(draws_from(each, run_from(each, scene), order, count) for each in record["runs"]),
            record["episodes"],
            Diagnostics(**record["diagnostics"]),
            seed_from(record["seed"]),
            tuple(record["interventions"]),
            probes,
        )

    def __repr__(self) -> str:
        first, count = self._found[0], len(self._episodes or ())
        head = f"{counted(first.run.scene)}, {len(first.run.time)} frames, "
        head += f"{count} episodes, " * bool(count) + f"{len(first.unknowns)} draws"
        lines = [described(self._calls)] * bool(self._calls)
        lines += (
            [] if count > 1 and self._abduction.pool is not True else summary_lines(self._draws[0])
        )
        if spells := self._diagnostics.spells:
            lines.append(f"Outside causes in diagnostics.unexplained: {len(spells)}")
        problems = self._diagnostics.problems
        lines += [f"! {problem}" for problem in problems[:3]] + ["! ..."] * (len(problems) > 3)
        return "\n  ".join([f"World({head}; {'not ok' if problems else 'ok'})", *lines])

    def _forecast(
        self, time: ArrayLike | None, noise: bool = False, seed: int | None = None
    ) -> Forecast:
        self._check_forces()
        first, times, within = self._draws[0], self._times(time), time is None
        numbers = len(self._draws) * len(first) * len(times) * first.run.seen[0].size
        check_room(numbers, "Ask for fewer times or draws, or take fewer episodes at a time.")
        entropy = (self._seed if seed is None else seed_sequence(seed)).generate_state(4)
        motions = (
            each.predict(times, noise, np.random.default_rng([index, 1, *entropy]), within)
            for index, each in enumerate(self._counterfactuals)
        )
        title = described(self._calls)
        return forecast_of(self._counterfactuals, motions, times, self._episodes, title, within)

    def _check_forces(self) -> None:
        if where := changed_force(self._scene, self._probes):
            raise InputError(
                f"The rate, Force or Computed on {where} gives other values than when this world "
                "was abducted. It reads something that could not be copied, such as an attribute "
                "of a class or of a Python module. Change that back, or abduct again."
            )

    def _times(self, time: ArrayLike | None) -> Array:
        first = self._draws[0]
        frames = np.unique(np.concatenate([run.time for run in self._runs]))
        times = frames if time is None else asked_times(time)
        if times[0] < frames[0] - first.run.time_tolerance:
            raise InputError(
                f"time starts at {moment(times[0])}, before the run does. Give times from "
                f"{moment(frames[0])} on, on the data's own clock."
            )
        return times

    @property
    def _runs(self) -> list[Run]:
        return [each.run for each in self._found]

    @property
    def _draws(self) -> list[Draws]:
        return self._abduction.completed(self._found)

    @property
    def _next_seed(self) -> int:
        return int(self._seed.generate_state(5)[-1])

    @cached_property
    def _seeds(self) -> list[np.random.SeedSequence]:
        return np.random.SeedSequence([2, *self._seed.generate_state(4)]).spawn(len(self._draws))

    @cached_property
    def _counterfactuals(self) -> list[Counterfactual]:
        pairs = zip(self._draws, self._seeds, strict=True)
        return [Counterfactual(draws, self._calls, seed) for draws, seed in pairs]


def abducted(
    abduction: Abduction,
    scene: Scene,
    data: xr.Dataset,
    seed: int | None,
    executor: Any,
    earlier: Sequence[Run] = (),
    taken: tuple[Hashable, ...] = (),
) -> World:
    """The world of the `earlier` runs, of the episodes `taken`, and of those in `data`."""
    entropy, rejected = seed_sequence(seed), dict[Hashable, str]()
    if not isinstance(abduction.pool, bool | np.bool_ | str) and np.iterable(abduction.pool):
        abduction = replace(abduction, pool=tuple(listed("pool", abduction.pool)))
    noise, model_error = copied((plain(abduction.noise), abduction.model_error))
    abduction = replace(abduction, noise=noise, model_error=model_error)
    check_run(scene, data := as_dataset(data))
    data = _as_further_episodes(data, taken) if taken else data
    runs = [*earlier, *runs_of(scene, data, rejected)]
    probes = tuple(probes_of(scene, runs[0].time, runs[0].seen[..., scene.position]))
    found, diagnostics = abduction(runs, entropy, executor)
    unusable = Diagnostics(tuple(rejected.values()), flagged=tuple(rejected))
    diagnostics = combined([unusable, diagnostics])
    episodes = None if runs[0].episode is None else (*taken, *data["episode"].values.tolist())
    if problems := diagnostics.problems:
        more = f" (world.diagnostics lists {len(problems) - 1} more.)" * (len(problems) > 1)
        warnings.warn(problems[0] + more, InferenceWarning, stacklevel=3)
    return World(abduction, scene, tuple(found), episodes, diagnostics, entropy, (), probes)


def _as_further_episodes(data: xr.Dataset, taken: tuple[Hashable, ...]) -> xr.Dataset:
    labelled = "episode" in data.coords
    data = data if "episode" in data.dims else data.expand_dims("episode")
    if labelled and set(taken).isdisjoint(data["episode"].values.tolist()):
        return data
    first = max([len(taken), *(label + 1 for label in taken if isinstance(label, int))])
    return data.assign_coords(episode=first + np.arange(data.sizes["episode"]))
