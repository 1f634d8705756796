"""The variables beside solids, as multiple shooting sees them.

One that is measured is put back on its track at the end of each stretch, and its jump is a step of
its random walk. One that is hidden follows its equation.
"""

from collections.abc import Mapping

import numpy as np

from scmdyn._arrays import Array
from scmdyn._plain import number_in
from scmdyn.model.run import Run
from scmdyn.model.smoothing import smoothed_series


class VariableTracks:
    """`mean[time, variable]` and its `sd`, which are NaN where it was not measured.

    `noise` is by name. The jumps of a relative variable are in its logarithm.
    """

    def __init__(self, run: Run, noise: Mapping[str, float]) -> None:
        scene, self._time = run.scene, run.taken(run.time)
        self._rows, self._entry = slice(len(scene.tangible), None), scene.value
        self._relative = scene.relative[self._rows]
        seen = self._scaled(run.seen[:, self._rows, self._entry])
        mean, self._errors = np.full((2, *seen.shape), np.nan)
        for index, name in enumerate(map(str, scene.variables)):
            if name in noise:
                own = smoothed_series(self._time, seen[:, index], noise[name])
                mean[:, index], self._errors[:, index] = own
        self.mean = np.exp(mean, out=mean, where=self._relative)
        for index, part in enumerate(scene.variables.values()):
            if (initial := number_in(part.initial)) is not None:
                self.mean[0, index], self._errors[0, index] = initial, 0.0
        self.sd = self._errors * np.where(self._relative, self.mean, 1.0)
        # For each frame, the latest at which a variable was measured, or else the first.
        self._latest = np.maximum.accumulate(
            np.isfinite(self.mean) * np.arange(len(seen))[:, None], axis=0
        )

    def restore(self, states: Array, first: int) -> None:
        """Make `states[draw, time, body, :]`, from the frame `first`, keep each variable's latest
        jump to its track.
        """
        frames = np.arange(first, first + states.shape[1])
        own = self._scaled(states[:, :, self._rows, self._entry]) + self._jumps(states, frames)
        states[:, :, self._rows, self._entry] = np.exp(own, out=own, where=self._relative)

    def jumps(self, states: Array, first: int) -> Array:
        """`[draw, variable]`: the last ones in such `states`, and zero for those not measured."""
        return self._jumps(states, np.arange(first, first + states.shape[1]))[:, -1]

    def variances(self, first: int, last: int, drifts: Array) -> tuple[Array, Array]:
        """Those of the jumps for `drifts[..., variable]`, and whether each was measured at all."""
        ends, each = self._latest[[first, last]], np.arange(self.mean.shape[1])
        noise = np.nansum(np.square(self._errors[ends, each]), axis=0)
        measured = ends[1] > first
        return np.where(measured, noise + drifts**2 * np.ptp(self._time[ends], 0), 1.0), measured

    def _jumps(self, states: Array, frames: Array) -> Array:
        latest, each = np.maximum(self._latest[frames], frames[0]), np.arange(self.mean.shape[1])
        foretold = states[:, :, self._rows, self._entry][:, latest - frames[0], each]
        jumps = self._scaled(self.mean[latest, each]) - self._scaled(foretold)
        return np.where(latest > frames[0], jumps, 0.0)

    def _scaled(self, values: Array) -> Array:
        return np.log(values, out=values.copy(), where=self._relative)
