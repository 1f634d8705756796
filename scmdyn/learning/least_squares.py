"""Gauss–Newton steps for the windows' starts, each episode's unknowns and what all runs share.

A start affects one window and an episode's unknowns a few, so both are eliminated block by block,
as in bundle adjustment. What is left is a small dense problem in the shared values. Slopes come
from finite differences: the networks are small, and rollouts without a graph are cheap.
"""

import numpy as np
from scipy.optimize import brentq

from scmdyn._arrays import Array
from scmdyn.learning.misfit import Estimate, Misfit, Problem, stacked
from scmdyn.learning.penalty import NearPenalty, Penalty
from scmdyn.learning.posterior import Mode, inverse_of
from scmdyn.learning.windows import Windows

_JUMP = 1e4  # a slope above this, in sizes, is a contact that the step made or unmade
_BATCH = 10_000_000  # numbers in one batch of rollouts
_SHARES = (1.0, 0.4, 0.1)  # of a step, which each window or episode chooses from
_BENDS = 3
_BOUNDS = 4  # times that a step is planned again, for causal priors that it would break
_UNLUCKY = 0.1  # no group's loss counts for more than this quantile's
_EDGE = 6.0  # scores stay within the prior's table
_WIDE = 0.1  # the sd of an axis along which a ridge has room to curve
_SIGMA_POINT = np.sqrt(3)  # sds
_ON_RIDGE = 0.5  # the most of its excess cost that a point keeps once it is back on the ridge


