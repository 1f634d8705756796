"""The structural causal model that users declare."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import networkx as nx
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arguments import checked_count, seed_sequence
from scmdyn._errors import InputError
from scmdyn.dynamics.simulation import axes_in, episodes_in, simulate
from scmdyn.graph.domains import NOT_NEGATIVE
from scmdyn.graph.flatten import checked_number, flatten
from scmdyn.graph.learned import carried_over
from scmdyn.graph.scene import Scene
from scmdyn.graph.structure import checked_copy, declared_axes
from scmdyn.graph.tracks import axes_of, checked_time
from scmdyn.inference.run import runs_of
from scmdyn.learning.fitting import Fitted, fit
from scmdyn.learning.pairs.fitting import fit_pairs


class SCM:
    """A mechanical system, declared as a networkx graph whose nodes and edges hold parts.

    With `timing="event"` each impact happens at its true instant. With `timing="step"` it
    happens at the end of the frame. The graph is checked and copied.
    """

    def __init__(self, graph: nx.Graph, *, timing: str = "event") -> None:
        if timing not in ("event", "step"):
            raise InputError(f'timing must be "event" or "step", not {timing!r}.')
        self._graph = checked_copy(graph)
        # A graph that holds no vector takes its number of axes from the data.
        self._axes = declared_axes(self._graph)
        self._scene = flatten(self._graph, self._axes or 2, timing)
        self._fitted: Fitted | None = None
        self._intervention: dict[str, Any] | None = None

    @property
    def graph(self) -> nx.Graph:
        """A copy of the declared graph."""
        return self._graph.copy()

    def simulate(
        self,
        time: ArrayLike,
        *,
        position: Any = None,
        velocity: Any = None,
        episodes: int | None = None,
        noise: float = 0.0,
        seed: int | None = None,
        **values: Any,
    ) -> xr.Dataset:
        """A fresh run, with the true parameter values beside it.

        `position`, `velocity` and `values` are given as in `World.do`, or as arrays over
        `[episode,] body[, axis]`. Other unknowns come from their priors. Other positions are
        uniform between the walls, and other velocity components are standard normal.

        `noise` is the sd of the error added to `position`; `true_position` is without it. The
        velocities of a noisy run are exact, so `abduct` leaves them unread.
        """
        frames, rng = checked_time(time, 1), np.random.default_rng(seed_sequence(seed))
        state = {"position": position, "velocity": velocity}
        values |= {name: value for name, value in state.items() if value is not None}
        count = episodes_in(values) if episodes is None else checked_count("episodes", episodes)
        noise = checked_number(noise, NOT_NEGATIVE, "noise")
        runs = simulate(self._scene_in(axes_in(values)), frames, count or 1, noise, rng, values)
        return runs if count else runs.isel(episode=0, drop=True)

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
    ) -> "SCM":
        """Learn the neural parts and the pooled unknowns from runs, in place.

        `pool` names the unknowns that all episodes share: all, none, or a set of names. Their
        priors are replaced by what was learned, and the others differ from episode to episode.

        Rollouts last at most `window`, which by default grows while they keep track of the data.
        Training takes at most `steps` steps on those, and stops early on the share `validation`
        of the data. A `solver` ("fast" or "cvxpylayers") or a torch `device` runs it on the
        differentiable engine. If it fails or is interrupted, the SCM stays as it was.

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
        scene = self._scene_of(data)
        runs = runs_of(scene, data)
        options: dict[str, Any] = {"pool": pool, "seed": seed_sequence(seed), "window": window}
        options |= {"steps": steps, "validation": validation, "solver": solver, "device": device}
        try:
            if counterfactual is None:
                self._scene, self._fitted = fit(scene, runs, **options)
            else:
                self._scene, self._fitted, self._intervention = fit_pairs(
                    scene, runs, counterfactual, changed=changed, difference=difference, **options
                )
        except BaseException as error:
            error.add_note("fit did not finish, so the SCM keeps its earlier weights and priors.")
            raise
        return self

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

    def _scene_in(self, axes: int | None) -> Scene:
        if self._axes or axes is None or axes == self._scene.axes:
            return self._scene
        return carried_over(self._scene, flatten(self._graph, axes, self._scene.timing))

    def _scene_of(self, data: xr.Dataset) -> Scene:
        return self._scene_in(axes_of(data))
