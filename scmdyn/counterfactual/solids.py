"""What a twin rollout does otherwise for solids, which turn and have lasting contacts."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.scene import Scene
from scmdyn.model.draws import Draws
from scmdyn.model.run import Run
from scmdyn.model.solids import (
    OFF_CENTRE,
    POSE,
    RATES,
    SolidDynamics,
    at_the_rim,
    difference,
    radii_of,
    shifted,
)

# A body has strayed once it is off by about these shares of its radius and of its speed.
_PLACE, _PACE = 0.25, 0.3
_STIRRED = 0.01  # radii from its start, at which a body has moved
_UNDER_WAY, _SETTLING = 0.25, 2.0  # a speed and a time, in units of gravity and a body's radius


def squared_distance(dynamics: SolidDynamics, state: Array, factual: Array) -> Array:
    """`[draw, body]`. A contact's error depends on which corner or edge it is at."""
    run, radii = dynamics.run, dynamics.radii
    apart = at_the_rim(run.scene, difference(run.scene, state, factual), radii)
    speed = dynamics.speeds(factual) + 0.1 * run.speed
    squares = np.square(apart[..., POSE].sum(axis=-1) / (_PLACE * radii))
    squares += np.square(apart[..., RATES].sum(axis=-1) / (_PACE * speed))
    return squares


def imbalance(draws: Draws, dynamics: SolidDynamics, rng: np.random.Generator) -> Array:
    """`[draw, body, axis]`: how far from its centre a body that has strayed is carried.

    Kicks act at impacts alone, but whether a pile topples is settled in lasting contacts.
    """
    sds = np.outer(draws.scales["model_error"], OFF_CENTRE * dynamics.gains * dynamics.radii)
    return sds[..., None] * rng.standard_normal((*sds.shape, draws.run.scene.axes))


def reach_times(
    scene: Scene, factual: Scene, differs: Array, astray: Array, touched: Array
) -> Array:
    """`[draw, body]`: the earliest time at which an intervention can have come along edges.

    It starts from the masks of `scene`, its routes and inputs that are not the `factual` ones, the
    values that `differs[draw, column]` marks and the bodies that are `astray`. A contact passes it
    on once it has `touched[draw, contact]`.
    """
    nodes, bodies = len(scene.nodes), len(scene.bodies)
    changed = np.zeros((nodes + len(scene.edges), len(differs)), bool)  # nodes, and then edges
    for p in scene.placements:
        columns = np.concatenate([[], *p.columns.values()]).astype(int)
        changed[p.ends[0] if p.edge is None else nodes + p.edge] |= differs[:, columns].any(axis=1)
    changed[:bodies] |= astray.T | differs[:, scene.parameters["gravity"].columns[None]].any(axis=1)
    changed[[*scene.removed, *scene.held, *(nodes + edge for edge in scene.cut)]] = True
    changed[[n for n, route in scene.routes.items() if route is not factual.routes[n]]] = True
    for link, (source, target) in enumerate(scene.links):
        if link in scene.severed or scene.signals.get(source) is not factual.signals.get(source):
            changed[scene.nodes.index(target)] = True
    reached, times = np.where(changed, -np.inf, np.inf), iter(touched.T)
    edges = [p for p in scene.placements if p.edge is not None]
    acting = [next(times) if p.part._touches else -np.inf for p in edges]
    links = [[*map(scene.nodes.index, link)] for link in scene.links if link[0] in scene.bodies]
    for _ in range(bodies):
        for source, target in links:
            reached[target] = np.minimum(reached[target], reached[source])
        for p, since in zip(edges, acting, strict=True):
            source = reached[[*p.ends, nodes + (p.edge or 0)]].min(axis=0)
            for end in (end for end in p.ends if end < bodies):
                reached[end] = np.minimum(reached[end], np.maximum(source, since))
    return reached[:bodies].T


def with_surprise(
    scene: Scene, states: Array, foretold: Array, happened: Array, follows: Array, unreached: Array
) -> Array:
    """Give the bodies that follow their twins what the equations did not foretell for those.

    Steps are cut for all bodies alike, which must not move one that is `unreached[draw, time,
    body]`.
    """
    draws, bodies = np.nonzero(follows)
    apart = difference(scene, states[draws, :, bodies], foretold[draws, :, bodies])
    states[draws, :, bodies] = shifted(scene, happened[draws, :, bodies], apart)
    return np.where(unreached[..., None], happened, states)


def add_shape_errors(draws: Draws, states: Array, start: Array, time: Array, scores: Array) -> None:
    """A body that is neither at its `start` nor on its factual path is off by its shape.

    While it is under way its contacts give too, by as much as the likelihood allows.
    `scores[draw, 2, body, axis]` are those of the two errors.
    """
    run, position = draws.run, states[..., draws.run.scene.position]
    radii, factual = radii_of(run), draws.states[..., run.scene.position]
    place = np.interp(time, run.time, np.arange(len(run.time)))
    before, after = (factual[:, rounded(place).astype(int)] for rounded in (np.floor, np.ceil))
    factual = before + (place % 1)[:, None, None] * (after - before)
    strayed = np.square(position - factual).sum(axis=-1) / (_PLACE * radii) ** 2
    begun = np.square(position - start[:, None, :, run.scene.position]).sum(axis=-1)
    shares = np.sqrt(-np.expm1(-np.minimum(strayed, begun / (_STIRRED * radii) ** 2)))
    sds = np.stack([draws.scales["shape_error"], OFF_CENTRE * draws.scales["model_error"]], axis=1)
    shape, give = np.split(sds[..., None, None] * scores, 2, axis=1)
    errors = shape + _under_way(run, states, time)[..., None] * give
    position += (shares * radii)[..., None] * errors


def _under_way(run: Run, states: Array, time: Array) -> Array:
    """`[draw, time, body]`: one for a body that moves, fading to zero once it has stopped."""
    scene, values = run.scene, run.typical_values
    radii, gravity = radii_of(run), values[scene.parameters["gravity"].columns[None]]
    pace = np.maximum(np.sqrt(np.linalg.norm(gravity) * radii), run.speed)
    speed = np.nan_to_num(at_the_rim(scene, states, radii)[..., RATES].sum(axis=-1))
    shares = np.minimum(speed / (_UNDER_WAY * pace), 1.0)
    for frame, step in enumerate(np.diff(time), 1):
        fading = shares[:, frame - 1] * np.exp(-step * pace / (_SETTLING * radii))
        shares[:, frame] = np.maximum(shares[:, frame], fading)
    return shares
