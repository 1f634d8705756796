"""The observation model: what was seen, less what the true states say.

Errors in neighbouring frames may be correlated, as a first-order autoregression.
"""

from math import log, pi

import numpy as np

from scmdyn._arrays import Array
from scmdyn._compiling import cached
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.model.stage import Residuals


def carried_shares(run: Run, first: int, last: int, correlation: float) -> Array:
    """`[frame, body, :]`: the share of the error one frame before that each error keeps."""
    frames = np.arange(first, last + 1)
    gaps = np.abs(run.time[frames] - run.time[frames - 1]) / run.frame_time
    shares = (frames > 0) * correlation**gaps
    return np.isfinite(run.counted[frames - 1]) * shares[:, None, None]


class Measurement:
    """The numbers that count in the frames `first` to `last`, as one flat list.

    Methods take `states[draw, frame, body, :]`, whose frames begin at `max(first - 1, 0)`.
    """

    def __init__(
        self, run: Run, scales: Scales, first: int, last: int, correlation: float = 0.0
    ) -> None:
        origin = max(first - 1, 0)
        seen, relative = run.counted[origin : last + 1], run.relative_noise[origin : last + 1]
        counted = np.isfinite(seen)
        counted[: first - origin] = False
        frame, self.body, self.entry = np.nonzero(counted)
        self.frame = origin + frame
        groups, sizes = np.zeros(seen.shape[1:], np.intp), run.entry_sizes.copy()
        for name, noise, rows, entries, _ in run.channels:
            groups[rows, entries], sizes[rows, entries] = scales.group[noise], run.sizes[name]
        #: The group in `Scales` of each number's noise, and the sd of its error over that noise.
        self.group, self.relative = groups[self.body, self.entry], relative[counted]
        self.residuals = Residuals(
            self.group, run.scene.units[self.body], sizes[self.body, self.entry]
        )
        self._logged = run.scene.relative[self.body]
        seen = np.log(seen, where=run.scene.relative[:, None], out=seen.copy())
        self._places = np.flatnonzero(counted)
        self._earlier = self._places - seen[0].size * (frame > 0)
        self._seen = np.nan_to_num(seen).ravel()
        angle = run.scene.angle
        self._periodic = (angle.start <= self.entry) & (self.entry < angle.stop)
        self._kept, self.shrink = np.zeros(len(frame)), self.relative
        if correlation:
            carried = carried_shares(run, origin, last, correlation)[counted]
            self._kept = carried * self.relative / relative.ravel()[self._earlier]
            #: The sd of what is new in each error, over its variable's noise.
            self.shrink = np.sqrt(1 - carried**2) * self.relative
        self._unusual = np.flatnonzero(self._periodic | self._logged | (self._kept != 0))
        self.log_norm = -float(np.log(self.shrink).sum() + self.log_jacobians.sum())

    def __len__(self) -> int:
        return len(self._places)

    @property
    def log_jacobians(self) -> Array:
        """A log-normal error's density in the number itself is that in its log, over the number."""
        return self._seen[self._places] * self._logged

    def errors(self, states: Array) -> Array:
        """`[draw, number]`: what the states say less what was seen."""
        return self._whitened(states, np.zeros(len(self)), np.ones(len(self)), 0)

    def innovations(self, states: Array, room: int = 0) -> Array:
        """The errors made independent, each with its variable's noise as its sd.

        That many columns of `room` are left empty before them.
        """
        return self._whitened(states, self._kept, self.shrink, room)

    def _whitened(self, states: Array, kept: Array, shrink: Array, room: int) -> Array:
        flat = np.ascontiguousarray(states).reshape(len(states), -1)
        places = self._places, self._earlier, self._unusual, self._periodic, self._logged
        return _whitened(flat, self._seen, *places, kept, shrink, room)


@cached(nogil=True, error_model="numpy")
def _whitened(
    states: Array,
    seen: Array,
    places: Array,
    earlier: Array,
    unusual: Array,
    periodic: Array,
    logged: Array,
    kept: Array,
    shrink: Array,
    room: int,
) -> Array:
    found = np.empty((len(states), room + len(places)))
    centres, factors = seen[places], 1 / shrink
    for draw in range(len(states)):
        own, row = states[draw], found[draw, room:]
        for i in range(len(places)):
            row[i] = (own[np.uintp(places[i])] - centres[i]) * factors[i]
        for i in unusual:
            now, before = own[places[i]], 0.0
            error = (log(now) if logged[i] else now) - seen[places[i]]
            if kept[i]:
                before = own[earlier[i]]
                before = (log(before) if logged[i] else before) - seen[earlier[i]]
            if periodic[i]:
                error -= 2 * pi * np.rint(error / (2 * pi))
                before -= 2 * pi * np.rint(before / (2 * pi))
            row[i] = (error - kept[i] * before) * factors[i]
    return found
