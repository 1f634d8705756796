"""Evidence from the model's own step over short windows, for any system with impacts.

At an impact a derivative says little, and none leads to an impact that the step lacks. So slopes
are secants across the posterior so far, as in a divided-difference filter (Nørgaard, Poulsen and
Ravn 2000), and are taken again as it narrows (García-Fernández et al. 2015). A window is judged by
the state at its end, to which the time of an impact within it matters little.
"""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.encoders import steps
from scmdyn.encoders.evidence import Evidence, Messages
from scmdyn.encoders.novelty import Trait, Traits
from scmdyn.encoders.readings import Tokens
from scmdyn.encoders.states import Field, States

TOKEN_FEATURES = 7 * len(Field) + 7
TRAITS = (
    Trait("noise", "", "Its noise is {value:.2g} radii, and theirs was at most {limit:.2g}"),
    *steps.TRAITS[1:],
)
_ROUNDS, _REWEIGHINGS = 3, 3
_SECANT = 1.2  # sd to each side
_HUMBLE = 1.5  # the next round's sd, over that of this one's fit
_LONGEST_STEP = 1.5  # in any one score
_BENT = 3.0  # the variance of a secant's error, over its squared bend
_KICK = 0.02  # of a change of velocity: the sd of the model's error
_STRICT = 2.0  # the weight of a body's window is 1 / (1 + this × its mean square residual)
_MOST_ERRORS, _SAMPLED_ERRORS = 48, 4  # entries of a state that are nudged in turn, or else draws
_FAINTEST = 0.02  # sd for each prior sd: a message that slopes less is dropped
_ROOM = 3_000_000  # numbers in the largest array of one batch


class _Linear(NamedTuple):
    """Over `[run, window, body, entry]`, and whitened: the `residual` and its `slopes[..., :]`.

    Those are against a standard normal for each secant's bend, which repeats in all windows, and
    then against the scores. `bent` and `shaken` are the shares of the variance that the bends and
    the starts' errors give. `hits` and the share of variants with `other_hits` lack the last axis.
    """

    residual: Array
    slopes: Array
    bent: Array
    shaken: Array
    hits: Array
    other_hits: Array


class _Fit(NamedTuple):
    """The bends and scores at the mode, the latter's `covariance`, and the residual `left`."""

    mean: Array
    covariance: Array
    left: Array
    weights: Array


def variants(states: States) -> int:
    """The rollouts of each window in each round."""
    return 1 + 2 * states.width + len(_errors(states))


