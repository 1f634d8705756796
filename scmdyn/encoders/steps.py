"""Evidence from the residuals and Jacobians of the model's own step, which every part has.

Each run is fitted by Gauss–Newton steps from a few restarts, so that several modes can be found.
The first steps restart each piece on the tracks, which gives wide basins. The last ones add a
rollout of the whole run, which is sharp if the equations are exact. The network weighs the two.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from scmdyn._arrays import Array
from scmdyn.encoders.evidence import Evidence, Messages
from scmdyn.encoders.novelty import Trait, Traits
from scmdyn.encoders.readings import Tokens
from scmdyn.encoders.series import DEGREES, Series

RESTARTS = 4
TOKEN_FEATURES = 6 * DEGREES + 12
TRAITS = (
    Trait(
        "noise", "", "Its noise is {value:.2g} of its spread, and theirs was at most {limit:.2g}"
    ),
    Trait("gaps", "", "It lacks {value:.0%} of its values, and they lacked at most {limit:.0%}"),
    Trait("misfit", "", "The equations miss it by more than they missed those"),
    Trait("conflict", "", "It disagrees with the declared priors more than they did"),
)
_CANDIDATES, _FINALISTS = 64, 16  # draws of the prior, from which the restarts are picked
_ROUNDS, _WHOLE_ROUNDS = 4, 4
_NUDGE = 1e-4  # of a score
_LONGEST_STEP = 1.5  # in any one score
_PIECEWISE = 0.3  # the weight with which the pieces' messages start, as the whole run repeats them
_ROOM = 3_000_000  # numbers in the largest array of one batch


class _Linear(NamedTuple):
    """The model near `scores[run, restart, :]`, for each way of rolling out.

    `residual[run, restart, way, series, piece, degree]` and its `slopes[..., score]` are in units
    of `noise[run, restart, way, series]`, and so is each piece's root mean square `misfit`.
    """

    scores: Array
    residual: Array
    slopes: Array
    noise: Array
    misfit: Array
    cost: Array

    def newton(self) -> tuple[Array, Array]:
        """The step to the mode, and the precision. Each way counts for its share of the data."""
        (runs, restarts, width), ways = self.scores.shape, self.residual.shape[2]
        slopes = self.slopes.reshape(runs, restarts, self.residual[0, 0].size, width)
        precision = np.eye(width) + slopes.mT @ slopes / ways
        pull = slopes.mT @ self.residual.reshape(runs, restarts, -1, 1) / ways
        return np.linalg.solve(precision, pull - self.scores[..., None])[..., 0], precision


def batch_size(series: Series, most: int) -> int:
    variants = max(_CANDIDATES, RESTARTS * (series.width + 1))
    return int(np.clip(_ROOM // (variants * series.seen[0].size), 1, most))


def read(series: Series) -> tuple[Evidence, Traits]:
    with np.errstate(all="ignore"):  # a rollout that fails is a wide miss
        pieces = _descended(series, _restarts(series), (True,), _ROUNDS)
        fit = _descended(
            series, _with_first_values(series, pieces.scores), (True, False), _WHOLE_ROUNDS
        )
    step, precision = fit.newton()
    # Laplace's evidence for each restart, and how many of them found its mode.
    surprise = fit.cost + np.linalg.slogdet(precision).logabsdet / 2
    gap = surprise - surprise.min(axis=1, keepdims=True)
    apart = fit.scores[:, :, None] - fit.scores[:, None]
    copies = np.exp(-np.einsum("rkjp,rkpq,rkjq->rkj", apart, precision, apart) / 2).sum(axis=2)
    unsettled = np.einsum("rkp,rkpq,rkq->rk", step, precision, step)
    tokens, messages = _tokens(series, fit, gap, unsettled), _messages(fit)
    count = series.tracks.shape[1]
    evidence = Evidence(
        tokens,
        messages,
        fit.scores.reshape(gap.size, series.width),
        np.full((count, count), 1 / count, np.float32),
        np.column_stack([gap.ravel(), np.log(copies).ravel()]),
        len(series.first),
    )
    return evidence, _traits(series, fit, gap.argmin(axis=1))


def _restarts(series: Series) -> Array:
    """`[run, restart, score]`: the best draw of the prior, and good ones that lie far apart."""
    runs, width = np.arange(len(series.seen)), series.width
    shares = qmc.Sobol(max(width, 1), seed=0).random(_CANDIDATES)[:, :width]
    candidates = np.vstack([np.zeros(width), ndtri(shares[1:]).clip(-3, 3) * series.drawn])
    scores = np.broadcast_to(candidates, (len(runs), *candidates.shape))
    cost = _cost(series, series.residuals(scores, True))[1] + np.square(candidates).sum(axis=1) / 2
    finalists = candidates[np.argsort(cost, axis=1)[:, :_FINALISTS]]
    chosen, nearest = [finalists[:, 0]], np.full(finalists.shape[:2], np.inf)
    while len(chosen) < RESTARTS:
        nearest = np.minimum(nearest, np.linalg.norm(finalists - chosen[-1][:, None], axis=2))
        chosen.append(finalists[runs, nearest.argmax(axis=1)])
    return np.stack(chosen, axis=1)


def _with_first_values(series: Series, scores: Array) -> Array:
    """The pieces start on the tracks, and so say nothing of a first value that was measured."""
    first, scores = series.first, scores.copy()
    seen = series.seen[:, 0, first.rows, series.scene.value]
    own = first.scores_of(np.nan_to_num(seen)).clip(-6, 6)[:, None]
    np.copyto(scores[..., : len(first)], own, where=np.isfinite(seen)[:, None])
    return scores


def _descended(series: Series, scores: Array, ways: tuple[bool, ...], rounds: int) -> _Linear:
    """A step that raises the cost is taken back, and the next one is shorter."""
    best, stride = _linearised(series, scores, ways), np.ones(scores.shape[:2])
    for _ in range(rounds - 1):
        step = best.newton()[0]
        longest = np.abs(step).max(axis=2, initial=_LONGEST_STEP)
        step *= (stride * _LONGEST_STEP / longest)[..., None]
        tried = _linearised(series, best.scores + step, ways)
        better = tried.cost < best.cost
        for own, new in zip(best, tried, strict=True):
            own[better] = new[better]
        stride = np.where(better, np.minimum(2 * stride, 1.0), stride / 3)
    return best


def _linearised(series: Series, scores: Array, ways: tuple[bool, ...]) -> _Linear:
    (runs, restarts, width), (frames, own) = scores.shape, series.pieces
    nudged = scores[:, :, None] + _NUDGE * np.eye(width + 1, width, -1)
    each = [series.residuals(nudged.reshape(runs, restarts * (width + 1), width), w) for w in ways]
    # [run, restart, way, series, nudge, time]
    misses = np.stack([m.reshape(runs, restarts, width + 1, *m.shape[2:]) for m in each], 2)
    misses = misses.swapaxes(3, 4)
    noise, cost = _cost(series, misses[..., 0, :].reshape(runs, -1, *series.tracks.shape[1:]))
    noise = noise.reshape(misses.shape[:4])
    misses = (misses / noise[..., None, None])[..., frames].swapaxes(4, 5)
    terms = (misses @ series.basis[:, None, None]).swapaxes(5, 6)
    counts = np.maximum((series.measured[..., frames] & own).sum(axis=-1), 1)[:, None, None]
    return _Linear(
        scores.copy(),
        terms[..., 0].copy(),
        (terms[..., :1] - terms[..., 1:]) / _NUDGE,
        noise,
        np.sqrt((misses[..., 0, :] ** 2 * own).sum(axis=-1) / counts),
        cost.reshape(runs, restarts, -1).mean(axis=2) + np.square(scores).sum(axis=2) / 2,
    )


def _cost(series: Series, misses: Array) -> tuple[Array, Array]:
    """Each series' noise, with its roughness as one more residual, and the cost at that noise."""
    counts = series.measured.sum(axis=-1)[:, None]
    squares = np.square(misses).sum(axis=-1) + series.roughness[:, None] ** 2
    noise = np.maximum(np.sqrt(squares / (counts + 1)), series.least_noise[:, None])
    return noise, (counts * np.log(noise / series.spread[:, None])).sum(axis=-1)


