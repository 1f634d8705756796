"""Moves the ends of stretches away from impacts.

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
