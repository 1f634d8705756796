"""A forecast as a film."""

from collections.abc import Callable
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Ellipse, Patch, Polygon

from scmdyn._arrays import Array
from scmdyn._formats import moment
from scmdyn.plots.fixtures import movers
from scmdyn.plots.picture import Picture
from scmdyn.plots.scenery import DASHED, INK, colour, links, stage
from scmdyn.plots.shapes import shapes_of

_MOST_FRAMES = 100
FRAME_RATE = 20


class Film(FuncAnimation):
    """Plays by itself in Jupyter."""

    def _repr_html_(self) -> str:
        return self.to_jshtml()


def animate(picture: Picture, ax: Axes | None) -> FuncAnimation:
    if not picture.spatial:  # bodies move along one line
        picture = replace(
            picture,
            view=(picture.view[1], ""),
            seen=_on_a_line(picture.seen),
            median=_on_a_line(picture.median),
            band=_on_a_line(picture.band),
        )
    key = [
        Patch(fill=False, edgecolor=INK, linestyle=DASHED, label="what happened"),
        Patch(color=INK, alpha=0.6, linewidth=0, label="forecast"),
        Patch(color=INK, alpha=0.2, linewidth=0, label=f"{100 * picture.level:g}% band"),
    ]
    given, ax = ax is not None, stage(picture, ax, key)
    rods = LineCollection([], colors=INK)
    ax.add_collection(rods, False)
    clock = ax.text(0.02, 0.98, "", transform=ax.transAxes, va="top", zorder=6)
    actors = {body: _actor(picture, ax, body) for body in picture.shown}
    outline = _outlines(picture, ax) if picture.scene.cornered and picture.view[1] else None
    move = movers(picture, ax)

    def show(frame: int) -> list[Artist]:
        time, (lower, upper) = picture.time[frame], picture.band[:, frame]
        nearest = np.abs(picture.seen_time - time).argmin()
        was = picture.seen[nearest] + (0.0 if time <= picture.seen_time[-1] else np.nan)
        for body, (band, ball, ghost, name) in actors.items():
            band.set_center((lower[body] + upper[body]) / 2)
            band.width, band.height = upper[body] - lower[body] + 2 * picture.radii[1, body]
            ball.set_center(picture.median[frame, body])
            ghost.set_center(was[body])
            name.set_position(picture.median[frame, body])
            for artist in (band, ball, name):
                artist.set_visible(bool(np.isfinite(picture.median[frame, body]).all()))
            ghost.set_visible(bool(np.isfinite(was[body]).all()))
            if outline is not None and (picture.scene.rigid or picture.scene.boxes[body]):
                outline(body, frame, int(nearest), ball, ghost)
        move(time)
        rods.set_segments(list(links(picture, picture.median[frame], time)))
        clock.set_text(f"t = {moment(time)}")
        return []

    return played(ax, show, len(picture.time), given)


def played(
    ax: Axes, show: Callable[[int], list[Artist]], count: int, given: bool, kind: type[Film] = Film
) -> Film:
    """A film of `count` frames, on axes that the user has `given` or that were made for it."""
    frames = np.unique(np.linspace(0, count - 1, _MOST_FRAMES).round().astype(int))
    figure = ax.get_figure(root=True)
    assert figure is not None
    film = kind(figure, show, frames=frames.tolist(), interval=1000 // FRAME_RATE)
    if not given and "inline" in plt.get_backend():
        plt.close(figure)  # or a notebook would show a still beside the film
    return film


def _actor(picture: Picture, ax: Axes, body: int) -> tuple[Ellipse, Ellipse, Ellipse, plt.Text]:
    own, (was, now) = colour(body), 2 * picture.radii[:, body]
    band = Ellipse((0, 0), now, now, color=own, alpha=0.2, linewidth=0)
    ball = Ellipse((0, 0), now, now, color=own, alpha=0.6, linewidth=0)
    ghost = Ellipse((0, 0), was, was, fill=False, edgecolor=own, linestyle=DASHED)
    for patch in (band, ball, ghost):
        ax.add_patch(patch)
    name = str(picture.scene.bodies[body])
    return band, ball, ghost, ax.text(0, 0, name, ha="center", va="center", parse_math=False)


def _outlines(picture: Picture, ax: Axes) -> Callable[[int, int, int, Patch, Patch], None]:
    """A function that shows a body's own outlines in place of its two circles."""
    assert picture.poses is not None
    (seen, draws), drawn = picture.poses, dict[Patch, Polygon]()
    was, now = (shapes_of(picture.scene, values) for values in picture.values)

    def show(body: int, frame: int, nearest: int, ball: Patch, ghost: Patch) -> None:
        for circle, shapes, pose in ((ball, now, draws[0, frame]), (ghost, was, seen[nearest])):
            if circle not in drawn:
                drawn[circle] = Polygon(np.zeros((3, 2)))
                drawn[circle].update_from(circle)
                drawn[circle].set_transform(ax.transData)
                ax.add_artist(drawn[circle])
            drawn[circle].set_xy(shapes[body].outline(pose[body], picture.view))
            drawn[circle].set_visible(circle.get_visible())
            circle.set_visible(False)

    return show


def _on_a_line(paths: Array) -> Array:
    return np.stack([paths[..., 1], 0 * paths[..., 1]], axis=-1)
