"""Finds the body that a point is on: its centre, its size and its colours.

Circles and ellipses around the point are scored by the change of colour across them, as in
Daugman's (1993) integro-differential operator. Several may have a clear outline: the body's, those
of marks on it, and those of things behind it. `nesting.py` chooses among them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from scmdyn._arrays import Array
from scmdyn.io.tracking.appearance import LOOSE, Appearance, Sighting, first_appearance, tones_of
from scmdyn.io.tracking.outline import fit_outline, spokes_of
from scmdyn.io.tracking.pyramid import Pyramid

_SMALLEST, _LARGEST = 2.0, 0.3  # radii: in pixels, and as a share of the picture's shorter side
_GROWTH = 1.14  # from one radius to the next
_LEEWAY = 1.3  # the factor by which a given radius may be off
_GRID = np.mgrid[-4:5, -4:5].reshape(2, -1).T * 0.2
_OFFSETS = _GRID[np.hypot(*_GRID.T) < 0.85]  # of the centre from the point, in radii
_OFF_CENTRE = 1 - 0.3 * np.square(_OFFSETS).sum(axis=1)  # people point at the middle
_SIDES = np.array([0.8, 1.2])  # in radii: where the colours within and without are compared
_PIXELS = 5  # that a radius spans at least
#: Stretches: a circle, ellipses of 2 to 1 in four directions, and of 4 to 1 in two.
_STRETCHES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1.8, 0), (-1.8, 0)]) / 3
_SHAPES = np.array([(1, *stretch, 0, 0) for stretch in _STRETCHES])
_ODDS = np.where(_STRETCHES.any(axis=1), 0.8, 1)[:, None]  # most bodies are round
_SPOKES = np.array([spokes_of(shape)[::2] for shape in _SHAPES])  # [shape, ray, 2]
_CENTRES = _OFFSETS * np.abs(_SPOKES).max(axis=1, keepdims=True)  # [shape, offset, 2]
_SAMPLES = np.array([_CENTRES[:, :, None] + side * _SPOKES[:, None] for side in _SIDES], "float32")
_WEAKER = slice(2, 10)  # those of the 16 rays that score, from the weakest up
_SUM = np.ones((1, 3), np.float32)
_FAINTEST = 12.0  # levels of 255, across the outline
_RIVAL = 0.35  # of the best score, which a larger outline needs
_OTHER_COLOUR = 0.2  # of a mark's contrast: the least by which its body's mean tone differs
_OF_A_PAIR = 0.65  # the radius of a disc, over that of the outline of two that touch
_TINT = 0.2  # radians, by which the colour of a shadow may differ from that of the ground
_ROUND = 0.06  # in radii: the most that a circle is stretched
_LEAST_SUPPORT, _ROUND_SUPPORT, _CLEAR_SUPPORT = 0.55, 0.7, 0.8
_CLEAR_SCATTER = 0.08  # in radii
_TURNING = 0.5  # the share by which a shape that is not round may change in the first frame
_WITHIN = np.sqrt(np.linspace(0.02, 0.7, 8))  # in radii: rings of equal area
_AROUND = np.array([1.3, 1.5])


class Found(NamedTuple):
    look: Appearance
    seen: Sighting


class _Guess(NamedTuple):
    score: float
    centre: Array
    shape: Array


def outlines_at(picture: Pyramid, point: Array, radius: float | None) -> list[Found]:
    """Those around the point that could be the body's, from the smallest up."""
    low, high = _SMALLEST, _LARGEST * picture.size.min()
    if radius is not None:
        low, high = radius / _LEEWAY, radius * _LEEWAY
    radii = np.exp(np.arange(np.log(low), np.log(high), np.log(_GROWTH)))
    sharp, isolated = zip(*(_best_of_size(picture, point, each) for each in radii), strict=True)
    found: list[tuple[float, Found]] = []
    for guess in _peaks(sharp, _RIVAL) + _peaks(isolated, 0.0):
        body = _refined(picture, guess)
        if body and not any(_is_same(body.seen, other.seen) for _, other in found):
            found.append((guess.score, body))
    if not found:
        return []
    _, best = max(found, key=lambda each: each[0])
    bodies = sorted((body for _, body in found), key=lambda body: body.look.radius)
    return [
        body
        for body in bodies
        if (body.look.radius <= best.look.radius or _could_bear(body.seen, best.seen))
        and not any(_is_with_shadow(body, other.seen) for other in bodies)
    ]


def _peaks(guesses: Sequence[_Guess], share: float) -> list[_Guess]:
    """Those that beat the next sizes up and down, and have that share of the best score."""
    scores = np.array([-np.inf, *(guess.score for guess in guesses), -np.inf])
    peaks = (scores[1:-1] >= scores[:-2]) & (scores[1:-1] > scores[2:])
    peaks &= scores[1:-1] > max(_FAINTEST, share * scores.max())
    return [guesses[index] for index in np.flatnonzero(peaks).tolist()]


