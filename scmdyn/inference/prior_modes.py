"""One Laplace approximation for each mode of a prior that has gaps, such as a mixture."""

from dataclasses import replace
from itertools import islice, product

import numpy as np

from scmdyn.abduction.evidence import Mode, plausible
from scmdyn.abduction.smoother import around, smoothed
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.stage import Point
from scmdyn.model.start import Start

_MOST = 16  # combinations of the priors' modes
_NEGLIGIBLE = 12.0  # log evidence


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
    return plausible([*found, *modes[1:]], _NEGLIGIBLE)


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
    return mode._replace(fit=smoothed(around([held, *mode.fit.stages[1:]], path, mode.fit.sds)))