def _tokens(series: Series, fit: _Linear, gap: Array, unsettled: Array) -> Tokens:
    """One for each `[run, restart, series, piece]`. A restart counts as a run of its own."""
    (frames, own), shape = series.pieces, fit.misfit[:, :, 0].shape
    used = (series.measured[..., frames] & own).sum(axis=-1)[:, None]
    channels = _features(fit)[..., 1:4].transpose(2, 5, 6, 0, 1, 3, 4).reshape(-1, *shape)
    noise = np.moveaxis(fit.noise, 2, 0)[..., None]
    features = [
        *channels,
        *np.log(noise / series.roughness[:, None, :, None]),
        *np.log(noise / series.spread[:, None, :, None]) / 2 + 1,
        *np.log(0.3 + np.moveaxis(fit.misfit, 2, 0)),
        np.log1p(used) - 1,
        np.log1p(series.measured.sum(axis=-1) / max(series.width, 1))[:, None, :, None] - 2,
        np.arange(shape[-1]) / shape[-1],
        np.log1p(gap)[..., None, None] / 2,
        np.log1p(unsettled)[..., None, None] / 2,
        np.abs(fit.scores).max(axis=2, initial=0)[..., None, None] / 2,
    ]
    stacked = np.stack([np.broadcast_to(f, shape) for f in features], axis=-1, dtype=np.float32)
    run, body, piece = np.indices((gap.size, *shape[2:])).reshape(3, -1)
    return Tokens(run, body, 1.0 * piece, np.arange(len(run)), stacked.reshape(len(run), -1))


def _features(fit: _Linear) -> Array:
    """Of each message, as the reader of contacts gives them."""
    residual, strength = fit.residual, np.linalg.norm(fit.slopes, axis=-1)
    offset = np.einsum("rk...p,rkp->rk...", fit.slopes, fit.scores) / (strength + 1e-3)
    plain = np.ones(residual.shape), np.arcsinh(residual), np.log1p(residual**2) / 2
    return np.stack([*plain, np.arcsinh(strength) / 2, offset / 2], axis=-1)


def _messages(fit: _Linear) -> Messages:
    _, restarts, _, count, pieces, _ = fit.residual.shape
    run, restart, way, series, piece, degree = at = np.nonzero(fit.slopes.any(axis=-1))
    run, weight = run * restarts + restart, np.where(way, 1.0, _PIECEWISE)
    return Messages(
        run,
        (run * count + series) * pieces + piece,
        way * DEGREES + degree,
        fit.slopes[at] * weight[:, None],
        fit.residual[at] * weight,
        _features(fit)[at].astype(np.float32),
    )


def _traits(series: Series, fit: _Linear, best: Array) -> Traits:
    runs, seen = np.arange(len(best)), series.measured.any(axis=-1)
    noise = fit.noise[runs, best].min(axis=1) * seen
    values = [
        (np.minimum(noise, series.roughness) / series.spread).max(axis=1),
        1 - series.measured.mean(axis=(1, 2)),
        (noise / series.roughness).max(axis=1, initial=1.0),
        np.abs(fit.scores[runs, best]).max(axis=1, initial=1.0),
    ]
    return Traits(np.column_stack(values), np.zeros(len(runs), np.intp))
