"""Events that follow each other too fast for the frames to tell them apart."""

from typing import NamedTuple

from scmdyn.abduction.smoother import Fit

_SOON = 2.5  # frames
TANGLED = 3  # events in a cluster, from which it is easily misread


class Cluster(NamedTuple):
    """`size` events in a stage from `time` on, each soon after another of one of its `units`."""

    stage: int
    time: float
    size: int
    units: frozenset[int]


def tangled_units(fit: Fit) -> list[set[int]]:
    """For each stage, the units of clusters in it or beside it, which may have been misread."""
    found: list[set[int]] = [set() for _ in fit.stages]
    for cluster in impact_clusters(fit):
        for near in found[max(cluster.stage - 1, 0) : cluster.stage + 2]:
            near.update(cluster.units if cluster.size >= TANGLED else ())
    return found


def impact_clusters(fit: Fit) -> list[Cluster]:
    """Those of two units or more, the largest first."""
    found = []
    for index, stage, linear in fit.transitions:
        soon, own = _SOON * stage.run.frame_time, list[Cluster]()
        latest: dict[int, tuple[float, int]] = {}  # each unit's last event, and its cluster
        for time, kind, _ in linear.events if linear.hits.sum() > 1 else ():
            units = frozenset(stage.layout.event_owners[kind].tolist()) - {-1}
            joined = [latest[u][1] for u in units if u in latest and time - latest[u][0] < soon]
            if not joined:
                own.append(Cluster(index, time, 0, units))
            place = min(joined, default=len(own) - 1)
            own[place] = own[place]._replace(
                size=own[place].size + 1, units=own[place].units | units
            )
            latest |= dict.fromkeys(units, (time, place))
        found += [cluster for cluster in own if cluster.size > 1 and len(cluster.units) > 1]
    return sorted(found, key=lambda cluster: -cluster.size)
