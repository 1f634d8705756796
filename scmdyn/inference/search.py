"""Finds the posterior's mode by fitting a window of frames that grows.

Over a whole run the likelihood is a needle. A few more frames change the mode only a little,
unless they hold a contact that the fit does not expect. Such frames are met with many draws from
the posterior so far, some of which make that contact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.inference.descent import Fit, around, at, descend
from scmdyn.inference.grazes import rivals
from scmdyn.inference.opening import LINE
from scmdyn.inference.paths import Paths, travel, width_of
from scmdyn.inference.policy import Point, carried_forward, solve
from scmdyn.inference.rewinding import rewound
from scmdyn.inference.scales import NOISE_NAMES
from scmdyn.inference.stages import Chain, Proposal, Stage, Start, Summary, through

_ANCHORS = (0, 1, 2, 4, 6)  # the frames from which a first state is rewound
_TRIAL = 16  # frames over which first states compete
_STRIDE, _LEAST_STRIDE = 5, 2  # frames
_SCOUTS = 64
# Older stages are summarised, which keeps the time linear in the number of frames.
_MOST_STAGES, _KEPT_STAGES = 16, 8
# The search blurs exact data to this share of a radius, so that an impact's time can be caught.
_BLUR = 0.01


def search(
    chain: Chain, rng: np.random.Generator, proposal: Proposal | None = None, effort: int = 1
) -> Fit:
    """A mode over the whole chain, at cautious scales. `effort` multiplies the scouts."""
    stages: list[Stage] = list(chain.stages)
    seeker, settled, fit = _Seeker(chain, rng, effort, _cautious_sds(chain)), [], None
    blank = np.zeros(len(chain.sizes))
    for index, stage in enumerate(chain.stages):
        done = _frames(chain.stages[:index])
        if fit is None and isinstance(stage, Start):
            stages[0] = first = replace(stage, proposal=proposal)
            fit = seeker.opened(first, stages)
        elif fit is not None and _frames(fit.stages) < done + stage.frames:
            fit = seeker.grown(fit, stages, done + stage.frames)
            if len(fit.stages) > _MOST_STAGES:
                old = len(fit.stages) - _KEPT_STAGES
                settled += fit.path[bool(settled) : old]
                stages[:old] = [summary := _summary(chain, fit, old)]
                path = [Point(blank, np.zeros(len(summary.mean))), *fit.path[old:]]
                fit = descend(chain, around(chain, stages[: len(path)], path, fit.sds))
    assert fit is not None
    return descend(chain, around(chain, chain.stages, settled + fit.path[bool(settled) :], fit.sds))


@dataclass(frozen=True)
class _Seeker:
    chain: Chain
    rng: np.random.Generator
    effort: int
    sds: Array

    def opened(self, start: Start, stages: Sequence[Stage]) -> Fit:
        """The best fit to the first frames, among first states rewound from several of them."""
        chain, frames, count = self.chain, len(start.course.run.time), 16 * self.effort
        guess = np.zeros(len(start.owns)) if start.proposal is None else start.proposal.mean
        point = Point(np.zeros(len(chain.sizes)), np.append(start.opening.guess, guess))
        blind = around(chain, [start], [point], self.sds).policy
        size, found = len(start.opening), list[Fit]()
        spread = np.eye(len(guess)) if start.proposal is None else start.proposal.cholesky
        for anchor in [a for a in _ANCHORS if a == 0 or (a + LINE <= frames and len(chain.jolts))]:
            known = min(found, key=lambda fit: fit.cost).path[0].control[size:] if found else guess
            normals = np.linspace(0, 1, count)[:, None] * self.rng.normal(size=(count, len(guess)))
            controls = rewound(start, anchor, known + normals @ spread.T, self.rng)
            window = through(stages, min(anchor + LINE, frames))
            normals = np.pad(controls, ((0, 0), (0, width_of(window[1:]))))
            paths = travel(chain, window, blind._replace(linear=[]), normals)
            best = int(np.argmin(paths.cost))
            if any(self._explains(fit, window, paths, best) for fit in found):
                continue
            fit = descend(chain, at(chain, window, paths, best, self.sds))
            found.append(self.grown(fit, stages, min(_TRIAL, frames)))
        return min(found, key=lambda fit: fit.cost)

    def _explains(self, fit: Fit, window: Sequence[Stage], paths: Paths, draw: int) -> bool:
        """Whether `fit` has the same impacts in `window` as that draw has."""
        policy = fit.policy._replace(linear=fit.policy.linear[: len(window)])
        own = travel(self.chain, window, policy, np.zeros((1, width_of(window))), strides=0.0)
        return np.array_equal(own.contacts()[0], paths.contacts()[draw])

    def grown(self, fit: Fit, stages: Sequence[Stage], frames: int) -> Fit:
        """`fit`, extended to the first `frames` frames of `stages`."""
        stride = max(2 * _STRIDE if _frames(fit.stages) >= _TRIAL else _STRIDE, 0)
        while (done := _frames(fit.stages)) < frames:
            stride = min(stride, frames - done)
            longer, surprise = self._extended(fit, through(stages, done + stride))
            if surprise > 1 and stride > _LEAST_STRIDE:
                stride = max(stride // 2, _LEAST_STRIDE)
                continue
            if surprise > 1:
                longer = min([longer, *rivals(self.chain, longer, self.rng, 2)], key=lambda f: f.cost)
            fit, stride = longer, min(2 * stride, _STRIDE)
        return fit

    def _extended(self, fit: Fit, stages: Sequence[Stage]) -> tuple[Fit, float]:
        """The best fit to more frames, and their cost: above 1 is more than noise explains."""
        chain, width = self.chain, width_of(stages)
        new = _measured(stages) - _measured(fit.stages)
        allowed, before = new / 2 + 2 * np.sqrt(new / 2) + 5, fit.cost - fit.policy.gain[0]
        ahead = travel(chain, stages, fit.policy, np.zeros((1, width)))
        if ahead.cost[0] - before < allowed:
            return at(chain, stages, ahead, 0, self.sds), 0.0
        count = _SCOUTS * self.effort
        normals = self.rng.standard_normal((count, width)) * np.linspace(0, 1.5, count)[:, None]
        scouts = travel(chain, stages, fit.policy, normals, limit=ahead.cost[0] + 2 * width)
        found = []
        for draw in _promising(scouts, np.square(normals).sum(axis=1) / 2, 2 + self.effort):
            found.append(descend(chain, at(chain, stages, scouts, draw, self.sds), enough=1, steps=6))
            if found[-1].cost - before < allowed - np.sqrt(new / 2):
                break
        best = min(found, key=lambda fit: fit.cost)
        return best, (best.cost - before) / allowed


def _cautious_sds(chain: Chain) -> Array:
    sds = chain.scales.sds(np.full(len(chain.scales.unknown), 0.3))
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


def _promising(scouts: Paths, expected: Array, count: int) -> Array:
    """The scout that most beats its `expected` cost, for each of a few sets of contacts."""
    order = np.argsort(scouts.cost - expected)
    contacts = np.pad(scouts.contacts()[order], ((0, 0), (0, 1)))
    _, firsts = np.unique(contacts, axis=0, return_index=True)
    chosen = order[np.sort(firsts)[:count]]
    return chosen[np.isfinite(scouts.cost[chosen]) | (chosen == order[0])]


def _frames(stages: Sequence[Stage]) -> int:
    return sum(stage.frames for stage in stages)


def _measured(stages: Sequence[Stage]) -> int:
    return sum(len(stage.measurement) for stage in stages if stage.measurement is not None)


def _summary(chain: Chain, fit: Fit, count: int) -> Summary:
    """What the first `count` stages alone say about the vector that they pass on."""
    factor, mean = carried_forward(solve(fit.policy.linear[:count], fit.policy.sds))
    centre = fit.path[count].vector
    return Summary(chain.coordinates, centre, factor, mean, _frames(fit.stages[:count]))
