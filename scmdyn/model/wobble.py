"""Finds tracks that are smooth from frame to frame, but wobble, as that of a marker does which is
off the centre of a spinning body. Such a track is as good as its wobble, and not as its roughness.
"""

from dataclasses import replace

import numpy as np

from scmdyn._arrays import Array
from scmdyn.model.run import MAD, Run
from scmdyn.physics.contact import Contact
from scmdyn.physics.part import Body
from scmdyn.physics.table import Table

_LEAST_STRETCHES = 30  # so that most windows of three stretches can be clear of impacts
_CLEAR = 3.0  # times the noise, and times the wobble of the median body
_MOST = 0.1  # of a radius. Anything larger is motion.
_THIRD_DIFFERENCE = np.sqrt(20)  # its sd, over that of white noise


def with_wobble(run: Run) -> Run:
    """With a `position_sd` that is larger for the bodies that wobble, if the run has none."""
    if run.position_sd is not None or len(run.knots) <= _LEAST_STRETCHES:
        return run
    wobble, noise = _wobble(run), run.noise_guess("position")
    usual = max(noise, float(np.median(wobble)))
    wobbling = _coasting(run) & (_CLEAR * usual < wobble) & (wobble < _MOST * run.radius)
    if not wobbling.any():
        return run
    # A wobble is much the same all through a stretch, whose frames must count as one.
    sd = np.where(wobbling, wobble * np.sqrt(run.stride), usual)[:, None]
    return replace(
        run, position_sd=np.where(np.isnan(run.seen[..., run.scene.position]), np.nan, sd)
    )


def _wobble(run: Run) -> Array:
    """For each body, the noise that would explain third differences a stretch apart."""
    lag, differences = int(np.median(np.diff(run.knots))), run.seen[..., run.scene.position]
    for _ in range(3):
        differences = differences[lag:] - differences[:-lag]
    sizes = np.ma.median(np.ma.masked_invalid(np.abs(differences)), axis=(0, 2))
    return np.ma.filled(sizes, 0.0) / (MAD * _THIRD_DIFFERENCE)


def _coasting(run: Run) -> Array:
    """Whether each body has a nearly steady acceleration between its impacts."""
    steady = Body, Contact, Table
    driven = [end for p in run.scene.placements if not isinstance(p.part, steady) for end in p.ends]
    return ~np.isin(np.arange(len(run.scene.bodies)), driven)
