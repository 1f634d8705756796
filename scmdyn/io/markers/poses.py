"""A body's pose in each frame, by the least-squares fit of its markers' layout (Kabsch 1976)."""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.io.markers.rigidity import sampled

_ROUNDS = 3  # of generalised Procrustes analysis, for the layout
_THIN = 0.05  # the width of a set of markers over its length, below which it is a line or a plane
_STRAY = 6.0  # times the usual misfit, for a frame with a wrong marker
_LEAST_STRAY = 0.05  # of the layout's size: a misfit that is never taken for one
_ENOUGH_TO_TELL = 3  # markers. Two fit as well when they are swapped.
_CANDIDATES = 50  # frames, of which the most typical starts the layout


class Poses(NamedTuple):
    """A point `p` of the layout is at `turn @ p + shift`. Both are NaN where nothing was fitted."""

    turn: Array
    shift: Array
    turned: Array  # whether the markers that were seen fix the turn
    used: Array  # [time, marker]
    misfit: Array  # of the worst marker


def layout_of(markers: Array) -> Array:
    """`[marker, axis]`, turned as in the first frame that fixes that. NaN for one never placed."""
    seen = np.isfinite(markers[..., 0])
    fullest = markers[seen.sum(axis=1) == seen.sum(axis=1).max()]
    fullest = fullest[:: -(-len(fullest) // _CANDIDATES)]
    lengths = np.nan_to_num(np.linalg.norm(fullest[:, :, None] - fullest[:, None], axis=-1))
    layout = fullest[np.abs(lengths - np.median(lengths, axis=0)).sum(axis=(1, 2)).argmin()].copy()
    some = np.concatenate([sampled(markers), *(sampled(markers[own]) for own in seen.T)])
    for _ in range(_ROUNDS):
        poses = _fitted(layout, some)
        kept = poses.turned | poses.used.all(axis=1)
        in_body = (some[kept] - poses.shift[kept, None]) @ poses.turn[kept]
        placed = np.isfinite(in_body[..., 0]).any(axis=0)
        layout[placed] = np.nanmedian(in_body[:, placed], axis=0)
    return layout


def poses_of(layout: Array, markers: Array) -> Poses:
    """A marker that does not fit is left out, or the whole frame where the rest cannot tell."""
    poses = _fitted(layout, markers)
    misfits = poses.misfit[poses.used.sum(axis=1) > 1]
    limit = max(_STRAY * np.median(misfits) if len(misfits) else 0, _LEAST_STRAY * size_of(layout))
    strays = np.flatnonzero(poses.misfit > limit)
    mended = _fitted(layout, np.nan * markers[strays])
    for marker in range(len(layout)) if len(strays) else ():
        without = markers[strays]
        without[:, marker] = np.nan
        trial = _fitted(layout, without)
        is_better = (trial.misfit < np.fmin(mended.misfit, limit)) & trial.turned
        is_better &= trial.used.sum(axis=1) >= _ENOUGH_TO_TELL
        for field, own in zip(mended, trial, strict=True):
            field[is_better] = own[is_better]
    for field, own in zip(poses, mended, strict=True):
        field[strays] = own
    return poses


def size_of(layout: Array) -> float:
    """The root mean square distance of the markers from their mean."""
    return float(np.sqrt(np.nanvar(layout, axis=0).sum()))


def circumcentre(layout: Array) -> Array | None:
    """The centre of the circle or sphere that fits best (Kåsa 1976). None for a line."""
    middle = layout.mean(axis=0)
    _, widths, axes = np.linalg.svd(layout - middle, full_matrices=False)
    axes = axes[widths > _THIN * widths[0]]
    if len(axes) < 2:
        return None
    flat = (layout - middle) @ axes.T
    return middle + np.linalg.lstsq(2 * flat, np.square(flat).sum(axis=1))[0] @ axes


def _fitted(layout: Array, markers: Array) -> Poses:
    axes = layout.shape[1]
    used = np.isfinite(markers[..., 0] + layout[:, 0])
    count = used.sum(axis=1)
    weights = used[..., None] / np.maximum(count, 1)[:, None, None]
    own, seen = np.nan_to_num(layout), np.nan_to_num(markers)
    own_mean, seen_mean = (np.sum(weights * each, axis=1, keepdims=True) for each in (own, seen))
    own, seen = used[..., None] * (own - own_mean), used[..., None] * (seen - seen_mean)
    left, strengths, right = np.linalg.svd(seen.mT @ own)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[:, None]  # no mirror image
    turn = left @ right
    shift = (seen_mean - own_mean @ turn.mT)[:, 0]
    misfit = np.linalg.norm(seen - own @ turn.mT, axis=-1).max(axis=1)
    turned = (count >= axes) & (strengths[:, axes - 2] >= _THIN**2 * strengths[:, 0])
    for field in (turn, shift, misfit):
        field[count == 0] = np.nan
    return Poses(turn, shift, turned, used, misfit)
