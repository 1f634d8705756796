"""Recognises the tracks of a simulator whose bodies sink into each other before they rebound.

Such tracks are far more precise than our law of impact is for them, which leaves a smoother no
slope to follow. But they give the whole state, so there is nothing to smooth.
"""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.geometry import Geometry
from scmdyn.model.run import Run

_PRECISE = 1e-3  # radii: the noise of a simulator, which no tracker reaches
_ROUNDING = 3e-7  # of the extent, as single precision gives
_PLAIN = 10.0  # sd of noise
_HARD = 1e3  # times the doubt: a rebound so large that it does not fall on a frame by chance


def rebounds_late(run: Run) -> bool:
    """Whether a ball that overlaps something in a frame leaves it as no instantaneous impact would.

    It is pushed out faster than either frame's velocity lets it, or it rebounds from that very
    frame. A radius that is declared too large shows overlaps too, but neither of those. With step
    timing the graph itself says that impacts come late.
    """
    scene = run.scene
    if scene.spins or scene.sinks or scene.routes or scene.has_equations:
        return False
    if not (scene.contacts and "velocity" in run.fields):
        return False
    noise = max(run.rough_noise["position"], _ROUNDING * run.extent)
    if noise > _PRECISE * run.radius:
        return False
    if scene.timing == "step":
        return True
    position, velocity = run.seen[..., scene.position], run.seen[..., scene.velocity]
    geometry, (gaps, normals) = Geometry(scene), gaps_in(run)
    frames, contacts = np.nonzero(gaps[:-1] < -_PLAIN * noise)
    ends = np.array([contact.ends for contact in geometry.contacts], int).reshape(-1, 2)
    bodies = ends[contacts, 0]
    spans, outward = np.diff(run.taken(run.time))[frames], normals[frames, contacts]
    step = np.vecdot(position[frames + 1, bodies] - position[frames, bodies], outward)
    before = spans * np.vecdot(velocity[frames, bodies], outward)
    after = spans * np.vecdot(velocity[frames + 1, bodies], outward)
    doubt = _PLAIN * (noise + spans * run.rough_noise["velocity"])
    pushed = step > np.maximum(before, after) + doubt
    from_the_frame = (np.abs(step - after) < doubt) & (after - before > _HARD * doubt)
    # Two impacts between the same frames could pass for a push.
    travel = 2 * spans * np.nanmax(np.linalg.norm(velocity, axis=-1), axis=1, initial=0.0)[frames]
    near = (gaps[frames] < travel[:, None]) & (ends == bodies[:, None, None]).any(axis=-1)
    return bool(((pushed | from_the_frame) & (near.sum(axis=1) == 1)).any())


def gaps_in(run: Run) -> tuple[Array, Array]:
    """The gaps `[time, contact]` that the tracks show, and their normals."""
    values = np.tile(run.typical_values, (len(run.time), 1))
    return Geometry(run.scene).gaps(values, run.seen[..., run.scene.position])
