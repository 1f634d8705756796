"""Joint priors that are fitted to draws."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import ndtri

import scmdyn as sd
from scmdyn.graph.belief import Belief
from scmdyn.graph.prior import Prior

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


def test_a_belief_reaches_simulate_in_any_number_of_axes_and_after_saving(tmp_path):
    graph = nx.Graph()
    graph.add_node(0, part=sd.Ball(0.1, dist.LogNormal(0.0, 1.0), drag=sd.OneOf([0.0, 1.0])))
    graph.add_node(1, part=sd.Ball(0.1, dist.LogNormal(0.0, 1.0)))
    scm, rng = sd.SCM(graph), np.random.default_rng(0)
    prior, first = Prior(scm._scene), rng.standard_normal(1000)
    own = {"mass[0]": first, "mass[1]": first + rng.normal(0, 0.01, 1000), "drag[0]": first**0}
    scores = np.column_stack([own[name] for name in prior.names])
    belief = Belief.of_draws(scores, prior.chances, np.ones(3, bool), 400)
    scm._scene = replace(scm._scene, belief=belief)
    scm.save(tmp_path / "scm")
    for position in ([[0], [1]], [[0, 0], [1, 0]]):
        options = {"position": np.array(position, float), "episodes": 500, "seed": 0}
        runs, again = (each.simulate([0.0], **options) for each in (scm, sd.load(tmp_path / "scm")))
        assert runs.identical(again)
        assert float(np.log(runs.mass).diff("body").std()) == pytest.approx(0.01, rel=0.2)
        assert (runs.drag[:, 0] == 1).mean() > 0.99
