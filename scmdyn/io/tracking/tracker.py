"""Observations from footage."""

import warnings
from collections.abc import Hashable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arguments import check_bodies, is_whole
from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError, not_among
from scmdyn._plain import number_in, plain
from scmdyn.footage.clips import Clip, Folder, open_clip
from scmdyn.footage.decoding import pixel_aspect
from scmdyn.footage.projection import Projection
from scmdyn.footage.source import with_source
from scmdyn.io.arrays import trajectory
from scmdyn.io.tables.options import positive
from scmdyn.io.tracking.timing import frame_times, mended, repeats_among

_LEAST_RADIUS = 1.0  # pixels
_SQUARE = 0.01  # how far from 1 the aspect of a square pixel may be
_FEWEST_SIGHTINGS = 3


def track_video(
    path: str | PathLike[str],
    start: Mapping[Any, ArrayLike],
    *,
    frame: int = 0,
    radius: float | Mapping[Any, float] | None = None,
    fps: float | None = None,
    scale: float | None = None,
    plane: tuple[ArrayLike, ArrayLike] | None = None,
) -> xr.Dataset:
    """A run from a video or a folder of pictures, filmed by a camera that stands still.

    `start={"red": (column, row)}` points at each body in `frame`, in pixels from the top left
    corner. The centre of its outline is followed from there to both ends of the clip, with a
    `position_sd`. A body that is hidden or has left is NaN, and so is a repeated frame.
    `sd.plot_tracks` shows the result on the footage.

    Positions are in pixels, with y = -row. `scale` is the length of a pixel. For a slanted view,
    `plane=(pixels, points)` pairs four or more (column, row) with their (x, y) in the plane of the
    motion. `fps` is the rate of filming, for slow motion and for pictures. `radius` is in pixels,
    for all bodies or by name; it is needed only where the wrong outline is taken.

    The coordinate `radius` has each body's mean radius, in the units of the positions.
    """
    points = _checked_points(start)
    radii = _checked_radii(radius, list(points))
    fps, scale = positive("fps", fps), positive("scale", scale)
    if not is_whole(frame):
        raise InputError(f"frame must be a whole number, counted from 0, not {frame!r}.")
    if scale is not None and plane is not None:
        raise InputError("Give scale or plane, not both. The plane's points set the units.")
    projection = Projection.scaled(scale or 1.0) if plane is None else Projection.through(plane)
    clip = open_clip(path)
    if isinstance(clip, Folder) and fps is None:
        raise InputError(f"{clip.path} holds pictures, which have no times. Pass fps=.")
    try:
        from scmdyn.io.tracking.passes import measured
    except ImportError as error:
        raise ImportError(
            'Tracking needs OpenCV: pip install "opencv-python-headless>=4.10".'
        ) from error

    found = measured(clip, int(frame), points, radii)
    jacobian = projection.jacobian(found.centre)
    position = projection.to_scene(found.centre)
    sd = np.sqrt(np.einsum("...ab,...bc,...ac->...a", jacobian, found.covariance, jacobian))
    for name, own in zip(points, position[frame], strict=True):
        if np.isnan(own).any():
            raise InputError(f"{name!r} is beyond the horizon of that plane. Check plane=.")
    repeated = repeats_among(found.suspects, found.centre)
    time = mended(frame_times(clip, fps), position / np.nanmedian(sd), repeated, fps)
    position[repeated], sd[repeated] = np.nan, np.nan
    areas = np.abs(np.linalg.det(np.nan_to_num(jacobian)))

    tracks = trajectory(position, time, bodies=list(points))
    tracks["position_sd"] = tracks["position"].dims, sd
    tracks.coords["radius"] = "body", np.nanmedian(found.radius * np.sqrt(areas), axis=0)
    _warn_of_lost_bodies(tracks, frame)
    if plane is None:
        _warn_of_oblong_pixels(clip)
    return with_source(tracks, clip.path, projection)


def _checked_points(start: Any) -> dict[Hashable, Array]:
    given = plain(start)
    if not isinstance(given, Mapping) or not given:
        raise InputError(
            f'start must point at each body, as in {{"ball": (column, row)}}, not {start!r}.'
        )
    check_bodies(len(given))
    points = {}
    for name, point in given.items():
        ordered = isinstance(point, tuple | list | np.ndarray | xr.DataArray) and np.iterable(point)
        points[name] = np.array([number_in(x) for x in point] if ordered else [], float)
        if points[name].shape != (2,) or not np.isfinite(points[name]).all():
            raise InputError(f"The start of {name!r} must be (column, row), not {point!r}.")
    return points


def _checked_radii(radius: Any, names: list[Hashable]) -> dict[Hashable, float]:
    given = plain(radius)
    radii = {}
    for name, own in (given if isinstance(given, Mapping) else dict.fromkeys(names, given)).items():
        if name not in names:
            raise not_among("body", name, names)
        if (pixels := positive("radius", own)) is None:
            continue
        if pixels < _LEAST_RADIUS:
            raise InputError(f"radius is in pixels, even with scale or plane, so not {own!r}.")
        radii[name] = pixels
    return radii


def _warn_of_lost_bodies(tracks: xr.Dataset, frame: int) -> None:
    counts = tracks["position"].notnull().all("axis").sum("time")
    lost = tracks["body"].values[counts.values < min(_FEWEST_SIGHTINGS, tracks.sizes["time"])]
    if len(lost):
        warnings.warn(
            f"{lost.tolist()} could not be followed from frame {frame}. See what was taken for "
            "each with sd.plot_tracks, and pass a radius= or a frame= in which it shows clearly.",
            InferenceWarning,
            stacklevel=3,
        )


def _warn_of_oblong_pixels(clip: Clip) -> None:
    aspect = 1.0 if isinstance(clip, Folder) else pixel_aspect(clip.path)
    if abs(aspect - 1) > _SQUARE:
        warnings.warn(
            f"{clip.path} says that its pixels are {aspect:.3g} times as wide as high. If that is "
            "so, x and y have different units. Pass plane= to measure both.",
            InferenceWarning,
            stacklevel=3,
        )
