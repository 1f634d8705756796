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
from scmdyn.io.tracking.opening import PICTURES, first_motion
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
    later_pictures = map(Pyramid, clip.forwards(frame))
    opening = list(islice(later_pictures, PICTURES))
    if not opening:
        raise InputError(
            f"frame={frame} is past the end of {clip.path}, whose frames are 0 to "
            f"{len(clip.stamps) - 1}."
        )
    start = opening[0]
    outlines = [_outlines(start, frame, name, points[name], radii.get(name)) for name in points]
    with tqdm(desc="Tracking", unit=" frames", delay=1, disable=None, leave=False) as bar:
        again = map(Pyramid, clip.forwards(frame + PICTURES))
        outlines = narrowed(start, outlines, chain(opening[1:], again))
        outlines = narrowed(start, outlines, map(Pyramid, clip.backwards(frame)))
        bodies = [own[-1] for own in outlines]
        _check_apart(dict(zip(points, bodies, strict=True)), frame)

        moving = [(body.look, first_motion(opening, body)) for body in bodies]
        pictures = chain(opening[1:], later_pictures)
        later, same_as_last = _followed(clip, pictures, frame, 1, start, moving, bar)
        turned = [(look, Motion(seen.centre, 0.0)) for look, seen in bodies]
        if len(later) and not same_as_last[0]:
            turned = [
                (look, motion.before(following[:2]))
                for (look, motion), following in zip(turned, later[0], strict=True)
            ]
        backwards = map(Pyramid, clip.backwards(frame))
        earlier, same_as_next = _followed(clip, backwards, frame, -1, start, turned, bar)
    own = np.array([[_numbers(seen) for _, seen in bodies]])
    table = np.concatenate([earlier[::-1], own, later])
    suspects = np.array([False, *same_as_next[::-1], *same_as_last])
    covariance = table[..., 2:6].reshape(*table.shape[:2], 2, 2)
    return Measured(table[..., :2], covariance, table[..., 6], suspects)


def _outlines(
    picture: Pyramid, frame: int, name: Hashable, point: Array, radius: float | None
) -> list[Found]:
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
    return outlines


def _check_apart(bodies: Mapping[Hashable, Found], frame: int) -> None:
    for (a, (_, first)), (b, (_, second)) in combinations(bodies.items(), 2):
        if hypot(*(first.centre - second.centre)) < min(first.shape[0], second.shape[0]) / 2:
            raise InputError(
                f"{a!r} and {b!r} are on one body in frame {frame}. Point at the middle of each, "
                "and give their radius= in pixels or a frame= in which they are apart."
            )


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
