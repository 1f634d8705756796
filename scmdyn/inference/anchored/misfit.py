"""Signs that the declared model cannot produce the data, as sentences."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.inference.anchored.shots import Shots

# Errors beyond these are no longer corrections to the equations.
_MOST_KICK, _MOST_DRIFT = 0.4, 0.15
_FAR = 5.0  # sd of a position, with the model's error at most half of those
_GROSS, _STEADY = 1.5, 0.05  # radii by which one stretch, or many stretches, may miss


def misfits(shots: Shots, misses: Array, drift: float, kick: float) -> tuple[list[str], float]:
    """The problems, and the typical miss in sds, from `misses[draw, stretch, body, 4]`."""
    run, miss, scales = shots.run, np.median(misses, axis=0), np.array([[drift], [kick]])
    scores = np.sqrt(shots.scores(miss[None], *scales)[0][0, ..., 0])
    allowed = shots.variances(*np.minimum(scales, [[_MOST_DRIFT / 2], [_MOST_KICK / 2]]))
    off, there = miss[..., 0] / shots.radii, run.present[run.knots[:-1]]
    far = (miss[..., 0] ** 2 > _FAR**2 * allowed[..., 0, 0]) & (off > _STEADY)
    stretch, body = np.unravel_index(np.argmax(off * (1e-6 + far)), off.shape)
    first, last = run.time[run.knots[[stretch, stretch + 1]]]
    who, when = f"body {run.scene.bodies[body]!r}", f"between t = {first:.4g} and {last:.4g}"
    often = far.sum(axis=0) / np.maximum(there.sum(axis=0), 3)
    found = []
    if often.max() > 0.4:
        found.append(
            f"The model keeps missing body {run.scene.bodies[often.argmax()]!r} by about "
            f"{np.median(miss[:, often.argmax(), 0]):.2g}. Check its size and its contacts, the "
            "place of the floor and walls, gravity and the units."
        )
    elif far[stretch, body] and off[stretch, body] > _GROSS:
        found.append(
            f"The model cannot follow {who} {when}, and misses by {miss[stretch, body, 0]:.2g}. "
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
    return [run.label + each for each in found], float(np.quantile(scores[there], 0.7))
