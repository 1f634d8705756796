"""Tracks over the declared scene, before any inference. It draws what `abduct` would refuse."""

import textwrap
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch, Polygon
from matplotlib.patheffects import withStroke

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._formats import moment
from scmdyn._plain import index_among
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.prior import Prior
from scmdyn.graph.rotations import vector_of
from scmdyn.graph.scene import AXIS_NAMES, Scene
from scmdyn.graph.tracks import checked_time, without_routed
from scmdyn.model.run import Run
from scmdyn.physics.ball import Ball
from scmdyn.physics.rod import Rod
from scmdyn.physics.spring import Spring
from scmdyn.plots.fixtures import draw_routes
from scmdyn.plots.picture import Picture, flat_pose, picture_of
from scmdyn.plots.scenery import DASHED, INK, colour, links, stage
from scmdyn.plots.shapes import Shape

_MOST_FRAMES, _MOST_NOTES = 5000, 4
_ALLOWED = 0.15  # of a length: real rims give a little, and markers sit off centre
_UNSEEN = 1000  # radii across the picture, at which a ball is a pixel wide


def plot_tracks(
    scene: Scene, data: xr.Dataset, ax: Axes | None, view: Sequence[str] | None, episode: Any
) -> Axes:
    time, labels, position = _positions(without_routed(scene, data), episode)
    names, notes = _paired(scene, labels)
    if position.shape[-1] != scene.axes:
        notes.insert(
            0,
            f"The data have {position.shape[-1]} axes and the graph has {scene.axes}. "
            "Pick them with axes= in read_tracks.",
        )
    tracks = np.zeros((len(time), len(names), scene.axes))
    tracks[..., : position.shape[-1]] = np.pad(
        position[..., : scene.axes], [(0, 0), (0, 1), (0, 0)], constant_values=np.nan
    )[:, names]
    tracks[~np.isfinite(tracks).all(axis=-1)] = np.nan
    if np.isnan(tracks).all():
        raise InputError("The run holds no position to plot. Check the file and bodies=.")
    seen = np.full((len(time), len(scene.bodies), 2 * scene.freedoms), np.nan)
    seen[..., scene.position] = tracks[:, : len(scene.bodies)]
    if scene.rigid and "orientation" in data and data["orientation"].sizes.get("quaternion") == 4:
        seen[..., scene.orientation] = _turns(data, episode)[:, names[: len(scene.bodies)]]
    if scene.boxes.any() and "angle" in data:
        seen[..., scene.freedoms - 1] = _angles(data, episode)[:, names[: len(scene.bodies)]]
    run = Run(scene, time, seen, np.ones(seen.shape[:2], bool))

    picture = _picture(run, tracks, view)
    sized = [
        Patch(color=INK, alpha=0.25, linewidth=0, label="declared size, at the start"),
        Patch(color=INK, fill=False, linestyle=DASHED, label="at the nearest to touching"),
    ]
    key = [Line2D([], [], color=INK, marker=".", linewidth=1, label="track")]
    ax = stage(picture, ax, [*key, *sized] if picture.spatial else key)
    clock = np.broadcast_to(time[:, None, None], (*tracks.shape[:2], 1))
    columns = [("time", *AXIS_NAMES).index(name) for name in picture.view]
    paths = np.concatenate([clock, tracks], axis=-1)[..., columns]
    for body, name in enumerate(names):
        if name >= 0:
            _draw_track(ax, paths[:, body], str(labels[name]), colour(body))
    _draw_bodies(ax, picture, run)
    draw_routes(picture, ax, factual=False)
    _draw_gravity(ax, picture)
    _write(ax, [*notes, *_contact_notes(run), *_rod_notes(run), *_motion_notes(run)])
    return ax


