"""Places a body to a fraction of a pixel, by fitting its outline to the edges around it.

Edges are sought along rays from the centre, as in RAPiD (Harris and Stennett 1990), and fitted with
Tukey's biweight, so that a cable, a finger or a touching body does not pull the result. The outline
is an ellipse that may bulge into a rectangle. It is symmetric about its centre, which therefore
cannot drift as the shape is learned, and does not move as the body spins.

A shape is five lengths: the mean radius, the cosine and sine terms of its stretch, and those of its
corners.
"""

from math import hypot
from typing import NamedTuple

import cv2
import numpy as np

from scmdyn._arrays import Array
from scmdyn.io.tracking.appearance import Appearance, Sighting, tones_of
from scmdyn.io.tracking.pyramid import Pyramid

_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
RAYS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=-1)
_ACROSS = np.stack([-RAYS[:, 1], RAYS[:, 0]], axis=-1)
#: The symmetric matrices that the first three terms of a shape multiply.
_STRETCHES = np.array([[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]]], float)
_STRETCHED_RAYS = np.einsum("kab,rb->rka", _STRETCHES, RAYS)
_CORNERS = np.stack([np.cos(4 * _ANGLES), np.sin(4 * _ANGLES)], axis=-1)
_CORNER_SLOPES = 4 * _CORNERS[:, ::-1] * (-1, 1)
_EACH_RAY = np.arange(len(RAYS))

_STEP = 0.05  # between the samples of a ray, in radii
_STEPS = np.arange(0, 2.3, _STEP)  # far enough for the smear of a fast body
_INDICES = np.arange(len(_STEPS))
_BEHIND, _AHEAD = (np.clip(_INDICES + side, 0, _INDICES[-1]) for side in (-4, 4))  # of an edge
_CORE = np.where(_STEPS < 0.75, _STEPS, 0) / _STEPS[_STEPS < 0.75].sum()  # weights by area
_DERIVATIVE = np.array([[-1, -4, -5, 0, 5, 4, 1]], np.float32) / 32  # of a Gaussian
_SUM = np.ones((1, 3), np.float32)
_PIXELS = 8  # that a radius spans at least, where the picture allows
_FOOT = 0.35  # of an edge's steepest slope: where it is taken to end
_FAINTEST = 0.12  # of the usual contrast, for an edge
_NARROWEST = 0.15  # in radii: no outline comes nearer to its centre

_REACHES = (0.3, 0.2, 0.15, 0.15)  # in radii: how far from the outline each pass looks for edges
_SHIFTS = np.mgrid[-6:7, -6:7].reshape(2, -1) / 12  # in radii: the centres that are first tried
_AGREEING = 0.75 * len(RAYS)  # edges that fit the first centre, so that no other need be tried
_SETTLED = 0.08  # in radii: a correction after which the same edges would be found again
_TUKEY = 3.5  # the sds beyond which an edge is another thing's
_LEEWAYS = (1.0, 0.4, 0.0)  # of the sd of the shape: added to the edges' in each reweighting
_RAYS_PER_ERROR = 3  # neighbouring rays share pixels, and blocks of the compression
_LEAST_SD = 0.12  # pixels, of an edge
_SD_PER_WIDTH = 0.25  # a blurred edge is less sure
_LEAST_CHANGE = 0.015  # in radii, the sd of a term of the shape from frame to frame
_FLOOR = 0.02  # pixels: what a centre's error is at best
_FEWEST_EDGES = 0.35 * len(RAYS)


class _Edges(NamedTuple):
    """One on each ray. Lengths are shares of the way to the outline."""

    distance: Array
    width: Array
    rise: Array  # in unlikeness to the body, from its inner side to its outer
    found: Array
    inside: Array  # the tone of the ray's part within the body
    outside: Array


def spokes_of(shape: Array) -> Array:
    """`[ray, 2]`, from the centre to the outline."""
    return RAYS @ _stretch(shape) * (1 + _CORNERS @ shape[3:] / shape[0])[:, None]


def encloses(seen: Sighting, place: Array) -> bool:
    return hypot(*np.linalg.solve(_stretch(seen.shape), place - seen.centre)) < 1


