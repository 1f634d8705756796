"""Observations of bodies from those of their markers."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._arguments import check_limit
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import index_among, listed
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.graph.tracks import checked_time
from scmdyn.io.arrays import trajectory
from scmdyn.io.markers.linking import linked, may_be_mixed
from scmdyn.io.markers.poses import circumcentre, layout_of, poses_of, size_of
from scmdyn.io.markers.rigidity import rigid_groups
from scmdyn.io.tables.options import one_of
from scmdyn.io.tables.rotations import quaternions

_MOST_UNLABELLED = 200  # markers at once, whose every pair is compared
_SOFT = 0.2  # of a layout's size: the usual misfit of markers that are not on one rigid body
_CENTRAL = 0.3  # of that size: a marker so near the centre is a poor pointer
_RATE_FRAMES = 5  # to each side of a gap, which give the rate of turning across it


def from_markers(
    tracks: xr.Dataset,
    groups: Mapping[Any, Sequence[Hashable]] | None = None,
    *,
    centre: str = "mean",
) -> xr.Dataset:
    """A run of rigid bodies, from one whose `body` are markers, as `read_tracks` gives it.

    `groups={"puck": ["m1", "m2", "m3"]}` names each body's markers. By default, markers that keep
    their distances form the bodies 0, 1, …, and need not keep to their columns. The coordinate
    `markers` lists each body's own.

    `centre` is the point that `position` follows: the markers' `"mean"`, the `"first"` of them, or
    the centre of the `"circle"` through them. It stays the same point when some are hidden. In two
    axes, `angle` is the direction from it to the first marker that lies off it. In three,
    `orientation` is the turn since the first frame. What the markers in a frame do not fix is NaN.
    """
    one_of("centre", centre or "", ("mean", "first", "circle"))
    markers, names, time = _markers_in(tracks)
    if groups is None:
        markers, names, members = _unlabelled(markers, names, time)
    else:
        members = _labelled(groups, markers, names)
    listings = [", ".join(str(names[marker]) for marker in own) for own in members.values()]
    bodies = [
        _body(markers[:, own], centre, time, f"{body!r} ({listing})")
        for (body, own), listing in zip(members.items(), listings, strict=True)
    ]
    position, rotation = (np.stack(each, axis=1) for each in zip(*bodies, strict=True))
    rotations: dict[str, Any] = {}
    if np.isfinite(rotation).any():
        rotations["angle" if position.shape[-1] == 2 else "orientation"] = rotation
    run = trajectory(position, time, bodies=list(members), **rotations)
    kept = {name: own.variable for name, own in tracks.coords.items() if own.dims == ("time",)}
    return run.assign_coords(kept | {"markers": ("body", listings)}).assign_attrs(tracks.attrs)


def _markers_in(tracks: Any) -> tuple[Array, list[Hashable], Array]:
    position = tracks.get("position") if isinstance(tracks, xr.Dataset) else None
    if position is None or set(position.dims) != {"time", "body", "axis"} or not position.size:
        raise InputError(
            "from_markers takes one run with position(time, body, axis), in which each body is a "
            "marker. Pass the result of sd.read_tracks, sd.track_video or sd.trajectory."
        )
    axes = list(AXIS_NAMES[: position.sizes["axis"]])
    if set(position["axis"].values.tolist()) == set(axes):
        position = position.sel(axis=axes)
    time = checked_time(position["time"], 1)
    markers = trajectory(position.transpose("time", "body", "axis").values, time)["position"].values
    markers[~np.isfinite(markers).all(axis=-1)] = np.nan
    return markers, position["body"].values.tolist(), time


def _labelled(groups: Any, markers: Array, names: list[Hashable]) -> dict[Hashable, list[int]]:
    if not isinstance(groups, Mapping) or not groups:
        raise InputError(
            f'groups must list markers by body, as in {{"puck": ["m1", "m2"]}}, not {groups!r}.'
        )
    members = {}
    for body, given in groups.items():
        own = [index_among("marker", name, names) for name in listed("groups", given, names)]
        if not own or len(set(own)) < len(own) or isinstance(given, set | frozenset):
            raise InputError(f"The group {body!r} must list different markers, not {given!r}.")
        for marker in (marker for marker in own if np.isnan(markers[:, marker]).all()):
            raise InputError(f"Marker {names[marker]!r} is never seen. Leave it out of {body!r}.")
        members[body] = own
    return members


def _unlabelled(
    markers: Array, names: list[Hashable], time: Array
) -> tuple[Array, list[Hashable], dict[Hashable, list[int]]]:
    """The columns are kept as they are, unless linking the points anew makes more of them rigid."""
    seen = np.isfinite(markers[..., 0])
    if not seen.any():
        raise InputError("No marker is seen in any frame. Export the tracks again.")
    cure = "Pick some with tracks.sel(body=...), or pass groups."
    check_limit(int(seen.sum(axis=1).max()), _MOST_UNLABELLED, "markers without groups", cure)
    columns = np.flatnonzero(seen.any(axis=0))
    given, found, best = markers[:, columns], list[list[int]](), -1.0
    if len(columns) <= _MOST_UNLABELLED:
        found = rigid_groups(given)
        best = _rigid_pairs(given, found)
    if best < 0 or may_be_mixed(given):
        relinked, firsts = linked(markers, time)
        groups = rigid_groups(relinked)
        if _rigid_pairs(relinked, groups) > best:
            given, columns, found = relinked, firsts, groups
    return given, [names[column] for column in columns], dict(enumerate(found))


def _rigid_pairs(markers: Array, groups: list[list[int]]) -> int:
    """How many pairs of points, over all frames, the groups account for."""
    pairs = 0
    for own in (markers[:, group] for group in groups if len(group) > 1):
        counts = poses_of(layout_of(own), own).used.sum(axis=1)
        pairs += int(counts @ (counts - 1)) // 2
    return pairs


def _body(markers: Array, centre: str, time: Array, name: str) -> tuple[Array, Array]:
    """Its position, and its angle or its quaternion."""
    layout = layout_of(markers)
    if np.isnan(layout).any():
        raise InputError(
            f"The markers of {name} are never seen together, so their layout is unknown. Leave "
            "out those that are seen only alone."
        )
    poses, size = poses_of(layout, markers), size_of(layout)
    misfits = poses.misfit[poses.used.sum(axis=1) > 1]
    if len(misfits) and np.median(misfits) > _SOFT * size:
        raise InputError(
            f"The markers of {name} do not keep their distances. Check that they are on one rigid "
            "body, or leave groups out."
        )
    point = {"mean": layout.mean(axis=0), "first": layout[0], "circle": circumcentre(layout)}[
        centre
    ]
    if point is None:
        raise InputError(
            f'centre="circle" needs three markers that are not on a line, and {name} lacks them. '
            "Pass groups without it, or another centre."
        )
    position = poses.turn @ point + poses.shift
    position[~(poses.turned | poses.used.all(axis=1))] = np.nan
    if centre == "first":
        alone = np.isnan(position[:, 0]) & poses.used[:, 0]
        position[alone] = markers[alone, 0]
    turn = np.where(poses.turned[:, None, None], poses.turn, np.nan)
    if markers.shape[-1] == 3:
        start = np.nan_to_num(turn[poses.turned.argmax()])
        return position, quaternions(turn @ start.T, dict.fromkeys(AXIS_NAMES, 1))
    if markers.shape[-1] == 1:
        return position, np.full(len(time), np.nan)
    arms = layout - point
    pointer = turn @ arms[np.argmax(np.linalg.norm(arms, axis=1) > _CENTRAL * size)]
    return position, _unwrapped(np.arctan2(pointer[:, 1], pointer[:, 0]), time)


def _unwrapped(angle: Array, time: Array) -> Array:
    """Without jumps of a whole turn. Across a gap, the body turns as fast as it did nearby."""
    seen = np.flatnonzero(np.isfinite(angle))
    steps, spans = np.diff(np.unwrap(angle[seen])), np.diff(time[seen])
    rates = np.where(np.diff(seen) == 1, steps / spans, np.nan)
    for gap in np.flatnonzero(np.isnan(rates)):
        near = rates[max(gap - _RATE_FRAMES, 0) : gap + _RATE_FRAMES + 1]
        if np.isfinite(near).any():
            turns = np.rint((np.nanmean(near) * spans[gap] - steps[gap]) / (2 * np.pi))
            steps[gap] += 2 * np.pi * turns
    angle[seen[1:]] = angle[seen[:1]] + np.cumsum(steps)
    return angle
