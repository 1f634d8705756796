"""What a body looks like: its colours, and the shape of its outline."""

from dataclasses import dataclass, replace
from functools import reduce
from math import hypot, log
from typing import NamedTuple

import cv2
import numpy as np

from scmdyn._arrays import Array

#: RGB to YCbCr. Brightness counts for less, since shade changes it.
_TO_TONES = np.array(
    [[0.18, 0.35, 0.07], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], dtype=np.float32
)
_SUM = np.ones((1, 3), np.float32)
_PALETTE_SIZE = 3
_LEAST_SHARE = 0.12  # of a body, for a colour of its palette
_DISTINCT = 0.3  # of the contrast: a colour that is nearer than this to another is the same
_MEMORY = 5  # frames, over which an appearance is averaged
_THINNEST = 0.4  # the least share of a pixel's colour that a blurred body gives
_BLUR_COST = 0.3  # the mismatch of a body that has faded away altogether
_FLICKER = 35.0  # a contrast below which compression and light set how far a tone may stray
_COLOUR_SD = 0.15  # of a body's mismatch
_SIZE_SD, _SIZE_PIXELS = 0.05, 0.15  # of its size: in radii, and what pixels add
_LENGTH_PER_BLUR = 3.0  # of a smear, against the width of its edge
_USUAL_SCATTER = 0.01  # radii, by which a body's edge may be rougher than before at no cost
_RAGGED_COST = 2.0  # for each factor of e beyond that
_HIDDEN_COST = 6.0  # of a sighting of which nothing shows
#: In radii: the most that an outline may depart from its model, or change in a frame.
LOOSE = 0.12


class Sighting(NamedTuple):
    """A body's outline in one picture. Lengths are in pixels."""

    centre: Array
    covariance: Array  # of the centre
    shape: Array  # as `outline.py` says, with the mean radius first
    support: float  # the share of the outline that shows as an edge
    scatter: float  # of the edge about the outline, in radii
    blur: float  # the mean width of the edge, in radii
    inside: Array  # the mean tone within it
    outside: Array  # and around it
    contrast: float
    oddness: float = 0.0  # as the body that was sought


