"""Real bodies are not ideal shapes, so they rest and roll a little off their ideal places."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from scmdyn._arrays import Array
from scmdyn.inference.anchored.shots import Shots
from scmdyn.model.scales import Scales

_SCORES = np.linspace(-4.0, 4.0, 161)
_NEAR, _LASTING = 0.15, 0.02  # radii: a gap at which things may touch, and its change while they do
_ENGINE = 5e-4  # radii by which the rigid engine's own contacts give


def shape_errors(
    shots: Sequence[Shots],
    values: Sequence[Array],
    scales: Scales,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Draws of the sd, in radii, of the gaps that the runs show at lasting contacts."""
    if "shape_error" not in scales.unknown:
        return np.zeros(count)
    squares, noise = np.concatenate([_gaps(*each) for each in zip(shots, values, strict=True)]).T
    scores = np.outer(_SCORES, [name == "shape_error" for name in scales.unknown])
    sds = scales.sds(scores)[:, scales.group["shape_error"]]
    variance = sds[:, None] ** 2 + noise
    heights = -(_SCORES**2) / 2 - np.sum(np.log(variance) + squares / variance, axis=1) / 2
    return rng.choice(sds, count, p=softmax(heights))


def _gaps(shots: Shots, values: Array) -> Array:
    """For each contact that lasts, its mean squared gap and the variance that noise gives it."""
    run, scene, (mean, sd) = shots.run, shots.scene, shots.path
    geometry, rows = shots.dynamics.geometry(scene), np.tile(values, (len(run.time), 1))
    known = np.isfinite(mean[..., : scene.freedoms]).all(axis=-1) & run.present
    poses = np.nan_to_num(mean)
    gaps, _ = geometry.gaps(rows, poses[..., scene.position], poses[..., scene.orientation])
    found = []
    for contact, gap in zip(geometry.contacts, gaps.T, strict=True):
        body = contact.ends[0]
        if contact.ends[1] >= len(scene.bodies):  # only gaps to fixed things are exact
            gap = np.where(known[:, body], gap / shots.radii[body], np.nan)
            lasting = (np.abs(gap[1:]) < _NEAR) & (np.abs(np.diff(gap)) < _LASTING)
            if lasting.sum() >= 3:
                square = np.quantile(gap[1:][lasting] ** 2, 0.68)
                swing = np.linalg.norm(scene.halves(values)[body]) * sd[1:, body, scene.angle.start]
                noise = np.median((sd[1:, body, 0] + swing)[lasting]) / shots.radii[body]
                found.append((square + _ENGINE**2, noise**2))
    return np.reshape(found, (-1, 2))
