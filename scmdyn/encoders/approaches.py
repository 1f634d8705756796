"""Finds the closest approaches at which two things may have touched."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scmdyn._arrays import Array
from scmdyn.encoders.tracks import Tracks
from scmdyn.physics.pivot import Pivot
from scmdyn.physics.wall import Wall

_APART = 4  # frames on either side within which an approach is the closest
_RESTING = np.array([2, 5, 8])  # frames at which resting things are still touching


class Contacts(NamedTuple):
    """The contacts that act, with their columns of `values`. A column of -1 is none."""

    edge: Array
    ends: Array
    radius: Array  # [contact, end]
    point: Array  # [contact, axis], of a wall or a pivot
    normal: Array  # [contact, axis], of a wall
    restitution: Array
    friction: Array


class Approaches(NamedTuple):
    """One row for each moving end of each approach. `twin` is the other end's row, or its own."""

    run: Array
    frame: Array
    contact: Array
    body: Array
    twin: Array
    gap: Array
    slack: Array  # how far the priors let the gap be from its typical value
    resting: Array  # whether the gap stays closed on both sides
    staying: Array  # or at least afterwards


def contacts_of(tracks: Tracks) -> Contacts:
    scene = tracks.scene
    # The network knows balls, walls and pivots. What other fixtures do shows as misfit in flights.
    unread = {p.ends[0] for p in scene.fixtures if not isinstance(p.part, Wall | Pivot)}
    acting = [c for c in scene.contacts if scene.acts(c) and c.ends[1] not in unread]
    ends = np.array([contact.ends for contact in acting], np.intp).reshape(-1, 2)

    def of_far_end(*names: str) -> Array:
        columns = np.full((len(scene.nodes), scene.axes), -1)
        for placement in scene.placements:
            for name in set(names).intersection(placement.columns):
                columns[placement.ends[0]] = placement.columns[name]
        return columns[ends[:, 1]]

    def of_edge(name: str) -> Array:
        return np.array([contact.columns.get(name, [-1])[0] for contact in acting], np.intp)

    radius = np.append(scene.of_bodies("radius"), [-1] * (len(scene.nodes) - len(scene.bodies)))
    return Contacts(
        np.array([contact.edge for contact in acting], np.intp),
        ends,
        radius.astype(np.intp)[ends],
        of_far_end("wall_point", "pivot_position"),
        of_far_end("wall_normal"),
        of_edge("restitution"),
        of_edge("friction"),
    )


def closest_approaches(tracks: Tracks, contacts: Contacts) -> Approaches:
    bodies, last = len(tracks.scene.bodies), len(tracks.clock) - 1
    gap = _gaps(tracks, contacts)
    falling = gap[..., 1:] < gap[..., :-1]
    contact, run, frame = np.nonzero(falling[..., :-1] & ~falling[..., 1:])
    frame = frame + 1
    ends = contacts.ends[contact]
    ends = np.where(ends < bodies, ends, ends[:, :1])

    def nearby(offsets: ArrayLike) -> Array:
        return gap[contact, run, (frame + np.reshape(offsets, (-1, 1))).clip(0, last)]

    least = gap[contact, run, frame]
    blind = tracks.blind[run, frame, ends.T].max(axis=0)
    slack = _slack(tracks, contacts, contact, tracks.position[run, frame, ends[:, 0]])
    near = 4 * tracks.noise[run] + 3 * slack + 0.02 * tracks.radii[ends[:, 0]]
    near += 0.6 * (nearby([-1, 1]).max(axis=0) - least) + 3 * blind * tracks.speed[run]
    contact, run, frame, ends, least, slack = (
        each[least < near] for each in (contact, run, frame, ends, least, slack)
    )
    kept = least == nearby(np.arange(-_APART, _APART + 1)).min(axis=0)
    kept &= tracks.present[run, frame, ends.T].all(axis=0)
    staying, stayed = (
        nearby(side * _RESTING).max(axis=0) - least < 6 * tracks.noise[run] for side in (1, -1)
    )

    first = np.flatnonzero(kept)
    paired = np.flatnonzero(ends[first, 0] != ends[first, 1])
    rows = np.append(first, first[paired])
    end = (np.arange(len(rows)) >= len(first)).astype(np.intp)
    twin = np.append(np.arange(len(first)), paired)
    twin[paired] = np.flatnonzero(end)
    own = run[rows], frame[rows], contact[rows], ends[rows, end], twin
    return Approaches(*own, least[rows], slack[rows], (stayed & staying)[rows], staying[rows])


def supports(
    tracks: Tracks, contacts: Contacts, frames: Array
) -> Iterator[tuple[int, Array, Array]]:
    """A body, a wall's normal, and `[group, run]`: is it on that wall in all `frames[group, :]`?"""
    walls = Contacts(*(field[contacts.normal[:, 0] >= 0] for field in contacts))
    runs = len(tracks.seen)
    for index, gap in enumerate(_gaps(tracks, walls)):
        body, normal = walls.ends[index, 0], tracks.typical[walls.normal[index]]
        slack = _slack(tracks, walls, np.full(runs, index), tracks.position[:, 0, body])
        near, around = 4 * tracks.noise + 3 * slack, gap.T[frames]
        held = (around.max(axis=1) < near) & (np.ptp(around, axis=1) < 6 * tracks.noise)
        if held.any():
            yield body, normal / np.linalg.norm(normal), held


def _gaps(tracks: Tracks, contacts: Contacts) -> Array:
    """`gap[contact, run, time]`, with each unknown at its prior median."""
    values = np.append(tracks.typical, 0.0)
    own, far = contacts.ends.T
    wall = contacts.normal[:, 0] >= 0
    pair = far < len(tracks.scene.bodies)
    pivot = ~wall & ~pair
    point, normal = values[contacts.point], values[contacts.normal[wall]]
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    axes = list(enumerate(np.ascontiguousarray(tracks.position.transpose(3, 2, 0, 1))))
    gap = np.empty((len(own), *tracks.located.shape[:2]))
    gap[pair] = np.sqrt(sum((x[own[pair]] - x[far[pair]]) ** 2 for _, x in axes))
    gap[pivot] = np.sqrt(sum((x[own[pivot]] - point[pivot, i, None, None]) ** 2 for i, x in axes))
    gap[wall] = sum(
        (x[own[wall]] - point[wall, i, None, None]) * normal[:, i, None, None] for i, x in axes
    )
    gap -= values[contacts.radius].sum(axis=1)[:, None, None]
    return gap


def _slack(tracks: Tracks, contacts: Contacts, contact: Array, position: Array) -> Array:
    prior, values = tracks.prior, np.append(tracks.typical, 0.0)
    one = np.ones(len(prior))
    spread = np.append(prior.values(one) - prior.values(-one), 0.0) / 2
    length = np.linalg.norm(values[contacts.normal], axis=1)
    tilt = np.linalg.norm(spread[contacts.normal], axis=1) / np.where(length > 0, length, 1.0)
    fixed = spread[contacts.radius].sum(axis=1) + np.linalg.norm(spread[contacts.point], axis=1)
    lever = np.linalg.norm(position - values[contacts.point[contact]], axis=1)
    return fixed[contact] + tilt[contact] * lever
