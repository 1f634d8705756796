"""R-hat and the effective sample size, as ArviZ defines them (Vehtari et al. 2021)."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from scmdyn._arrays import Array


def mixing(values: Array) -> tuple[Array, Array]:
    """The rank-normalised split R-hat and bulk effective size of `values[chain, draw, :]`."""
    half, count = values.shape[1] // 2, values.shape[0] * values.shape[1]
    if half < 2:
        return np.ones(values.shape[-1]), np.full(values.shape[-1], float(count))
    split = np.concatenate([values[:, :half], values[:, -half:]])
    bulk, tail = (
        _normal_scores(split),
        _normal_scores(np.abs(split - np.median(split, axis=(0, 1)))),
    )
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant has mixed
        r_hat, effective = np.fmax(_r_hat(bulk), _r_hat(tail)), _effective_size(bulk)
    return np.nan_to_num(r_hat, nan=1.0), np.nan_to_num(effective, nan=count)


def _normal_scores(values: Array) -> Array:
    flat = values.reshape(values.shape[0] * values.shape[1], -1)
    return ndtri((rankdata(flat, axis=0) - 3 / 8) / (len(flat) + 1 / 4)).reshape(values.shape)


def _variances(values: Array) -> tuple[Array, Array]:
    """That within a chain, and that of all chains together."""
    within = values.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / values.shape[1]) + values.mean(axis=1).var(axis=0, ddof=1)


def _r_hat(values: Array) -> Array:
    within, pooled = _variances(values)
    return np.sqrt(pooled / within)


def _effective_size(values: Array) -> Array:
    """By Geyer's initial monotone sequence."""
    (chains, draws, _), (within, pooled) = values.shape, _variances(values)
    spectrum = np.fft.rfft(values - values.mean(axis=1, keepdims=True), 2 * draws, axis=1)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :draws].mean(axis=0) / draws
    correlation = 1 - (within - covariance) / pooled
    correlation[0] = 1.0
    pairs = correlation[: draws - 1 : 2] + correlation[1::2]
    time = 2 * np.minimum.accumulate(pairs.clip(0), axis=0).sum(axis=0) - 1
    return chains * draws / np.maximum(time, 1 / np.log10(chains * draws))
