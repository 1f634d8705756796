"""What the tracks of solids show of the model's faults: misfits, and shapes that are not ideal."""

from collections.abc import Mapping

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.geometry import Geometry
from scmdyn.model.solids import PLACE
from scmdyn.model.track import Track

# Errors beyond these are no longer corrections to the equations.
_MOST_KICK, _MOST_DRIFT = 0.4, 0.15
_MOST_WALK = 0.25  # a variable's drift, over its spread in a period
_FAR = 5.0  # sd of a position, with the model's error at most half of those
_GROSS, _STEADY = 1.5, 0.05  # radii by which one stretch, or many stretches, may miss
_OFTEN = 0.4  # of the stretches
_NEAR, _LASTING = 0.15, 0.02  # radii: a gap at which things may touch, and its change while they do
_ENGINE = 5e-4  # radii by which the engine's own contacts give


def misfits(track: Track, jumps: Array, sds: Mapping[str, float]) -> tuple[list[str], float]:
    """The problems as sentences, and the typical jump in sds, from `jumps[stretch, body, 4]`."""
    drift, kick = sds["drift"], sds["model_error"]
    run, miss, scales = track.run, jumps[..., PLACE], np.array([drift, kick])
    squares = (jumps**2 / track.variances(slice(None), *scales)).sum(axis=-1)
    scores = np.sqrt(squares / np.maximum(track.counts.sum(axis=-1), 1))
    allowed = track.variances(slice(None), *np.minimum(scales, [_MOST_DRIFT / 2, _MOST_KICK / 2]))
    off, there = miss / track.radii, run.present[run.knots[:-1]]
    far = (miss**2 > _FAR**2 * allowed[..., PLACE]) & (off > _STEADY)
    stretch, body = np.unravel_index(np.argmax(off * (1e-6 + far)), off.shape)
    first, last = run.time[run.knots[[stretch, stretch + 1]]]
    who, when = f"body {run.scene.bodies[body]!r}", f"between t = {first:.4g} and {last:.4g}"
    often = far.sum(axis=0) / np.maximum(there.sum(axis=0), 3)
    found = []
    if often.max() > _OFTEN:
        found.append(
            f"The model keeps missing body {run.scene.bodies[often.argmax()]!r} by about "
            f"{np.median(miss[:, often.argmax()]):.2g}. Check its size and its contacts, the "
            "place of the floor and walls, gravity and the units."
        )
    elif far[stretch, body] and off[stretch, body] > _GROSS:
        found.append(
            f"The model cannot follow {who} {when}, and misses by {miss[stretch, body]:.2g}. "
            "Check the tracks there for swapped identities, and the graph for a missing wall or "
            "contact."
        )
    elif kick > _MOST_KICK:
        found.append(
            f"Contacts depart from their law by about {kick:.0%} of their impulse, most for {who} "
            f"{when}. Check the known masses, sizes, inertias, friction and restitution."
        )
    elif drift > _MOST_DRIFT:
        found.append(
            f"A force that the graph does not explain acts most on {who} {when}. Check gravity, "
            "drag and friction, and the units."
        )
    for index, (name, variable) in enumerate(run.scene.variables.items()):
        large = sds[f"{name}_drift"] > _MOST_WALK * run.magnitudes.drift[index]
        if large and variable.rate is not None:
            found.append(
                f"The rate of {name!r} explains little of how it moves. Check that equation, its "
                "units, and the priors of its parameters."
            )
    there[:, run.scene.variable_rows] = False
    return [run.label + each for each in found], float(np.quantile(scores[there], 0.7))


def gaps_at_rest(track: Track, values: Array) -> Array:
    """For each contact that lasts, its mean squared gap and the variance that noise gives it.

    Real bodies are not ideal shapes, so they rest and roll a little off their ideal places.
    """
    run, scene, poses = track.run, track.run.scene, np.nan_to_num(track.mean)
    geometry, rows = Geometry(scene), np.tile(values, (len(run.time), 1))
    known = np.isfinite(track.mean[..., : scene.freedoms]).all(axis=-1) & run.present
    gaps, _ = geometry.gaps(rows, poses[..., scene.position], poses[..., scene.orientation])
    found = []
    for contact, gap in zip(geometry.contacts, gaps.T, strict=True):
        body = contact.ends[0]
        if contact.ends[1] >= len(scene.bodies):  # only gaps to fixed things are exact
            gap, sd = np.where(known[:, body], gap / track.radii[body], np.nan), track.sd[1:, body]
            lasting = (np.abs(gap[1:]) < _NEAR) & (np.abs(np.diff(gap)) < _LASTING)
            if lasting.sum() >= 3:
                square = np.quantile(gap[1:][lasting] ** 2, 0.68)
                swing = np.linalg.norm(scene.halves(values)[body]) * sd[:, scene.angle.start]
                noise = np.median((sd[:, 0] + swing)[lasting]) / track.radii[body]
                found.append((square + _ENGINE**2, noise**2))
    return np.reshape(found, (-1, 2))
