"""A trial on a few frames, since a model that is far too stiff is very slow to roll out."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.learning.least_squares import Linearisation
from scmdyn.learning.misfit import LOST, Estimate, Misfit, Problem, stacked
from scmdyn.learning.windows import Windows

_ASTRAY = 10.0  # times an error that is allowed: the travel in a frame of a model that flies off
_NOISY = 3.0  # times the noise: an error that it may explain
_DRAWS, _STEPS = 8, 6


def diverged() -> InputError:
    return InputError(
        "Training diverged: most rollouts fly far from the data or cannot be integrated. Check "
        "that the data and the graph use the same units, and that the priors of stiffnesses and "
        "masses are centred on plausible values."
    )


def piloted(
    problem: Problem, windows: Windows, estimate: Estimate, rng: np.random.Generator
) -> Estimate:
    """`estimate` if the bodies do not fly off under it, or else one that follows the `windows`."""
    scene, frame = problem.scene, float(np.median(np.diff(windows.time)))
    size, speed, noise = problem.size[0], problem.size[scene.velocity][0], problem.noise[0]
    allowed = max(LOST * size, _NOISY * noise, speed * frame)

    def travel(*estimates: Estimate) -> Array:
        """For each, the distance that its speed covers in a frame, in the median window."""
        velocity = problem.states(windows, stacked(windows, *estimates))[..., scene.velocity]
        squares = np.where(windows.present[:, None, :, None], velocity**2, 0.0)
        speeds = np.sqrt(squares.mean(axis=(2, 3, 4)))
        return np.median(np.where(np.isnan(speeds), np.inf, speeds), axis=1) * frame

    if travel(estimate)[0] < _ASTRAY * allowed:
        return estimate
    count, tried = problem.unknowns.count, [estimate]
    for draw in rng.standard_normal((_DRAWS, count + estimate.own.shape[1])):
        shared = np.append(draw[:count], estimate.shared[count:])
        tried.append(Estimate(estimate.starts, estimate.own + draw[count:], shared))
    estimate = tried[travel(*tried).argmin()]
    for _ in range(_STEPS):
        estimate = Linearisation(problem, windows, estimate, np.arange(count)).towards()
        misfit = Misfit(windows, problem.residuals_of(windows, estimate)[0])
        error = np.sqrt(np.median(misfit.mean_square)) * noise
        if error < allowed and travel(estimate)[0] < _ASTRAY * allowed:
            return estimate
    raise diverged()
