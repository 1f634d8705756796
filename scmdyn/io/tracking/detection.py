"""Finds the things in a part of a picture that look like a body."""

import cv2
import numpy as np

from scmdyn._arrays import Array
from scmdyn.io.tracking.appearance import Appearance, Sighting, tones_of
from scmdyn.io.tracking.outline import RAYS, fit_outline
from scmdyn.io.tracking.pyramid import Pyramid

_PIXELS = 2.0  # that a radius spans at least
_CENTRE, _SURROUND = 0.6, 1.2  # in radii: the sds of the two Gaussians
_OF_A_DISC = np.exp(-0.5 / _SURROUND**2) - np.exp(-0.5 / _CENTRE**2)  # their difference there
_ADJACENT = np.ones((3, 3), np.uint8)
_WEAKEST = 0.2  # of that, for a blob
_WITHIN = 0.7 * np.vstack([(0, 0), RAYS[::4]])  # in radii: where two pictures are compared
_CHANGED = 0.15  # of the contrast, for a place whose colour is no longer the same
#: The share of an outline that must show. With less, a body counts as hidden.
_LEAST_SUPPORT = 0.5
_CLEAR_SUPPORT = 0.65
_SMEAR_SUPPORT = 0.7
_CHANCE = 2.0  # the support that stray edges give, for each radius of their scatter
_LEAST_SMEAR = (
    0.92  # of the usual radius. A smaller outline may be of a body that is partly hidden.
)
_MOST_ODDNESS, _CLEAR_ODDNESS = 7.0, 4.5


def sighting_near(picture: Pyramid, look: Appearance, place: Array) -> Sighting | None:
    """The body, if it is within about half a radius of `place`."""
    if picture.margin(place) < -look.radius / 2:
        return None
    seen = _judged(look, fit_outline(picture, look, place))
    if seen is not None and _fits(seen, _LEAST_SUPPORT):
        return seen
    # A body that is struck becomes a smear, with another shape but a whole outline.
    seen = _judged(look, fit_outline(picture, look.loosened(), place))
    if seen is None or seen.shape[0] < _LEAST_SMEAR * look.radius:
        return None
    return seen if _fits(seen, _SMEAR_SUPPORT) else None


def is_whole(seen: Sighting) -> bool:
    return _evidence(seen) >= _CLEAR_SUPPORT


def is_clear(seen: Sighting) -> bool:
    """Whether it would pass for the body even where that is not expected."""
    return is_whole(seen) and seen.oddness < _CLEAR_ODDNESS


def blobs(picture: Pyramid, look: Appearance, around: Array, reach: float) -> tuple[Array, Array]:
    """The places `[blob, 2]` of spots of the body's colours and size, and their strengths.

    They are the peaks of a difference of Gaussians (Lindeberg 1998), and the body's is about 1.
    """
    image, pixel = picture.level(look.half_width, _PIXELS)
    radius, half = look.radius / pixel, (reach + 2 * look.radius) / pixel
    left, top = np.maximum(around / pixel - half, 0).astype(int)
    right, bottom = np.maximum(around / pixel + half + 1, 0).astype(int)
    window = image[top:bottom, left:right]
    if min(window.shape[:2]) < 3:
        return np.zeros((0, 2)), np.zeros(0)
    unlikeness = np.minimum(look.unlikeness(tones_of(window)) / np.float32(look.contrast), 1)
    centre, surround = (
        cv2.GaussianBlur(unlikeness, (0, 0), sd * radius) for sd in (_CENTRE, _SURROUND)
    )
    response = surround - centre
    peaks = (response > _WEAKEST * _OF_A_DISC) & (response >= cv2.dilate(response, _ADJACENT))
    rows, columns = np.divmod(np.flatnonzero(peaks), peaks.shape[1])
    places = pixel * np.stack([columns + left, rows + top], axis=-1).astype(float)
    within = np.hypot(*(places - around).T) <= reach
    return places[within], response[rows, columns][within] / _OF_A_DISC


def has_changed(before: Pyramid, now: Pyramid, look: Appearance, places: Array) -> Array:
    """For each of `places[place, 2]`, whether the pictures differ where a body there would be."""
    samples = places[:, None] + look.half_width * _WITHIN
    first, second = (
        tones_of(picture.colours(samples, look.half_width, _PIXELS)) for picture in (before, now)
    )
    return np.linalg.norm(first - second, axis=-1).mean(axis=1) > _CHANGED * look.contrast


def _evidence(seen: Sighting) -> float:
    return seen.support - _CHANCE * seen.scatter


def _judged(look: Appearance, seen: Sighting | None) -> Sighting | None:
    return None if seen is None else seen._replace(oddness=look.oddness(seen))


def _fits(seen: Sighting, support: float) -> bool:
    return _evidence(seen) >= support and seen.oddness < _MOST_ODDNESS
