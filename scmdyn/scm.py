"""The structural causal model that users declare."""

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
from scmdyn.graph.scene import Scene
from scmdyn.graph.structure import checked_copy, declared_axes
from scmdyn.graph.tracks import axes_of, checked_time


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

    def _scene_in(self, axes: int | None) -> Scene:
        if self._axes or axes is None or axes == self._scene.axes:
            return self._scene
        return flatten(self._graph, axes, self._scene.timing)

    def _scene_of(self, data: xr.Dataset) -> Scene:
        return self._scene_in(axes_of(data))