def _is_same(first: Sighting, second: Sighting) -> bool:
    apart = np.abs([*(first.centre - second.centre), *(first.shape - second.shape)])
    return bool(apart.max() < LOOSE * first.shape[0])


def _could_bear(larger: Sighting, mark: Sighting) -> bool:
    """Whether it could be a body with that mark, and not a row of things like the mark."""
    is_several = mark.shape[0] < _OF_A_PAIR * larger.shape[0] or not _is_round(larger)
    return _is_clear(larger) and not (is_several and _is_clear(mark) and _is_alike(larger, mark))


def _is_with_shadow(larger: Found, ball: Sighting) -> bool:
    """Whether it is that ball, drawn out to one side by its shadow."""
    look, seen = larger
    is_drawn_out = _OF_A_PAIR < ball.shape[0] / look.radius < 1 and not _is_round(seen)
    has_shade = any(_is_shade(tone, seen.outside) for tone in look.palette)
    is_ball = _is_round(ball) and _is_clear(ball)
    return is_drawn_out and is_ball and (has_shade or _is_alike(seen, ball))


def _is_alike(first: Sighting, second: Sighting) -> bool:
    return bool(np.linalg.norm(first.inside - second.inside) < _OTHER_COLOUR * second.contrast)


def _is_shade(tone: Array, ground: Array) -> bool:
    light = tone @ ground / (ground @ ground + 1)
    return bool(light < 1 and np.linalg.norm(tone - light * ground) < _TINT * np.linalg.norm(tone))


def _is_round(seen: Sighting) -> bool:
    return bool(np.linalg.norm(seen.shape[1:]) < _ROUND * seen.shape[0])


def _best_of_size(picture: Pyramid, point: Array, radius: float) -> tuple[_Guess, _Guess]:
    """The sharpest outline, and the best with one colour all around it, as a patterned ball has."""
    places = (np.float32(radius) * _SAMPLES).view(np.complex64) + np.complex64(complex(*point))
    colours = picture.colours(places.view(np.float32).reshape(2, -1, 2), radius, _PIXELS)
    inner, outer = colours.reshape(2, -1, _SPOKES.shape[1], 3)
    across = _length(outer - inner)
    # Texture changes as much along a curve as across it, and an outline does not.
    within, without = (_length(side - np.roll(side, 1, axis=1)) for side in (inner, outer))
    sharpness = np.sort(across - 2 * np.minimum(within, without))[:, _WEAKER].mean(axis=-1)
    isolation = np.sort(across)[:, _WEAKER].mean(axis=-1) - 2 * without.max(axis=-1)

    def best(scores: Array) -> _Guess:
        scores = scores.reshape(len(_SHAPES), -1) * _ODDS * _OFF_CENTRE
        shape, offset = np.unravel_index(scores.argmax(), scores.shape)
        centre = point + radius * _CENTRES[shape, offset]
        return _Guess(float(scores[shape, offset]), centre, radius * _SHAPES[shape])

    return best(sharpness), best(isolation)


def _length(colours: Array) -> Array:
    return np.sqrt(cv2.transform(colours * colours, _SUM))


def _refined(picture: Pyramid, guess: _Guess) -> Found | None:
    """Colours and outline in turn, since each is found from the other."""
    centre, shape = guess.centre, guess.shape
    for scatter in (0.1, 0.05):
        look = _appearance(picture, centre, shape)
        seen = fit_outline(picture, replace(look, scatter=scatter, change=scatter), centre)
        if seen is None:
            return None
        centre, shape = seen.centre, seen.shape
    assert seen is not None
    if seen.support < _LEAST_SUPPORT:
        return None
    look = _appearance(picture, centre, shape)
    scatter = min(2 * seen.scatter, LOOSE)  # its first fit is no proof of the next
    change = scatter + _TURNING * np.linalg.norm(shape[1:]) / shape[0]
    look = replace(look, tone=seen.inside, contrast=seen.contrast, scatter=scatter, blur=seen.blur)
    return Found(replace(look, change=change), seen)


def _appearance(picture: Pyramid, centre: Array, shape: Array) -> Appearance:
    spokes = spokes_of(shape)
    inside, outside = (
        tones_of(picture.colours(centre + rings[:, None, None] * spokes, shape[0], 2 * _PIXELS))
        for rings in (_WITHIN, _AROUND)
    )
    return first_appearance(shape, inside.reshape(-1, 3), outside.reshape(-1, 3))


def _is_clear(seen: Sighting) -> bool:
    least = _ROUND_SUPPORT if _is_round(seen) else _CLEAR_SUPPORT  # chance seldom draws a circle
    return seen.support >= least and seen.scatter < _CLEAR_SCATTER
