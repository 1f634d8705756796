"""The simpler scene that an encoder reads: smooth priors, and balls in place of other shapes."""

from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene
from scmdyn.physics.ball import Ball
from scmdyn.physics.part import Body

_BEYOND = 1.5  # the scores over which a relaxed unknown runs on past its outermost values


def relaxed(scene: Scene) -> Scene:
    """The scene in which an unknown with a few values also takes those between and around them.

    Each listed value lies at its own middle score, so that `levels.Levelled` can undo this.
    One that only formulas read may be a label, with nothing between its values, so it stays.
    """
    prior = Prior(scene)
    if not prior.discrete.any():
        return scene
    table = prior.table.copy()
    for component in np.flatnonzero(prior.discrete).tolist():
        values, _, scores = prior.levels(component)
        if len(values) > 1 and component not in prior.categories:
            own = [
                p.domain for p in scene.parameters.values() if _fills(prior, component, p.columns)
            ]
            low, high = max(d.low for d in own), min(d.high for d in own)
            table[component] = np.clip(_through(values, scores), low, high)
    rows = (table[at] for at in prior.sites.values())
    unknowns = (replace(u, table=own) for u, own in zip(scene.unknowns, rows, strict=True))
    return replace(scene, unknowns=tuple(unknowns))


def as_balls(scene: Scene, seen: Array) -> tuple[Scene, Array]:
    """Each body as a ball that does not spin, and that part of the states `seen[..., body, :]`."""
    if not scene.cornered:
        return scene, seen
    prior = Prior(scene)
    halves = scene.halves(prior.values(np.zeros(len(prior))))
    radii, added = (halves.min(axis=1) + halves.max(axis=1)) / 2, len(scene.known)
    placements = list(scene.placements)
    for index, p in enumerate(placements):
        if isinstance(p.part, Body):
            columns = {"radius": np.array([added + 1 + p.ends[0]]), "drag": np.array([added])}
            columns |= {
                name: p.columns[name] for name in ("radius", "mass", "drag") & p.columns.keys()
            }
            placements[index] = replace(p, part=Ball(1.0, 1.0), columns=columns)
    known = np.concatenate([scene.known, [0.0], radii])
    linear = np.concatenate([seen[..., scene.position], seen[..., scene.velocity]], axis=-1)
    return replace(scene, placements=tuple(placements), known=known), linear


def _fills(prior: Prior, component: int, columns: dict[object, Array]) -> bool:
    return bool((prior.source[np.concatenate(list(columns.values()))] == component).any())


def _through(values: Array, scores: Array) -> Array:
    """A rising curve over `SCORES`: straight between the points, in logs if they are positive."""
    heights = np.log(values) if values[0] > 0 else values
    slopes, past = np.diff(heights) / np.diff(scores), SCORES - np.clip(SCORES, *scores[[0, -1]])
    curve = np.interp(SCORES, scores, heights)
    curve += np.where(past < 0, slopes[0], slopes[-1]) * _BEYOND * np.tanh(past / _BEYOND)
    return np.exp(curve) if values[0] > 0 else curve
