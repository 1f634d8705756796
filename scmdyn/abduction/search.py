"""Finds a mode of a whole model, in time that is linear in its episodes, frames and units.

Episodes are searched in turn, and a long run a window at a time. A crowd is searched a stretch and
a few islands at a time, as a block filter does (Rebeschini and van Handel 2015). Each piece takes
what the earlier ones found as a Gaussian prior. The smoother then joins the pieces.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.fixed_lag import FixedLag
from scmdyn.abduction.islands import CROWD, islands_of
from scmdyn.abduction.riccati import filtered
from scmdyn.abduction.smoother import Fit, is_large, smoothed, whole
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.run import Run
from scmdyn.model.state_space import Estimate, StateSpaceModel
from scmdyn.model.transition import Transition

_WINDOW, _LAG = 12, 4  # the most stages in a window, and those kept when it is shortened
# Among events a long window finds no more, and every second look must run through all of it.
_EVENTFUL_WINDOW, _EVENTFUL_LAG = 5, 3
_BRIEF_WINDOW, _BRIEF_LAG = 4, 2
_LOOKAHEAD = 5  # frames past its stretch that a block is searched
_BLOCK = 6  # units: small islands are searched together, up to this many
_CAUTION = 1.5  # an episode widens by this much what earlier ones say about the unknowns


class _Found(NamedTuple):
    """A run with its outside causes, a path through it, and a Gaussian over its last vector."""

    run: Run
    estimate: Estimate
    mean: Array
    covariance: Array
    sds: Array


class _Settings(NamedTuple):
    rng: np.random.Generator
    effort: int
    tick: Callable[[], object]
    thorough: bool  # whether each piece weighs its own contact hypotheses
    brief: bool


def search(
    model: StateSpaceModel,
    guess: Gaussian | None,
    effort: int,
    rng: np.random.Generator,
    tick: Callable[[], object],
    brief: bool = False,
) -> tuple[StateSpaceModel, Fit]:
    """The model with the outside causes that it needs, and a mode at cautious scales.

    `guess` is over the first run's unknowns, and `effort` multiplies the restarts. A `brief`
    search trusts the guess: it holds a shorter window.
    """
    large, estimates = is_large(model.stages), []
    settings = _Settings(rng, effort, tick, large, brief and not large)
    sds, unknowns = model.scales.cautious(model.runs), model.layout.unknowns
    method = _by_blocks if model.layout.units >= CROWD and model.divisible else _by_windows
    for index in range(len(model.runs)):
        alone = _given_up_if_drowned(model.alone(index))
        found = method(alone, guess or alone.prior, sds, settings)
        model, sds = model.with_run(index, found.run), found.sds
        estimates.append(found.estimate)
        mean = model.stages[0].coordinates.scores(found.mean[unknowns])
        guess = alone.prior.with_marginal(model.pooled, mean, found.covariance[unknowns, unknowns])
        guess = guess.widened(_CAUTION)
    return model, smoothed(whole(model, estimates, sds))


def _given_up_if_drowned(model: StateSpaceModel) -> StateSpaceModel:
    """The best fit to mere noise is a pile of bodies pressed together, which is slow to move."""
    (run,) = model.runs
    if not (run.drowned and model.layout.releasable):
        return model
    return model.with_run(0, run.changed(unexplained=run.modelled[run.knots[:-1]]))


def _opened(smoother: FixedLag, guess: Gaussian, end: int) -> Fit:
    start, _ = smoother.model.episodes[0]
    return smoother.opened(replace(start, gaussian=guess.marginal(start.owns)), end)


def _by_windows(model: StateSpaceModel, guess: Gaussian, sds: Array, settings: _Settings) -> _Found:
    (run,), smoother = model.runs, FixedLag(model, sds, settings.rng, settings.effort)
    estimate, fit = model.blank(run), _opened(smoother, guess, len(run.time) - 1)

    def settled(fit: Fit) -> Fit:
        fit = smoother.improved(fit, 1 + settings.effort) if settings.thorough else fit
        for _, stage, linear in fit.transitions:
            model.record(estimate, stage, linear.point, linear.states)
        return fit

    for knot in run.knots[1:]:
        window, lag = _window(smoother, settings)
        if len(fit.stages) >= window:
            fit = smoother.shortened(settled(fit), len(fit.stages) - lag)
        fit = smoother.grown(fit, knot)
        settings.tick()
    fit = settled(fit)
    return _Found(smoother.model.runs[0], estimate, *filtered(fit.linear, fit.sds), fit.sds)


def _window(smoother: FixedLag, settings: _Settings) -> tuple[int, int]:
    if settings.brief or smoother.hurried:
        return _BRIEF_WINDOW, _BRIEF_LAG
    if smoother.eventful and not settings.thorough:
        return _EVENTFUL_WINDOW, _EVENTFUL_LAG
    return _WINDOW, _LAG


def _by_blocks(model: StateSpaceModel, guess: Gaussian, sds: Array, settings: _Settings) -> _Found:
    """The covariance between blocks is dropped, which loses a little that the smoother finds."""
    (run,), layout, (_, transitions) = model.runs, model.layout, model.episodes[0]
    estimate = model.blank(run)
    masks = {name: run.mask(name).copy() for name in ("unexplained", "tangled")}
    mean, covariance = np.zeros(len(layout.sizes)), np.zeros((len(layout.sizes),) * 2)
    mean[layout.unknowns], covariance[layout.unknowns, layout.unknowns] = (
        guess.mean,
        guess.covariance,
    )
    for stage in transitions:
        end = min(stage.last + _LOOKAHEAD, len(run.time) - 1)
        for units in _blocks(stage, end):
            block, bodies, entries = model.among(units)
            own = mean[entries], covariance[np.ix_(entries, entries)]
            fit = _block_fit(block, stage.stretch, *own, end, sds, settings)
            _, part, linear = fit.transitions[0]
            piece = block.blank(part.run)
            block.record(piece, part, linear.point, linear.states)
            estimate.take_in(piece, part, bodies, entries[block.layout.unknowns])
            for name, mask in masks.items():
                mask[stage.stretch, bodies] = part.run.mask(name)[stage.stretch]
            covariance[entries] = covariance[:, entries] = 0.0
            mean[entries], covariance[np.ix_(entries, entries)] = filtered(fit.linear[:2], fit.sds)
            settings.tick()
    return _Found(run.changed(**masks), estimate, mean, covariance, sds)


def _block_fit(
    block: StateSpaceModel,
    stretch: int,
    mean: Array,
    covariance: Array,
    end: int,
    sds: Array,
    settings: _Settings,
) -> Fit:
    effort = settings.effort + (block.layout.units > _BLOCK) + (block.layout.units > 2 * _BLOCK)
    smoother, unknowns = FixedLag(block, sds, settings.rng, effort), block.layout.unknowns
    if stretch:
        fit = smoother.resumed(stretch, mean, covariance)
    else:
        fit = _opened(smoother, Gaussian.of(mean[unknowns], covariance[unknowns, unknowns]), end)
    return smoother.improved(smoother.grown(fit, end), effort)


def _blocks(stage: Transition, end: int) -> Iterator[Array]:
    """Sets of units, none of which comes near another's between the stage's start and `end`."""
    islands, block = islands_of(stage.layout, stage.possible_events(end)), list[int]()
    for island in np.argsort(-np.bincount(islands), kind="stable"):
        units = np.flatnonzero(islands == island).tolist()
        if block and len(block) + len(units) > _BLOCK:
            yield np.sort(block)
            block = []
        block += units
    yield np.sort(block)
