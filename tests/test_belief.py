"""Joint priors that are fitted to draws."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtri

from scmdyn.graph.belief import Belief

BOTH = np.ones(2, bool)


def test_a_gaussian_stays_one_class_with_its_density():
    true = stats.multivariate_normal([0.5, -1.0], [[0.04, 0.039], [0.039, 0.04]])
    scores = true.rvs(4000, random_state=0)
    belief = Belief.of_draws(scores, {}, BOTH, 1000)
    exact = true.logpdf(scores) - stats.norm.logpdf(scores).sum(axis=1)
    assert len(belief.weights) == 1
    assert np.abs(belief.log_ratio(scores) - exact).mean() < 0.05


def test_two_modes_stay_apart():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, [0.05, 1.0], (1000, 2))
    scores[:, 0] += np.where(rng.random(1000) < 0.3, -0.4, 0.4)
    drawn = Belief.of_draws(scores, {}, BOTH, 400).sample(10_000, rng)[:, 0]
    assert np.mean(np.abs(drawn) < 0.2) < 0.002
    assert np.mean(drawn < 0) == pytest.approx(0.3, abs=0.04)


def test_discrete_values_keep_their_relation_and_the_rest_keep_their_prior():
    rng, even = np.random.default_rng(0), np.full(4, 0.25)
    middles, first = ndtri(even.cumsum() - 0.125), rng.integers(3, size=1000)
    scores = middles[np.column_stack([first, first + 1, first])]
    belief = Belief.of_draws(scores, dict.fromkeys(range(3), even), np.arange(3) < 2, 400)
    levels = np.searchsorted(middles, belief.sample(10_000, rng) - 1e-9)
    assert np.mean(levels[:, 1] == levels[:, 0] + 1) > 0.99
    np.testing.assert_allclose(np.bincount(levels[:, 2]) / 10_000, even, atol=0.02)