class Linearisation:
    """The problem near `estimate`, in its starts, its own unknowns and the `free` shared values.

    `curvature[training or held out, free value, free value]` leaves out the prior.
    """

    def __init__(self, problem: Problem, windows: Windows, estimate: Estimate, free: Array) -> None:
        self._problem, self._windows, self.estimate, self.free = problem, windows, estimate, free
        self._residuals = residuals = problem.residuals_of(windows, estimate)[0]
        self.misfit = Misfit(windows, residuals)
        self._weight = self.misfit.variance[:, None] ** -0.5
        (count, entries), (groups, own) = estimate.starts.shape, estimate.own.shape
        # Maps residuals to the change of a start that explains them, and likewise the slopes.
        self._explain = np.empty((count, entries, residuals.shape[1]))
        self._follow = np.empty((count, entries, own + len(free)))
        self._own_slopes = np.empty((count, own, residuals.shape[1]))
        coupling = np.zeros((groups, own, own + len(free)))
        self._shared_slopes = np.empty((count, len(free), residuals.shape[1]), np.float32)
        self.curvature = np.zeros((2, len(free), len(free)))
        piece = max(_BATCH // (windows.seen[0].size * (1 + entries + own + len(free))), 1)
        for rows in (slice(first, first + piece) for first in range(0, count, piece)):
            by_start, by_rest = np.split(self._slopes(rows), [entries], axis=1)
            # A start is known to within its size, which settles what no data do, such as spin.
            normal = by_start @ by_start.mT + np.eye(entries)
            normal += 1e-13 * normal * np.eye(entries)
            self._explain[rows] = np.linalg.solve(normal, by_start)
            self._follow[rows] = self._explain[rows] @ by_rest.mT
            left = by_rest - self._follow[rows].mT @ by_start
            self._own_slopes[rows] = left[:, :own]
            np.add.at(coupling, windows.group[rows], left[:, :own] @ left.mT)
            self._shared_slopes[rows] = left[:, own:]
            for held_out, shared in zip(windows.held_out[rows], left[:, own:], strict=True):
                self.curvature[int(held_out)] += shared @ shared.T
        self._own_spread = np.linalg.inv(coupling[..., :own] + np.eye(own))
        self._own_follow = self._own_spread @ coupling[..., own:]
        self._held_out = np.bincount(windows.group, windows.held_out, groups) > 0
        for side in (0, 1):
            pair = (
                coupling[self._held_out == side, :, own:],
                self._own_follow[self._held_out == side],
            )
            self.curvature[side] -= np.tensordot(*pair, ([0, 1], [0, 1]))

    def relaxed(self, estimate: Estimate, rounds: int, own: bool = True) -> tuple[Estimate, Array]:
        """Better starts and own unknowns, with the cost of each group. The slopes stay as found."""
        problem, windows = self._problem, self._windows
        residuals = problem.residuals_of(windows, estimate)[0]
        every = np.arange(len(windows))
        for _ in range(rounds):
            step = np.einsum("wer,wr->we", self._explain, residuals * self._weight)
            tried = [estimate._replace(starts=estimate.starts - k * step) for k in _SHARES]
            found = np.concatenate([residuals[None], problem.residuals_of(windows, *tried)])
            best = self.misfit.cost(found).argmin(axis=0)
            starts = np.array([e.starts for e in (estimate, *tried)])[best, every]
            estimate, residuals = estimate._replace(starts=starts), found[best, every]
            if not own or not estimate.own.size:
                continue
            slope = self._own_slope(estimate, residuals * self._weight)
            step = np.einsum("gij,gj->gi", self._own_spread, slope)
            tried = [estimate] + [self._following(estimate, -k * step) for k in _SHARES]
            found = np.concatenate([residuals[None], problem.residuals_of(windows, *tried[1:])])
            best = np.argmin([self._costs(*pair) for pair in zip(tried, found, strict=True)], 0)
            scores = np.array([e.own for e in tried])[best, np.arange(len(best))]
            starts = np.array([e.starts for e in tried])[best[windows.group], every]
            estimate = estimate._replace(starts=starts, own=scores)
            residuals = found[best[windows.group], every]
        return estimate, self._costs(estimate, residuals)

    def stepped(
        self, precision: Array, penalty: Penalty, reach: float, sides: int
    ) -> tuple[Estimate, float, float]:
        """A better estimate, the fall in cost, and how far the next step may `reach`.

        `precision` is that of each shared value's prior. With two `sides` held-out data count too.
        """
        stay, before = self.relaxed(self.estimate, 2)
        plain = self.curvature[:sides].sum(axis=0) + np.diag(precision[self.free])
        by_data = self.shared_slope(stay, precision, sides)
        for attempt in range(6):
            if not attempt or penalty.one_sided:
                near = NearPenalty(penalty, stay.shared, self.free)
                for tried in range(1 + _BOUNDS):
                    curvature, slope = plain + near.curvature, by_data + near.slope(stay.shared)
                    strengths, axes = np.linalg.eigh(curvature)
                    strengths = np.maximum(strengths, precision[self.free].min())
                    damped = strengths + _damping(slope @ axes, strengths, reach)
                    if tried == _BOUNDS or not near.expect(-axes @ (slope @ axes / damped)):
                        break
            furthest = float(np.linalg.norm(slope @ axes / strengths))
            inverse = axes / (strengths + _damping(slope @ axes, strengths, reach)) @ axes.T
            step = -inverse @ slope
            promised, expected = -step @ (slope + curvature @ step / 2), slope + curvature @ step
            step = self._bent(stay, step, expected, inverse, reach, precision, sides, near)
            moved, after = self.relaxed(self._moving(stay, step), 2)
            falls = (before - after)[self._held_out < sides]
            # An impact that comes or goes can cost one group much, which fresh slopes win back.
            falls = np.maximum(falls, min(np.quantile(falls, _UNLUCKY, method="lower"), 0.0))
            fall = float(falls.sum() + precision @ (stay.shared**2 - moved.shared**2) / 2)
            fall += penalty.cost(stay.shared) - penalty.cost(moved.shared)
            if fall > 0:
                trusted = fall > 0.5 * promised and not attempt and reach < furthest
                return moved, fall, reach * (2.0 if trusted else 1.0)
            if promised < 0.1:
                break
            reach = min(reach, furthest) / 2.5
        return stay, 0.0, reach

    def mode(self, held: Array | float = 0.0) -> Mode:
        """Laplace's approximation for the free values, which must be the pooled variables.

        A ridge, such as a known ratio of masses, may curve away from its tangent. Sigma points are
        moved back onto it, and their moves are added as in the unscented transform (Julier and
        Uhlmann 2004), so that the Gaussian holds the whole ridge. `held` adds to the curvature.
        """
        stay, precision = self.estimate, np.ones(len(self.estimate.shared))
        curvature = self.curvature.sum(axis=0) + np.eye(len(self.free))
        slope, spread = self.shared_slope(stay, precision, 2), inverse_of(curvature + held)
        mean, covariance, ridge, worst = stay.shared[self.free], spread.copy(), None, 0.0

        (variances, axes), top = np.linalg.eigh(spread), self.cost(stay)
        steps = _SIGMA_POINT * (axes * np.sqrt(variances.clip(0.0))).T[variances > _WIDE**2]
        for step in (*steps, *-steps):
            parabola = top + step @ (slope + curvature @ step / 2)
            if (excess := self.cost(self._moving(stay, step)) - parabola) > 1:
                expected, reach = slope + curvature @ step, float(np.linalg.norm(step))
                bent = step
                for _ in range(_BENDS):  # the slopes are those of the top, so this is slow work
                    bent = self._bent(stay, bent, expected, spread, reach, precision, 2)
                settled, bend = self.relaxed(self._moving(stay, bent), 2)[0], bent - step
                if self.cost(settled) - parabola < _ON_RIDGE * excess:
                    mean += bend / (2 * _SIGMA_POINT**2)
                    covariance += np.outer(bend, bend) / (2 * _SIGMA_POINT**2)
                    if excess > worst:
                        ridge, worst = step / _SIGMA_POINT, excess
        return Mode(mean, covariance, ridge=ridge)

    def towards(self, held: Array | float = 0.0, place: Array | float = 0.0) -> Estimate:
        """A plain Gauss–Newton step, with a further prior of precision `held` about `place`."""
        stay, precision = self.estimate, np.ones(len(self.estimate.shared))
        slope = self.shared_slope(stay, precision, 2) + np.dot(held, stay.shared[self.free] - place)
        curvature = self.curvature.sum(axis=0) + np.eye(len(self.free)) + held
        return self.relaxed(self._moving(stay, -inverse_of(curvature) @ slope), 1)[0]

    def cost(self, estimate: Estimate) -> float:
        """The whole cost, where the shared values have a standard normal prior."""
        return float(self.relaxed(estimate, 0)[1].sum() + estimate.shared @ estimate.shared / 2)

    def screened(self, shared: Array) -> Array:
        """Roughly the `cost` at each of `shared[variant, :]`, after one step of the starts."""
        problem, windows, costs = self._problem, self._windows, []
        size = max(_BATCH // windows.seen.size, 1)
        for batch in np.split(shared, range(size, len(shared), size)):
            variants = stacked(windows, *(self.estimate._replace(shared=each) for each in batch))
            before = problem.residuals(windows, variants)
            steps = np.einsum("wer,vwr->vwe", self._explain, before * self._weight)
            after = problem.residuals(windows, variants._replace(starts=variants.starts - steps))
            costs += np.minimum(*map(self.misfit.cost, (before, after))).sum(axis=1).tolist()
        return np.array(costs) + np.sum(shared**2, axis=1) / 2

    def own_likelihoods(self) -> tuple[Array, Array]:
        """Each group's curvature and slope of the log likelihood in its own variables, at zero."""
        own, group = self.estimate.own, self._windows.group
        weighted = self._own_slopes * (self.misfit.variance / self.misfit.cautious)[:, None, None]
        curvature, slope = np.zeros((*own.shape, own.shape[1])), np.zeros(own.shape)
        np.add.at(curvature, group, weighted @ self._own_slopes.mT)
        np.add.at(slope, group, -np.einsum("wir,wr->wi", weighted, self._residuals * self._weight))
        return curvature, slope + np.einsum("gij,gj->gi", curvature, own)

    def shared_slope(self, estimate: Estimate, precision: Array, sides: int) -> Array:
        """The slope of the cost in the free values, once starts and own unknowns have followed."""
        windows, residuals = self._windows, self._problem.residuals_of(self._windows, estimate)[0]
        growth = self.misfit.growth(residuals)
        damped = np.minimum(2 * np.median(growth) / growth, 1.0)
        residuals *= self._weight * (damped * (windows.held_out < sides))[:, None]
        slope = (self._shared_slopes @ residuals[..., None].astype("f4")).sum((0, 2), float)
        own = self._own_slope(estimate, residuals) * (self._held_out < sides)[:, None]
        slope -= np.tensordot(own, self._own_follow)
        return slope + (precision * estimate.shared)[self.free]

    def _bent(
        self,
        stay: Estimate,
        step: Array,
        expected: Array,
        inverse: Array,
        reach: float,
        precision: Array,
        sides: int,
        penalty: NearPenalty | None = None,
    ) -> Array:
        """Bends a step along a narrow, curved valley, until the slope there is the `expected`."""
        for _ in range(_BENDS):
            moved = self._moving(stay, step)
            found = self.shared_slope(moved, precision, sides)
            bend = inverse @ (expected - found - (penalty.slope(moved.shared) if penalty else 0.0))
            step = step + bend * reach / max(float(np.linalg.norm(bend)), reach)
        return step

    def _moving(self, estimate: Estimate, step: Array) -> Estimate:
        shared, unknowns = estimate.shared.copy(), self._problem.unknowns
        shared[self.free] += step
        mean, sd = unknowns.mean[unknowns.pooled], unknowns.by_pooled[unknowns.pooled].diagonal()
        shared[: len(sd)] = shared[: len(sd)].clip((-_EDGE - mean) / sd, (_EDGE - mean) / sd)
        step = (shared - estimate.shared)[self.free]
        starts = estimate.starts - self._follow[..., estimate.own.shape[1] :] @ step
        return self._following(Estimate(starts, estimate.own, shared), -self._own_follow @ step)

    def _following(self, estimate: Estimate, step: Array) -> Estimate:
        """Move the own unknowns, and the starts so as to make up for that."""
        own = (estimate.own + step).clip(-_EDGE, _EDGE)
        step = (own - estimate.own)[self._windows.group, :, None]
        starts = estimate.starts - (self._follow[..., : own.shape[1]] @ step)[..., 0]
        return Estimate(starts, own, estimate.shared)

    def _own_slope(self, estimate: Estimate, residuals: Array) -> Array:
        slope = estimate.own.copy()
        np.add.at(slope, self._windows.group, np.einsum("wir,wr->wi", self._own_slopes, residuals))
        return slope

    def _costs(self, estimate: Estimate, residuals: Array) -> Array:
        data = np.bincount(self._windows.group, self.misfit.cost(residuals), len(estimate.own))
        return data + (estimate.own**2).sum(axis=1) / 2

    def _slopes(self, rows: slice) -> Array:
        """`[window, start entry or own unknown or free value, residual]`"""
        problem, windows = self._problem, self._windows[rows]
        base = stacked(windows, self.estimate._replace(starts=self.estimate.starts[rows]))
        ends = np.cumsum([base.starts.shape[-1], base.own.shape[-1], len(self.free)])
        starts, own, free = np.hsplit(problem.step * np.eye(1 + ends[-1], ends[-1], -1), ends[:2])
        shared = np.repeat(base.shared, len(free), axis=0)
        shared[:, self.free] += free
        variants = Estimate(base.starts + starts[:, None], base.own + own[:, None], shared)
        found = problem.residuals(windows, variants)
        slopes = np.subtract(found[1:], found[0], out=found[1:]).transpose(1, 0, 2)
        steepest = _JUMP * problem.step * np.max((problem.size / problem.noise)[problem.measured])
        smooth = np.abs(slopes).max(axis=-1) < steepest
        return slopes * (smooth * self._weight[rows] / problem.step)[..., None]


def _damping(along: Array, strengths: Array, reach: float) -> float:
    """The Levenberg–Marquardt damping that keeps a step within `reach`, in the curvature's axes."""

    def excess(log_damping: float) -> float:
        return float(np.linalg.norm(along / (strengths + np.exp(log_damping))) - reach)

    if excess(-30.0) <= 0:
        return 0.0
    return float(np.exp(brentq(excess, -30.0, np.log(2 * np.linalg.norm(along) / reach))))
