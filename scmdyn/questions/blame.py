"""Whether a body or a contact made an event happen, or only changed how it did."""

from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._fates import failed_in, settled
from scmdyn._outcome import Outcome, evaluated
from scmdyn._plain import find, listed, plain_key
from scmdyn.graph.labels import key_array
from scmdyn.graph.limits import check_bodies_only
from scmdyn.model.run import Run
from scmdyn.questions.events import Event, never_there
from scmdyn.questions.trials import check_enough, one_run, plain, thinned
from scmdyn.world import World

_NOTICED = 0.01  # radii by which a path must move for an event to have happened otherwise


class _Cause(NamedTuple):
    """A body, or an edge with its two `nodes`."""

    key: Any
    nodes: frozenset[Hashable]

    def needs(self, other: "_Cause") -> bool:
        """A contact needs its bodies, and a body acts through its contacts."""
        return self.nodes <= other.nodes or other.nodes <= self.nodes


def blame(
    world: World,
    event: Outcome,
    causes: Iterable[Any] | None = None,
    *,
    about: Iterable[Hashable] | None = None,
    draws: int = 400,
    time: ArrayLike | None = None,
    episode: Hashable | None = None,
) -> pd.DataFrame:
    """A row of probabilities for each of the `causes`, given that the event happened.

    >>> sd.blame(world, sd.outcomes.enters(2, x=(0.8, None)), causes=[0, 1, (2, "top")])

    - `necessary`: without it, the event would not have happened.
    - `sufficient`: with the other causes gone, it would have made the event happen.
    - `only_how`: without it, the event would still have happened, but otherwise.
    - `preempted`: it was sufficient, but played no part.
    - `actual`: it brought the event about, even if another stood ready to.

    A cause is a body, a `Segment`, `Sink` or `Driven`, or an edge `(a, b)`. They default to each
    `Driven` and the bodies that the event is not `about`. The events in `sd.outcomes` know
    which bodies those are.

    `attrs["share"]` is the share of the draws that count: those in which the event happened, and
    that could be integrated with and without each cause.
    """
    world = thinned(one_run(world, episode), draws)
    check_bodies_only(world._scene, "blame")
    run, factual = world._runs[0], world.predict(time).draws
    happened = evaluated(event, factual, event=True).values.ravel() == 1
    sound = ~failed_in(factual).values.ravel()  # in every world that is tried
    check_enough(sound)
    if happened[sound].mean() < 0.5:
        raise InputError(
            f"{run.label}The event did not happen in the factual run (its probability is "
            f"{happened[sound].mean():.2f}), so nothing caused it. Blame its opposite, lambda "
            "draws: ~event(draws), or ask sd.what_would_it_take."
        )
    subjects, suspects = _parties(run, event, about, causes)
    watched = _watched(event, factual)
    path = plain(settled(factual))["position"].values[:, :, subjects]

    @cache
    def without(gone: frozenset[_Cause]) -> tuple[Array, Array]:
        """Whether the event happens, and whether its bodies move otherwise up to it."""
        if not gone:
            return happened, np.zeros_like(happened)
        remove, cut = ([c.key for c in gone if len(c.nodes) == ends] for ends in (1, 2))
        other = world.do(remove=remove, cut=cut).predict(time).draws
        apart = abs(plain(settled(other))["position"].values[:, :, subjects] - path)
        moved = (apart > _NOTICED * run.radius).any(axis=(2, 3)) & watched
        sound[failed_in(other).values.ravel()] = False
        return evaluated(event, other, event=True).values.ravel() == 1, moved.any(axis=1)

    def decides(cause: _Cause, others: Iterable[_Cause]) -> Array:
        gone = frozenset(other for other in others if not cause.needs(other))
        return without(gone)[0] & ~without(gone | {cause})[0]

    still, moved = np.stack([without(frozenset([cause])) for cause in suspects], axis=1)
    sufficient = np.array([decides(cause, suspects) for cause in suspects])
    idle = still & ~moved
    actual = ~still | (sufficient & moved)
    # Those that played no part may have stood in for one that did, so it is tried without them.
    for pattern in np.unique(idle[:, happened], axis=1).T:
        own = (pattern == idle.T).all(axis=1)
        standing = [suspects[index] for index in np.flatnonzero(pattern)]
        for index in np.flatnonzero(~pattern):
            actual[index] |= own & decides(suspects[index], standing)
    verdicts = {
        "necessary": ~still,
        "sufficient": sufficient,
        "only_how": still & moved,
        "preempted": sufficient & idle,
        "actual": actual,
    }
    keys = pd.Index(key_array([cause.key for cause in suspects]), name="cause")
    check_enough(sound[happened])
    counted = happened & sound
    table = pd.DataFrame({k: held[:, counted].mean(axis=1) for k, held in verdicts.items()}, keys)
    table.attrs["share"] = float(counted.mean())
    return table


def _parties(run: Run, event: Outcome, about: Any, causes: Any) -> tuple[list[int], list[_Cause]]:
    """The indices of the bodies that the event is about, and the causes."""
    scene = run.scene
    there = [body for body, seen in zip(scene.bodies, run.present.T, strict=True) if seen.any()]
    if about is None and isinstance(event, Event):
        about = [node for node in event._about if node in scene.bodies]
    elif about is None and causes is None:
        raise InputError(
            "Say which bodies the event is about, as in about=[2], or which bodies and edges to "
            "try, as in causes=[0, (1, 2)]."
        )
    about = [] if about is None else listed("about", about, scene.nodes)
    about = [scene.bodies[scene.body_index(body)] for body in about]
    moving = [*there, *(scene.nodes[node] for node in scene.routes)]
    others = [node for node in moving if node not in about]
    causes = others if causes is None else listed("causes", causes, scene.nodes)
    suspects = list(dict.fromkeys(_cause(run, key) for key in causes))
    if not suspects:
        raise InputError("There is no other body to blame. Name edges, as in causes=[(0, 1)].")
    for body in {*about, *(node for cause in suspects for node in cause.nodes)}:
        if body in scene.bodies and body not in there:
            raise never_there(body)
    tried = {cause.key for cause in suspects}
    about = about or [body for body in there if body not in tried] or there
    return [scene.body_index(body) for body in about], suspects


def _cause(run: Run, key: Any) -> _Cause:
    scene = run.scene
    if np.iterable(key) and not isinstance(key, str) and find(key, scene.nodes) is None:
        scene.edge_index(key)
        ends = tuple(map(plain_key, key))
        return _Cause(ends, frozenset(ends))
    if find(key, scene.removable) is not None:
        return _Cause(key, frozenset([key]))
    if find(key, scene.nodes[len(scene.bodies) :]) is not None:
        raise InputError(
            f"{key!r} is fixed, and cannot be taken away. Name one of its edges, such as "
            f"({scene.bodies[0]!r}, {key!r})."
        )
    return _Cause(scene.bodies[scene.body_index(key)], frozenset([key]))


def _watched(event: Outcome, factual: xr.Dataset) -> Array:
    """`[draw, time]`: the frames up to the one that shows the event, or all if that is unknown."""
    time = factual["time"].values
    if not isinstance(event, Event):
        return np.ones((1, len(time)), bool)
    return np.arange(len(time)) <= np.searchsorted(time, event._when(factual).values.reshape(-1, 1))