def fit_outline(picture: Pyramid, look: Appearance, near: Array) -> Sighting | None:
    """The outline of a body that looks so, within about half a radius of `near`."""
    centre, shape, radius = near, look.shape, look.radius
    for reach in _REACHES:
        edges = _edges(picture, look, centre, spokes_of(shape), reach)
        if np.count_nonzero(edges.found) < _FEWEST_EDGES:
            return None
        # A body whose blur has changed has another shape too.
        blur = float(edges.width @ edges.found) / np.count_nonzero(edges.found)
        slack = abs(blur - (look.blur or blur))
        change = radius * max(look.change, slack, _LEAST_CHANGE)
        stiffness = np.diag([radius**-2] * 2 + [change**-2] * len(shape))
        least = max(look.scatter, _SD_PER_WIDTH * slack, _LEAST_SD / radius)
        sd = radius * np.maximum(_SD_PER_WIDTH * edges.width, least)

        design, residual = _jacobian(shape), shape[0] * (edges.distance - 1)
        target = residual + design[:, 2:] @ (shape - look.shape)
        if reach == _REACHES[0] and _biweight(residual / sd) @ edges.found < _AGREEING:
            coarse = sd + _LEEWAYS[0] * change
            residual = _after_best_shift(residual, radius * design[:, :2], coarse, edges.found)
        for leeway in _LEEWAYS:
            weights = edges.found * _biweight(residual / (sd + leeway * change))
            weighted = design.T * (weights / (_RAYS_PER_ERROR * sd**2))
            precision = weighted @ design + stiffness
            solution = np.linalg.solve(precision, weighted @ target)
            residual = target - design @ solution
        centre, was, shape = centre + solution[:2], shape, look.shape + solution[2:]
        if shape[0] - max(hypot(*shape[1:3]), hypot(*shape[3:])) < _NARROWEST * radius:
            return None
        if max(*np.abs(solution[:2]), *np.abs(shape - was)) < _SETTLED * radius:
            break
    kept = edges.found & (np.abs(residual) < (_TUKEY - 1) * sd)
    count = np.count_nonzero(kept)
    if count < _FEWEST_EDGES:
        return None
    share = kept / count
    variance = share @ np.square(residual / sd) * count / (count - len(solution))
    return Sighting(
        centre=centre,
        covariance=variance * np.linalg.inv(precision)[:2, :2] + _FLOOR**2 * np.eye(2),
        shape=shape,
        support=count / len(RAYS),
        scatter=float(np.sqrt(share @ residual**2 * count / (count - len(solution))) / radius),
        blur=blur,
        inside=share @ edges.inside,
        outside=share @ edges.outside,
        contrast=float(share @ edges.rise),
    )


def _stretch(shape: Array) -> Array:
    return np.array([[shape[0] + shape[1], shape[2]], [shape[2], shape[0] - shape[1]]])


def _jacobian(shape: Array) -> Array:
    """`[ray, 7]`: how the outline moves along each ray, with its centre and with its shape."""
    normals = RAYS - (_CORNER_SLOPES @ shape[3:] / shape[0])[:, None] * _ACROSS
    by_centre = shape[0] * normals @ np.linalg.inv(_stretch(shape))
    by_stretch = (_STRETCHED_RAYS @ by_centre[..., None])[..., 0]
    return np.concatenate([by_centre, by_stretch, _CORNERS], axis=1)


def _edges(
    picture: Pyramid, look: Appearance, centre: Array, spokes: Array, reach: float
) -> _Edges:
    """On each ray, the steepest change away from the body's colours that is near the outline."""
    places = (complex(*centre) + spokes.view(complex) * _STEPS)[..., None].view(float)
    colours = picture.colours(places, look.half_width, _PIXELS)
    tones = tones_of(colours)
    unlikeness = look.unlikeness(tones)
    slopes = _slopes(colours)
    steepness = np.sqrt(cv2.transform(slopes * slopes, _SUM))
    nearness = np.exp(-0.5 * np.square((_STEPS - 1) / reach))
    peak = (steepness * nearness * _is_leaving(unlikeness, look)).argmax(axis=1)

    # The edge lies at the centroid of the slope around that peak, however blurred it is.
    along = (slopes @ slopes[_EACH_RAY, peak, :, None])[..., 0]
    along -= _FOOT * along[_EACH_RAY, peak, None]
    flat, beyond = along <= 0, peak[:, None] < _INDICES
    inner = (_INDICES * (flat & ~beyond)).max(axis=1)
    outer = np.where(flat & beyond, _INDICES, _INDICES[-1]).min(axis=1)
    lobe = along * ((inner[:, None] < _INDICES) & (outer[:, None] > _INDICES))
    lobe = lobe / (lobe.sum(axis=1, keepdims=True) + 1e-9)
    middle = lobe @ _STEPS
    width = np.sqrt(np.abs(lobe @ _STEPS**2 - middle**2))
    rise = unlikeness[_EACH_RAY, outer] - unlikeness[_EACH_RAY, inner]
    in_view = picture.margin(centre + spokes * middle[:, None]) > 1
    found = in_view & (rise > _FAINTEST * look.contrast)
    return _Edges(middle, width, rise, found, _CORE @ tones, tones[_EACH_RAY, outer])


def _is_leaving(unlikeness: Array, look: Appearance) -> Array:
    """Where a ray leaves the body's colours, and does not just pass from one of them to another."""
    leaving = _slopes(unlikeness) > 0
    if len(look.palette) > 1:
        leaving &= unlikeness[:, _AHEAD] - unlikeness[:, _BEHIND] > _FAINTEST * look.contrast
    return leaving


def _slopes(samples: Array) -> Array:
    return cv2.filter2D(samples, -1, _DERIVATIVE, borderType=cv2.BORDER_REPLICATE)


def _after_best_shift(residual: Array, normals: Array, sd: Array, found: Array) -> Array:
    """The residuals about the centre that most edges agree on: a Hough transform."""
    shifted = residual[:, None] - normals @ _SHIFTS
    votes = found @ _biweight(shifted / sd[:, None])
    return shifted[:, votes.argmax()]


def _biweight(scores: Array) -> Array:
    return np.square(np.maximum(1 - np.square(scores / _TUKEY), 0))
