"""Finds tracks that are smooth from frame to frame, but wobble, as that of a marker does which is
off the centre of a spinning body. A wobble that is a plain circle is taken out. Otherwise the track
is as good as its wobble, and not as its roughness.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.ndimage import median_filter
from scipy.sparse.linalg import spsolve

from scmdyn._arrays import Array
from scmdyn.model.run import MAD, Run
from scmdyn.physics.contact import Contact
from scmdyn.physics.part import Body
from scmdyn.physics.table import Table

_LEAST_STRETCHES = 30  # so that most windows of three stretches can be clear of impacts
_CLEAR = 3.0  # times the noise, and times the wobble of the median body
_MOST = 0.1  # of a radius. Anything larger is motion.
_THIRD_DIFFERENCE = np.sqrt(20)  # its sd, over that of white noise
_ROUND = 0.2  # the most by which a circle's radius may vary, in the median
_CURED = 0.3  # the most of a wobble that is left once its circle is gone
_STIFF = 3.0  # the centre and the circle change over this many radians of its turning
_KINK, _SHARP = 3.0, 0.1  # a kink exceeds the usual acceleration of the centre, and of the circle
_ROUNDS = 8
_HARMONICS = (-3, -2, -1, 1, 2, 3)  # a camera that looks from the side sees no exact circle


def with_centres(run: Run) -> Run:
    """With the track of its centre for each body whose marker plainly circles that."""
    if run.scene.axes != 2 or len(run.knots) <= _LEAST_STRETCHES:
        return run
    wobble, seen = _wobble(run), run.seen.copy()
    circles = np.zeros((len(run.time), len(wobble)), complex)
    for body in np.flatnonzero(_wobbling(run, wobble, run.noise_guess("position"))):
        circles[:, body] = _circle(run.seen[:, body, :2] @ [1, 1j], run.stride)
    seen[..., :2] -= np.stack([circles.real, circles.imag], axis=-1)
    cured = _wobble(replace(run, seen=seen)) < _CURED * wobble
    if not cured.any():
        return run
    offsets = tuple((int(b), float(np.median(abs(circles[:, b])))) for b in np.flatnonzero(cured))
    return replace(run, seen=np.where(cured[:, None], seen, run.seen), offsets=offsets)


def _circle(track: Array, lag: int) -> Array:
    """The part of a complex track that turns at a steady rate between impacts, or else zero.

    The centre and the circle's complex amplitude are smoothing splines that may both have a kink at
    an impact, as in trend filtering (Kim et al. 2009). That is solved by reweighted least squares.
    It gives the angle, of which the wobble is one function all through the run.
    """
    turning = np.ma.masked_invalid(_third_differences(track, lag))
    size = np.ma.median(abs(turning))
    if not np.ma.median(abs(abs(turning) - size)) < _ROUND * size:
        return np.zeros(len(track))
    step = max(lag // 4, 1)
    rates = np.ma.angle(turning[step:] * turning[:-step].conj()) / step
    rates = median_filter(rates.filled(np.ma.median(rates)), 8 * lag, mode="mirror")
    rates = np.interp(np.arange(len(track)), np.arange(len(rates)) + (3 * lag + step) / 2, rates)
    phase, known = np.exp(1j * np.cumsum(rates)), np.isfinite(track)
    design = sparse.hstack([sparse.diags(known * 1.0), sparse.diags(known * phase)])
    bend = sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], (len(track) - 2, len(track)))
    stiffness = (_STIFF / np.clip(np.median(np.abs(rates)), 1 / (8 * lag), None)) ** 4
    pull = design.conj().T @ np.nan_to_num(track)
    weights = np.ones(len(track) - 2)
    for _ in range(_ROUNDS):
        penalties = [bend.T @ sparse.diags(stiffness * w) @ bend for w in (weights, weights**0.5)]
        normal = design.conj().T @ design + sparse.block_diag(penalties)
        centre, amplitude = spsolve(normal.tocsc(), pull).reshape(2, -1)
        bends, circling = abs(bend @ centre), np.median(abs(bend @ (amplitude * phase)))
        weights = 1 / (1 + (bends / max(_KINK * np.median(bends), _SHARP * circling)) ** 2)
    if np.ptp(abs(amplitude)) > np.median(abs(amplitude)):
        return np.zeros(len(track))
    turns = np.exp(1j * np.outer(np.angle(amplitude * phase), _HARMONICS))
    return turns @ np.linalg.lstsq(turns[known], (track - centre)[known])[0]


def with_wobble(run: Run) -> Run:
    """With a `position_sd` that is larger for the bodies that wobble, if the run has none."""
    if run.position_sd is not None or len(run.knots) <= _LEAST_STRETCHES:
        return run
    wobble, noise = _wobble(run), run.noise_guess("position")
    usual = max(noise, float(np.median(wobble)))
    wobbling = _wobbling(run, wobble, usual)
    if not wobbling.any():
        return run
    # A wobble is much the same all through a stretch, whose frames must count as one.
    sd = np.where(wobbling, wobble * np.sqrt(run.stride), usual)[:, None]
    return replace(
        run, position_sd=np.where(np.isnan(run.seen[..., run.scene.position]), np.nan, sd)
    )


def _wobble(run: Run) -> Array:
    """For each body, the noise that would explain third differences a stretch apart."""
    differences = _third_differences(run.seen[..., run.scene.position], run.stride)
    sizes = np.ma.median(np.ma.masked_invalid(np.abs(differences)), axis=(0, 2))
    return np.ma.filled(sizes, 0.0) / (MAD * _THIRD_DIFFERENCE)


def _third_differences(track: Array, lag: int) -> Array:
    for _ in range(3):
        track = track[lag:] - track[:-lag]
    return track


def _wobbling(run: Run, wobble: Array, usual: float) -> Array:
    return _coasting(run) & (_CLEAR * usual < wobble) & (wobble < _MOST * run.radius)


def _coasting(run: Run) -> Array:
    """Whether each body has a nearly steady acceleration between its impacts."""
    steady = Body, Contact, Table
    driven = [end for p in run.scene.placements if not isinstance(p.part, steady) for end in p.ends]
    return ~np.isin(np.arange(len(run.scene.bodies)), driven)
