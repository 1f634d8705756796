"""Naming the mechanism that changed, and refitting it alone."""

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_fit import TIME, beads, coasting, dataset, quantile

import scmdyn as sd

BOUNCE = sd.Shared("bounce", dist.Uniform(0.69, 0.71))
ONLY = ["mass", "drag", "restitution", "bounce"]


def track(**options):
    """Two beads between two walls."""
    given = {"mass": [1.0, dist.LogNormal(0.4, 0.01)], "drag": 0.5, "restitution": BOUNCE}
    return sd.systems.bouncing_balls(2, box=(1.0,), **given | options)


def runs(scm=None, seed=0, **values):
    speeds = np.random.default_rng(seed).uniform(1, 2, (5, 2, 1)) * [[1], [-1]]
    start = {"position": [[0.3], [0.7]], "velocity": speeds}
    given = {"mass": {1: 1.5}, "shared": {"bounce": 0.7}} | values
    return (scm or track()).simulate(TIME[:30], **start, noise=0.002, seed=seed, **given)


def gliding(drags, seed=0):
    """Free beads under quadratic drag, one for each of `drags`."""
    speed = np.random.default_rng(seed).uniform(0.5, 2, (8, 1, len(drags)))
    path = coasting(speed, np.array(drags), TIME[:20, None])
    return dataset(path[..., None], TIME[:20], noise=3e-4, seed=seed)


def assert_same_but(old, new, sites=()):
    before, after = ({u.site: u for u in scm._scene.unknowns} for scm in (old, new))
    for site in before.keys() - set(sites):
        assert after[site].distribution is before[site].distribution
        assert_array_equal(after[site].table, before[site].table)
    known = old._scene.known
    freed = np.isnan(new._scene.known[: len(known)]) & np.isfinite(known)
    assert freed.sum() <= len(sites)
    assert_array_equal(new._scene.known[: len(known)][~freed], known[~freed])


@pytest.mark.parametrize(
    ("label", "values", "after"),
    [
        ("mass[1]", {"mass": {1: 1.95}}, 1.95),
        ("drag[0]", {"drag": {0: 0.35}}, 0.35),
        ("bounce", {"shared": {"bounce": 0.91}}, 0.91),
        ("restitution[0-1]", {"restitution": {(0, 1): 0.49}}, 0.49),
    ],
)
def test_names_a_parameter_and_refits_it_alone(label, values, after, tmp_path):
    scm, among = track(), [name for name in ONLY if name != "mass"] + ["mass[1]"]
    change = sd.what_changed(scm, runs(**values), among=among, seed=0)
    assert change and change.mechanism == label and change.probability > 0.9
    assert change.ranking.probability.sum() == pytest.approx(1)
    assert change.ranking.after[label] == pytest.approx(after, rel=0.1)
    new = change.refit()
    low, high = (quantile(new.fitted.priors[label], share) for share in (0.001, 0.999))
    assert 0.8 * after < low < after < high < 1.2 * after
    assert_same_but(scm, new, [label])
    assert scm.fitted is None
    new.save(tmp_path / "scm")
    again = (each.simulate(TIME, seed=0).position for each in (new, sd.load(tmp_path / "scm")))
    assert_array_equal(*again)


def test_says_that_none_changed_and_what_it_could_not_see():
    change = sd.what_changed(scm := track(), runs(), seed=0)
    assert not change and change.mechanism == "none" and change.probability > 0.85
    assert "restitution[0-right]" in change.untested  # the other bead is in the way
    assert_same_but(scm, change.refit())


def test_does_not_choose_between_two_masses_whose_ratio_is_all_that_shows():
    with pytest.warns(sd.InferenceWarning, match="do not decide"):
        change = sd.what_changed(track(), runs(mass={1: 2.1}), among=ONLY, seed=0)
    assert_allclose(change.ranking.probability[["mass[0]", "mass[1]"]], 0.45, atol=0.06)
    with pytest.raises(sd.InputError, match="name it"):
        change.refit()
    assert quantile(change.refit("mass[0]").fitted.priors["mass[0]"], 0.5) == pytest.approx(
        1.5 / 2.1, rel=0.04
    )


