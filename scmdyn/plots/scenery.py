"""What still pictures and films share: the frame, the fixed things, the colours and the legend."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from scmdyn._arrays import Array
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.physics.pivot import Pivot
from scmdyn.physics.rod import Rod
from scmdyn.physics.spring import Spring
from scmdyn.physics.wall import Wall
from scmdyn.plots.canvas import canvas
from scmdyn.plots.fixtures import corners_of, draw_fixtures
from scmdyn.plots.picture import Picture

INK, FAINT = "0.25", "0.88"
DASHED = (0, (3, 2))


def colour(body: int) -> tuple[float, ...]:
    return plt.get_cmap("tab10")(body % 10)


def stage(picture: Picture, ax: Axes | None, key: Sequence[Artist]) -> Axes:
    """Axes that hold every path, with the fixtures, a title and the legend `key`."""
    ax = canvas(ax, (6.4, 6.0 if picture.spatial else 4.4))
    paths = [p[..., picture.shown, :].reshape(-1, 2) for p in (picture.seen, picture.band)]
    points = np.concatenate([*paths, *(place[None] for place in _pivots(picture).values())])
    widest = picture.scene.halves(picture.values)[:, picture.shown].max()
    reach = widest * (1.4 if picture.scene.cornered else 1.0) * np.array([picture.spatial, True])
    low, high = np.nanmin(points, axis=0) - reach, np.nanmax(points, axis=0) + reach
    for corner in corners_of(picture):
        low, high = np.fmin(low, corner), np.fmax(high, corner)
    walls = _walls(picture)
    for point, normal in walls:  # take in a wall that is near
        middle = (low + high) / 2
        foot = middle - (middle - point) @ normal * normal
        if np.linalg.norm(foot - middle) < 1.5 * np.linalg.norm((high - low) * (reach > 0)):
            low, high = np.minimum(low, foot), np.maximum(high, foot)
    margin = 0.04 * ((high - low).max() if picture.spatial else np.maximum(high - low, 1e-9))
    low, high = low - margin, high + margin
    if picture.spatial:  # a thin strip would leave no room for the labels
        lacking = np.maximum(0.45 * (high - low).max() - (high - low), 0) / 2
        low, high = low - lacking, high + lacking
        ax.set_aspect("equal")
    for point, normal in walls:
        middle = (low + high) / 2
        foot = middle - (middle - point) @ normal * normal
        far = 4 * np.linalg.norm(np.abs([low - foot, high - foot]).max(axis=0))
        along = far * np.array([normal[1], -normal[0]])
        corners = foot + np.array([along, -along, -along - far * normal, along - far * normal])
        ax.add_patch(Polygon(corners, facecolor=FAINT, edgecolor="none", zorder=0))
        ax.plot(*corners[:2].T, color="0.6", linewidth=1, zorder=0.5)
    draw_fixtures(picture, ax)
    for place in _pivots(picture).values():
        ax.plot(*place, marker="^", color=INK, zorder=5)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set(xlabel=picture.view[0], ylabel=picture.view[1])
    headed(ax, picture.title, key)
    return ax


def headed(ax: Axes, title: str, key: Sequence[Artist]) -> None:
    ax.set_title(title, parse_math=False, pad=26)
    ax.legend(
        handles=key,
        loc="lower center",
        bbox_to_anchor=(0.5, 1.0),
        ncols=len(key),
        frameon=False,
        fontsize="small",
        borderaxespad=0.1,
        columnspacing=1.2,
    )


def links(picture: Picture, position: Array, time: float = -np.inf) -> Array:
    """`[link, end, 2]` for the rods and springs, with the bodies at `position[body, 2]`."""
    scene, places = picture.scene, dict(enumerate(position)) | _pivots(picture)
    joined = [*scene.placed(Rod), *scene.placed(Spring)] if picture.spatial else []
    ends = [link.ends for link in joined if picture.joins(link, time)]
    return np.reshape([[places[end] for end in pair] for pair in ends], (-1, 2, 2))


def _in_view(picture: Picture, columns: Array) -> Array:
    vector = dict(zip(AXIS_NAMES, picture.values[1, columns], strict=False))
    return np.array([vector.get(name, 0.0) for name in picture.view])


def _pivots(picture: Picture) -> dict[int, Array]:
    pivots = picture.scene.placed(Pivot) if picture.spatial else []
    return {p.ends[0]: _in_view(picture, p.columns["pivot_position"]) for p in pivots}


def _walls(picture: Picture) -> list[tuple[Array, Array]]:
    """A point and the unit normal of each wall that the view sees edge on."""
    found = []
    for wall in picture.scene.placed(Wall):
        columns = wall.columns["wall_normal"]
        normal = _in_view(picture, columns) / np.linalg.norm(picture.values[1, columns])
        if np.linalg.norm(normal) > 0.999:
            found.append((_in_view(picture, wall.columns["wall_point"]), normal))
    return found
