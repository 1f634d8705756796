"""The course of one fit: short windows first, then longer ones, then every weight."""

from collections.abc import Sequence
from copy import copy
from math import ceil

import numpy as np
from tqdm.auto import tqdm

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn.learning.ensemble import LastLayer
from scmdyn.learning.least_squares import Linearisation
from scmdyn.learning.misfit import FAR, LOST, Estimate, Misfit, Problem, stacked
from scmdyn.learning.networks import ASIDE
from scmdyn.learning.penalty import HELD, NearPenalty, Penalty
from scmdyn.learning.pilot import diverged, piloted
from scmdyn.learning.posterior import Mode, inverse_of
from scmdyn.learning.windows import SAME, Stretch, Windows, cut, rough_path
from scmdyn.physics.neural import OUTPUT, POWER

_FIRST_FRAMES = 16  # the first windows have between half this many frames and all of them
_FIRST_TRAVEL = 0.5  # or else last while a body covers this share of the scene
_DOUBLINGS = 5
_MOST_LOST = 0.2
#: A model that loses this share of its windows does not follow the data.
MOSTLY = 0.5
_OPENINGS = (0.5, 0.65, 0.8, 1.0)  # a window is fitted a little further each time
_POOR = 1.25  # times the median window's mean square
_TRIES = 3
_PATIENCE = 3
_SETTLING = 6
_TIGHTENINGS = 20
SETTLED = 0.5  # a fall in cost that means nothing: the cost is a log probability
_PILOT_WINDOWS = 4
NOTHING = np.zeros(0, np.intp)


