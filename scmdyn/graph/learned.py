"""Puts what was learned into a scene: trained weights, and priors that replace the declared."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyro.distributions as dist
import torch
from torch.distributions import Distribution

from scmdyn._errors import InputError
from scmdyn.graph.domains import REAL
from scmdyn.graph.neural import DEVIATION_NAME, MODES, Training
from scmdyn.graph.quantiles import quantiles
from scmdyn.graph.scene import Scene, Unknown


def with_training(scene: Scene, training: Training) -> Scene:
    """The scene with these weights. If they have deviations, `neural_deviation` is an unknown."""
    columns = scene.parameters[DEVIATION_NAME].columns[None]
    unknowns = tuple(u for u in scene.unknowns if u.site != DEVIATION_NAME)
    known = scene.known.copy()
    known[columns] = 0.0
    if training.deviations.any():
        normal = dist.Normal(torch.zeros(MODES, dtype=torch.float64), 1.0)
        table = quantiles(normal, REAL, DEVIATION_NAME)
        filled = tuple([int(column)] for column in columns)
        unknowns += (Unknown(DEVIATION_NAME, normal, table, filled, False, np.inf),)
        known[columns] = np.nan
    return replace(scene, training=training, unknowns=unknowns, known=known)


def with_priors(scene: Scene, priors: Mapping[str, Distribution]) -> Scene:
    """The scene with new distributions for some sites. No value leaves its old prior's range."""

    def replaced(unknown: Unknown) -> Unknown:
        if unknown.site not in priors:
            return unknown
        table = quantiles(priors[unknown.site], REAL, unknown.site)
        table = np.clip(table, unknown.table[:, :1], unknown.table[:, -1:])
        return replace(unknown, distribution=priors[unknown.site], table=table)

    return replace(scene, unknowns=tuple(map(replaced, scene.unknowns)))


def carried_over(old: Scene, new: Scene) -> Scene:
    """`new`, which is the same graph in another number of axes, with all that `old` learned."""
    learned = {unknown.site: unknown for unknown in old.unknowns}
    unknowns = tuple(replace(learned[u.site], columns=u.columns) for u in new.unknowns)
    new = replace(new, unknowns=unknowns)
    return new if old.training is None else with_training(new, old.training)


def trained(scene: Scene) -> Training:
    """The weights of a scene that has neural parts, after checking that it can use them."""
    if scene.training is None:
        network = next(iter(scene.networks))
        ends = tuple(scene.nodes[end] for end in scene.networks[network][0].ends)
        where = f"node {ends[0]!r}" if network.kind == "node" else f"edge {ends!r}"
        raise InputError(
            f"The {type(network.part).__name__} on {where} is untrained. Call scm.fit(data) first."
        )
    if scene.training.axes != scene.axes and any(n.kind == "node" for n in scene.networks):
        raise InputError(
            f"A NeuralForce on a node was trained in {scene.training.axes} axes and cannot act in "
            f"{scene.axes}. Give data in {scene.training.axes} axes, or fit a new SCM."
        )
    return scene.training
