"""Moves the ends of stretches away from impacts.

An impact that falls now in one stretch and now in the next takes its kick now from one and now
from the other. No linear feedback can follow that, so most such draws would be lost.
"""

from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.impact_clusters import impacts_of
from scmdyn.abduction.smoother import Fit, around, descend
from scmdyn.model.run import Run
from scmdyn.model.state_space import Chain, Stretch

_SHIFTS = np.array([0, -1, 1, -2, 2, -3, 3])  # frames
_CLEAR = 2.5  # frames from an impact, beyond which nothing is gained


def resplit(chain: Chain, fit: Fit) -> tuple[Chain, Fit]:
    times: dict[Run, list[float]] = {run: [] for run in chain.runs}
    for _, stretch, _, impacts in impacts_of(chain, fit):
        times[stretch.course.run] += impacts["time"].tolist()
    runs = [replace(run, splits=_knots(run, np.array(times[run]))) for run in chain.runs]
    if all(np.array_equal(a.knots, b.knots) for a, b in zip(runs, chain.runs, strict=True)):
        return chain, fit
    other, path = Chain(runs, chain.scales, chain.pooled, chain.prior), fit.path
    for index, (old, new) in enumerate(zip(chain.stages, other.stages, strict=True)):
        if isinstance(old, Stretch) and isinstance(new, Stretch) and new.first != old.first:
            shift, linear = new.first - old.first, fit.policy.linear
            states = linear[index if shift > 0 else index - 1].states
            assert states is not None
            state = states[shift if shift > 0 else shift - 1].ravel()
            vector = np.append(path[index].vector[: -len(state)], state)
            path[index] = path[index]._replace(vector=vector)
    moved = descend(other, around(other, other.stages, path, fit.sds))
    return (other, moved) if moved.cost < 1.2 * fit.cost + 10 else (chain, fit)


def _knots(run: Run, impacts: Array) -> Array:
    knots = run.knots.copy()
    for index in range(1, len(knots) - 1) if len(impacts) and run.scene.timing == "event" else ():
        low, high = max(knots[index - 1], run.knots[index - 1]), knots[index + 1]
        frames = knots[index] + _SHIFTS
        frames = frames[((low + 1 < frames) & (frames < high - 1)) | (_SHIFTS == 0)]
        if (run.present[knots[index]] == run.present[knots[index] - 1]).all():
            apart = np.abs(run.time[frames, None] - impacts).min(axis=1) / run.frame_time
            knots[index] = frames[np.argmax(np.minimum(apart, _CLEAR))]
    return knots
