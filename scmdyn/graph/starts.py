"""Random first states, for runs whose start the user does not give."""

from collections.abc import Callable

import networkx as nx
import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.arrangements import ARRANGEMENTS
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.scene import Scene
from scmdyn.physics.rod import Rod
from scmdyn.physics.spring import Spring
from scmdyn.physics.wall import Wall

_ATTEMPTS = 1000


def draw_states(
    scene: Scene,
    values: Array,
    rng: np.random.Generator,
    given: Array | None = None,
    orientation: Array | None = None,
    time: float | None = None,
    taut: tuple[type, ...] = (Spring, Rod),
) -> Array:
    """`state[draw, body, :]`, keeping the positions in `given[draw, body, axis]` that are not NaN.

    Positions are uniform between the walls and free of overlap. Rods and springs point anywhere,
    at their own length, unless springs leave no room for that. Velocity components are normal, and
    nothing spins. Bodies have the world's axes where `orientation` is NaN. A graph may ask for
    another arrangement.
    """
    if scene.start in ARRANGEMENTS and (given is None or np.isnan(given).all()):
        return ARRANGEMENTS[scene.start](scene, values, rng)
    geometry, bodies = Geometry(scene), len(scene.bodies)
    state = np.zeros((len(values), bodies, 2 * scene.freedoms))
    position = state[..., scene.position]
    position[...] = np.nan if given is None else given
    turns = state[..., scene.orientation]
    turns[...] = 0.0 if orientation is None else np.nan_to_num(orientation)
    free = np.asarray(np.isnan(position).any(axis=-1))
    links = _links(scene, set(np.flatnonzero(~free.any(axis=0))), taut)
    group = np.arange(len(scene.nodes))
    for parent, child, _ in links:
        group[child] = group[parent]
    # A clash redraws the later of its two bodies, with everything that hangs together with it.
    ends = np.array([sorted(c.ends) for c in geometry.contacts], np.intp).reshape(-1, 2)
    movable = np.append(free.any(axis=0), np.zeros(len(scene.nodes) - bodies, bool))
    culprit = np.where(movable[ends[:, 1]], ends[:, 1], ends[:, 0])
    blame = (group[culprit, None] == group[:bodies]) & movable[culprit, None]
    blame = blame.astype(np.float32)  # a product of booleans would not use BLAS
    low, high = _region(scene, values)
    fixed = geometry.places(values, position, time)[:, bodies:]
    overlaps = _overlap_test(scene, geometry, values, turns, time)
    rows, redraw = np.arange(len(values)), free
    for _ in range(_ATTEMPTS):
        anywhere = rng.uniform(low[rows], high[rows])
        tried = np.where(redraw[..., None], anywhere, position[rows])
        places = np.concatenate([tried, fixed[rows]], axis=1)
        for parent, child, column in links:
            direction = rng.standard_normal((len(rows), scene.axes))
            direction *= values[rows, column, None] / np.linalg.norm(direction, axis=1)[:, None]
            moved = redraw[:, child]
            places[moved, child] = (places[:, parent] + direction)[moved]
        position[rows] = places[:, :bodies]
        redraw = (overlaps(rows, places) @ blame > 0) & free[rows]
        again = redraw.any(axis=1)
        rows, redraw = rows[again], redraw[again]
        if not len(rows):
            speed = 0.0 if scene.start == "stacked" else scene.speed
            state[..., scene.velocity] = speed * rng.standard_normal(position.shape)
            return state
    if Spring in taut and scene.placed(Spring):
        return draw_states(scene, values, rng, given, orientation, time, (Rod,))
    body = scene.bodies[np.flatnonzero(redraw[0])[0]]
    raise InputError(
        f"No free place was found for body {body!r}. Check the radii and that each wall's normal "
        "points inwards, or pass position=."
    )


def _overlap_test(
    scene: Scene, geometry: Geometry, values: Array, turns: Array, time: float | None
) -> Callable[[Array, Array], Array]:
    """Tells which `[row, contact]` overlap, from `rows` and their `places[row, node, axis]`."""
    bodies, walls = len(scene.bodies), {wall.ends[0]: wall for wall in scene.placed(Wall)}
    a, b = np.array([contact.ends for contact in geometry.contacts], np.intp).reshape(-1, 2).T
    flat = np.isin(b, list(walls))

    def in_general(rows: Array, places: Array) -> Array:
        return geometry.gaps(values[rows], places[:, :bodies], turns[rows], time)[0] < 0

    if scene.cornered or (b[~flat] >= bodies).any():
        return in_general

    # Balls between walls need few sums. With the draws last, numpy does them much faster.
    columns = np.array([walls[wall].roles["normal"] for wall in b[flat]], np.intp)
    normals = values.T[columns.reshape(-1, scene.axes).T]
    normals /= np.linalg.norm(normals, axis=0)
    reaches = np.ascontiguousarray(geometry.reaches(values).T)

    def of_balls(rows: Array, places: Array) -> Array:
        places = np.ascontiguousarray(places.T)  # [axis, node, row]
        span = places[:, a] - places[:, b]
        apart = np.sqrt(np.einsum("acr,acr->cr", span, span))
        apart[flat] = np.einsum("acr,acr->cr", span[:, flat], normals.take(rows, axis=-1))
        return (apart < reaches.take(rows, axis=-1)).T

    return of_balls


def _links(scene: Scene, held: set[int], kinds: tuple[type, ...]) -> list[tuple[int, int, int]]:
    """Rods and springs as (parent, child, column of the length), outwards from what is held."""
    graph = nx.Graph()
    for kind in kinds:
        name = f"{kind.__name__.lower()}_length"
        graph.add_edges_from((*p.ends, {"at": p.columns[name][0]}) for p in scene.placed(kind))
    roots = held | set(range(len(scene.bodies), len(scene.nodes)))
    links = []
    for component in nx.connected_components(graph):
        root = max(component & roots, default=min(component))
        links += [(a, b, graph[a][b]["at"]) for a, b in nx.bfs_edges(graph, root) if b not in roots]
    return links


def _region(scene: Scene, values: Array) -> tuple[Array, Array]:
    """Bounds `[draw, body, axis]` on centres: walls across an axis, lines, or room for all."""
    radius = scene.halves(values).max(axis=-1, keepdims=True)
    width = 5 * radius.max(axis=1) * len(scene.tangible) ** (1 / scene.axes)
    low = np.full((len(values), scene.axes), np.nan)
    high, middle = low.copy(), np.zeros_like(low)
    for wall in scene.placed(Wall):
        point, normal = (values[:, wall.columns[name]] for name in ("wall_point", "wall_normal"))
        across = np.count_nonzero(normal, axis=1)[:, None] == 1
        low = np.fmax(low, np.where(across & (normal > 0), point, np.nan))
        high = np.fmin(high, np.where(across & (normal < 0), point, np.nan))
        middle += np.where(across, 0.0, point) / len(scene.placed(Wall))
    ends = [p.roles[role] for p in scene.fixtures if "end" in p.roles for role in ("place", "end")]
    if ends:  # as the cushions of a table do, they may span a room
        least, most = values[:, ends].min(axis=1), values[:, ends].max(axis=1)
        room = (
            (most - least > width / 2).all(axis=1, keepdims=True) & np.isnan(low) & np.isnan(high)
        )
        low, high = np.where(room, least, low), np.where(room, most, high)
    low = np.where(np.isnan(low), np.where(np.isnan(high), middle - width / 2, high - width), low)
    high = np.where(np.isnan(high), low + width, high)
    return low[:, None] + radius, np.maximum(high[:, None] - radius, low[:, None] + radius)
