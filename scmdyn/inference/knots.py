"""Moves the ends of stretches away from impacts, and to where outside causes begin and end.

An impact that falls now in one stretch and now in the next takes its kick now from one and now
from the other. No linear feedback can follow that, so most such draws would be lost.
"""

from collections import defaultdict

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.smoother import Fit
from scmdyn.model.run import Run

_SHIFTS = np.array([0, -1, 1, -2, 2, -3, 3])  # frames
_CLEAR = 2.5  # frames from an impact, beyond which nothing is gained
_FAR = 8.0  # sd


def events_by_run(fit: Fit) -> dict[Run, Array]:
    found = defaultdict(list)
    for _, stage, linear in fit.transitions:
        if linear.hits.any():
            found[stage.run].append(linear.events)
    return {run: np.concatenate(events) for run, events in found.items()}


def cleared(run: Run, times: Array) -> Array:
    """The run's knots, clear of events at those `times`. One at which a mask changes stays."""
    knots, masked = run.knots.copy(), np.asarray(run.outside.any(axis=1))
    for index in range(1, len(knots) - 1) if run.scene.timing == "event" else ():
        low, high = max(knots[index - 1], run.knots[index - 1]), knots[index + 1]
        frames = knots[index] + _SHIFTS
        frames = frames[((low + 1 < frames) & (frames < high - 1)) | (_SHIFTS == 0)]
        same = (run.present[knots[index]] == run.present[knots[index] - 1]).all()
        if same and not masked[index - 1 : index + 1].any():
            apart = np.abs(run.time[frames, None] - times).min(axis=1) / run.frame_time
            knots[index] = frames[np.argmax(np.minimum(apart, _CLEAR))]
    return knots


def widened(run: Run, scores: Array) -> Array:
    """The knots, with each end of a spell moved past the frames beside it that are far off.

    `scores[time, body, :]` are the fit's errors in sd.
    """
    knots, near = run.knots.copy(), np.nan_to_num(np.abs(scores)).max(axis=2) < _FAR
    edges = np.diff(run.mask("unexplained").astype(int), axis=0)
    for index, body in np.argwhere(edges) + np.array([1, 0]):
        knot, outwards = run.knots[index], -edges[index - 1, body]
        room = abs(knots[index + outwards] - knot) // 2
        count = np.argmax(np.append(near[knot + (outwards > 0) :: outwards, body], True))
        if count and (run.present[knot] == run.present[knot - 1]).all():
            knots[index] = knot + outwards * min(2 * count, room)  # a push shows only in time
    return knots
