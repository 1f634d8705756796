"""Scores of latents, on networks whose weights are set by hand."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from test_fit import TIME, beads

import scmdyn as sd
from scmdyn.graph.learned import with_training
from scmdyn.learning.latents import unconfoundedness
from scmdyn.physics.neural import FEATURES, LATENT, MODES, OUTPUT, WIDTH, Training

OPTIONS = {"position": [[0.0, 0.0]], "episodes": 12, "noise": 1e-4, "seed": 0}


def wind(state, east, north):
    return torch.cat(torch.broadcast_tensors(east, north), -1) + 0 * state.position


def truth():
    gusts = {"east": dist.Normal(0.0, 1.0), "north": dist.Normal(0.0, 1.0)}
    return beads(sd.Force(wind, parameters=gusts), gravity=(0, 0), mass=dist.LogNormal(0.0, 1e-6))


def blown_by(mixing, **options):
    """A model whose force is very nearly `mixing @ latents`."""
    scm = beads(sd.NeuralForce(latent=len(mixing[0]), inputs=[]), gravity=(0, 0), **options)
    weights = np.zeros((LATENT + 2 * len(mixing[0]), WIDTH))
    weights[LATENT::2, :2], weights[OUTPUT : OUTPUT + 2, :2] = (
        0.01 * np.transpose(mixing),
        np.eye(2),
    )
    scales = np.zeros((1, FEATURES)), np.ones((1, FEATURES)), [100.0], [1.0]
    training = Training(2, weights, np.zeros((MODES, *weights.shape)), *scales)
    scm._scene = with_training(scm._scene, training)
    return scm


def scores(mixing):
    model = blown_by(mixing, mass=dist.LogNormal(0.0, 1e-6))
    return sd.score_latents(model, truth(), TIME[:10], **OPTIONS)


def test_one_latent_for_each_factor_scores_one():
    found = scores([[0, 0, 2], [-1, 0, 0]])
    assert found.dimensions.to_dict() == {"force_east": (2,), "force_north": (0,)}  # and no mass
    assert (found.unconfoundedness == 1).all() and (found.generativeness > 0.97).all()


def test_latents_that_mix_the_factors_evenly_are_confounded():
    found = scores([[1, 1], [1, -1]])
    assert (found.unconfoundedness == 0).all() and set(found.dimensions) == {(0, 1)}


def test_a_slight_mix_costs_generativeness():
    """Turned by θ, a factor's own latent misses by sin θ, and the other one by cos θ."""
    cos, sin = np.cos(0.3), np.sin(0.3)
    found = scores([[cos, sin], [-sin, cos]])
    assert (found.unconfoundedness == 1).all()
    assert found.generativeness.values == pytest.approx(cos - sin, abs=0.02)


def test_a_factor_that_no_latent_holds_generates_nothing():
    found = scores([[1], [0]]).generativeness
    assert (
        found["force_east"] > 0.8 and found["force_north"] < 0.03
    )  # the other wind blurs the first


def test_unconfoundedness_is_one_less_the_jaccard_overlap():
    moves = np.array([[[1, -1, 0, 0]], [[0.1, 2, 2, 0]], [[0, 0, 0, 5]]])
    assert unconfoundedness(moves) == pytest.approx([1 - 1 / 6, 1 - 1 / 6, 1])


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")  # starts beyond so few runs
def test_scores_a_forecasters_confounders():
    scm = sd.systems.bouncing_balls(2, mass=1.0, restitution=0.9, drag=dist.Uniform(0.0, 3.0))
    pairs = scm.simulate_pairs(TIME[:10], episodes=20, apart=0.0, seed=0)
    net = sd.CoPhyNet().fit(*pairs, epochs=1, seed=0)
    found = sd.score_latents(net, scm, TIME[:10], episodes=4, seed=0)
    assert list(found.index) == ["drag"] and np.isnan(found.unconfoundedness.item())
    assert found.generativeness.item() < 0.3  # it has learned next to nothing


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (beads(sd.NeuralForce()), {}, "no learned latents"),
        (beads(sd.NeuralForce(latent=1)), {}, "untrained"),
        (None, {"factors": "force_est"}, "Did you mean 'force_east'"),
        (None, {"factors": ["mass"]}, "by name"),
        (None, {"episodes": 2}, "at least 4"),
    ],
)
def test_bad_requests(model, options, message):
    model = model or blown_by([[1], [0]], mass=dist.LogNormal(0.0, 1.0))
    with pytest.raises(sd.InputError, match=message):
        sd.score_latents(model, truth(), TIME[:4], **OPTIONS | options)