def batch_size(states: States, most: int) -> int:
    numbers = variants(states) * states.seen[0].size * len(states.lattices)
    return int(np.clip(_ROOM // numbers, 1, most))


def read(states: States) -> tuple[Evidence, Traits]:
    runs, width, bodies = len(states.seen), states.width, len(states.fields)
    scores, root = np.zeros((runs, width)), np.tile(np.eye(width), (runs, 1, 1))
    with np.errstate(all="ignore"):  # a rollout that fails is NaN, and says nothing
        for _ in range(_ROUNDS):
            linear = _linearised(states, scores, root)
            fit = _fitted(linear, scores, len(states.lattices))
            step = fit.mean[:, width:] - scores
            longest = np.abs(step).max(axis=1, initial=_LONGEST_STEP, keepdims=True)
            scores = scores + step * _LONGEST_STEP / longest
            variances, directions = np.linalg.eigh(fit.covariance)
            sds = np.minimum(_HUMBLE * np.sqrt(np.abs(variances)), 1.0)
            root = (directions * sds[:, None]) @ directions.mT
    tokens, messages = _tokens(states, linear, fit, step), _messages(states, linear, fit)
    links = np.full((bodies, bodies), 1 / bodies, np.float32)
    evidence = Evidence(tokens, messages, fit.mean, links, hidden=width + len(states.first))
    return evidence, _traits(states, linear, fit)


def _errors(states: States) -> Array:
    """`[variant, body, :]`: errors of a window's start, in sd."""
    shape, count = states.fields.shape, states.fields.size
    if count <= _MOST_ERRORS and not states.scene.rigid:
        return np.eye(count).reshape(count, *shape)
    return np.random.default_rng(0).choice([-1.0, 1.0], (_SAMPLED_ERRORS, *shape))


def _linearised(states: States, scores: Array, root: Array) -> _Linear:
    """By secants along the rows of `root[run]`, a symmetric square root of the covariance."""
    width, errors = states.width, _errors(states)
    offsets = _SECANT * np.concatenate([root, -root], axis=1)
    offsets = np.pad(offsets, [(0, 0), (1, len(errors)), (0, 0)])
    misses = states.misses(
        scores[:, None] + offsets, np.pad(errors, [(1 + 2 * width, 0), (0, 0), (0, 0)])
    )
    ends = np.cumsum([1, width, width])
    centre, up, down, shaken = np.split(np.moveaxis(misses.states, 1, -1), ends, axis=-1)
    bends, shakes = (up + down) / 2 - centre, shaken - centre
    sampled = len(errors) < states.fields.size  # a few draws miss most directions
    shakes /= np.sqrt(len(errors) if sampled else 1)
    bent, shaken = _BENT * np.square(bends).sum(axis=-1), np.square(shakes).sum(axis=-1)
    variance = _least_variance(states) + bent + sampled * shaken
    slopes = (down - up) / (2 * _SECANT) @ np.linalg.inv(root)[:, None, None]
    rows = np.concatenate([centre, bends, slopes, shakes], axis=-1) / np.sqrt(variance)[..., None]
    rows[~np.isfinite(rows).all(axis=-1)] = 0.0
    rows = _whitened(*np.split(rows, [1 + 2 * width], axis=-1))
    total = variance + (not sampled) * shaken
    shares = np.nan_to_num(bent / total), np.nan_to_num(shaken / total)
    other_hits = (misses.hits != misses.hits[:, :1]).mean(axis=1)
    return _Linear(rows[..., 0], rows[..., 1:], *shares, misses.hits[:, 0], other_hits)


def _least_variance(states: States) -> Array:
    """That of the rough state at a window's end, and of the model's error."""
    (mean, sd), (first, last), scene = states.rough, states.windows, states.scene
    jolts = np.abs(states.apart(mean[:, last], mean[:, first]))[..., scene.freedoms :]
    for field in (slice(scene.axes), slice(scene.axes, None)):
        jolts[..., field] = np.linalg.norm(jolts[..., field], axis=-1, keepdims=True)
    span = (states.time[last] - states.time[first])[:, None, None]
    return sd[:, last] ** 2 + (_KICK * np.concatenate([jolts * span / 2, jolts], axis=-1)) ** 2


def _whitened(rows: Array, shakes: Array) -> Array:
    """Each window's `rows` times (1 + shakes shakesᵀ)^-½, which integrates out its start's error.

    An error in where two bodies meet changes both their paths, but not their total momentum.
    """
    own, shakes = (x.reshape(*x.shape[:2], -1, x.shape[-1]) for x in (rows, shakes))
    squares, directions = np.linalg.eigh(shakes.mT @ shakes)
    sds, basis = np.sqrt(1 + np.abs(squares))[..., None, :], shakes @ directions
    return (own - basis / (sds * (1 + sds)) @ (basis.mT @ own)).reshape(rows.shape)


def _fitted(linear: _Linear, scores: Array, repeats: int) -> _Fit:
    """By iteratively reweighted least squares. Each frame lies in `repeats` windows."""
    (runs, width), left = scores.shape, linear.residual
    origin, counts = np.pad(scores, [(0, 0), (width, 0)]), np.maximum((left != 0).sum(axis=-1), 1)
    for _ in range(_REWEIGHINGS):
        misfit = np.square(left).sum(axis=-1) / counts
        weights = (repeats * (1 + _STRICT * misfit))[..., None] ** -0.5
        slopes = (weights[..., None] * linear.slopes).reshape(runs, left[0].size, 2 * width)
        pull = slopes.mT @ (weights * linear.residual).reshape(runs, -1, 1) - origin[..., None]
        covariance = np.linalg.inv(np.eye(2 * width) + slopes.mT @ slopes)
        step = covariance @ pull
        left = linear.residual - (linear.slopes @ step[:, None, None])[..., 0]
    return _Fit(origin + step[..., 0], covariance[:, width:, width:], left, weights)


def _strengths(linear: _Linear) -> Array:
    return np.linalg.norm(linear.slopes[..., linear.slopes.shape[-1] // 2 :], axis=-1)


def _order(states: States) -> Array:
    """The windows in order of time."""
    return np.argsort(states.windows.sum(axis=0), kind="stable")


def _tokens(states: States, linear: _Linear, fit: _Fit, step: Array) -> Tokens:
    """One for each `[run, body, window]`. Norms over each field make them alike in any frame."""
    members = 1.0 * (states.fields[..., None] == np.arange(len(Field)))

    def by_field(entries: Array) -> Array:
        return np.einsum("rwbe,bef->frwb", entries, members) / states.scene.axes

    strengths, sd = _strengths(linear), states.rough.sd / states.sizes[:, None]
    start, end = (np.where(np.isfinite(sd), sd, 0.0)[:, frames] for frames in states.windows)
    information = np.square(strengths * fit.weights).sum(axis=(1, 2, 3))
    of_runs = [
        np.log1p(information / max(states.width, 1)) / 4,
        np.abs(step).max(axis=1, initial=0.0).clip(max=3),
        np.abs(fit.mean).max(axis=1, initial=0.0).clip(max=6) / 2,
    ]
    features = [
        *(np.log1p(by_field(np.square(x))) / 2 for x in (linear.residual, fit.left, strengths)),
        by_field(linear.bent),
        by_field(linear.shaken),
        *(np.log1p(by_field(x) * 100) / 2 for x in (start, end)),
        [np.log1p(linear.hits), 2 * linear.other_hits, fit.weights[..., 0]],
        [np.broadcast_to(states.windows[0, :, None] == 0, linear.hits.shape)],
        [np.broadcast_to(x[:, None, None], linear.hits.shape) for x in of_runs],
    ]
    stacked = np.concatenate(features, dtype=np.float32).transpose(1, 3, 2, 0)[:, :, _order(states)]
    run, body, place = np.indices(stacked.shape[:3]).reshape(3, -1)
    return Tokens(run, body, 1.0 * place, np.arange(len(run)), stacked.reshape(len(run), -1))


def _messages(states: States, linear: _Linear, fit: _Fit) -> Messages:
    (_, windows, bodies, _), strengths = fit.left.shape, _strengths(linear) * fit.weights
    run, window, body, entry = at = np.nonzero(strengths > _FAINTEST)
    residual, weights = (fit.left * fit.weights)[at], fit.weights[run, window, body]
    plain = np.arcsinh(residual), np.log1p(residual**2) / 2, np.arcsinh(strengths[at]) / 2
    return Messages(
        run,
        (run * bodies + body) * windows + np.argsort(_order(states))[window],
        states.fields[body, entry],
        linear.slopes[at] * weights,
        residual,
        np.column_stack([*plain, linear.bent[at], linear.shaken[at]]).astype(np.float32),
    )


def _traits(states: States, linear: _Linear, fit: _Fit) -> Traits:
    positions = states.fields[states.places] == Field.POSITION
    counts = np.count_nonzero(linear.residual, axis=(1, 2, 3))
    misfit = np.log1p(np.square(fit.left)).sum(axis=(1, 2, 3)) / np.maximum(counts, 1)
    values = [
        (states.noise / states.sizes[:, *states.places])[:, positions].max(axis=1),
        1 - states.measured[:, positions].mean(axis=(1, 2)),
        np.maximum(misfit, np.log(2)),  # that of residuals as large as their sd
        np.abs(fit.mean[:, states.width :]).max(axis=1, initial=1.0),
    ]
    return Traits(np.column_stack(values), np.zeros(len(misfit), np.intp))
