"""Takes a clip from the frame that was pointed at to its end, and then back to its start."""

from array import array
from collections.abc import Hashable, Iterator, Mapping
from itertools import chain, combinations, islice
from math import hypot
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.footage.clips import Clip
from scmdyn.io.tracking.appearance import Appearance, Sighting
from scmdyn.io.tracking.following import Follower
from scmdyn.io.tracking.motion import Motion, unconfirmed
from scmdyn.io.tracking.nesting import narrowed
from scmdyn.io.tracking.opening import PICTURES, first_velocity
from scmdyn.io.tracking.outline import encloses
from scmdyn.io.tracking.pointing import Found, outlines_at
from scmdyn.io.tracking.pyramid import Pyramid

_UNSEEN = (np.nan,) * 7  # a centre, its covariance and a radius


class Measured(NamedTuple):
    """Over `[frame, body]`, in pixels, and NaN where a body was not seen."""

    centre: Array
    covariance: Array
    radius: Array
    suspects: Array  # [frame]: whether it looks like the one before


def measured(
    clip: Clip, frame: int, points: Mapping[Hashable, Array], radii: Mapping[Hashable, float]
) -> Measured:
    forwards = map(Pyramid, clip.forwards(frame))
    if (start := next(forwards, None)) is None:
        raise InputError(
            f"frame={frame} is past the end of {clip.path}, whose frames are 0 to "
            f"{len(clip.stamps) - 1}."
        )
    outlines = [_outlines(start, frame, name, points, radii.get(name)) for name in points]
    backwards = map(Pyramid, clip.backwards(frame))
    after, before = list(islice(forwards, PICTURES)), list(islice(backwards, PICTURES))
    with tqdm(desc="Tracking", unit=" frames", delay=1, disable=None, leave=False) as bar:
        for near, far in (
            (after, clip.forwards(frame + 1 + len(after))),
            (before, clip.backwards(frame - len(before))),
        ):
            outlines = narrowed(start, outlines, chain(near, map(Pyramid, far)))
        bodies = [own[-1] for own in outlines]
        _check_apart(dict(zip(points, bodies, strict=True)), frame)

        velocities = [first_velocity(body, start, after, before) for body in bodies]
        moving = [_moving(*pair) for pair in zip(bodies, velocities, strict=True)]
        later, same_as_last = _followed(clip, chain(after, forwards), frame, 1, start, moving, bar)
        turned = []
        for index, (body, velocity) in enumerate(zip(bodies, velocities, strict=True)):
            if len(later) and not same_as_last[0] and np.isfinite(later[0, index, 0]):
                velocity = later[0, index, :2] - body.seen.centre
            turned.append(_moving(body, None if velocity is None else -velocity))
        pictures = chain(before, backwards)
        earlier, same_as_next = _followed(clip, pictures, frame, -1, start, turned, bar)
    own = np.array([[_numbers(seen) for _, seen in bodies]])
    table = np.concatenate([earlier[::-1], own, later])
    suspects = np.array([False, *same_as_next[::-1], *same_as_last])
    covariance = table[..., 2:6].reshape(*table.shape[:2], 2, 2)
    return Measured(table[..., :2], covariance, table[..., 6], suspects)


def _outlines(
    picture: Pyramid,
    frame: int,
    name: Hashable,
    points: Mapping[Hashable, Array],
    radius: float | None,
) -> list[Found]:
    """Those that could be the named body's. One that holds another point too is a last resort."""
    point, others = points[name], [own for other, own in points.items() if other != name]
    where = f"The point ({point[0]:g}, {point[1]:g}) of {name!r}"
    if picture.margin(point) < -1 or (radius or 0) > picture.size.max() / 2:
        columns, rows = picture.size
        raise InputError(
            f"{where}, or its radius, is outside the picture, which has {columns} columns and "
            f"{rows} rows. Give (column, row) in pixels from the top left corner."
        )
    if not (outlines := outlines_at(picture, point, radius)):
        sized = f" of a radius near {radius:g} pixels" if radius else ""
        raise InputError(
            f"{where} is on nothing{sized} that stands out in frame {frame}. Give the (column, "
            "row) of the body's middle from the top left corner, and a frame= in which all of "
            "it shows."
        )
    alone = [own for own in outlines if not any(encloses(own.seen, other) for other in others)]
    return alone or outlines


def _check_apart(bodies: Mapping[Hashable, Found], frame: int) -> None:
    for (a, (_, first)), (b, (_, second)) in combinations(bodies.items(), 2):
        if hypot(*(first.centre - second.centre)) < min(first.shape[0], second.shape[0]) / 2:
            raise InputError(
                f"{a!r} and {b!r} are on one body in frame {frame}. Point at the middle of each, "
                "and give their radius= in pixels or a frame= in which they are apart."
            )


def _moving(body: Found, velocity: Array | None) -> tuple[Appearance, Motion]:
    return body.look, Motion.starting(body.seen.centre, velocity)


def _followed(
    clip: Clip,
    pictures: Iterator[Pyramid],
    frame: int,
    direction: int,
    start: Pyramid,
    bodies: list[tuple[Appearance, Motion]],
    bar: tqdm,
) -> tuple[Array, list[bool]]:
    follower, table, repeats = Follower(start, bodies), array("d"), []
    for picture in pictures:
        frame += direction
        elapsed = direction * (clip.stamps[frame] - clip.stamps[frame - direction]) * clip.rate
        sightings, repeated = follower.step(picture, elapsed if elapsed > 0 else 1.0)
        for seen in sightings:
            table.extend(_numbers(seen))
        repeats.append(repeated)
        bar.update()
    found = np.array(table).reshape(-1, len(bodies), len(_UNSEEN))
    for own, (look, motion) in zip(found.swapaxes(0, 1), bodies, strict=True):
        own[unconfirmed(own[:, :2], motion, look.radius)] = np.nan
    return found, repeats


def _numbers(seen: Sighting | None) -> tuple[float, ...]:
    return _UNSEEN if seen is None else (*seen.centre, *seen.covariance.flat, seen.shape[0])
