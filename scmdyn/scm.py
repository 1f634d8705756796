"""The structural causal model that users declare."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from torch import Tensor

from scmdyn._arguments import checked_count, checked_draws, checked_flag, seed_sequence
from scmdyn._errors import InputError
from scmdyn._plain import plain
from scmdyn._workers import checked_executor, mapped
from scmdyn.calibration import Calibration, calibrate
from scmdyn.encoders.amortized import Encoder
from scmdyn.encoders.tuning import Tuning
from scmdyn.engines.pairs import simulate_pairs
from scmdyn.engines.probing import probes_of
from scmdyn.engines.simulation import axes_in, by_kind, episodes_in, simulate
from scmdyn.graph.causal import causal_graph
from scmdyn.graph.detaching import detached
from scmdyn.graph.flatten import checked_number, flatten
from scmdyn.graph.interventions import plain_call
from scmdyn.graph.learned import carried_over
from scmdyn.graph.limits import check_bodies_only, check_steady_parents
from scmdyn.graph.prior import check_formulas
from scmdyn.graph.records import as_dataset
from scmdyn.graph.scene import Scene
from scmdyn.graph.structure import checked_copy, declared_axes
from scmdyn.graph.subscenes import without_variables
from scmdyn.graph.tracks import axes_of, check_run, checked_time
from scmdyn.inference.episodes import Abduction
from scmdyn.learning.conclusion import Fitted
from scmdyn.learning.fitting import fit
from scmdyn.learning.memory import Memory, checked_rehearsals
from scmdyn.learning.pairs.fitting import fit_pairs
from scmdyn.learning.replay import amortized
from scmdyn.learning.rollouts import checked_device
from scmdyn.model.reading import runs_of
from scmdyn.parameters.domains import NOT_NEGATIVE
from scmdyn.program.program import parameters
from scmdyn.program.programs import Declared
from scmdyn.saving.files import write_record
from scmdyn.saving.forces import forces_from, forces_record
from scmdyn.saving.memories import memory_from, memory_record
from scmdyn.saving.systems import encoder_from, encoder_record, scene_from, scene_record
from scmdyn.saving.values import Record, fields_of
from scmdyn.world import World, abducted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PROGRAMS = 32  # that are kept, so that SVI can go round as many recordings


class SCM:
    """A dynamical system, declared as a networkx graph whose nodes and edges hold parts.

    With `timing="event"` each impact happens at its true instant. With `timing="step"` it
    happens at the end of the frame. The graph is checked and copied.
    """

    def __init__(self, graph: nx.Graph, *, timing: str = "event") -> None:
        if not isinstance(timing, str) or timing not in ("event", "step"):
            raise InputError(f'timing must be "event" or "step", not {timing!r}.')
        graph = checked_copy(graph)
        # A graph that holds no vector takes its number of axes from the data.
        scene = flatten(graph, declared_axes(graph) or 2, timing)
        check_formulas(scene)
        self._start(scene)

    def _start(self, scene: Scene) -> None:
        self._scene, self._graph, self._axes = scene, scene.graph, declared_axes(scene.graph)
        self._tuning: Tuning | None = None
        self._programs: list[tuple[Scene, Declared]] = []
        self._fitted: Fitted | None = None
        self._intervention: dict[str, Any] | None = None
        self._memories = {"fit": Memory(), "amortize": Memory()}

    @property
    def _encoder(self) -> Encoder | None:
        return None if self._tuning is None else self._tuning.encoder

    @_encoder.setter
    def _encoder(self, encoder: Encoder | None) -> None:
        self._tuning = None if encoder is None else Tuning(encoder)

    @property
    def graph(self) -> nx.Graph:
        """A copy of the declared graph. After `fit`, its modules are the trained copies."""
        return self._graph.copy()

    @property
    def causal_graph(self) -> nx.DiGraph:
        """How the states X(t), the parameters U and the edges E cause the states X(t+1).

        Each node has a `kind` (one of those four), an `owner` and whether it holds an `unknown`.
        An edge with a `Maybe` has its `probability` too: the declared one, or what `fit` found.
        """
        return causal_graph(self._scene)

    def plot_causal_graph(self, ax: "Axes | None" = None) -> "Axes":
        """Draw `causal_graph`."""
        from scmdyn.plots.causal import plot_causal_graph

        return plot_causal_graph(self.causal_graph, ax)

    def plot_edges(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the probability of each `Maybe`, in a table of nodes against nodes."""
        from scmdyn.plots.causal import plot_edges

        return plot_edges(self.causal_graph, ax)

    def plot(
        self,
        data: xr.Dataset,
        ax: "Axes | None" = None,
        *,
        axes: tuple[str, str] | None = None,
        episode: Any = None,
        variables: Iterable[str] | None = None,
    ) -> "Axes":
        """The tracks over the declared scene, with a line in red for each way that they clash.

        Unknowns stand at their prior medians. `axes` picks the view, such as `("time", "y")`.
        `variables` names variables and inputs to show instead, which is the default with no bodies.
        """
        from scmdyn.plots.tracks import plot_tracks
        from scmdyn.plots.variables import plot_records

        data = as_dataset(data)
        if variables is not None or not self._scene.tangible:
            return plot_records(self._scene_of(data), data, ax, variables, episode)
        return plot_tracks(without_variables(self._scene_of(data)), data, ax, axes, episode)

    def simulate(
        self,
        time: ArrayLike,
        *,
        position: Any = None,
        velocity: Any = None,
        episodes: int | None = None,
        noise: float | Mapping[str, float] = 0.0,
        seed: int | None = None,
        **values: Any,
    ) -> xr.Dataset:
        """A fresh run, with the true parameter values beside it.

        `position`, `velocity` and `values` are given as in `World.do`, or as arrays over
        `[episode,] body[, axis]`. Other unknowns come from their priors. Other positions are
        uniform between the walls, and other velocity components are standard normal.

        `noise` is the sd of the error added to `position`; `true_position` is without it. The
        velocities of a noisy run are exact, so `abduct` leaves them unread.

        A variable's first value and an input go by their names, or in `value=` and `input=`. Each
        variable gets the `noise` too, unless that is a dict by name.
        """
        frames, rng = checked_time(time, 1), np.random.default_rng(seed_sequence(seed))
        state = {"position": position, "velocity": velocity}
        values |= {name: value for name, value in state.items() if value is not None}
        values = plain_call(by_kind(self._scene, values))
        count = episodes_in(values) if episodes is None else checked_count("episodes", episodes)
        if isinstance(noise := plain(noise), Mapping):
            noise = {k: checked_number(sd, NOT_NEGATIVE, "noise") for k, sd in noise.items()}
        else:
            noise = checked_number(noise, NOT_NEGATIVE, "noise")
        count = count or max(map(len, self._scene.by_episode.values()), default=0)
        runs = simulate(self._scene_in(axes_in(values)), frames, count or 1, noise, rng, values)
        return runs if count else runs.isel(episode=0, drop=True)

    def simulate_pairs(
        self,
        time: ArrayLike,
        *,
        episodes: int = 100,
        change: Mapping[str, Any] | None = None,
        apart: float = 1.0,
        noise: float = 0.0,
        seed: int | None = None,
        **values: Any,
    ) -> tuple[xr.Dataset, xr.Dataset]:
        """Factual runs, and their counterfactuals with the same unknowns, over `episode`.

        `change` holds arguments of `World.do`; by default one body is shifted or removed at random.
        A pair is kept only if another setting of the unknowns would put some body of the
        counterfactual `apart` of its radii away, on average over the run. So the changed start
        alone does not tell the future. `noise` and `values` are as in `simulate`.
        """
        check_bodies_only(self._scene, "simulate_pairs")
        values = plain_call(values)
        return simulate_pairs(
            self._scene_in(axes_in(values)),
            checked_time(time, 2),
            checked_count("episodes", episodes),
            change,
            checked_number(apart, NOT_NEGATIVE, "apart"),
            checked_number(noise, NOT_NEGATIVE, "noise"),
            np.random.default_rng(seed_sequence(seed)),
            values,
        )

    def amortize(
        self,
        like: xr.Dataset,
        *,
        encoder: "str | SCM" = "transformer",
        simulations: int | None = None,
        seed: int | None = None,
        executor: Any = None,
        memory: int | None = None,
        device: Any = None,
    ) -> "SCM":
        """Train the encoder on simulated runs that resemble `like`, in place.

        `encoder` is "transformer" or "gru", or another SCM whose trained encoder is to be used.
        An `executor` runs the simulations. If training is interrupted, the SCM stays as it was.
        The network trains on the torch `device`, and comes back to the CPU.

        With `memory`, that many runs are kept. A later call then trains the same encoder on, with
        counterfactuals of those among its simulations. `memory=0` forgets them and starts afresh.
        """
        like = as_dataset(like)
        runs = runs_of(detached(self._scene_of(like)), like, {})
        executor, device = checked_executor(executor), checked_device(device)
        kept = self._memories["amortize"].resized(memory, runs[0].scene)
        rng = np.random.default_rng(seed_sequence(seed))
        if not isinstance(encoder, SCM):
            self._encoder = amortized(
                self._encoder,
                kept,
                runs,
                kind=encoder,
                simulations=simulations,
                seed=seed_sequence(seed),
                simulate_map=map if executor is None else partial(mapped, executor=executor),
                device=device,
            )
        elif encoder._encoder is None:
            raise InputError("The SCM passed as encoder= has none. Call amortize on it first.")
        else:
            encoder._encoder.check_reads(runs[0].scene)
            self._encoder = encoder._encoder
        kept = kept.after(runs, [run.scene.known for run in runs], rng)
        self._memories = self._memories | {"amortize": kept}
        return self

    def abduct(
        self,
        factual: xr.Dataset,
        *,
        draws: int = 1000,
        refine: bool = True,
        pool: bool | Iterable[str] = False,
        noise: Any = None,
        model_error: Any = None,
        seed: int | None = None,
        executor: Any = None,
    ) -> World:
        """Infer the unknowns, the true first state, the noise and the model's error from a run.

        `noise` is the sd of the error in `position`, or a prior for it, or a dict of those by
        variable. `model_error` is the relative size of the motion's departures from the equations,
        or a prior for it; 0 says that they are exact. Both are inferred by default.

        `refine=False` trusts the encoder, and skips the sampler. Episodes are separate worlds,
        unless `pool` says that they share all unknowns (True) or some (a set of names). Separate
        ones run on all cores, or on an `executor`: one of `concurrent.futures`, or a Dask client.
        """
        draws, refine = checked_draws(draws), checked_flag("refine", refine)
        abduction = Abduction(self._encoder, draws, refine, noise, model_error, pool)
        factual = as_dataset(factual)
        return abducted(abduction, detached(self._scene_of(factual)), factual, seed, executor)

    def calibrate(
        self,
        like: xr.Dataset,
        *,
        scenes: int = 100,
        do: Mapping[str, Any] | None = None,
        time: ArrayLike | None = None,
        draws: int = 400,
        refine: bool = True,
        noise: Any = None,
        model_error: Any = None,
        seed: int | None = None,
        executor: Any = None,
    ) -> Calibration:
        """Simulate `scenes` runs like `like` from the priors, and see if their bands are honest.

        The forecast is that under the interventions `do`, at `time`. With neither, it carries each
        run on for half as long again. The other arguments go to `abduct`.
        """
        draws, refine = checked_draws(draws), checked_flag("refine", refine)
        abduction = Abduction(self._encoder, draws, refine, plain(noise), model_error)
        like = as_dataset(like)
        runs, count = (
            runs_of(detached(self._scene_of(like)), like, {}),
            checked_count("scenes", scenes),
        )
        return calibrate(abduction, runs, count, do, time, seed_sequence(seed), executor)

    def model(
        self,
        factual: xr.Dataset | None = None,
        *,
        noise: Any = None,
        model_error: Any = None,
        pool: bool | Iterable[str] = False,
        time: ArrayLike | None = None,
        at: ArrayLike = (),
    ) -> Tensor:
        """The Pyro program of some runs. It returns the true states `[..., time, body, :]`.

        It has a site for each unknown ("mass[2]", or a Shared's name), and the sites "start",
        "noise", "drift", "model_error" and "disturbance". "parameters", "initial_state" and
        "states" follow from those, and "position" is observed. Episodes lie along the plate
        "episode", and so do the unknowns that `pool` does not name. Without a run it stops at
        "parameters", and returns them.

        With `time` it returns the site "forecast": the run's twin at those times. Pyro's `do` then
        acts on the twin alone, at "parameters", "initial_state", "removed" and "cut", and for each
        time t in `at` at "parameters@t", "state@t", "removed@t" and "cut@t".
        """
        if factual is None:
            return parameters(self._scene)
        return self._declared(factual, noise, model_error, pool).program(time, at)

    def guide(
        self,
        factual: xr.Dataset,
        *,
        noise: Any = None,
        model_error: Any = None,
        pool: bool | Iterable[str] = False,
        time: ArrayLike | None = None,
        at: ArrayLike = (),
        smoother: bool | None = None,
    ) -> None:
        """A Pyro guide for `model`, which takes the same arguments.

        It is the trained encoder, if there is one, and `SVI` trains that in place. Otherwise, or
        with `smoother=True`, it is the Kalman smoother's Laplace approximation. Both are close
        enough for `Importance`.
        """
        declared = self._declared(factual, noise, model_error, pool)
        if self._tuning is None if smoother is None else checked_flag("smoother", smoother):
            declared.smoother()
        elif self._tuning is None:
            raise InputError("smoother=False needs an encoder. Call scm.amortize(factual) first.")
        else:
            declared.encoded(self._tuning)

    def fit(
        self,
        data: xr.Dataset,
        counterfactual: xr.Dataset | None = None,
        *,
        changed: Mapping[str, Any] | None = None,
        pool: bool | Iterable[str] = True,
        seed: int | None = None,
        difference: str | None = "dynamics",
        window: float | None = None,
        steps: int = 30,
        validation: float = 0.2,
        solver: str | None = None,
        device: Any = None,
        memory: int | None = None,
        rehearsals: int = 8,
    ) -> "SCM":
        """Learn the neural parts and the pooled unknowns from runs, in place.

        That includes each `nn.Module` in a force or a rate, but for its frozen parameters. Copies
        are trained, which `graph` then holds. Of variables it also learns the noise and the drift.

        `pool` names the unknowns that all episodes share: all, none, or a set of names. Their
        priors are replaced by what was learned, and the others differ from episode to episode.
        One that the runs turn out not to share gets a prior that covers their spread.

        Rollouts last at most `window`, which by default grows while they keep track of the data.
        Training takes at most `steps` steps on those, and stops early on the share `validation`
        of the data. A `solver` ("fast" or "cvxpylayers") or a torch `device` runs it on the
        differentiable engine. If it fails or is interrupted, the SCM stays as it was.

        With `memory`, that many runs are kept, from this and all later calls. Each later call
        replays them, with up to `rehearsals` counterfactuals of each, so that the neural parts keep
        what they learned. `memory=0` forgets them.

        With a `counterfactual` run for each episode, it is Algorithm 1 of Liu, Sun and Lim, on
        windows of four frames by default. Changed initial states and removed bodies are found in
        the data. `changed={"mass": [4]}` names parameters that differ by an amount to be learned;
        see `fitted_intervention`. `difference` is the paper's g: "dynamics" for the difference
        of the model's own equations, "network" for a network of its own, or None for neither.
        """
        if counterfactual is None and (changed is not None or difference != "dynamics"):
            raise InputError(
                "changed and difference are about pairs of runs. Pass the second runs too: "
                "scm.fit(factual, counterfactual, ...)."
            )
        scene = self._scene_of(data := as_dataset(data))
        check_steady_parents(scene)
        runs = runs_of(scene, data)
        kept, count = self._memories["fit"].resized(memory, scene), checked_rehearsals(rehearsals)
        if counterfactual is not None and kept.size:
            raise InputError(
                "A fit on pairs replays no memory. Pass memory=0 to forget it, or fit on one set "
                "of runs at a time."
            )
        options: dict[str, Any] = {"pool": pool, "seed": seed_sequence(seed), "window": window}
        options |= {"steps": steps, "validation": validation, "solver": solver, "device": device}
        try:
            if counterfactual is None:
                options |= {"memory": kept, "rehearsals": count}
                self._scene, self._fitted, kept = fit(scene, runs, **options)
            else:
                check_bodies_only(scene, "A fit on pairs")
                self._scene, self._fitted, self._intervention = fit_pairs(
                    scene, runs, counterfactual, changed=changed, difference=difference, **options
                )
        except BaseException as error:
            error.add_note("fit did not finish, so the SCM keeps its earlier weights and priors.")
            raise
        self._memories = self._memories | {"fit": kept}
        if self._scene.weights is not None:
            self._graph = self._scene.graph
        return self

    @property
    def memory(self) -> dict[str, list[xr.Dataset]]:
        """The runs that "fit" and "amortize" each remember, as they were measured."""
        return {name: memory.datasets() for name, memory in self._memories.items()}

    @property
    def fitted(self) -> Fitted | None:
        """The new priors and the errors of the last `fit`, or None before the first."""
        return self._fitted

    @property
    def fitted_intervention(self) -> dict[str, Any] | None:
        """How the counterfactual runs of `fit` differed: `world.do(**scm.fitted_intervention)`.

        A mass or a length comes as `sd.scale(k)`, and any other parameter as its new value.
        Bodies that they all lack are under "remove". It is None before a fit on pairs.
        """
        return deepcopy(self._intervention)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, all that `fit` learned and the encoder to one file, for `sd.load`."""
        write_record(path, "SCM", self._stored())

    def _stored(self) -> Record:
        memories = {name: memory for name, memory in self._memories.items() if memory.size}
        return {
            "system": scene_record(self._scene),
            "forces": forces_record(self._scene, probes_of(detached(self._scene))),
            "encoder": encoder_record(self._encoder),
            "fitted": self._fitted and fields_of(self._fitted),
            "fitted_intervention": self._intervention,
            "memories": {k: memory_record(each, self._scene_in) for k, each in memories.items()},
        }

    @classmethod
    def _restored(cls, record: Record) -> "SCM":
        scene, _ = forces_from(record["forces"], scene_from(record["system"]))
        scm = cls.__new__(cls)
        scm._start(scene)
        scm._encoder = encoder_from(record["encoder"])
        scm._fitted = record["fitted"] and Fitted(**record["fitted"])
        scm._intervention = record["fitted_intervention"]
        for name, memory in record.get("memories", {}).items():
            scm._memories[name] = memory_from(memory, scm._scene_in)
        return scm

    def __repr__(self) -> str:
        scene = self._scene
        parts = Counter(type(placement.part).__name__ for placement in scene.placements)
        parts.update(type(part).__name__ for part in scene.inputs.values())
        sites = [unknown.site for unknown in scene.unknowns]
        unknown = ", ".join(sites[:8]) + (f" and {len(sites) - 8} more" if len(sites) > 8 else "")
        return (
            f"SCM({', '.join(f'{count} {name}' for name, count in parts.items())}; "
            f"unknown: {unknown or 'nothing'}; encoder: {self._encoder and self._encoder.kind})"
        )

    def _declared(self, factual: xr.Dataset, *settings: Any) -> Declared:
        check_run(self._scene, factual := as_dataset(factual))
        kept = [each for each in self._programs if each[0] is self._scene]
        for _, declared in reversed(kept):
            if declared.is_for(factual, *settings):
                return declared
        declared = Declared(self._scene_of(factual), factual.copy(deep=True), *settings)
        self._programs = [*kept, (self._scene, declared)][-_PROGRAMS:]
        return declared

    def _scene_in(self, axes: int | None) -> Scene:
        if self._axes or not self._scene.tangible or axes is None or axes == self._scene.axes:
            return self._scene
        return carried_over(self._scene, flatten(self._graph, axes, self._scene.timing))

    def _scene_of(self, data: xr.Dataset) -> Scene:
        check_run(self._scene, data)
        return self._scene_in(axes_of(data)) if self._scene.tangible else self._scene
