"""A fixed-lag smoother that finds its way through one run, a few frames at a time.

Over a whole run the likelihood is a needle. A few more frames change the mode only a little,
unless they hold an event that the fit does not expect. Such frames are met with restarts from the
posterior so far, some of which have that event. A unit that none explains is left to an outside
cause for that stretch, so the rest of the run still teaches. Second looks draw on the model's
budget, and once that is spent the search only hurries to the end.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.contact_hypotheses import improved
from scmdyn.abduction.guided_rollout import Paths, guided_rollout, width_of
from scmdyn.abduction.impact_clusters import tangled_units
from scmdyn.abduction.riccati import filtered, linearised, solve
from scmdyn.abduction.smoother import Fit, around, at, smoothed
from scmdyn.abduction.summary import Summary
from scmdyn.model.errors import KNEE
from scmdyn.model.initial_state import LINE
from scmdyn.model.stage import Point, Stage
from scmdyn.model.start import Start
from scmdyn.model.state_space import StateSpaceModel
from scmdyn.model.transition import Transition

_ANCHORS = (0, 1, 2, 4, 6)  # the frames from which a first state is rewound
_FIRST_GUESSES = 16
_TRIAL = 15  # the frame up to which first states compete
_LEAST_STRIDE = 2  # frames
_RESTARTS, _RESTART_SDS = 128, 1.5
_STRAINED = 3.0  # a rise in the process cost that calls for a second look
_LAGS = (4, 10, 20)  # frames that a second look goes back
_REMEMBERED = 12  # earlier fits
_PATIENCE = 3.0  # second looks that may fail, in one window
_CURED, _SURPRISE = 0.3, 0.1  # what one costs that does not, and what frames cost that surprise
#: What a unit's last two stretches may cost, beyond their noise, before it is given up.
_UNEXPLAINED = 40.0
_GUILTY = 9.0  # the least part of that for which a stretch is blamed
_INFLATED, _LOST, _MOST_INFLATION = 1.3, 3.0, 8.0
_HASTY, _HASTY_RESTARTS = 2, 32  # Gauss–Newton steps and restarts, once no effort is likely to pay


class FixedLag:
    """The window is the stage `head`, and then the `model`'s transitions from `first` on.

    `process_cost` is what the disturbances are expected to cost, and `patience` counts the second
    looks that are left: on data that the model does not fit, every frame invites one. `effort`
    multiplies those, and the restarts.
    """

    def __init__(
        self, model: StateSpaceModel, sds: Array, rng: np.random.Generator, effort: int
    ) -> None:
        self.model, self.sds, self.rng, self.effort = model, sds, rng, effort
        self.head: Stage = model.stages[0]
        self.first = 0
        self._most_sds = _MOST_INFLATION * sds
        self._earlier: list[Fit] = []
        self._process_cost, self._patience = 0.0, _PATIENCE * effort
        self.eventful = bool(len(model.layout.event_owners))  # else there is no wrong turn

    @property
    def lost(self) -> bool:
        """Whether most frames are far off, which no wrong turn explains."""
        noises = self.model.scales.noises
        return bool((self.sds[noises] > self._most_sds[noises] / _MOST_INFLATION * _LOST).any())

    @property
    def hurried(self) -> bool:
        """Whether no more is done than it takes to reach the end of the run."""
        return self.lost or self.model.budget.spent

    @property
    def _patient(self) -> bool:
        return self._patience > 0 and not self.hurried

    @property
    def _restarts(self) -> int:
        if not self.eventful:
            return 1
        return _HASTY_RESTARTS if self.hurried else _RESTARTS * self.effort

    def improved(self, fit: Fit, most: int) -> Fit:
        """After contact hypotheses, as far as the budget allows."""
        found = self.model.budget.attempt(lambda: improved(fit, self.rng, most))
        return found[0] if found else fit

    def opened(self, start: Start, end: int) -> Fit:
        """The best fit to the first frames, among first states rewound from several of them."""
        self.head, layout, model = start, start.layout, self.model
        vector, count = np.zeros(len(layout.sizes)), _FIRST_GUESSES * self.effort
        spread = np.eye(len(start.owns)) if start.gaussian is None else start.gaussian.cholesky
        vector[start.owns] = 0.0 if start.gaussian is None else start.gaussian.mean
        point = Point(vector, np.append(start.initial.guess, vector[start.owns]))
        blind = around([start], [point], self.sds).policy._replace(linear=[])
        found: list[tuple[float, Fit, StateSpaceModel, list[Fit]]] = []
        anchors = [a for a in _ANCHORS if a + LINE <= end + 1 and self.eventful]
        for anchor in anchors or [0]:
            self.model, self.sds = model, blind.sds[0]
            normals = self.rng.standard_normal((count, len(spread)))
            vectors = np.tile(vector, (count, 1))
            vectors[:, start.owns] += np.linspace(0, 1, count)[:, None] * normals @ spread.T
            window = self._window(min(anchor + LINE - 1, end))
            controls = start.guesses(anchor, vectors, self.rng)
            paths = guided_rollout(window, blind, _padded(controls, window))
            best = int(np.argmin(paths.cost))
            if any(_explains(fit, window, paths, best) for _, fit, _, _ in found):
                continue
            self._earlier, self._process_cost = [], 0.0
            self._patience = float(len(found) < 1 + self.effort)
            fit = self.grown(smoothed(at(window, paths, best, blind)), min(_TRIAL, end), False)
            found.append((fit.rescaled(blind.sds[0]).cost, fit, self.model, self._earlier))
            vector = min(found, key=lambda each: each[0])[1].linear[0].transition.values
            if self.model.budget.spent or (self.lost and len(found) > self.effort):
                break
        _, fit, self.model, self._earlier = min(found, key=lambda each: each[0])
        self.sds, self._process_cost = fit.sds, fit.process_cost
        self._patience = _PATIENCE * self.effort
        return self._with_releases(fit)

    def resumed(self, stretch: int, mean: Array, covariance: Array) -> Fit:
        """The fit to no frames at all, from a Gaussian over the vector that reaches a stretch."""
        self.head, self.first = Summary.before(self.model.stages[0], mean, covariance), stretch
        fit = around([self.head], [Point(mean, np.zeros(len(mean)))], self.sds)
        return fit._replace(cost=0.0)

    def shortened(self, fit: Fit, count: int) -> Fit:
        """With a summary in place of the first `count` stages."""
        head = self.resumed(self.first + count - 1, *filtered(fit.linear[:count], self.sds))
        linear = [*head.linear, *fit.linear[count:]]
        fit = smoothed(Fit([self.head, *fit.stages[count:]], solve(linear, self.sds[None])))
        self._earlier, self._process_cost = [], fit.process_cost
        self._patience = max(self._patience, self.effort)
        return fit

    def grown(self, fit: Fit, end: int, releasing: bool = True) -> Fit:
        """`fit`, extended up to the frame `end`."""
        usual = max(int(np.median(np.diff(self.model.runs[0].knots))) // 2, 2 * _LEAST_STRIDE)
        stride = 2 * usual + 1 if self._reach(fit) >= _TRIAL else usual
        while (done := self._reach(fit)) < end:
            stride = min(stride, end - done)
            window = self._window(done + stride)
            longer = self._ahead(fit, window)
            if longer is None and stride > usual and not self.hurried:
                stride = usual
                continue
            longer = longer or self._restarted(fit, window, self._restarts)
            surprised = not _suffices(longer, fit)
            self._patience -= _SURPRISE * surprised
            if surprised and self.eventful and stride > _LEAST_STRIDE and self._patient:
                stride = max(stride // 2, _LEAST_STRIDE)
                continue
            self._earlier = [*self._earlier[-_REMEMBERED:], fit]
            fit, stride = longer, min(2 * stride, usual)
            self._process_cost = min(self._process_cost + 0.03 * stride, fit.process_cost)
            if surprised or not self._calm(fit):
                if self.eventful and self._patient:
                    fit = self.model.budget.attempt(partial(self._reconsidered, fit)) or fit
                fit = self._inflated(fit)
                fit = self._with_releases(fit) if releasing else fit
        return fit

    def _window(self, end: int) -> list[Stage]:
        """The stages up to the frame `end`. One with an outside cause is never cut short."""
        stages = [self.head]
        for stage in self.model.episodes[0][1][self.first :]:
            if stage.first >= end:
                break
            stages.append(stage if stage.last <= end or stage.released else stage.until(end))
        return stages

    def _reach(self, fit: Fit) -> int:
        last = fit.stages[-1]
        return (
            last.last if isinstance(last, Transition) else int(self.model.runs[0].knots[self.first])
        )

    def _calm(self, fit: Fit) -> bool:
        return fit.process_cost < self._process_cost + _STRAINED

    def _ahead(self, fit: Fit, stages: Sequence[Stage]) -> Fit | None:
        """The fit to more frames, if its own forecast explains them."""
        ahead = guided_rollout(stages, fit.policy, np.zeros((1, width_of(stages))))
        return at(stages, ahead, 0, fit.policy) if ahead.cost[0] < _allowance(fit, stages) else None

    def _restarted(
        self, fit: Fit, stages: Sequence[Stage], count: int, known: Fit | None = None
    ) -> Fit:
        """The best mode for more frames, from draws of `fit` with other events than `known`."""
        width = width_of(stages)
        widths = np.linspace(0, _RESTART_SDS, count)[:, None]
        normals = widths * self.rng.standard_normal((count, width))
        restarts = guided_rollout(stages, fit.policy, normals, limit=fit.cost + 4 * width + 100)
        found = [] if known is None else [known]
        tries, steps = (2 + self.effort, 6) if self._patient else (1, _HASTY)
        for draw in restarts.promising(np.square(normals).sum(axis=1) / 2, tries):
            if known is None or not np.array_equal(restarts.hits[draw], known.hits):
                restart = at(stages, restarts, draw, fit.policy)
                found.append(smoothed(restart, enough=1, steps=steps))
                if _suffices(found[-1], fit) and self._calm(found[-1]):
                    break
        return min(found, key=lambda each: each.cost)

    def _reconsidered(self, fit: Fit) -> Fit:
        """Look for the wrong turn: a missed touch, or a choice made before the data could tell."""
        best = improved(fit, self.rng, 1 + self.effort)[0]
        for lag in _LAGS:
            if best.cost < fit.cost - _STRAINED and self._calm(best):
                break
            origins = [
                each for each in self._earlier if self._reach(each) <= self._reach(fit) - lag
            ]
            if origins:
                origin = origins[-1].rescaled(self.sds)
                found = self._restarted(origin, fit.stages, 2 * self._restarts, fit)
                best = min(best, found, key=lambda each: each.cost)
        cured = best.cost < fit.cost - 1 and _suffices(best, self._earlier[-1])
        self._patience -= _CURED if cured else 1.0
        self._process_cost = best.process_cost
        return best

    def _inflated(self, fit: Fit) -> Fit:
        """At larger scales, for the groups most of whose residuals are too large for theirs.

        This is a filter's covariance inflation. One odd stretch does not call for it.
        """
        scores = np.abs(np.concatenate([each.scores(self.sds) for each in fit.linear]))
        groups = np.concatenate([stage.residuals.groups for stage in fit.stages])
        sds = self.sds.copy()
        for group in range(1, len(sds)):
            own = scores[(groups == group) & (scores > 1e-6)]
            if len(own) > 2 * LINE and (size := np.quantile(own, 2 / 3)) > _INFLATED:
                sds[group] = min(sds[group] * size, self._most_sds[group])
        if np.array_equal(sds, self.sds):
            return fit
        self.sds, fit = sds, smoothed(fit.rescaled(sds), enough=1, steps=6)
        self._process_cost = fit.process_cost
        return fit

    def _with_releases(self, fit: Fit) -> Fit:
        """With each unit that the last two stretches cannot follow left to an outside cause."""
        releasable = self.model.layout.releasable
        while releasable and (excess := _excess(fit)).sum(axis=0).max(initial=0) > _UNEXPLAINED:
            unit = int(excess.sum(axis=0).argmax())
            first = int(np.argmax(excess[:, unit] > _GUILTY))  # it may have caused all the rest
            index, stage, _ = fit.transitions[first - len(excess)]
            self.model = self.model.releasing(stage, unit, unit in tangled_units(fit)[index])
            fit = self._released(fit, index, unit)
            self._earlier, self._process_cost = [], fit.process_cost
        return fit

    def _released(self, fit: Fit, first: int, unit: int) -> Fit:
        """The fit in the new model, in which a unit has an outside cause from a stage on."""
        stages, linear = self._window(self._reach(fit)), list(fit.linear[:first])
        for stage, old in zip(stages[first:], fit.linear[first:], strict=True):
            assert isinstance(stage, Transition)
            undisturbed = stage.residuals.owners[: stage.disturbed] != unit
            control = old.point.control[: stage.disturbed] * undisturbed
            control = np.append(control, stage.released.guess if stage.released else [])
            linear.append(linearised(stage, Point(linear[-1].transition.values, control)))
        fit = Fit(stages, solve(linear, self.sds[None]))
        return smoothed(fit, steps=_HASTY) if self.hurried else smoothed(fit)


def _excess(fit: Fit) -> Array:
    """`[stage, unit]`, for the last two transitions: the cost beyond what noise would give.

    A stray point counts for little, so it takes many in a row, or large disturbances.
    """
    units, found = fit.stages[0].layout.units, []
    for _, stage, linear in fit.transitions[-2:]:
        costs = linear.costs(fit.sds)
        costs[stage.disturbed : stage.width] = 0.0
        costs[stage.width :] = np.fmin(costs[stage.width :], 0.7 * KNEE**2) - 1
        found.append(np.bincount(stage.residuals.owners, np.nan_to_num(costs), units).clip(0))
    return np.reshape(found, (-1, units))


def _padded(controls: Array, stages: Sequence[Stage]) -> Array:
    return np.pad(controls, ((0, 0), (0, width_of(stages) - controls.shape[1])))


def _explains(fit: Fit, window: Sequence[Stage], paths: Paths, draw: int) -> bool:
    """Whether `fit` has the same events in `window` as that draw has."""
    policy = fit.policy._replace(linear=fit.linear[: len(window)])
    own = guided_rollout(window, policy, np.zeros((1, width_of(window))), strides=0.0)
    return np.array_equal(own.hits[0], paths.hits[draw])


def _allowance(fit: Fit, stages: Sequence[Stage]) -> float:
    """The most that `stages` would cost if noise alone explained the frames that `fit` lacks."""
    new = _measured(stages) - _measured(fit.stages)
    return fit.cost + new / 2 + 2 * np.sqrt(new / 2) + 5


def _suffices(longer: Fit, fit: Fit) -> bool:
    return longer.cost < _allowance(fit, longer.stages)


def _measured(stages: Sequence[Stage]) -> int:
    return sum(len(stage.residuals.groups) - stage.width for stage in stages)
