"""A forecast as one still picture."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from scmdyn._arrays import Array
from scmdyn.plots.fixtures import draw_routes
from scmdyn.plots.picture import Picture
from scmdyn.plots.scenery import DASHED, INK, colour, links, stage
from scmdyn.plots.shapes import shapes_of

_TURN = np.linspace(0, 2 * np.pi, 25)
_DIRECTIONS = np.stack([np.cos(_TURN), np.sin(_TURN)], axis=1)


def plot_paths(picture: Picture, ax: Axes | None) -> Axes:
    key = [
        Line2D([], [], color=INK, marker="o", linestyle="none", markersize=5, label="start"),
        Line2D([], [], color=INK, linestyle=DASHED, linewidth=1, label="what happened"),
        Line2D([], [], color=INK, linewidth=2, label="forecast"),
        Patch(color=INK, alpha=0.25, linewidth=0, label=f"{100 * picture.level:g}% band"),
    ]
    ax = stage(picture, ax, key)
    draw_routes(picture, ax)
    for body in picture.shown:
        seen, median, own = picture.seen[:, body], picture.median[:, body], colour(body)
        ax.plot(*seen.T, color=own, linestyle=DASHED, linewidth=1, alpha=0.8)
        seen, median = (path[np.isfinite(path).all(axis=1)] for path in (seen, median))
        if len(median):
            lower, upper = picture.band[:, np.isfinite(picture.median[:, body, 0]), body]
            ax.add_patch(PathPatch(_swept(lower, upper), color=own, alpha=0.25, linewidth=0))
            ax.plot(*median.T, color=own, linewidth=2, zorder=3)
        if len(start := median if len(median) else seen):
            ax.plot(*start[0], marker="o", markersize=5, color=own, zorder=4)
            gone = picture.fate(body, np.isfinite(picture.median[-1, body, 0]))
            ax.annotate(
                f"{picture.scene.bodies[body]}{gone}",
                start[0],
                xytext=(5, 5),
                textcoords="offset points",
                color=own,
                fontweight="bold",
                parse_math=False,
                path_effects=[withStroke(linewidth=2.5, foreground="white")],
                zorder=6,
            )
        if picture.spatial and picture.poses and (picture.scene.rigid or picture.scene.boxes[body]):
            both = picture.poses.seen[:, body], picture.poses.draws[0, :, body]
            for poses, values, style in zip(both, picture.values, (DASHED, "-"), strict=True):
                for pose in poses[np.isfinite(poses).all(axis=1)][-1:]:
                    outline = shapes_of(picture.scene, values)[body].outline(pose, picture.view)
                    ax.add_patch(Polygon(outline, fill=False, color=own, linestyle=style))
        elif picture.spatial:  # each ball is drawn to size where it ends
            ends = zip((seen, median), picture.radii[:, body], (DASHED, "-"), strict=True)
            for path, radius, style in ends:
                if len(path):
                    ax.add_patch(Circle(path[-1], radius, fill=False, color=own, linestyle=style))
    joined = links(picture, picture.median[-1], picture.time[-1])
    ax.add_collection(LineCollection(list(joined), colors=INK), False)
    return ax


def _swept(lower: Array, upper: Array) -> Path:
    """The region that the ellipse within `[time, 2]` bounds passes over, as overlapping hulls."""
    centre, half = (upper + lower)[:, None] / 2, (upper - lower)[:, None] / 2
    reach = np.linalg.norm(half * _DIRECTIONS, axis=2, keepdims=True)
    rim = centre + half**2 * _DIRECTIONS / np.maximum(reach, 1e-300)
    if not half[..., 0].any():  # against time, the band is an interval
        return Path(np.concatenate([lower, upper[::-1], lower[:1]]), closed=True)
    rim = np.concatenate([rim, rim[-1:]])
    further = np.sum((rim[1:] - rim[:-1]) * _DIRECTIONS, axis=2, keepdims=True) > 0
    return Path.make_compound_path_from_polys(np.where(further, rim[1:], rim[:-1]))
