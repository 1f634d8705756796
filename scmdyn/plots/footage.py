"""Tracks and forecasts, drawn on the footage that they came from."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation

from scmdyn._arguments import check_limit, is_whole
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._formats import moment
from scmdyn._plain import find, listed
from scmdyn.footage.source import Source
from scmdyn.plots.canvas import canvas
from scmdyn.plots.film import played
from scmdyn.plots.picture import Picture
from scmdyn.plots.scenery import INK, colour, headed
from scmdyn.plots.video_writer import VideoFilm

_ANGLES = np.linspace(0, 2 * np.pi, 48)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=-1)
_HALO = [withStroke(linewidth=2.5, foreground="white")]  # so that it shows on any footage
_SHOWN, _MOST_SHOWN, _COLUMNS = 6, 48, 3
_LONGEST_SIDE = 1280  # pixels of a picture that are drawn
_WIDTH = 4.4  # inches, of one picture among several


def plot_tracks(tracks: xr.Dataset, frames: Iterable[int] | None = None) -> Figure:
    """The result of `track_video` on a few frames of its footage, to check it by eye.

    Each body has a circle of its radius, and its path so far. `frames` are numbers in the clip; by
    default there are six, spread over the time in which any body is seen.
    """
    source = Source(tracks)
    centres = _positions_in(tracks)
    paths, names = source.projection.to_pixels(centres), tracks["body"].values.tolist()
    radii = tracks["radius"].values if "radius" in tracks.coords else np.zeros(len(names))
    rows = _rows_of(source, frames, np.isfinite(centres[..., 0]).sum(axis=1) > 0)
    height, width = source.picture(source.frames[rows[0]]).shape[:2]
    columns = min(len(rows), _COLUMNS if width > height else 2 * _COLUMNS)
    lines, inches = -(-len(rows) // columns), _WIDTH / max(width, height)
    size = columns * width * inches, lines * (height * inches + 0.3)
    figure = plt.figure(figsize=size, layout="constrained")
    for place, row in enumerate(rows):
        ax = figure.add_subplot(lines, columns, place + 1)
        _backdrop(ax, source.picture(source.frames[row]))
        for body, name in enumerate(names):
            ax.plot(
                *paths[: row + 1, body].T, ".-", color=colour(body), markersize=2, linewidth=0.7
            )
            if np.isfinite(centres[row, body]).all():
                rim = source.projection.to_pixels(centres[row, body] + radii[body] * _CIRCLE)
                ax.plot(*rim.T, color=colour(body), linewidth=1.2)
                _label(ax, name, body).xy = tuple(rim[rim[:, 1].argmin()])
        title = f"frame {source.frames[row]}, t = {moment(source.time[row])}"
        if unseen := [str(names[body]) for body in np.flatnonzero(np.isnan(centres[row, :, 0]))]:
            title += f"; not seen: {', '.join(unseen) if len(unseen) < 4 else len(unseen)}"
        ax.set_title(title, fontsize="small", parse_math=False)
        ax.tick_params(labelsize="x-small")
    return figure


def animate_over(picture: Picture, tracks: xr.Dataset, ax: Axes | None) -> FuncAnimation:
    """The footage shows what happened. Past its end, its last frame stays."""
    source = Source(tracks)
    median, band = _in_the_plane(picture, tracks)
    to_pixels = source.projection.to_pixels
    rows = np.searchsorted((source.time[1:] + source.time[:-1]) / 2, picture.time)
    first = source.picture(source.frames[rows[0]])
    height, width = first.shape[:2]
    size = 6.4 * max(min(width / height, 1), 0.7), 6.4 * min(height / width, 1) + 0.7
    given, ax = ax is not None, canvas(ax, size)
    image = _backdrop(ax, first)
    ax.set_axis_off()
    key = [
        Patch(color=INK, alpha=0.6, linewidth=0, label="forecast"),
        Patch(color=INK, alpha=0.25, linewidth=0, label=f"{100 * picture.level:g}% band"),
    ]
    headed(ax, picture.title, key)
    clock = ax.text(0.02, 0.98, "", transform=ax.transAxes, va="top", path_effects=_HALO)
    actors = {body: _actor(ax, picture.scene.bodies[body], body) for body in picture.shown}
    paths = to_pixels(median)

    def show(frame: int) -> list[Artist]:
        image.set_data(_reduced(source.picture(source.frames[rows[frame]])))
        lower, upper = band[:, frame]
        for body, (spread, disc, trail, name) in actors.items():
            radius = picture.radii[1, body]
            reach = (upper[body] - lower[body]) / 2 + radius
            spread.set_xy(to_pixels((lower[body] + upper[body]) / 2 + reach * _CIRCLE))
            disc.set_xy(to_pixels(median[frame, body] + radius * _CIRCLE))
            trail.set_data(*paths[: frame + 1, body].T)
            name.xy = tuple(paths[frame, body])
            for artist in (spread, disc, name):
                artist.set_visible(bool(np.isfinite(paths[frame, body]).all()))
        after = picture.time[frame] > source.time[-1]
        clock.set_text(f"t = {moment(picture.time[frame])}" + " (after the clip)" * bool(after))
        return []

    if not given:  # laying the figure out anew would take most of each frame's time
        figure = ax.get_figure(root=True)
        assert figure is not None
        figure.draw_without_rendering()
        figure.set_layout_engine(None)
    return played(ax, show, len(picture.time), given, VideoFilm)


def _in_the_plane(picture: Picture, tracks: xr.Dataset) -> tuple[Array, Array]:
    """The median and the band in x and y. Bodies on one axis keep the y that they were seen at."""
    if picture.scene.axes == 3 or picture.view not in (("x", "y"), ("time", "x")):
        raise InputError(
            "over= draws in the plane of the footage. Use one or two axes, as x and y."
        )
    tracked, names = _positions_in(tracks), tracks["body"].values.tolist()
    _, own_rows, rows = np.intersect1d(picture.seen_time, tracks["time"], return_indices=True)
    axes, heights = picture.scene.axes, np.full(len(picture.scene.bodies), np.nan)
    for body, name in enumerate(picture.scene.bodies):
        if (index := find(name, names)) is None:
            continue
        heights[body] = np.nanmedian(tracked[:, index, 1])
        apart = np.abs(picture.seen[own_rows, body, -axes:] - tracked[rows, index, :axes])
        if np.sum(apart > picture.radii[0, body]) > np.sum(apart <= picture.radii[0, body]):
            raise InputError(
                f"The forecast saw {name!r} elsewhere than these tracks do. Pass the tracks that "
                "were abducted, and set their units and origin with track_video's scale or plane."
            )
    if picture.spatial:
        return picture.median, picture.band
    if axes == 2:
        raise InputError("over= draws in the plane of the footage. Leave axes= out.")
    heights = np.where(np.isnan(heights), np.nanmedian(tracked[..., 1]), heights)
    median, band = (
        np.stack(np.broadcast_arrays(paths[..., 1], heights), axis=-1)
        for paths in (picture.median, picture.band)
    )
    return median, band


def _positions_in(tracks: xr.Dataset) -> Array:
    if "body" not in tracks.dims or set(np.ravel(tracks["axis"])) != {"x", "y"}:
        raise InputError("Pass the tracks with both axes and a list of bodies, as they were made.")
    return tracks["position"].sel(axis=["x", "y"]).transpose("time", "body", "axis").values


def _rows_of(source: Source, frames: Any, seen: Array) -> list[int]:
    if frames is None:
        rows = np.flatnonzero(seen) if seen.any() else np.arange(len(seen))
        return np.unique(rows[np.linspace(0, len(rows) - 1, _SHOWN).round().astype(int)]).tolist()
    chosen = listed("frames", frames)
    check_limit(len(chosen), _MOST_SHOWN, "frames", "Ask for fewer.")
    if not chosen or not all(is_whole(frame) and frame in source.frames for frame in chosen):
        raise InputError(
            f"frames must list some of the tracks' frames, {source.frames[0]} to "
            f"{source.frames[-1]}, not {frames!r}."
        )
    return np.flatnonzero(np.isin(source.frames, chosen)).tolist()


def _backdrop(ax: Axes, pixels: Array) -> AxesImage:
    height, width = pixels.shape[:2]
    image = ax.imshow(_reduced(pixels), extent=(-0.5, width - 0.5, height - 0.5, -0.5))
    ax.set_autoscale_on(False)
    return image


def _reduced(pixels: Array) -> Array:
    step = -(-max(pixels.shape) // _LONGEST_SIDE)
    return pixels[step // 2 :: step, step // 2 :: step]


def _actor(ax: Axes, name: object, body: int) -> tuple[Polygon, Polygon, Line2D, Annotation]:
    own = colour(body)[:3]
    spread = Polygon(_CIRCLE, facecolor=(*own, 0.25), edgecolor=own, linewidth=0.6)
    disc = Polygon(_CIRCLE, facecolor=(*own, 0.6), edgecolor="white", linewidth=1)
    for patch in (spread, disc):
        ax.add_patch(patch)
    return spread, disc, ax.plot([], [], color=own, linewidth=1.2)[0], _label(ax, name, body)


def _label(ax: Axes, name: object, body: int) -> Annotation:
    style: dict[str, Any] = {"ha": "center", "color": colour(body), "path_effects": _HALO}
    label = ax.annotate(str(name), (0, 0), (0, 3), textcoords="offset points", **style)
    label.set(parse_math=False, in_layout=False)
    return label
