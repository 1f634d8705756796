"""What a run's impacts say about the prior of its kicks."""

from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.abduction.evidence import Mode, tuned
from scmdyn.model.scales import USUAL_KICK
from scmdyn.model.state_space import StateSpaceModel
from scmdyn.model.transition import Transition

#: A model error that is surely above this is no accident.
CLEAR = 0.005
_MANY, _MEASURED = 5, 4.5  # impacts, and the ratio of the ends of the kicks' interval
_SYSTEMATIC, _SYSTEMATIC_DOUBT = 2.0, 0.08


def with_third_law(mode: Mode) -> StateSpaceModel | None:
    """The model in which two bodies' kicks mostly cancel, if the fit shows that they do.

    A wrong law of contact gives equal and opposite kicks, however large. Only their sum breaks the
    balance of momentum, by which masses are weighed. That is never taken to be less than usual.
    """
    model, axes = mode.model, mode.model.runs[0].scene.axes
    if not model.scales.default or axes == 1:
        return None
    partners = {run: np.full(run.outside.shape, -1) for run in model.runs}
    sums: list[Array] = []
    for _, stage, linear in mode.fit.transitions:
        own = partners[stage.run][stage.stretch] = _partners(stage, linear.hits)
        _, kick = stage.disturbance(*(each[None] for each in linear.point))[0]
        sums += list((kick + kick[own])[own >= 0, :axes])
    # Along the impulse, the masses may have taken a sum up.
    seen = np.sqrt(np.square(sums).sum() / (2 * (axes - 1) * max(len(sums), 1)))
    share = max(seen, USUAL_KICK) / mode.fit.sds[model.scales.kick]
    if not sums or share >= 1:
        return None
    runs = [
        run.changed(partners=own, imbalance=np.full(len(own), share))
        for run, own in partners.items()
    ]
    return replace(model, runs=tuple(runs))


def _partners(stage: Transition, hits: Array) -> Array:
    """For each body, the one other body that it strikes and that strikes no third, or else -1."""
    count = len(stage.run.scene.bodies)
    pairs = stage.dynamics.ends[(hits > 0) & (stage.dynamics.ends[:, 1] < count)]
    first, second = pairs[(np.bincount(pairs.ravel(), minlength=count)[pairs] == 1).all(axis=1)].T
    partners = np.full(count, -1)
    partners[first], partners[second] = second, first
    return partners


def with_caution(mode: Mode) -> Mode:
    """Data that clearly drift are not exact, so their impacts are not expected to be either.

    And kicks that many impacts clearly show stand for some law that the graph lacks. Its effects do
    not average out as those of independent kicks do, so they are taken to be larger than they look.
    """
    scales, sds, (low, high) = mode.model.scales, mode.fit.sds.copy(), mode.bounds(2.0)
    kick, drift = scales.kick, scales.drift
    if not scales.default or not len(mode.fit.hits):
        return mode
    if low[kick] > CLEAR and high[kick] < _MEASURED * low[kick] and mode.fit.hits.sum() >= _MANY:
        scales = scales.with_kicks(_SYSTEMATIC * sds[kick], _SYSTEMATIC_DOUBT)
    elif low[drift] > CLEAR and mode.fit.hits.sum() < _MANY:
        scales = scales.untested(sds[kick], mode.model.runs[0].scene.axes)
    elif low[drift] > CLEAR:
        scales = scales.inexact(sds[drift])
    else:
        return mode
    sds[kick] = max(sds[kick], scales.sds(-np.ones(len(scales.unknown)))[kick])
    model = replace(mode.model, scales=scales)
    return tuned(model, mode.fit.rescaled(sds)._replace(stages=model.stages))