@dataclass(frozen=True)
class Appearance:
    """The running mean of a body's sightings. A palette holds its chief tones, `[tone, 3]`."""

    shape: Array
    palette: Array
    tone: Array
    contrast: float
    scatter: float = LOOSE
    change: float = LOOSE  # of its shape from frame to frame, in radii
    blur: float | None = None
    sightings: int = 1

    @property
    def radius(self) -> float:
        return float(self.shape[0])

    @property
    def half_width(self) -> float:
        return _half_width(self.shape)

    def unlikeness(self, tones: Array) -> Array:
        """The distance of each of `tones[a, b, 3]` from the nearest in the palette."""
        differences = (cv2.subtract(tones, np.append(own, 0.0)) for own in self.palette)
        squares = (cv2.transform(each * each, _SUM) for each in differences)
        return np.sqrt(reduce(np.minimum, squares))

    def mismatch(self, seen: Sighting) -> float:
        """How far its tone is from this body's, over the contrast. Blur mixes in the background."""
        tone = self._tone_like(seen)
        towards, apart = seen.outside - tone, seen.inside - tone
        faded = min(max(apart @ towards / (towards @ towards + 1), 0), 1 - _THINNEST)
        left = np.hypot.reduce(apart - faded * towards)
        return float(left / np.hypot(self.contrast, _FLICKER) + _BLUR_COST * faded)

    def oddness(self, seen: Sighting) -> float:
        """Minus the log likelihood that the sighting is of this body, against a perfect one."""
        colour = self.mismatch(seen) / _COLOUR_SD
        leeway = _SIZE_SD * self.radius + _SIZE_PIXELS + min(self.change, LOOSE) * self.radius / 2
        width = (_half_width(seen.shape) - self.half_width) / leeway
        # Motion draws a body out, so only a shorter one is odd, unless its blur has gone.
        unblurred = self.radius * max((self.blur or seen.blur) - seen.blur, 0)
        length = min(_half_length(seen.shape) - _half_length(self.shape), 0)
        length /= leeway + _LENGTH_PER_BLUR * unblurred
        raggedness = log(max(seen.scatter / (self.scatter + _USUAL_SCATTER), 1))
        hidden = _HIDDEN_COST * (1 - seen.support)
        return (colour**2 + width**2 + length**2) / 2 + _RAGGED_COST * raggedness + hidden

    def loosened(self) -> "Appearance":
        return replace(self, scatter=LOOSE, change=2 * LOOSE)

    def updated(self, seen: Sighting) -> "Appearance":
        rate = 1 / min(self.sightings + 1, _MEMORY)
        shift = rate * (seen.inside - self._tone_like(seen))
        change = np.abs(seen.shape - self.shape).max() / self.radius
        blur = self.blur or seen.blur
        return Appearance(
            shape=self.shape + rate * (seen.shape - self.shape),
            palette=self.palette + shift,
            tone=self.tone + shift,
            contrast=self.contrast + rate * (seen.contrast - self.contrast),
            scatter=self.scatter + rate * (min(seen.scatter, LOOSE) - self.scatter),
            change=self.change + rate * (change - self.change),
            blur=blur + rate * (seen.blur - blur),
            sightings=self.sightings + 1,
        )

    def _tone_like(self, seen: Sighting) -> Array:
        """Its mean tone, turned to show more of whichever of its colours fits the sighting best."""
        if len(self.palette) == 1:
            return self.tone
        towards, apart = self.palette - self.tone, seen.inside - self.tone
        shares = np.clip(towards @ apart / (np.square(towards).sum(axis=1) + 1), 0, 1)
        changes = shares[:, None] * towards
        return self.tone + changes[np.square(changes - apart).sum(axis=1).argmin()]


def _half_width(shape: Array) -> float:
    return float(shape[0] - hypot(*shape[1:3]))


def _half_length(shape: Array) -> float:
    return float(shape[0] + hypot(*shape[1:3]))


def tones_of(colours: Array) -> Array:
    """`[a, b, 3]` in RGB, as coordinates in which distance measures a difference of colour."""
    return cv2.transform(colours.astype(np.float32, copy=False), _TO_TONES)


def first_appearance(shape: Array, inside: Array, outside: Array) -> Appearance:
    """From the tones `[sample, 3]` of even samples within the body and around it."""
    centres, shares = _k_means(inside)
    background = np.linalg.norm(centres[:, None] - outside, axis=-1)
    distances = np.median(background, axis=1)
    contrast = float(shares @ distances)
    palette: list[Array] = []
    for index in np.argsort(-shares * distances):
        apart = [distances[index], *(np.linalg.norm(centres[index] - own) for own in palette)]
        if not palette or (shares[index] > _LEAST_SHARE and min(apart) > _DISTINCT * contrast):
            palette.append(centres[index])
    return Appearance(shape, np.array(palette), inside.mean(axis=0), max(contrast, 1.0))


def _k_means(tones: Array, rounds: int = 6) -> tuple[Array, Array]:
    """Lloyd's algorithm, from the median and the tones farthest from those already taken."""
    centres = np.median(tones, axis=0)[None]
    for _ in range(_PALETTE_SIZE - 1):
        nearest = np.linalg.norm(tones[:, None] - centres, axis=-1).min(axis=1)
        centres = np.vstack([centres, tones[nearest.argmax()]])
    for _ in range(rounds):
        labels = np.linalg.norm(tones[:, None] - centres, axis=-1).argmin(axis=1)
        for label in np.unique(labels):
            centres[label] = tones[labels == label].mean(axis=0)
    return centres, np.bincount(labels, minlength=_PALETTE_SIZE) / len(tones)
