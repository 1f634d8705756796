"""A forecast in three dimensions, as a still picture or as a film."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection

from scmdyn._arrays import Array
from scmdyn._formats import moment
from scmdyn.physics.pivot import Pivot
from scmdyn.physics.rod import Rod
from scmdyn.physics.spring import Spring
from scmdyn.physics.wall import Wall
from scmdyn.plots.canvas import canvas
from scmdyn.plots.film import played
from scmdyn.plots.fixtures import draw_in_space, shown_fixtures
from scmdyn.plots.picture import Picture, Poses
from scmdyn.plots.scenery import DASHED, FAINT, INK, colour, headed
from scmdyn.plots.shapes import Shape, shapes_of

_LIGHT = np.array([0.3, -0.5, 0.8])
_GHOSTS = 8  # other draws in a film


class _Cast:
    """The shown bodies in some poses, as solids or as wires, which a film moves."""

    def __init__(self, ax: Any, picture: Picture, shapes: Sequence[Shape], **style: Any) -> None:
        self._shown, self._shapes = picture.shown, shapes
        self._solid = Poly3DCollection([], linewidth=0, antialiased=False, zorder=3)
        self._wires = Line3DCollection([np.zeros((2, 3))], **{"zorder": 4, **style})
        for collection in (self._solid, self._wires):
            ax.add_collection(collection, autolim=False)

    def wires(self, poses: Array) -> None:
        found = [
            (b, edge) for b, pose in self._there(poses) for edge in self._shapes[b].edges(pose)
        ]
        self._wires.set_segments([edge for _, edge in found] or [np.zeros((2, 3))])
        self._wires.set_color([colour(body) for body, _ in found] or "none")
        self._solid.set_visible(False)

    def solids(self, poses: Array) -> None:
        faces, shades = [], []
        for body, pose in self._there(poses):
            own, normals = self._shapes[body].faces(pose)
            faces += list(own)
            shades += list(np.outer(0.72 + 0.28 * normals @ _LIGHT, colour(body)[:3]))
        self._solid.set_verts(faces)
        self._solid.set_facecolor(shades)
        self._solid.set_visible(bool(faces))
        self._wires.set_visible(False)

    def _there(self, poses: Array) -> list[tuple[int, Array]]:
        each = [(b, own[b]) for own in poses.reshape(-1, *poses.shape[-2:]) for b in self._shown]
        return [(body, pose) for body, pose in each if np.isfinite(pose).all()]


def plot_space(picture: Picture, ax: Axes | None) -> Axes:
    key = [
        Patch(fill=False, edgecolor=INK, linewidth=0.8, label="start"),
        Line2D([], [], color=INK, linestyle=DASHED, linewidth=1, label="what happened"),
        Patch(color=INK, linewidth=0, label="a typical forecast"),
        Line2D([], [], color=INK, alpha=0.3, label=f"draws in the {100 * picture.level:g}% band"),
    ]
    space, (seen, draws) = _stage(picture, ax, key), _poses(picture)
    was, now = (shapes_of(picture.scene, values) for values in picture.values)
    for body in picture.shown:
        own, paths = colour(body), draws[:, :, body, :3]
        space.plot(*seen[:, body, :3].T, color=own, linestyle=DASHED, linewidth=1, zorder=5)
        there = np.isfinite(paths[0]).all(axis=1)
        if there.any():
            space.add_collection(
                Line3DCollection(paths[:, there], colors=[own], alpha=0.25, lw=0.8, zorder=5),
                autolim=False,
            )
            space.plot(*paths[0, there].T, color=own, linewidth=2, zorder=5)
        start = np.concatenate([paths[0], seen[:, body, :3]])
        if len(start := start[np.isfinite(start).all(axis=1)]):
            _name(space, picture, body, start[0], picture.fate(body, there[-1]))
    last = len(seen) - 1 - np.isfinite(seen[::-1, :, 0]).argmax(axis=0)
    _Cast(space, picture, now, linewidth=0.8).wires(draws[0, 0])
    ends = seen[last, np.arange(len(last))]
    _Cast(space, picture, was, linewidth=0.8, linestyle=DASHED, alpha=0.7).wires(ends)
    _Cast(space, picture, now).solids(draws[0, -1])
    _Links(space, picture).move(draws[0, -1], picture.time[-1])
    return space


def animate_space(picture: Picture, ax: Axes | None) -> FuncAnimation:
    key = [
        Patch(fill=False, edgecolor=INK, linestyle=DASHED, label="what happened"),
        Patch(color=INK, linewidth=0, label="a typical forecast"),
        Patch(fill=False, edgecolor="0.7", label=f"draws in the {100 * picture.level:g}% band"),
    ]
    space, (seen, draws) = _stage(picture, ax, key), _poses(picture)
    was, now = (shapes_of(picture.scene, values) for values in picture.values)
    ghosts = _Cast(space, picture, now, linewidth=0.6, alpha=0.25, zorder=2)
    typical, links = _Cast(space, picture, now), _Links(space, picture)
    factual = _Cast(space, picture, was, linewidth=0.9, linestyle=DASHED)
    names = {body: _name(space, picture, body, np.zeros(3), "") for body in picture.shown}
    clock = space.text2D(0.02, 0.95, "", transform=space.transAxes)

    def show(frame: int) -> list[Artist]:
        time, poses = picture.time[frame], draws[0, frame]
        nearest = np.abs(picture.seen_time - time).argmin()
        factual.wires(seen[nearest] + (0.0 if time <= picture.seen_time[-1] else np.nan))
        ghosts.wires(draws[1 :: max(len(draws) // _GHOSTS, 1), frame])
        typical.solids(poses)
        links.move(poses, time)
        for body, name in names.items():
            name.set_position_3d(np.nan_to_num(poses[body, :3]))
            name.set_visible(bool(np.isfinite(poses[body]).all()))
        clock.set_text(f"t = {moment(time)}")
        return []

    return played(space, show, len(picture.time), ax is not None)


class _Links:
    """Rods and springs, and the pivots that they hang from."""

    def __init__(self, ax: Any, picture: Picture) -> None:
        scene, values = picture.scene, picture.values[1]
        self._pivots = {p.ends[0]: p.own(values)["pivot_position"] for p in scene.placed(Pivot)}
        for place in self._pivots.values():
            ax.plot(*place[:, None], marker="^", color=INK, zorder=5)
        links = [*scene.placed(Rod), *scene.placed(Spring)]
        self._lines = [(p, ax.plot([], [], [], color=INK, zorder=5)[0]) for p in links]
        self._joins = picture.joins

    def move(self, poses: Array, time: float) -> None:
        places = dict(enumerate(poses[:, :3])) | self._pivots
        for link, line in self._lines:
            line.set_data_3d(*np.transpose([places[end] for end in link.ends]))
            line.set_visible(self._joins(link, time))


def _poses(picture: Picture) -> Poses:
    assert picture.poses is not None
    return picture.poses


def _name(ax: Any, picture: Picture, body: int, place: Array, more: str) -> Any:
    outline = [withStroke(linewidth=2.5, foreground="white")]
    style = {"color": colour(body), "fontweight": "bold", "path_effects": outline, "zorder": 6}
    return ax.text(*place, f"{picture.scene.bodies[body]}{more}", parse_math=False, **style)


def _stage(picture: Picture, ax: Any, key: Sequence[Artist]) -> Any:
    """Axes to scale that hold every path, with the walls that are near."""
    ax = canvas(ax, (6.8, 5.6), solid=True)
    scene, values = picture.scene, picture.values[1]
    points = [poses[..., picture.shown, :3].reshape(-1, 3) for poses in _poses(picture)]
    points += [p.own(values)["pivot_position"][None] for p in scene.placed(Pivot)]
    points += [fixture.points for fixture in shown_fixtures(picture)]
    reach = 1.2 * scene.halves(values)[picture.shown].max()
    low, high = np.nanmin(np.vstack(points), 0) - reach, np.nanmax(np.vstack(points), 0) + reach
    walls = [
        (w["wall_point"], w["wall_normal"]) for w in (p.own(values) for p in scene.placed(Wall))
    ]
    for point, normal in walls:  # nothing lies behind a wall that is across an axis
        if np.count_nonzero(normal) == 1:
            low = np.where(normal > 0, np.maximum(low, point), low)
            high = np.where(normal < 0, np.minimum(high, point), high)
    for point, normal in walls:
        if len(corners := _section(point, normal, low, high)) > 2:
            plane = Poly3DCollection(
                [corners], facecolor=FAINT, edgecolor="0.6", alpha=0.6, zorder=0
            )
            ax.add_collection(plane, autolim=False)
    draw_in_space(picture, ax)
    ax.computed_zorder = False
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), zlim=(low[2], high[2]))
    ax.set(xlabel="x", ylabel="y", zlabel="z")
    ax.set_box_aspect(high - low, zoom=0.92)
    ax.view_init(elev=22, azim=-60)
    for axis, length in zip((ax.xaxis, ax.yaxis, ax.zaxis), high - low, strict=True):
        axis.set_pane_color("none")
        ticks = max(round(6 * length / (high - low).max()), 2)
        axis.set_major_locator(plt.MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    ax.grid(False)
    headed(ax, picture.title, key)
    return ax


def _section(point: Array, normal: Array, low: Array, high: Array) -> Array:
    """The corners, in order, of the part of a plane that lies in a box."""
    corners = np.where(np.indices((2, 2, 2)).reshape(3, -1).T, high, low)
    heights = (corners - point) @ normal
    cuts = [
        corners[a] + (corners[b] - corners[a]) * heights[a] / (heights[a] - heights[b])
        for a in range(8)
        for b in (a | 1, a | 2, a | 4)
        if heights[a] * heights[b] <= 0 and heights[a] != heights[b]
    ]
    if len(cuts) < 3:
        return np.zeros((0, 3))
    spokes = cuts - np.mean(cuts, axis=0)
    turns = np.arctan2(np.cross(spokes[0], spokes) @ normal, spokes @ spokes[0])
    return np.array(cuts)[np.argsort(turns)]
