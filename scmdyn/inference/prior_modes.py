"""One Laplace approximation for each mode of a prior that has gaps, such as a mixture."""

from dataclasses import replace
from itertools import islice, product

import numpy as np

from scmdyn.abduction.evidence import NEGLIGIBLE, Mode, plausible
from scmdyn.abduction.smoother import Fit, around, smoothed
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.stage import Point
from scmdyn.model.start import Start

_MOST = 16  # combinations of the priors' modes


def with_prior_modes(modes: list[Mode]) -> list[Mode]:
    """The best mode is fitted anew within each mode of the first run's priors."""
    best, start = modes[0], modes[0].fit.stages[0]
    assert isinstance(start, Start)
    humps = {k: own for k, own in start.coordinates.humps.items() if k in start.owns}
    if not humps or start.belief is not None or best.fit.in_pieces:
        return modes
    choices = islice(product(*humps.values()), _MOST)
    found = [_within(best, start, dict(zip(humps, choice, strict=True))) for choice in choices]
    found = [mode for mode in found if np.isfinite(mode.log_evidence)]
    if not found:
        return modes
    return plausible([*found, *modes[1:]], 2 * NEGLIGIBLE)


def _within(mode: Mode, start: Start, humps: dict[int, tuple[float, float]]) -> Mode:
    """A Gaussian over the scores of each hump stands in for the prior."""
    scores, sds = np.zeros(len(start.coordinates)), np.ones(len(start.coordinates))
    moved = list(humps)
    scores[moved], sds[moved] = np.transpose(list(humps.values()))
    centre = start.coordinates.of_scores(scores)
    path = [Point(point.vector.copy(), point.control.copy()) for point in mode.fit.path]
    own = np.isin(start.owns, moved)
    path[0].control[len(start.initial) :][own] = centre[start.owns[own]]
    shared = [component for component in moved if mode.model.pooled[component]]
    first_run = True
    for stage, point in zip(mode.fit.stages[1:], path[1:], strict=True):
        changed = moved if first_run else shared
        point.vector[changed] = centre[changed]
        first_run &= not isinstance(stage, Start)
    held = replace(start, gaussian=Gaussian(scores[start.owns], np.diag(sds[start.owns])))
    # A jump to the centre can lose the events of a chaotic run, so the old path is tried too.
    stages = [held, *mode.fit.stages[1:]]
    fits = [smoothed(around(stages, each, mode.fit.sds)) for each in (path, mode.fit.path)]
    inside = [fit for fit in fits if _lies_in(fit, start, humps)] or fits[:1]
    return mode._replace(fit=min(inside, key=lambda fit: fit.cost))


def _lies_in(fit: Fit, start: Start, humps: dict[int, tuple[float, float]]) -> bool:
    """Whether each of those humps is the nearest one to the fit's unknown."""
    scores = start.coordinates.scores(fit.linear[0].transition.values[start.layout.unknowns])
    return all(
        own == min(start.coordinates.humps[k], key=lambda hump: abs(scores[k] - hump[0]) / hump[1])
        for k, own in humps.items()
    )
