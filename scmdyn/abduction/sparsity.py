"""Tells the smoother that edges may be absent, by expectation propagation (Minka 2001).

The search gives each edge a broad Gaussian prior. Under that, many edges can stand in for each
other. Here each gets the Gaussian that matches the moments of its true posterior, so that the
proposal, and the scales, are those of the few graphs that fit.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from scmdyn._arrays import Array
from scmdyn.abduction.evidence import Mode, tuned
from scmdyn.abduction.riccati import Moments, moments
from scmdyn.abduction.smoother import around, smoothed
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.start import Start

_SURE = 5.0  # sd between a part's force and none at all
_SWEEPS, _SETTLED = 30, 0.05  # the most, and the move of any mean, in sd, at which they stop
_STEP = 0.5  # the share of an update that is taken, since whole ones can oscillate
# A site's precision over that of its cavity. The floor keeps it a Gaussian, and the ceiling leaves
# the other level within the proposal's reach.
_LOOSEST, _TIGHTEST = 0.02, 100.0


def with_sparse_edges(mode: Mode) -> Mode:
    """The mode in which each start's Gaussian has those moments. The model is as it was."""
    fit, stages = mode.fit, list(mode.fit.stages)
    if not mode.model.stages[0].coordinates.gates:
        return mode
    for index, smooth in enumerate(moments(fit.policy)):
        if isinstance(start := stages[index], Start):
            sure = _surely_there(start, smooth, fit.linear[index].transition.values)
            stages[index] = _with_sites(replace(start, sure=sure), smooth)
    refitted = smoothed(around(stages, fit.path, fit.sds)._replace(in_pieces=fit.in_pieces))
    return tuned(mode.model, refitted, mode.profiles)


def _surely_there(start: Start, smooth: Moments, point: Array) -> tuple[int, ...]:
    """The gates of the parts that the motion cannot do without.

    In the linear model, a part's own parameters can make up for its absence. So each gate is judged
    with those held at the `point` where the model was linearised.
    """
    coordinates, covariance, found = start.coordinates, smooth.next_covariance, []
    for gate in set(start.discrete) & coordinates.gates.keys() - coordinates.slabs.keys():
        own = coordinates.gates[gate]
        gain = np.linalg.lstsq(covariance[np.ix_(own, own)], covariance[own, gate])[0]
        mean = smooth.next_mean[gate] + gain @ (point - smooth.next_mean)[own]
        variance = max(covariance[gate, gate] - gain @ covariance[own, gate], 0.0)
        if len(own) and mean - coordinates.levels[gate].coordinates[0] > _SURE * np.sqrt(variance):
            found.append(gate)
    return tuple(found)


def _with_sites(start: Start, smooth: Moments) -> Start:
    """Each gate's site is `precision` and `pull`, which is the precision times the mean."""
    gates = [gate for gate in start.discrete if gate in start.coordinates.gates]
    mean, covariance = smooth.next_mean[gates], smooth.next_covariance[np.ix_(gates, gates)]
    precision, pull = np.ones(len(gates)), np.zeros(len(gates))
    for _ in range(_SWEEPS):
        before = mean
        for i, gate in enumerate(gates):
            column, variance = covariance[i].copy(), covariance[i, i]
            cavity = mean[i] / variance - pull[i], max(1 / variance - precision[i], 0.0)
            tilted_mean, tilted_variance = _tilted(start, gate, *cavity)
            bounds = max(_LOOSEST * cavity[1], _LOOSEST), _TIGHTEST * max(cavity[1], 1.0)
            wanted = np.clip(1 / max(tilted_variance, 1e-300) - cavity[1], *bounds)
            tighter = _STEP * (wanted - precision[i])
            further = _STEP * (tilted_mean * (wanted + cavity[1]) - cavity[0] - pull[i])
            mean = mean + column * (further - tighter * mean[i]) / (1 + tighter * variance)
            covariance -= np.outer(column, column) * tighter / (1 + tighter * variance)
            precision[i] += tighter
            pull[i] += further
        if (np.abs(mean - before) < _SETTLED * np.sqrt(covariance.diagonal())).all():
            break
    prior = start.gaussian or Gaussian.standard(len(start.owns))
    own, means, factor = np.isin(start.owns, gates), prior.mean.copy(), prior.cholesky.copy()
    means[own], factor[own, own] = pull / precision, precision**-0.5
    return replace(start, gaussian=Gaussian(means, factor))


def _tilted(start: Start, gate: int, pull: float, precision: float) -> tuple[float, float]:
    """The mean and variance of a gate's coordinate, under its true prior and that likelihood."""
    prior = start.gate_priors[gate]
    if slab := start.coordinates.slabs.get(gate):
        places, log_weights = slab.weighed(pull, precision, prior)
    else:
        places = start.coordinates.levels[gate].coordinates
        log_odds = np.array([-np.inf if gate in start.sure else 0.0, prior.log_odds])
        log_weights = log_odds + pull * places - precision * places**2 / 2
    weights = softmax(log_weights)
    mean = float(weights @ places)
    return mean, float(weights @ (places - mean) ** 2)