def test_two_changes_are_not_blamed_on_one():
    data = runs(drag={0: 1.0}, restitution={(0, 1): 0.5})
    with pytest.warns(sd.InferenceWarning, match="several together"):
        change = sd.what_changed(track(), data, among=ONLY, seed=0)
    assert change and change.mechanism == "unexplained" and change.probability > 0.95


def test_a_change_that_is_not_among_the_suspects_is_unexplained():
    with pytest.warns(sd.InferenceWarning, match="error stays"):
        change = sd.what_changed(track(), runs(drag=2.0), among=["mass", "bounce"], seed=0)
    assert change.mechanism == "unexplained"


def test_a_force_that_the_graph_lacks_is_placed_and_learned():
    scm = beads(count=2, gravity=(0.0,))
    change = sd.what_changed(scm, gliding([1e-9, 0.6]), seed=0)
    assert change.mechanism == "force[1]" and change.ranking["where"].iloc[0] == [1]
    start = {"position": [[0], [0]], "velocity": [[1.5], [1.5]], "neural_deviation": 0}
    end = change.refit().simulate(TIME[:20], **start).position[-1, :, 0]
    assert_allclose(end, [1.5 * TIME[19], coasting(1.5, 0.6)[19]], atol=2e-3)


def test_one_place_of_a_shared_network_changes_and_the_rest_keep_every_bit(tmp_path):
    graph, shared, own = nx.Graph(), *(sd.NeuralForce(inputs=["velocity"]) for _ in range(2))
    for body, force in enumerate([shared, shared, own]):
        graph.add_node(body, part=(sd.Ball(0.05, 1.0), force))
    scm = sd.SCM(graph).fit(gliding([0.8, 0.8, 0.3]), memory=2, seed=0)
    assert not sd.what_changed(scm, gliding([0.8, 0.8, 0.3], 1), among="force", seed=0)
    everywhere = sd.what_changed(scm, gliding([1.04, 1.04, 0.3], 1), among="force", seed=0)
    assert everywhere.mechanism == "force[0, 1]"
    change = sd.what_changed(scm, gliding([0.8, 1.04, 0.3], 2), among="force", seed=0)
    assert change.mechanism == "force[1]"
    change.refit().save(tmp_path / "scm")
    new = sd.load(tmp_path / "scm")

    def rows(each, body):
        scene = each._scene
        (network,) = (n for n, own in scene.networks.items() if (body,) in [p.ends for p in own])
        return scene.training.weights[network.rows], scene.training.deviations[:, network.rows]

    for body in (0, 2):
        for pair in zip(rows(scm, body), rows(new, body), strict=True):
            assert_array_equal(*pair)
    start = {"position": [[0]] * 3, "velocity": [[1.5]] * 3, "neural_deviation": 0}
    expected = coasting(1.5, np.array([0.8, 1.04, 0.3]), TIME[19])
    assert_allclose(new.simulate(TIME[:20], **start).position[-1, :, 0], expected, atol=1e-3)
    # The remembered runs are of the old law, and must not teach it again.
    new.fit(gliding([0.8, 1.04, 0.3], 3).isel(episode=[0]), steps=2, rehearsals=3, seed=0)
    assert_allclose(new.simulate(TIME[:20], **start).position[-1, :, 0], expected, atol=2e-3)


def test_refits_a_vector():
    def falling(gravity):
        return beads(gravity=gravity)

    data = falling((0.0, -7.0)).simulate(TIME, position=[[0, 0]], episodes=3, noise=1e-3, seed=0)
    change = sd.what_changed(falling((0.0, -10.0)), data, seed=0)
    assert change.mechanism == "gravity"
    assert_allclose(change.refit().simulate([0.0], seed=0).gravity, [0, -7], atol=0.02)


def test_warns_when_the_runs_test_nothing():
    with pytest.warns(sd.InferenceWarning, match="test none"):
        sd.what_changed(beads(), gliding([1e-9]), seed=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"among": "mas"}, "Did you mean 'mass'"),
        ({"among": []}, "empty"),
        ({"tolerance": 0}, "tolerance"),
        ({"pool": {"bonce"}}, "Did you mean 'bounce'"),
        ({"window": -1}, "window"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.what_changed(track(), runs(), **options)


def test_an_untrained_network_is_refused():
    with pytest.raises(sd.InputError, match="untrained"):
        sd.what_changed(beads(sd.NeuralForce()), gliding([0.5]))