class Descent:
    """Holds the `windows` and the best `estimate` on them, and improves both.

    The pooled variables begin at `start`.
    """

    def __init__(
        self,
        problem: Problem,
        stretches: Sequence[Stretch],
        rng: np.random.Generator,
        progress: tqdm,
        start: Array | float = 0.0,
    ) -> None:
        self._rng, unknowns = rng, problem.unknowns
        self._problem, self._stretches, self._progress = problem, stretches, progress
        self.penalty = Penalty(problem, stretches, rng)
        pooled, free = unknowns.count, problem.spread > 0
        places = np.zeros(free.shape, np.intp)
        places[free] = pooled + np.arange(free.sum())
        outputs = [slice(n.first + OUTPUT, n.first + POWER) for n in problem.scene.networks]
        self._outputs = [places[rows][free[rows]] for rows in outputs if free[rows].any()]
        asides = [places[n.rows][problem.spread[n.rows] == ASIDE] for n in problem.scene.networks]
        # Weights of a kind share a prior precision. A force may be faint, but no input is shut out.
        self._kinds = [(kind, 1e8) for kind in self._outputs] + [(kind, 100.0) for kind in asides]
        # The shared values that the forces are nearly linear in.
        self._linear = np.concatenate([np.arange(pooled), *self._outputs])
        self._every = np.arange(pooled + free.sum())
        self.precision = np.ones(len(self._every))
        self._reach, self.steps = 4.0, 0
        self._frame = frame = stretches[0].run.frame_time
        travel = problem.size[problem.scene.position][0] / problem.size[problem.scene.velocity][0]
        self._length = max(_FIRST_FRAMES * frame, _FIRST_TRAVEL * travel)
        own = np.zeros((stretches[-1].group + 1, unknowns.by_own.shape[1]))
        self.estimate = Estimate(np.zeros(0), own, np.zeros(len(self._every)))
        self.estimate.shared[:pooled] = start
        self.windows = cut(stretches, self._length)
        # Each residual keeps its slopes, and two sets of them exist at a time.
        slopes = len(self._every) + 2 * (self.windows.seen[0, 0].size + len(unknowns.names))
        residuals = self.windows.seen[..., 0].size * len(problem.measured)
        check_room(residuals * slopes, "Fit on fewer episodes or frames, and then on the rest.")

    def lengthen(self, window: float | None) -> None:
        """Doubles the windows up to `window`, or else until too many of them lose track."""
        longest = self._length * 2**_DOUBLINGS if window is None else window
        doublings = max(ceil(np.log2(longest / self._length) - SAME), 0)
        paths = [rough_path(stretch) for stretch in self._stretches]
        self.check_start()
        for level in range(doublings + 1):
            windows = cut(self._stretches, longest / 2 ** (doublings - level))
            if level and len(windows) == len(self.windows):
                continue
            shorter = copy(self)
            lost = self.lost() if level else 1.0
            self._adopt(windows, paths)
            self._step(self._linear, 1)
            steps = (4 if level else 0) if self._outputs else 10
            self._descend(steps)
            self._check()
            if self._compare_runs():
                self._descend(max(steps, 1))
            if window is None and self.lost() > lost + _MOST_LOST:
                vars(self).update(vars(shorter), steps=self.steps)
                return
            if window is None and level and self.lost() > MOSTLY:
                return
            states = self._problem.states(windows, stacked(windows, self.estimate))[0]
            for at, first, frames, own in zip(
                windows.stretch, windows.first, windows.frames, states, strict=True
            ):
                if np.isfinite(own[:frames]).all():
                    paths[at][first : first + frames] = own[:frames]

    def train(self, steps: int) -> float | None:
        """Trains everything until held-out data stop improving. Returns their error, if any."""
        error = self._train(steps)
        if self._outputs and self._compare_runs():  # a better network shows the runs more clearly
            error = self._train(min(steps, _PATIENCE))
        return error

    def _train(self, steps: int) -> float | None:
        held_out = self.windows.held_out
        best, lowest, waited = (self.estimate, self.precision), np.inf, 0
        for _ in range(steps):
            fall = self._step(self._every, 1)
            waited += 1
            if held_out.any():
                misfit = self.misfit()
                score = np.average(np.log(misfit.mean_square), weights=misfit.count * held_out)
            if not held_out.any() or score < lowest:
                best, waited = (self.estimate, self.precision), 0
                lowest = score if held_out.any() else lowest
            if waited >= _PATIENCE or fall < SETTLED:
                break
        self.estimate, self.precision = best
        self._hold(1)
        if not held_out.any():
            return None
        error = self.error(held_out)
        self._step(self._every, 2)  # having chosen where to stop, held-out data may now count
        self._hold(2)
        return error

    def pooled_at(self, estimate: Estimate) -> Linearisation:
        """The problem near any estimate, with the weights held."""
        free = np.arange(self._problem.unknowns.count)
        return Linearisation(self._problem, self.windows, estimate, free)

    def with_weights(self) -> tuple[Mode, LastLayer]:
        """Laplace's approximation for the pooled variables and the weights together."""
        problem, best, linear = self._problem, self.estimate.shared, self._linear
        curvature = self._linearise(self._every).curvature.sum(axis=0) + np.diag(self.precision)
        self.penalty.clamp(best)
        curvature += NearPenalty(self.penalty, best, self._every).curvature
        whole, joint = inverse_of(curvature), inverse_of(curvature[np.ix_(linear, linear)])
        count, held = problem.unknowns.count, self.pooled_at(self.estimate).mode()
        by_weights = whole[:count, :count] - inverse_of(curvature[:count, :count])
        # The hidden layer's share goes by the number of weights that the data determined.
        by_all = np.sum(1 - (self.precision * whole.diagonal())[count:])
        by_last = np.sum(1 - (self.precision[linear] * joint.diagonal())[count:])
        places = np.flatnonzero(problem.spread)[linear[count:] - count]
        inflation = max((by_all + 1) / (by_last + 1), 1.0)
        scale = problem.spread.flat[places]
        layer = LastLayer(problem.weights(best), places, scale, joint, inflation)
        return Mode(held.mean, held.covariance + by_weights), layer

    def settle(self, precision: Array) -> None:
        """Moves to the best estimate under a prior of this `precision` for each shared value."""
        self.precision, self._reach = precision, max(self._reach, 1.0)
        for _ in range(_SETTLING):
            if self._step(self._every, 2) < SETTLED * max(1, 0.1 * len(self._every)):
                break

    def likelihood(self) -> tuple[Array, Array]:
        """The curvature of the log likelihood in the shared values, and its slope at their zero."""
        near = self._linearise(self._every)
        best, curvature = near.relaxed(self.estimate, 1)[0], near.curvature.sum(axis=0)
        return curvature, curvature @ best.shared - near.shared_slope(best, 0 * best.shared, 2)

    def values(self) -> dict[int, Array]:
        """The best values `[column]` of each run, by its `id`."""
        problem, windows = self._problem, self.windows
        coordinates = problem.unknowns.snapped(problem.coordinates(stacked(windows, self.estimate)))
        values = problem.values(windows, problem.unknowns.at(coordinates))[0]
        return {
            id(self._stretches[windows.stretch[i]].run): values[i] for i in range(len(values))[::-1]
        }

    def error(self, chosen: Array) -> float:
        """The root mean square error of a coordinate in the median of the `chosen` windows."""
        return float(np.median(self._errors()[chosen]))

    def lost(self) -> float:
        """The share of windows that have lost track of the data."""
        problem = self._problem
        relative = np.sqrt(self.misfit().persistent) * problem.noise[0] / problem.size[0]
        return float(np.mean(relative > LOST))

    def _descend(self, steps: int) -> None:
        for _ in range(steps):
            if self._step(self._every, 1) < max(SETTLED, 0.2 * len(self._every)):
                break

    def _compare_runs(self) -> bool:
        """Whether the random effects were estimated afresh. See `ComparingDescent`."""
        return False

    def _relax(self, rounds: int) -> Array:
        """Improves the starts and each episode's own variables. Returns each group's gain."""
        near = self._linearise(NOTHING)
        before = near.relaxed(self.estimate, 0)[1]
        self.estimate, after = near.relaxed(self.estimate, rounds)
        return before - after

    def _hold(self, sides: int) -> None:
        """Steps on, under a rising penalty, while some causal prior does not hold."""
        for _ in range(_TIGHTENINGS):
            if (self.penalty.misses(self.estimate.shared) <= HELD).all():
                return
            self._step(self._every, sides)

    def errors_of_bodies(self) -> tuple[Array, Array]:
        """`[window, body]`: the root mean square error of a coordinate, and how many were seen."""
        windows, at = self.windows, self._problem.scene.position
        states = self._problem.states(windows, stacked(windows, self.estimate))[0]
        seen = np.isfinite(windows.seen[..., at])
        far = FAR * self._problem.size[0]
        errors = np.fmin(np.abs(states - windows.seen)[..., at], far) * seen
        errors *= self._problem.sureness(windows)
        counts = seen.sum(axis=(1, 3))
        return np.sqrt((errors**2).sum(axis=(1, 3)) / np.maximum(counts, 1)), counts

    def _errors(self) -> Array:
        errors, counts = self.errors_of_bodies()
        return np.sqrt((errors**2 * counts).sum(axis=1) / np.maximum(counts.sum(axis=1), 1))

    def misfit(self) -> Misfit:
        return Misfit(self.windows, self._problem.residuals_of(self.windows, self.estimate)[0])

    def _check(self) -> None:
        if np.median(self._errors()) > 0.1 * FAR * self._problem.size[0]:
            raise diverged()

    def check_start(self) -> None:
        """Refuses a model that flies off at once, unless other values within its priors do not."""
        windows = self.windows[:: max(len(self.windows) // _PILOT_WINDOWS, 1)].opening(0.0)
        starts = self._starts(windows, [rough_path(each) for each in self._stretches])
        estimate = self.estimate._replace(starts=starts)
        self.estimate = piloted(self._problem, windows, estimate, self._rng)

    def _starts(self, windows: Windows, paths: Sequence[Array]) -> Array:
        places = zip(windows.stretch, windows.first, strict=True)
        starts = np.array([paths[at][first] for at, first in places])
        return (starts / self._problem.size).reshape(len(windows), -1)

    def _adopt(self, windows: Windows, paths: Sequence[Array]) -> None:
        self.estimate = self.estimate._replace(starts=self._starts(windows, paths))
        for share in _OPENINGS:
            self.windows = windows.opening(share)
            self._relax(2)
        self._repair()

    def _repair(self) -> None:
        """Fresh slopes for every start, then new tries at windows that fit far worse than most."""
        self._relax(2)
        excess = self.misfit().mean_square - np.maximum(self.windows.doubt - 1, 0.0)
        poor = np.flatnonzero(excess > _POOR * np.median(excess))
        if len(poor) and self._problem.scene.contacts:  # only impacts make false minima
            self._retry(poor, _TRIES)

    def _retry(self, poor: Array, tries: int) -> None:
        problem, misfit, rows = self._problem, self.misfit(), np.repeat(poor, tries)
        windows = self.windows[rows]
        # The jitter is what a few frames leave uncertain.
        jitter = np.zeros((len(rows), len(problem.scene.bodies), len(problem.size)))
        jitter[..., problem.scene.position] = problem.noise[0]
        jitter[..., problem.scene.velocity] = problem.noise[0] / (2 * self._frame)
        jitter *= self._rng.standard_normal(jitter.shape) / problem.size
        starts = self.estimate.starts[rows] + jitter.reshape(len(rows), -1)
        tried = self.estimate._replace(starts=starts)
        for share in (0.15, 0.3, 0.5, 0.75, 1.0):
            near = Linearisation(problem, windows.opening(share), tried, NOTHING)
            tried = near.relaxed(tried, 2, own=False)[0]
        found = Misfit(windows, problem.residuals_of(windows, tried)[0]).mean_square
        best = found.reshape(-1, tries).argmin(axis=1) + tries * np.arange(len(poor))
        better, starts = found[best] < misfit.mean_square[poor], self.estimate.starts.copy()
        starts[poor[better]] = tried.starts[best[better]]
        self.estimate = self.estimate._replace(starts=starts)

    def _linearise(self, free: Array) -> Linearisation:
        return Linearisation(self._problem, self.windows, self.estimate, free)

    def _step(self, free: Array, sides: int) -> float:
        self.steps += 1
        if not len(free):  # only the starts and each episode's own unknowns are left
            fall = float(self._relax(3).sum())
            self._repair()
            return fall
        near = self._linearise(free)
        self.estimate, fall, reach = near.stepped(self.precision, self.penalty, self._reach, sides)
        self._reach = reach if fall > 0 else self._reach
        self._weigh_priors(near, sides)
        self.penalty.tighten(self.estimate.shared, fall)
        self._repair()
        error = np.sqrt(np.median(near.misfit.mean_square)) * self._problem.noise[0]
        self._progress.set_postfix(window=self.windows.duration, error=error, refresh=False)
        self._progress.update()
        return fall

    def _weigh_priors(self, near: Linearisation, sides: int) -> None:
        """Sets the size of each kind of weight to what the data suggest, by MacKay's rule."""
        precision = self.precision[near.free]
        spread = np.diag(np.linalg.pinv(near.curvature[:sides].sum(axis=0) + np.diag(precision)))
        determined = np.zeros(len(self._every))
        determined[near.free] = np.clip(1 - precision * spread, 0.0, 1.0)
        self.precision = self.precision.copy()  # earlier ones are kept, to go back to
        for kind, most in self._kinds:
            if len(kind) and np.isin(kind, near.free).all():
                used = np.sum(self.estimate.shared[kind] ** 2)
                # Half a weight of the present size keeps the rule steady while data say little.
                found = (determined[kind].sum() + 0.5) / (used + 0.5 / self.precision[kind].mean())
                self.precision[kind] = min(found, most)
