"""An encoder's draws of solids, weighed once by the likelihood, in place of the sampler's."""

from collections.abc import Sequence
from math import log, prod

import numpy as np
from scipy.special import softmax

from scmdyn.abduction.derivative_free import Sample, Target
from scmdyn.abduction.smc import CHAINS, FIRST, resampled
from scmdyn.encoders.levels import Levelled
from scmdyn.encoders.mixture import Mixture
from scmdyn.graph.prior import Prior

_CAUTION = 1.5  # a proposal should be wider than its target
_DEFENSIVE = 0.2  # of the draws come from the prior, which bounds the weights (Hesterberg 1995)
_PILOT = 0.25  # of the draws are weighed first, which is enough to give up on
_MISLED = 2.0  # of the encoder's sd: the most by which weighing may move an unknown
_ENOUGH, _FEWEST = 50, 12  # effective draws, and those of a rough sample
_POWERS = np.append(0.0, np.geomspace(1e-3, 1.0, 61))


def importance_sample(
    target: Target,
    encoded: Sequence[Mixture],
    draws: int,
    each: int,
    rough: bool,
    rng: np.random.Generator,
) -> Sample | None:
    """From as many rollouts as the sampler would begin with, or None if the weights are uneven.

    A `rough` sample passes anyway, as its weights are raised to a power that evens them. It lies
    between the encoder's posterior and the true one, so those must agree.
    """
    scene, count = target.model.runs[0].scene, FIRST * CHAINS * each
    settings = prod(len(levels.scores) for levels in target.levels.values())
    enumerable = len(target.levels) == target.width and settings <= count
    if len(encoded) != 1 or encoded[0].novelty or enumerable or not scene.rigid:
        return None
    guess, unknowns = encoded[0].overall, target.unknowns(0)
    proposal = Levelled(Prior(scene), guess.widened(1.0 if rough else _CAUTION))
    scores, proposed = target.from_prior(count, rng), rng.random(count) > _DEFENSIVE
    scores[np.ix_(proposed, unknowns)] = proposal.sample(int(proposed.sum()), rng)
    log_ratio = proposal.log_ratio(scores[:, unknowns]) - target.log_belief(scores)
    log_weight = -np.logaddexp(log(1 - _DEFENSIVE) + log_ratio, log(_DEFENSIVE))
    first, rest = np.split(np.arange(count), [round(_PILOT * count)])
    log_weight[first] += target.log_weight(target.each_run(scores[first]))
    if not rough and 1 / np.square(softmax(log_weight[first])).sum() < _PILOT * _ENOUGH:
        return None
    log_weight[rest] += target.log_weight(target.each_run(scores[rest]))
    if not np.isfinite(log_weight).all():
        return None
    weights = softmax(np.outer(_POWERS, log_weight), axis=1)
    effective = 1 / np.square(weights).sum(axis=1)
    if not rough and effective[-1] < _ENOUGH:
        return None
    best = np.flatnonzero(effective > _FEWEST)[-1]
    moved = np.abs(weights[best] @ scores[:, unknowns] - guess.mean)
    if _POWERS[best] < 1 and (moved > _MISLED * np.linalg.norm(guess.cholesky, axis=1)).any():
        return None
    return Sample(scores[resampled(weights[best], draws, rng)], _POWERS[best], effective[best])
