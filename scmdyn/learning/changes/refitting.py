"""Learns one mechanism from new runs. Every other prior and weight is copied, not refitted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.learned import trained, with_belief_of, with_training
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.learning.changes.mechanisms import Mechanism, Setting
from scmdyn.learning.changes.rebuilding import with_own_networks, with_unknown
from scmdyn.learning.conclusion import Fitted, concluded
from scmdyn.learning.fitting import solved
from scmdyn.learning.memory import with_known
from scmdyn.learning.misfit import Problem
from scmdyn.learning.networks import first_training
from scmdyn.learning.unknowns import Unknowns
from scmdyn.learning.windows import stretches_of
from scmdyn.model.run import Run
from scmdyn.physics.neural import Network

_STEPS, _VALIDATION = 30, 0.2


def refitted(
    scene: Scene,
    runs: Sequence[Run],
    pooled: Array,
    mechanism: Mechanism,
    steps: Array | None,
    window: float | None,
    rng: np.random.Generator,
) -> tuple[Scene, Fitted]:
    """`steps` is a first guess at the change. The other unknowns add their doubt to the answer."""
    sites = {site for site, at in Prior(scene).sites.items() if pooled[at].any()}
    learning: list[Network]
    if isinstance(mechanism, Setting):
        about = mechanism.before if steps is None else mechanism.after(steps)
        scene, learning, freed = with_unknown(scene, mechanism, about), [], mechanism.columns
    else:
        scene, learning = with_own_networks(scene, [mechanism], runs, rng)
        freed = np.zeros(0)
    own = {u.site for u in scene.unknowns if np.isin(np.concatenate(u.columns), freed).any()}
    runs = [with_known(run, scene, _without(run.scene.known, freed, scene)) for run in runs]
    start = with_training(scene, first_training(scene, runs, rng)) if scene.networks else scene
    shared = np.array([u.site in sites | own for u in start.unknowns for _ in u.table], bool)
    frozen = [network for network in scene.networks if network not in learning]
    problem = Problem(Unknowns(start, shared), runs, frozen)
    stretches = stretches_of(runs, _VALIDATION * bool(learning), rng)
    findings, _ = solved(problem, stretches, rng, window, _STEPS)
    found, fitted, _ = concluded(problem.unknowns, findings, rng)

    learned = {u.site: u for u in found.unknowns if u.site in own}
    unknowns = tuple(learned.get(u.site, u) for u in scene.unknowns)
    scene = with_belief_of(scene, replace(scene, unknowns=unknowns))
    for network in learning:
        old, new = trained(scene), trained(found)
        weights, deviations = old.weights.copy(), old.deviations.copy()
        weights[network.rows] = new.weights[network.rows]
        deviations[:, network.rows] = new.deviations[:, network.rows]
        scene = with_training(scene, replace(old, weights=weights, deviations=deviations))
    priors = {u.site: u.distribution for u in scene.unknowns if u.site in fitted.priors}
    return scene, replace(fitted, priors=priors)


def _without(known: Array, freed: Array, scene: Scene) -> Array:
    """A run's known values, less the `freed` ones, in a scene that may have more columns."""
    known = np.append(known, scene.known[len(known) :])
    return np.where(np.isin(np.arange(len(known)), freed), np.nan, known)
