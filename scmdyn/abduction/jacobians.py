"""A stage's outputs with each of its inputs nudged in turn, for finite differences.

Within one stretch a large scene falls into islands of bodies that act on each other. One rollout
can then carry a nudge for every island, so their number does not grow with the scene.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from scmdyn._arrays import Array
from scmdyn.model.state_space import Chain, Stage, Step, Stretch

# Engines locate impacts to 1e-12, so derivatives with this step are good to five digits.
_NUDGE = 1e-7
_MANY = 10  # bodies. With fewer, finding the islands costs more than it saves.
_RESTING = 1e-3  # of the reach


class Point(NamedTuple):
    """Where a path meets one stage: the vector that it brings, and its controls there."""

    vector: Array
    control: Array


def nudged(chain: Chain, stage: Stage, point: Point, **options: bool) -> tuple[Step, Array]:
    """A draw with each control and then each entry of the vector nudged in turn, and last one at
    the point; and the nudges' sizes.
    """
    nudges = _NUDGE * np.concatenate([np.ones(len(point.control)), chain.sizes])
    inputs = np.empty((len(nudges) + 1, len(nudges)))
    inputs[...] = np.concatenate(point[::-1])
    inputs.ravel()[:: len(nudges) + 1] += nudges
    if isinstance(stage, Stretch) and len(stage.scene.bodies) >= _MANY:
        return _by_islands(stage, inputs, **options), nudges
    return _stepped(stage, inputs, **options), nudges


def _stepped(stage: Stage, inputs: Array, **options: bool) -> Step:
    width = len(stage.groups)
    values = stage.coordinates.values(inputs[:, width : width + len(stage.coordinates)])
    return stage.step(inputs[:, width:], values, inputs[:, :width].copy(), **options)


def _by_islands(stage: Stretch, inputs: Array, **options: bool) -> Step:
    """What `_stepped` gives, from fewer rollouts."""
    width, known, count = len(stage.groups), len(stage.coordinates), len(inputs) - 1
    islands = _islands(stage, _stepped(stage, inputs[-1:]))
    owners = np.append(_owners(stage, islands), -1)
    turns = np.empty(count + 1, np.intp)
    for island in np.unique(islands):
        turns[owners == island] = np.arange(np.sum(owners == island))
    turns[owners < 0] = turns[owners >= 0].max() + 1 + np.arange(np.sum(owners < 0))
    merged = np.repeat(inputs[-1:], turns[-1] + 1, axis=0)
    merged[turns[:-1], np.arange(count)] = inputs.diagonal()
    step = _stepped(stage, merged, **options)
    assert step.states is not None and step.hits is not None and step.impacts is not None
    if (step.hits != step.hits[-1]).any():  # a nudge made or undid an impact
        return _stepped(stage, inputs, **options)
    reached = (owners[:, None] == islands) | (owners[:, None] < 0)  # [draw, body]
    states = np.where(reached[:, None, :, None], step.states[turns], step.states[-1])
    unknowns = inputs[:, width : width + known]
    impacts = step.impacts.reshape(len(merged), -1)
    struck = stage.course.ends[impacts["contact"][-1], 0]
    return Step(
        np.hstack([unknowns, states[:, -1].reshape(len(inputs), -1)]),
        stage.coordinates.values(unknowns),
        inputs[:, :width].copy(),
        states,
        np.broadcast_to(step.hits[-1], (len(inputs), step.hits.shape[1])),
        np.where(reached[:, struck], impacts[turns], impacts[-1]).ravel(),
    )


def _islands(stage: Stretch, step: Step) -> Array:
    """A label for each body, shared by those that collide, rest on each other or are joined."""
    assert step.states is not None and step.hits is not None
    scene, geometry = stage.scene, stage.course.geometry(stage.scene)
    values = step.values.repeat(step.states.shape[1], axis=0)
    gaps, _ = geometry.gaps(values, step.states[0, ..., scene.position])
    touched = step.hits[0] > 0
    touched[geometry.indices] |= gaps.min(axis=0) < _RESTING * geometry.reaches(step.values)[0]
    joined = [p.ends for p in scene.placements if p.edge is not None and not p.part._touches]
    pairs = np.vstack([stage.course.ends[touched], *joined])
    bodies = len(scene.bodies)
    pairs = pairs[(pairs < bodies).all(axis=1)]
    links = coo_array((np.ones(len(pairs)), pairs.T), (bodies, bodies))
    return connected_components(links, directed=False)[1]


def _owners(stage: Stretch, islands: Array) -> Array:
    """The one island that each input acts on, or -1 if it may act on several."""
    scene, source = stage.scene, stage.coordinates.prior.source
    of_columns = np.append(islands, -1)[stage.coordinates.bodies]
    low, high = (np.full(len(stage.coordinates) + 1, start) for start in (len(islands), -1))
    np.minimum.at(low, source, of_columns)
    np.maximum.at(high, source, of_columns)
    controls = np.resize(islands.repeat(scene.freedoms), len(stage.groups))
    unknowns = np.where(low == high, low, -1)[:-1]
    return np.concatenate([controls, unknowns, islands.repeat(2 * scene.freedoms)])
