"""Finds the posterior's mode by fitting a window of frames that grows.

Over a whole run the likelihood is a needle. A few more frames change the mode only a little,
unless they hold a contact that the fit does not expect. Such frames are met with many draws from
the posterior so far, some of which make that contact.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.contact_hypotheses import improved
from scmdyn.abduction.guided_rollout import Paths, travel, width_of
from scmdyn.abduction.jacobians import Point
from scmdyn.abduction.rewinding import rewound
from scmdyn.abduction.riccati import carried_forward, solve
from scmdyn.abduction.smoother import Fit, around, at, descend
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.initial_state import LINE, state_on_line
from scmdyn.model.scales import NOISE_NAMES
from scmdyn.model.state_space import Chain, Stage, Start, Summary, through

_ANCHORS = (0, 1, 2, 4, 6)  # the frames from which a first state is rewound
_TRIAL = 16  # frames over which first states compete
_STRIDE, _LEAST_STRIDE = 5, 2  # frames
_SCOUTS = 128
_STRAINED = 3.0  # a rise in the disturbances' cost that calls for a second look
_LAGS = (4, 10, 20)  # frames that a second look goes back
_REMEMBERED = 12  # earlier fits
_PATIENCE = 3.0
# Older stages are summarised, which keeps the time linear in the number of frames.
_MOST_STAGES, _KEPT_STAGES = 16, 8
# The search blurs exact data to this share of a radius, so that an impact's time can be caught.
_BLUR = 0.01


def search(
    chain: Chain, rng: np.random.Generator, proposal: Gaussian | None = None, effort: int = 1
) -> Fit:
    """A mode over the whole chain, at cautious scales. `effort` multiplies the scouts.

    At an effort of 0 it takes the first plausible turn each time, and never looks back.
    """
    stages: list[Stage] = list(chain.stages)
    seeker, settled, fit = _Seeker(chain, rng, effort), list[Point](), None
    blank = np.zeros(len(chain.sizes))
    for index, stage in enumerate(chain.stages):
        done = _frames(chain.stages[:index])
        if fit is None and isinstance(stage, Start):
            stages[0] = first = replace(stage, proposal=proposal or stage.proposal)
            fit = seeker.opened(first, stages)
        elif fit is not None and _frames(fit.stages) < done + stage.frames:
            fit = seeker.grown(fit, stages, done + stage.frames)
            if len(fit.stages) > (_MOST_STAGES if effort else 3):
                old = len(fit.stages) - (_KEPT_STAGES if effort else 1)
                settled += fit.path[bool(settled) : old]
                stages[:old] = [summary := _summary(chain, fit, old)]
                path = [Point(blank, np.zeros(len(summary.mean))), *fit.path[old:]]
                fit = descend(chain, around(chain, stages[: len(path)], path, fit.sds))
                seeker.earlier, seeker.strain = [], fit.strain
                seeker.patience = max(seeker.patience, effort)
    assert fit is not None
    return descend(chain, around(chain, chain.stages, settled + fit.path[bool(settled) :], fit.sds))


class _Seeker:
    """`strain` is what the disturbances are expected to cost, and `patience` counts the second
    looks that are left: on data that the model does not fit, every frame invites one.
    """

    def __init__(self, chain: Chain, rng: np.random.Generator, effort: int) -> None:
        self.chain, self.rng, self.effort = chain, rng, effort
        self.sds = cautious_sds(chain)
        self.earlier: list[Fit] = []
        self.strain, self.patience = 0.0, _PATIENCE * effort

    def opened(self, start: Start, stages: Sequence[Stage]) -> Fit:
        """The best fit to the first frames, among first states rewound from several of them."""
        chain, frames, count = self.chain, len(start.course.run.time), 16 * self.effort or 1
        guess = np.zeros(len(start.owns)) if start.proposal is None else start.proposal.mean
        point = Point(np.zeros(len(chain.sizes)), np.append(start.opening.guess, guess))
        blind = around(chain, [start], [point], self.sds).policy
        size, found, histories = len(start.opening), list[Fit](), []
        spread = np.eye(len(guess)) if start.proposal is None else start.proposal.cholesky
        anchors = [a for a in _ANCHORS if a + LINE <= frames and len(chain.jolts) and self.effort]
        for anchor in anchors or [0]:
            known = min(found, key=lambda fit: fit.cost).path[0].control[size:] if found else guess
            normals = np.linspace(0, 1, count)[:, None] * self.rng.normal(size=(count, len(guess)))
            line, errors = state_on_line(start.course.run, anchor)
            jitter = np.linspace(0, 1, count)[:, None, None] * np.where(np.isinf(errors), 0, errors)
            state = line + jitter * self.rng.standard_normal(jitter.shape)
            controls = rewound(start, anchor, known + normals @ spread.T, state)
            window = through(stages, min(anchor + LINE, frames))
            normals = np.pad(controls, ((0, 0), (0, width_of(window[1:]))))
            paths = travel(chain, window, blind._replace(linear=[]), normals)
            best = int(np.argmin(paths.cost))
            if any(self._explains(fit, window, paths, best) for fit in found):
                continue
            fit = descend(chain, at(chain, window, paths, best, self.sds))
            self.earlier, self.strain, self.patience = [], 0.0, min(self.effort, 1.0)
            found.append(self.grown(fit, stages, min(_TRIAL, frames)))
            histories.append(self.earlier)
        best = int(np.argmin([fit.cost for fit in found]))
        self.earlier, self.strain = histories[best], found[best].strain
        self.patience = _PATIENCE * self.effort
        return found[best]

    def _explains(self, fit: Fit, window: Sequence[Stage], paths: Paths, draw: int) -> bool:
        """Whether `fit` has the same impacts in `window` as that draw has."""
        policy = fit.policy._replace(linear=fit.policy.linear[: len(window)])
        own = travel(self.chain, window, policy, np.zeros((1, width_of(window))), strides=0.0)
        return np.array_equal(own.contacts()[0], paths.contacts()[draw])

    def grown(self, fit: Fit, stages: Sequence[Stage], frames: int) -> Fit:
        """`fit`, extended to the first `frames` frames of `stages`."""
        stride = 2 * _STRIDE if _frames(fit.stages) >= _TRIAL else _STRIDE
        while (done := _frames(fit.stages)) < frames:
            stride = min(stride, frames - done)
            window = through(stages, done + stride)
            longer = self._ahead(fit, window)
            if longer is None and stride > _STRIDE:
                stride = _STRIDE
                continue
            longer = longer or self._scouted(fit, window, _SCOUTS * max(self.effort, 1))
            if not _suffices(longer, fit) and stride > _LEAST_STRIDE and self.patience > 0:
                stride = max(stride // 2, _LEAST_STRIDE)
                continue
            self.earlier = [*self.earlier[-_REMEMBERED:], fit]
            fit, stride = longer, min(2 * stride, _STRIDE)
            self.strain = min(self.strain + 0.03 * stride, fit.strain)
            if self.patience > 0 and not (_suffices(fit, self.earlier[-1]) and self._calm(fit)):
                fit = self._reconsidered(fit)
        return fit

    def _calm(self, fit: Fit) -> bool:
        return fit.strain < self.strain + _STRAINED

    def _reconsidered(self, fit: Fit) -> Fit:
        """Look for the wrong turn: a missed touch, or a choice made before the data could tell."""
        best = improved(self.chain, fit, self.rng, 1 + self.effort)[0]
        for lag in _LAGS:
            if best.cost < fit.cost - _STRAINED and self._calm(best):
                break
            origins = [f for f in self.earlier if _frames(f.stages) <= _frames(fit.stages) - lag]
            if origins:
                found = self._scouted(origins[-1], fit.stages, 2 * _SCOUTS * self.effort, fit)
                best = found if found.cost < best.cost else best
        self.patience -= 1.0 if best.cost > fit.cost - 1 else 0.3
        self.strain = best.strain
        return best

    def _ahead(self, fit: Fit, stages: Sequence[Stage]) -> Fit | None:
        """The fit to more frames, if its own forecast explains them."""
        ahead = travel(self.chain, stages, fit.policy, np.zeros((1, width_of(stages))))
        if ahead.cost[0] < _allowance(fit, stages):
            return at(self.chain, stages, ahead, 0, self.sds)
        return None

    def _scouted(
        self, fit: Fit, stages: Sequence[Stage], count: int, known: Fit | None = None
    ) -> Fit:
        """The best mode for more frames, from draws of `fit` with other impacts than `known`."""
        chain, width = self.chain, width_of(stages)
        normals = self.rng.standard_normal((count, width)) * np.linspace(0, 1.5, count)[:, None]
        scouts = travel(chain, stages, fit.policy, normals, limit=fit.cost + 4 * width + 100)
        found, tries = [] if known is None else [known], 2 + self.effort if self.effort else 1
        for draw in scouts.promising(np.square(normals).sum(axis=1) / 2, tries):
            if known is None or not np.array_equal(scouts.contacts()[draw], known.contacts):
                start = at(chain, stages, scouts, draw, self.sds)
                found.append(descend(chain, start, enough=1, steps=6))
                if _suffices(found[-1], fit) and self._calm(found[-1]):
                    break
        return min(found, key=lambda fit: fit.cost)


def _allowance(fit: Fit, stages: Sequence[Stage]) -> float:
    """The most that `stages` would cost if noise alone explained the frames that `fit` lacks."""
    new = _measured(stages) - _measured(fit.stages)
    return fit.cost + new / 2 + 2 * np.sqrt(new / 2) + 5


def _suffices(longer: Fit, fit: Fit) -> bool:
    return longer.cost < _allowance(fit, longer.stages)


def cautious_sds(chain: Chain) -> Array:
    sds = chain.scales.cautious()
    for name, group in NOISE_NAMES.items():
        guesses = [
            max(run.noise_guess(name), _BLUR * run.sizes[name] * run.radius / run.extent)
            for run in chain.runs
            if name in run.fields
        ]
        if guesses:
            index = chain.scales.group[group]
            sds[index] = max(*guesses, 0.0 if group in chain.scales.unknown else sds[index])
    return sds


def _frames(stages: Sequence[Stage]) -> int:
    return sum(stage.frames for stage in stages)


def _measured(stages: Sequence[Stage]) -> int:
    return sum(len(stage.measurement) for stage in stages if stage.measurement is not None)


def _summary(chain: Chain, fit: Fit, count: int) -> Summary:
    """What the first `count` stages alone say about the vector that they pass on."""
    factor, mean = carried_forward(solve(fit.policy.linear[:count], fit.policy.sds))
    centre, last = fit.path[count].vector, fit.stages[count - 1]
    return Summary(last.coordinates, centre, factor, mean, _frames(fit.stages[:count]))