def _positions(data: xr.Dataset, episode: Any) -> tuple[Array, list[Hashable], Array]:
    position = data["position"]
    episodes = position["episode"].values.tolist() if "episode" in position.dims else []
    place = 0 if episode is None else index_among("episode", episode, episodes)
    if episodes:
        position = position.isel(episode=place)
    if "present" in data:
        present = data["present"].fillna(0) > 0
        if "episode" in present.dims:
            present = present.isel(episode=place)
        position = position.where(present)
    if set(position["axis"].values.tolist()) <= set(AXIS_NAMES):
        position = position.sortby("axis")
    every = slice(None, None, 1 + position.sizes["time"] // _MOST_FRAMES)
    values = position.transpose("time", "body", "axis").values[every].astype(float)
    return checked_time(data["time"].values, 1)[every], data["body"].values.tolist(), values


def _angles(data: xr.Dataset, episode: Any) -> Array:
    """`[time, track]`, with a last track of NaN for bodies that have none."""
    frames = xr.Dataset({"position": data["angle"].expand_dims({"axis": ["x"]})})
    angles = _positions(frames, episode)[2][..., 0]
    return np.pad(angles, [(0, 0), (0, 1)], constant_values=np.nan)


def _turns(data: xr.Dataset, episode: Any) -> Array:
    """Rotation vectors `[time, track, 3]`, with a last track of NaN for bodies that have none."""
    given = data["orientation"].rename(quaternion="axis")
    frames = xr.Dataset({"position": given.drop_vars("axis", errors="ignore")})
    turns = np.pad(_positions(frames, episode)[2], [(0, 0), (0, 1), (0, 0)])
    length = np.linalg.norm(turns, axis=-1, keepdims=True)
    return vector_of(turns / np.where(length > 0, length, np.nan))


def _paired(scene: Scene, labels: list[Hashable]) -> tuple[list[int], list[str]]:
    """The track of each of the graph's bodies (-1 for none), then those left over, and a note."""
    places = {str(label): place for place, label in enumerate(labels)}
    own = [places.get(str(body), -1) for body in scene.bodies]
    spare = [place for place in range(len(labels)) if place not in own]
    if not spare and -1 not in own:
        return own, []
    guessed = ", and are paired in order here" * bool(spare and -1 in own)
    own = [spare.pop(0) if place < 0 and spare else place for place in own]
    return own + spare, [
        f"The data's bodies {_few(labels)} are not the graph's {_few(scene.bodies)}{guessed}. "
        "Pick or rename them with bodies= in read_tracks."
    ]


def _few(names: Sequence[Hashable]) -> str:
    return "[" + ", ".join(map(repr, names[:6])) + (", ...]" if len(names) > 6 else "]")


def _picture(run: Run, tracks: Array, view: Sequence[str] | None) -> Picture:
    """A picture whose band spans every track, so that the stage holds them all."""
    seen = run.seen[..., run.scene.position]
    corners = np.array([np.nanmin(tracks, axis=(0, 1)), np.nanmax(tracks, axis=(0, 1))])
    band = np.broadcast_to(corners[:, None, None], (2, *seen.shape))
    dims = ("time", "body", "axis")
    return picture_of(
        run,
        np.stack([run.typical_values] * 2),
        frozenset(),
        xr.DataArray(seen, {"time": run.time}, dims),
        xr.DataArray(band, dims=("bound", *dims)),
        0.0,
        f"{len(run.time)} frames, from time {moment(run.time[0])} to {moment(run.time[-1])}",
        view,
        None,
    )


def _draw_track(ax: Axes, path: Array, label: str, own: tuple[float, ...]) -> None:
    ax.plot(*path.T, color=own, marker=".", markersize=3, linewidth=0.8, zorder=3)
    for start in path[np.isfinite(path).all(axis=1)][:1]:
        ax.annotate(
            label,
            start,
            xytext=(5, 5),
            textcoords="offset points",
            color=own,
            fontweight="bold",
            parse_math=False,
            path_effects=[withStroke(linewidth=2.5, foreground="white")],
            zorder=6,
        )


def _draw_bodies(ax: Axes, picture: Picture, run: Run) -> None:
    scene, geometry = run.scene, Geometry(run.scene)
    gaps = np.nan_to_num(_gaps(run, run.typical_values)[0], nan=np.inf)
    located: Any = np.isfinite(picture.seen).all(axis=-1)
    starts = picture.seen[located.argmax(axis=0), np.arange(len(scene.bodies))]
    for ball in scene.placed(Ball):
        body, radius = ball.ends[0], run.typical_values[ball.columns["radius"][0]]
        style: dict[str, Any] = {"color": colour(body), "zorder": 2}
        if not picture.spatial:
            along = picture.seen[:, body, 1]
            ax.fill_between(run.time, along - radius, along + radius, alpha=0.25, lw=0, **style)
        elif located[:, body].any():
            ax.add_patch(Circle(starts[body], radius, alpha=0.25, linewidth=0, **style))
            own = gaps[:, [body in contact.ends for contact in geometry.contacts]]
            if np.isfinite(own).any():
                nearest = picture.seen[own.min(axis=1).argmin(), body]
                ax.add_patch(Circle(nearest, radius, fill=False, linestyle=DASHED, **style))
    for body, (part, placement) in enumerate(scene.shapes if picture.spatial else []):
        if not isinstance(part, Ball) and located[:, body].any():
            shape = Shape(part, part._half(placement.own(run.typical_values)))
            own = gaps[:, [body in contact.ends for contact in geometry.contacts]]
            shown: list[tuple[Any, dict[str, Any]]] = [
                (located[:, body].argmax(), {"alpha": 0.25, "linewidth": 0})
            ]
            if np.isfinite(own).any():
                shown.append((own.min(axis=1).argmin(), {"fill": False, "linestyle": DASHED}))
            for frame, style in shown:
                pose = np.nan_to_num(run.seen[frame, body, : scene.freedoms])
                pose = pose if scene.rigid else flat_pose(pose[scene.position], pose[-1, ...])
                outline = shape.outline(pose, picture.view)
                ax.add_patch(Polygon(outline, color=colour(body), zorder=2, **style))
    ax.add_collection(LineCollection(list(links(picture, starts)), colors=INK), False)


def _draw_gravity(ax: Axes, picture: Picture) -> None:
    gravity = dict(zip(AXIS_NAMES, _gravity(picture.scene, picture.values[0]), strict=False))
    arrow = np.array([gravity.get(name, 0.0) for name in picture.view])
    if arrow.any():
        ax.annotate(
            "gravity",
            (0.88, 0.8),
            xytext=-32 * arrow / np.linalg.norm(arrow),
            xycoords="axes fraction",
            textcoords="offset points",
            arrowprops={"arrowstyle": "->", "color": INK},
            color=INK,
            fontsize="small",
            ha="center",
            va="center",
        )


def _write(ax: Axes, notes: list[str]) -> None:
    if notes:
        ax.annotate(
            "\n".join(textwrap.fill(note, 88) for note in notes[:_MOST_NOTES]),
            (0.5, 0.0),
            xytext=(0, -6),
            xycoords=ax.xaxis.label,
            textcoords="offset points",
            color="firebrick",
            fontsize="small",
            ha="center",
            va="top",
            parse_math=False,
        )


def _noise(run: Run) -> float:
    return run.rough_noise.get("position", 0.0) if len(run.time) > 1 else 0.0


def _gravity(scene: Scene, values: Array) -> Array:
    return values[scene.parameters["gravity"].columns[None]]


def _gaps(run: Run, values: Array) -> tuple[Array, Array]:
    """`[time, contact]`, and the sum of the radii at each contact."""
    geometry, rows = Geometry(run.scene), np.tile(values, (len(run.time), 1))
    turns = run.seen[..., run.scene.orientation] if "orientation" in run.fields else None
    if run.scene.boxes.any() and "angle" in run.fields:
        turns = np.nan_to_num(run.seen[..., run.scene.angle])
    gaps, _ = geometry.gaps(rows, run.seen[..., run.scene.position], turns, run.time)
    return gaps, geometry.reaches(rows[:1])[0]


def _extremes(scene: Scene) -> list[Array]:
    """Values with the unknowns low and high, so that what a prior allows is no clash."""
    prior = Prior(scene)
    return [prior.values(np.full(len(prior), score)) for score in (-2.0, 2.0)]


def _contact_notes(run: Run) -> Iterator[str]:
    scene, contacts = run.scene, Geometry(run.scene).contacts
    gaps, reach = _gaps(run, run.typical_values)
    if np.isnan(gaps).all():
        return
    low, high = (_gaps(run, values)[0] for values in _extremes(scene))
    slack = _ALLOWED * reach + 6 * _noise(run)
    depth = np.fmax.reduce(-np.maximum(low, high) - slack, initial=-np.inf)
    walls = np.array([contact.ends[1] >= len(scene.bodies) for contact in contacts])
    sinks = [contact.ends[1] in scene.sinks for contact in contacts]
    for kind in (walls, ~walls):
        if (depth[kind] > 0).any():
            worst = int(np.argmax(np.where(kind, depth, -np.inf)))
            a, b = (scene.nodes[end] for end in contacts[worst].ends)
            yield (
                f"Body {a!r} goes {-np.nanmin(gaps[:, worst]):.3g} "
                + (
                    f"into {'' if sinks[worst] else 'the wall '}{b!r}. Check scale=, origin=, "
                    "axes= and the radius."
                    if walls[worst]
                    else f"into {b!r}, and their radii add up to {reach[worst]:.3g}. Check the "
                    "radii and scale=."
                )
            )
    # Between two frames a pair can come nearer by up to what it closes in one.
    closing = np.fmax.reduce(np.abs(np.diff(gaps, axis=0)), initial=0.0)
    if not (np.minimum(low, high) <= slack + closing / 2).any():
        frame, nearest = np.unravel_index(np.nanargmin(gaps), gaps.shape)
        a, b = (scene.nodes[end] for end in contacts[nearest].ends)
        yield (
            f"Nothing touches: {a!r} and {b!r} come nearest, with a gap of "
            f"{gaps[frame, nearest]:.3g}. If something should, check the radii and scale=."
        )


def _rod_notes(run: Run) -> Iterator[str]:
    scene, geometry = run.scene, Geometry(run.scene)
    position = run.seen[..., scene.position]
    typical, low, high = (
        geometry.stretches(np.tile(values, (len(position), 1)), position)[0]
        for values in (run.typical_values, *_extremes(scene))
    )
    for index, rod in enumerate(geometry.rods):
        length = run.typical_values[rod.columns["rod_length"][0]]
        off = np.maximum(high[:, index], -low[:, index])
        off = off[np.isfinite(off)]
        if len(off) and np.median(off) > _ALLOWED * length + 3 * _noise(run):
            a, b = (scene.nodes[end] for end in rod.ends)
            yield (
                f"{a!r} and {b!r} are {length + np.nanmedian(typical[:, index]):.3g} apart, and "
                f"their rod is {length:.3g} long. Check scale=, origin= and the length."
            )
            return


def _motion_notes(run: Run) -> Iterator[str]:
    scene, position = run.scene, run.seen[..., run.scene.position]
    points = position.reshape(-1, scene.axes)
    span = np.max(np.fmax.reduce(points) - np.fmin.reduce(points))
    if span > _UNSEEN * run.radius:
        yield f"The tracks span {span:.3g}, and a radius is {run.radius:.3g}. Check scale=."
    gravity = _gravity(scene, run.typical_values)
    if gravity.any() and len(run.time) > 2 and not scene.placed(Rod) + scene.placed(Spring):
        # Over this many frames, noise makes an acceleration of a quarter of gravity.
        quiet = np.sqrt(10 * _noise(run) / np.linalg.norm(gravity))
        lag = 1 + int(quiet / run.frame_time)
        fall, time = position @ gravity / (gravity @ gravity), run.time[:, None]
        speed = (fall[lag:] - fall[:-lag]) / (time[lag:] - time[:-lag])
        share = 2 * (speed[lag:] - speed[:-lag]) / (time[2 * lag :] - time[: -2 * lag])
        rising, falling = (np.sum(np.abs(share - sign) < 0.5) for sign in (-1, 1))
        if rising > max(3 * falling, np.isfinite(share).sum() / 4, 5):
            yield 'The bodies fall against gravity. Turn an axis over, as in axes=("x", "-y").'
