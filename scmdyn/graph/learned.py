"""Puts what was learned into a scene: trained weights, new priors, and their joint belief."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pyro.distributions as dist
import torch
from torch.distributions import Distribution

from scmdyn._errors import InputError
from scmdyn.graph.detaching import computed_by
from scmdyn.graph.flatten import flatten
from scmdyn.graph.perceptrons import with_weights
from scmdyn.graph.prior import Prior
from scmdyn.graph.quantiles import quantiles
from scmdyn.graph.scene import Scene, Unknown
from scmdyn.parameters.domains import REAL
from scmdyn.physics.neural import DEVIATION_NAME, MODES, Training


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
    same = scene.training and np.array_equal(scene.training.deviations, training.deviations)
    new = replace(scene, training=training, unknowns=unknowns, known=known)
    return with_belief_of(scene, new, forgotten=() if same else (DEVIATION_NAME,))


def with_priors(scene: Scene, priors: Mapping[str, Distribution]) -> Scene:
    """The scene with new distributions for some sites. No value leaves its declared range."""

    def replaced(unknown: Unknown, declared: Unknown) -> Unknown:
        prior = priors.get(unknown.site, unknown.distribution)
        if prior is unknown.distribution:
            return unknown
        table = quantiles(prior, REAL, unknown.site)
        table = np.clip(table, declared.table[:, :1], declared.table[:, -1:])
        return replace(unknown, distribution=prior, table=table)

    unknowns = tuple(map(replaced, scene.unknowns, as_declared(scene).unknowns))
    return with_belief_of(scene, replace(scene, unknowns=unknowns))


def as_declared(scene: Scene) -> Scene:
    """The scene with the priors that its graph declares."""
    declared = {u.site: u for u in flatten(scene.graph, scene.axes, scene.timing).unknowns}
    unknowns = tuple(declared.get(u.site, u) for u in scene.unknowns)
    return replace(scene, unknowns=unknowns, belief=None)


def carried_over(old: Scene, new: Scene) -> Scene:
    """`new`, which is the same graph in another number of axes, with all that `old` learned."""
    learned = {unknown.site: unknown for unknown in old.unknowns}
    unknowns = tuple(replace(learned[u.site], columns=u.columns) for u in new.unknowns)
    new = replace(new, unknowns=unknowns, errors=old.errors)
    new = computed_by(new, [formula.function for formula in old.formulas])
    new = new if old.weights is None else with_weights(new, old.weights)
    return with_belief_of(old, new if old.training is None else with_training(new, old.training))


def with_belief_of(old: Scene, new: Scene, forgotten: Collection[str] = ()) -> Scene:
    """`new` with what `old` believes about the sites that have the same prior in both."""
    if old.belief is None:
        return replace(new, belief=None)
    before, after = Prior(old), Prior(new)
    sources, places = list[int](), list[int]()
    for site, at in after.sites.items():
        if site in before.sites and site not in forgotten:
            was = before.sites[site]
            if np.array_equal(before.table[was], after.table[at]):
                sources += range(was.start, was.stop)
                places += range(at.start, at.stop)
    if not places:
        return replace(new, belief=None)
    kept = old.belief.marginal(np.array(sources))
    return replace(new, belief=kept.embedded(np.array(places), len(after), after.chances))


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
