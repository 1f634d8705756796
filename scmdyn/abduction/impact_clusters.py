"""Impacts that follow each other too fast for the frames to tell them apart."""

from collections.abc import Iterator
from typing import NamedTuple

from scmdyn._arrays import Array
from scmdyn.abduction.smoother import Fit
from scmdyn.model.state_space import Chain, Stretch

_SOON = 2.5  # frames


class Crowd(NamedTuple):
    """`size` impacts from `time` on, each soon after another on one of its `bodies`."""

    stage: int
    time: float
    size: int
    bodies: frozenset[int]


def impacts_of(chain: Chain, fit: Fit) -> Iterator[tuple[int, Stretch, Array, Array]]:
    """For each stretch with impacts: its place, itself, its parameter values and its impacts."""
    for index, (stage, linear) in enumerate(zip(fit.stages, fit.policy.linear, strict=True)):
        if isinstance(stage, Stretch) and linear.hits is not None and linear.hits.any():
            vector, control = (each[None] for each in linear.point)
            values = stage.coordinates.values(vector[:, : len(chain.coordinates)])
            impacts = stage.step(vector, values, control, record=True).impacts
            assert impacts is not None
            yield index, stage, values[0], impacts


def crowds(chain: Chain, fit: Fit) -> list[Crowd]:
    """Those between two bodies or more, the largest first."""
    found = []
    for index, stage, _, impacts in impacts_of(chain, fit):
        scene, soon = stage.scene, _SOON * stage.course.run.frame_time
        latest: dict[int, tuple[float, int]] = {}  # each body's last impact, and its crowd
        own: list[Crowd] = []
        for time, contact in zip(impacts["time"], impacts["contact"], strict=True):
            ends = frozenset(e for e in scene.contacts[contact].ends if e < len(scene.bodies))
            joined = [latest[e][1] for e in ends if e in latest and time - latest[e][0] < soon]
            if not joined:
                own.append(Crowd(index, time, 0, ends))
            place = min(joined, default=len(own) - 1)
            own[place] = own[place]._replace(
                size=own[place].size + 1, bodies=own[place].bodies | ends
            )
            latest |= dict.fromkeys(ends, (time, place))
        found += [crowd for crowd in own if crowd.size > 1 and len(crowd.bodies) > 1]
    return sorted(found, key=lambda crowd: -crowd.size)
