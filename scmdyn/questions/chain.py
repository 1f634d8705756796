"""The contacts through which an intervention reached each body."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import networkx as nx
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._fates import failed_in, settled
from scmdyn._plain import plain_key
from scmdyn._text import described
from scmdyn.counterfactual.prediction import for_episode
from scmdyn.graph.flatten import checked_number
from scmdyn.graph.interventions import parse
from scmdyn.graph.limits import check_bodies_only
from scmdyn.graph.scene import Scene
from scmdyn.model.run import Run
from scmdyn.parameters.domains import SHARE
from scmdyn.questions.events import recorded, resting, track
from scmdyn.questions.trials import check_enough, one_run, plain
from scmdyn.world import World

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROOT = -1
_DEPARTED = 1e-4  # of a radius or the typical speed: above the engines' own errors


class _Link(NamedTuple):
    """A way for a change to pass from one node to another. One that lasts has no `time`."""

    giver: int
    taker: int
    time: float | None
    kind: str


class Chain(nx.DiGraph):
    """What `contact_chain` returns: a networkx graph that can plot itself."""

    def plot(self, ax: "Axes | None" = None, *, least: float = 0.05) -> "Axes":
        """The links over time, without those that are less probable than `least`."""
        from scmdyn.plots.chain import plot_chain

        return plot_chain(self, checked_number(least, SHARE, "least"), ax)


def contact_chain(
    world: World,
    /,
    to: Hashable | None = None,
    *,
    time: ArrayLike | None = None,
    episode: Hashable | None = None,
    **interventions: Any,
) -> Chain:
    """How the interventions first reached the body `to`, or every body.

    >>> sd.contact_chain(world, to=2, velocity={0: sd.scale(1.2)}).edges(data=True)

    The graph starts at the node `graph.graph["source"]`, and has an edge a → b where the change
    first came to b from a. Nodes and edges have a `probability`, a median `time` and its 90%
    `interval`. An edge's `kind` is "set" from the source, "lasting" for a rod, spring, force or
    resting contact, and otherwise says what became of the impact: "changed", "new" or "lost".
    `graph.graph["share"]` is the share of the draws that could be integrated, and so count.
    """
    world, to = one_run(world, episode), plain_key(to)
    check_bodies_only(world._scene, "contact_chain")
    if not interventions:
        raise InputError("Give an intervention to follow, as for do, such as mass={2: 3.0}.")
    run, scene = world._runs[0], world._runs[0].scene
    changed = world.do(**interventions)
    call = changed._calls[-1]
    factual, other = (plain(settled(each.predict(time).draws)) for each in (world, changed))
    sound = ~(failed_in(factual) | failed_in(other)).values
    check_enough(sound)
    if to is not None:
        track(factual, to)
    start, nodes, edges = _touched_by(run, call)
    departures = _departures(run, factual, other)
    arrivals: dict[tuple[int, int], list[_Link]] = defaultdict(list)
    links = _links(world._counterfactuals[0].opening.scene, factual, other, edges)
    for departed, own in compress(zip(departures, links, strict=True), sound):
        reached = _spread(start, nodes, own, departed)
        for link in reached.values() if to is None else _path(reached, scene.body_index(to)):
            arrivals[link.giver, link.taker].append(link)
    graph = Chain(source=described([call]), share=float(sound.mean()))
    names = [*scene.nodes, graph.graph["source"]]
    graph.add_node(names[_ROOT], probability=1.0, time=start, interval=(start, start))
    if to is not None:
        graph.add_node(to, probability=0.0, time=np.nan, interval=(np.nan, np.nan))
    for (giver, taker), found in sorted(arrivals.items()):
        kinds = [link.kind for link in found]
        kind = max(sorted(set(kinds)), key=kinds.count)
        graph.add_edge(names[giver], names[taker], kind=kind, **_summary(found, int(sound.sum())))
        every = [link for (_, end), some in arrivals.items() if end == taker for link in some]
        graph.add_node(names[taker], **_summary(every, int(sound.sum())))
    return graph


def _touched_by(run: Run, call: Mapping[str, Any]) -> tuple[float, set[int], set[int]]:
    """When a call of `do` acts, and on which nodes and edges."""
    scene = run.scene
    act = parse(scene, for_episode(call, run.episode))
    columns = [column for edit in act.values for column in edit.columns.flat]
    altered = [
        p for p in scene.placements if any(np.isin(c, columns).any() for c in p.columns.values())
    ]
    nodes = {*act.removed, *act.routes, *(edit.owner for edit in act.states)}
    nodes |= {p.ends[0] for p in altered if p.edge is None}
    if act.frame is not None or np.isin(scene.parameters["gravity"].columns[None], columns).any():
        nodes |= set(np.flatnonzero(run.present.any(axis=0)).tolist())
    edges = {*act.cut, *(p.edge for p in altered if p.edge is not None)}
    return float(run.time[0] if act.at is None else act.at), nodes, edges


def _departures(run: Run, factual: xr.Dataset, other: xr.Dataset) -> Array:
    """`[draw, body, 2]`: the two frames between which a body leaves its path, or infinity."""
    differs = np.zeros(factual["position"].shape[:3], bool)
    sizes = {"position": run.radius, "velocity": run.speed, "angular_velocity": run.spin}
    for name in sizes.keys() & set(factual.data_vars):
        apart = abs(factual[name].values - other[name].values).reshape(*differs.shape, -1)
        differs |= (apart > _DEPARTED * sizes[name]).any(axis=-1)
    first, time = differs.argmax(axis=1), factual["time"].values
    frames = np.stack([np.append(-np.inf, time)[first], time[first]], axis=-1)
    return np.where(np.expand_dims(differs.any(axis=1), -1), frames, np.inf)


def _links(
    scene: Scene, factual: xr.Dataset, other: xr.Dataset, edges: set[int]
) -> Iterator[list[_Link]]:
    """For each draw, the links of both worlds. Those of the altered `edges` start at the root."""
    records = [recorded(each)[0] for each in (factual, other)]
    rests = resting(records[0], factual) | resting(records[1], other)
    ties = [p for p in scene.placements if p.edge is not None and not p.part._touches]
    for draw, rest in enumerate(rests):
        lasting = [*filter(scene.acts, ties), *(scene.contacts[i] for i in np.flatnonzero(rest))]
        meetings: list[Any] = [(placement, None, "lasting") for placement in lasting]
        was, now = (record.impacts[record.impacts["draw"] == draw] for record in records)
        for contact in {*was["contact"].tolist(), *now["contact"].tolist()}:
            before, after = (
                np.sort(each["time"][each["contact"] == contact]) for each in (was, now)
            )
            for times, count, alone in ((before, len(after), "lost"), (after, len(before), "new")):
                meetings += [
                    (scene.contacts[contact], time, "changed" if index < count else alone)
                    for index, time in enumerate(times.tolist())
                ]
        yield [
            _Link(giver, taker, time, kind)
            for placement, time, kind in meetings
            for end, taker in (placement.ends, placement.ends[::-1])
            for giver in [_ROOT] * (placement.edge in edges) + [end]
            if taker < len(scene.bodies)
        ]


def _spread(start: float, nodes: set[int], links: list[_Link], departed: Array) -> dict[int, _Link]:
    """The link by which each node is first reached. It counts only if the body then departs."""
    reached = {node: _Link(_ROOT, node, start, "set") for node in sorted(nodes)}
    since = dict.fromkeys([_ROOT, *nodes], start)
    while True:
        offers = []
        for link in links:
            if link.giver in since and link.taker not in since:
                before, after = departed[link.taker]
                time = max(after, since[link.giver]) if link.time is None else link.time
                if time >= max(since[link.giver], before) and after < np.inf:
                    offers.append((time, link))
        if not offers:
            return reached
        time, link = min(offers, key=lambda offer: offer[0])
        reached[link.taker], since[link.taker] = link._replace(time=time), time


def _path(reached: Mapping[int, _Link], node: int) -> Iterator[_Link]:
    while node in reached:
        yield reached[node]
        node = reached[node].giver


def _summary(links: list[_Link], draws: int) -> dict[str, Any]:
    times = np.array([link.time for link in links], float)
    low, middle, high = np.quantile(times, [0.05, 0.5, 0.95]).tolist()
    return {"probability": len(links) / draws, "time": middle, "interval": (low, high)}
