"""Draws curves and the fixtures that have a radius, from the roles of their parameters."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon

from scmdyn._arrays import Array
from scmdyn.graph.scene import AXIS_NAMES, Placement
from scmdyn.plots.picture import Picture

_SOLID, _HOLE, _MOVER = "0.55", "0.2", "0.35"
_DOTTED = (0, (1, 2))
_HALF_TURN = np.linspace(-np.pi / 2, np.pi / 2, 17)
_TURN = np.linspace(0, 2 * np.pi, 65) + 0.01  # which lies on no axis
_RING = np.column_stack([np.cos(_TURN), np.sin(_TURN), 0 * _TURN])
_FAR = 1e6  # radii


class Shown(NamedTuple):
    """A fixture's `points[point, axis]`: the two ends of its line, or its path over the frames."""

    name: str
    points: Array
    radius: float
    absorbs: bool
    moves: bool
    removed: bool
    curved: bool = False  # whether `points` run along a curve


def shown_fixtures(picture: Picture, *, factual: bool = False) -> Iterator[Shown]:
    scene, values = picture.scene, picture.values[int(not factual)]
    for p in (each for each in scene.fixtures if "radius" in each.roles):
        node, edges = p.ends[0], scene.edges_of(p.ends[0])
        if node in scene.routes:
            points = _path(picture, p, factual, picture.seen_time if factual else picture.time)
        else:
            points = values[[p.roles["place"], p.roles.get("end", p.roles["place"])]]
        removed = not factual and bool(edges) and edges <= scene.cut
        traits = node in scene.sinks, node in scene.routes, removed
        yield Shown(str(scene.nodes[node]), points, values[p.roles["radius"][0]], *traits)
    outlines = {node: spline.outline() for node, spline in scene.splines.items()}
    for part, p in scene.own_shapes:  # its nearest points to a ring that lies far off
        ring = _FAR * scene.radii(values).max() * _RING[:, : scene.axes]
        distance, normal = part._off_in_numpy(ring, p.own(values[None]))
        outlines[p.ends[0]] = ring - distance[:, None] * normal
    for node, outline in outlines.items():
        points, edges = outline + values[scene.fixture(node).roles["place"]], scene.edges_of(node)
        removed = not factual and bool(edges) and edges <= scene.cut
        yield Shown(str(scene.nodes[node]), points, 0.0, False, False, removed, curved=True)


def corners_of(picture: Picture) -> Iterator[Array]:
    """Points in the view that the stage should take in. NaN asks nothing of that axis."""
    for factual in (False, True):
        for own in shown_fixtures(picture, factual=factual) if _visible(picture) else ():
            points = _viewed(picture, own.points, np.nan)
            yield from (points.min(axis=0) - own.radius, points.max(axis=0) + own.radius)


def draw_fixtures(picture: Picture, ax: Axes) -> None:
    """Those that stay in place. One that was removed, or the place that one had, is dotted."""
    both = zip(shown_fixtures(picture, factual=True), shown_fixtures(picture), strict=True)
    for was, now in both if _visible(picture) else ():
        if now.moves:
            continue
        if not now.removed:
            shade = _HOLE if now.absorbs else _SOLID
            _draw(
                picture, ax, now, facecolor=shade, edgecolor=shade, linewidth=2 * (not now.absorbs)
            )
        if now.removed or was.radius != now.radius or (was.points != now.points).any():
            _draw(picture, ax, was, fill=False, edgecolor=_SOLID, linestyle=_DOTTED)


def draw_routes(picture: Picture, ax: Axes, *, factual: bool = True) -> None:
    """The path of each fixture that moves, and its size at the end; dashed, what it really did."""
    for real in (True, False)[not factual :] if _visible(picture) else ():
        time, style = (picture.seen_time, (0, (3, 2))) if real else (picture.time, "-")
        for own in (each for each in shown_fixtures(picture, factual=real) if each.moves):
            path = _viewed(picture, own.points, time)
            if not own.removed:
                ax.plot(*path.T, color=_MOVER, linestyle=style, linewidth=1 if real else 2)
                if picture.spatial:
                    ax.add_patch(Circle(path[-1], own.radius, fill=False, color=_MOVER, ls=style))
            if not real:
                name, where = own.name + " (removed)" * own.removed, (5, -12)
                text: dict[str, Any] = {"color": _MOVER, "fontweight": "bold", "parse_math": False}
                ax.annotate(name, path[0], xytext=where, textcoords="offset points", **text)


def movers(picture: Picture, ax: Axes) -> Callable[[float], None]:
    """A function that shows the fixtures that move as they are at a time, for a film."""
    scene, circles = picture.scene, []
    for node in scene.routes:
        p = scene.fixture(node)
        for factual in (True, False)[: 1 + (not scene.edges_of(node) <= scene.cut)]:
            radius = picture.values[int(not factual), p.roles["radius"][0]]
            style: dict[str, Any] = (
                {"fill": False, "ls": (0, (3, 2))} if factual else {"alpha": 0.6}
            )
            circles.append((p, factual, Circle((0, 0), radius, color=_MOVER, **style)))
            ax.add_artist(circles[-1][2])

    def move(time: float) -> None:
        for p, factual, circle in circles:
            circle.set_center(
                _viewed(picture, _path(picture, p, factual, np.array([time])), 0.0)[0]
            )

    return move


def draw_in_space(picture: Picture, ax: Any) -> None:
    """In three axes a line or a path is drawn without its thickness, and a sink as three rings."""
    for own in shown_fixtures(picture):
        rings = [own.points[-1] + own.radius * np.roll(_RING, axis, axis=1) for axis in range(3)]
        style = {"color": _HOLE if own.absorbs else _SOLID, "ls": _DOTTED if own.removed else "-"}
        ax.plot(*own.points.T, linewidth=2, **style)
        for points in rings if own.absorbs or own.moves else ():
            ax.plot(*points.T, linewidth=1, **style)


def _path(picture: Picture, placement: Placement, factual: bool, time: Array) -> Array:
    routes = picture.scene.routes if factual else {**picture.scene.routes, **picture.routes}
    return routes[placement.ends[0]].at(placement.roles, picture.values[int(not factual)], time)


def _visible(picture: Picture) -> bool:
    """Against time, or along one of several axes, a fixture's place says nothing of touching."""
    return picture.scene.axes == 1 or (picture.spatial and picture.view[1] != "")


def _viewed(picture: Picture, points: Array, otherwise: Array | float) -> Array:
    """`otherwise` stands for a side of the view that is no axis of space."""
    along = dict(zip(AXIS_NAMES, points.T, strict=False))
    sides = [along.get(name, np.broadcast_to(otherwise, len(points))) for name in picture.view]
    return np.stack(sides, axis=1)


def _draw(picture: Picture, ax: Axes, own: Shown, **style: Any) -> None:
    if not picture.spatial:
        ax.axhspan(
            own.points.min() - own.radius, own.points.max() + own.radius, zorder=0.6, **style
        )
        return
    if own.curved:
        line = _viewed(picture, own.points, 0.0)
        ax.add_patch(Polygon(line, closed=False, zorder=0.7, **style | {"fill": False}))
        return
    start, end = _viewed(picture, own.points, 0.0)
    turns = np.arctan2(*(end - start)[::-1]) + _HALF_TURN
    cap = own.radius * np.stack([np.cos(turns), np.sin(turns)], axis=1)
    outline = np.concatenate([end + cap, start - cap])
    ax.add_patch(Polygon(outline, zorder=0.6 + 0.1 * (not own.absorbs), joinstyle="round", **style))
